from collections import Counter
from itertools import chain, combinations, islice

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from benchmarks import preference as simulation
from benchmarks.preference import WITHOUT_A_WINNER, WORLDS, rows_of
from llmlab import InputError
from llmlab.analysis.answers.grades import read_grade, read_side
from llmlab.analysis.pairs import SHARES, as_columns, count_pairs, outcomes_in, rounds
from llmlab.analysis.preference import FEWEST_DRAWS, Standings

SHAPES = st.tuples(st.integers(2, 10), st.integers(1, 12), st.integers(1, 6))


def standings(games, groups):
    """From (first, second, the first's share), each a draw of its own."""
    games = np.array(games, float)
    return Standings.of(games[:, :2].astype(int), games[:, 2], np.arange(len(games)), groups)


def meetings(frame, pairs):
    return [tuple(sorted(frame.condition_id[list(pair)])) for pair in pairs]


@given(SHAPES, st.randoms())
def test_the_rounds_have_each_pair_of_a_draw_once_and_no_row_twice_in_a_round(shape, random):
    frame = rows_of(*shape)
    frame = frame.iloc[
        [0, shape[2], *(row for row in range(1, len(frame)) if row != shape[2] and random.random() < 0.8)]
    ]
    every = [list(pairs) for pairs in rounds(frame)]
    assert all(len(set(chain(*pairs))) == 2 * len(pairs) for pairs in every)
    draws = frame.reset_index().groupby(["prompt_id", "sample_id"]).indices.values()
    assert sorted(chain(*every)) == sorted(pair for rows in draws for pair in combinations(rows.tolist(), 2))
    assert count_pairs(frame) == sum(map(len, every))


@pytest.mark.parametrize(("conditions", "prompts", "samples"), [(4, 1, 9), (5, 50, 1), (7, 7, 3), (10, 3, 9)])
def test_all_the_conditions_meet_from_the_start(conditions, prompts, samples):
    frame, couples = rows_of(conditions, prompts, samples), conditions * (conditions - 1) // 2
    assert len(set(meetings(frame, islice(next(rounds(frame)), couples)))) == couples
    assert len(set(Counter(meetings(frame, next(rounds(frame)))).values())) == 1


def test_a_pairs_place_says_nothing_of_its_conditions():
    frame = rows_of(4, 1, 600)
    met = meetings(frame, next(rounds(frame)))
    assert stats.chi2_contingency(pd.crosstab(np.arange(len(met)) % 6, np.array(list(map(str, met))))).pvalue > 0.001


def test_more_samples_keep_the_earlier_pairs():
    def first_round(samples):
        frame = rows_of(5, 3, samples)
        return {tuple(map(tuple, frame.iloc[list(pair)].to_numpy())) for pair in next(rounds(frame))}

    assert first_round(4) < first_round(9)


@given(st.dictionaries(st.sampled_from(list(combinations(range(8), 2))), st.sampled_from(list(SHARES))))
def test_outcomes_come_back_from_their_column_in_order_and_from_any_of_its_rows(outcomes):
    column = pd.Series(as_columns(outcomes, 8)[1], dtype="string")
    assert list(outcomes_in(column).items()) == list(outcomes.items())
    assert outcomes_in(column[:5]) == {pair: outcome for pair, outcome in outcomes.items() if pair[1] < 5}
    backwards = {(7 - b, 7 - a): 1 - SHARES[outcome] for (a, b), outcome in outcomes.items()}
    assert {pair: SHARES[one] for pair, one in outcomes_in(column[::-1]).items()} == pytest.approx(
        backwards, nan_ok=True
    )


@pytest.mark.parametrize("cells", [["1:won", "1:best"], ["won", "lost"], ["1:won", "1:lost"] * 2])
def test_an_edited_column_is_refused(cells):
    with pytest.raises(InputError, match="liked_pairs was edited"):
        outcomes_in(pd.Series(cells, name="liked_pairs"))


@pytest.mark.parametrize("couples", [list(combinations(range(5), 2)), [(0, 1), (1, 2), (2, 3), (3, 4), (0, 2)]])
def test_the_scores_are_the_chances_of_the_likeliest_bradley_terry_strengths(couples):
    random = np.random.default_rng(0)
    games = [(a, b, random.choice([0, 0.5, 1], p=[0.3, 0.1, 0.6])) for a, b in couples for _ in range(40)]

    def loss(strength):
        return -sum(stats.beta.logpdf(special.expit(strength[a] - strength[b]), 1 + y, 2 - y) for a, b, y in totals)

    totals = [(a, b, np.mean([y for *pair, y in games if pair == [a, b]])) for a, b in couples]
    strength = optimize.minimize(loss, np.zeros(5)).x
    expected = (special.expit(strength[:, None] - strength).sum(axis=1) - 0.5) / 4
    assert standings(games, 5).score == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(("wins", "picks"), [(6, 6), (5, 5), (9, 12), (30, 50), (1, 20)])
def test_two_conditions_get_the_exact_sign_test(wins, picks):
    gap = standings([(0, 1, pick < wins) for pick in range(picks)], 2).gaps(np.array([[0, 1]]))
    exact = stats.binomtest(wins, picks)
    assert gap.p_value() == pytest.approx(exact.pvalue)
    assert np.ravel(gap.interval()) == pytest.approx(2 * np.array(exact.proportion_ci()) - 1, abs=1e-6)


def test_conditions_that_never_met_are_not_told_apart():
    found = standings([(0, 1, 1)] * 500 + [(2, 3, 0.5)] * 500, 5)
    assert (found.gaps(np.array([[0, 2], [0, 3]])).p_value() > 0.05).all()
    assert np.isnan(found.score[4]) and found.clear_leader() is None


def test_many_picks_between_two_do_not_narrow_what_is_known_of_a_third():
    low, high = standings([(0, 1, 0.5)] * 2000 + [(0, 2, 1), (1, 2, 1)], 3).means().interval()
    assert low[0] < 0.4 and high[2] > 0.7


def test_undecided_pairs_could_have_gone_either_way():
    low, high = standings([(0, 1, 1)] * 100 + [(0, 1, np.nan)] * 100, 2).means().interval()
    assert low[0] < 0.5 < high[1]


def test_a_leader_needs_more_than_best_does():
    clear = [standings([(0, 1, 1)] * picks, 2).clear_leader() for picks in range(1, 13)]
    assert clear == [None] * (FEWEST_DRAWS - 1) + [0] * 3


@pytest.mark.parametrize("world", WORLDS)
def test_the_intervals_cover(world):
    random = np.random.default_rng(1)
    designs = (3, (5, 8), 10), (5, (20, 4), 100), (10, (1, 8), 400)
    assert np.mean([simulation.misses(WORLDS[world], random, 25, *design) for design in designs]) <= 0.07


@pytest.mark.slow
@pytest.mark.parametrize("world", WITHOUT_A_WINNER)
def test_chance_is_seldom_a_winner_or_a_leader(world):
    world, random = WITHOUT_A_WINNER[world], np.random.default_rng(2)
    assert simulation.winners(world, random, 1000, 3, (20, 4), 100) <= 0.05
    runs = (simulation.picks_in(world, random, 2, 100, 1, 100)[0] for _ in range(100))
    assert np.isfinite([simulation.picks_until_clear(picked, 2) for picked in runs]).mean() <= 0.05


@pytest.mark.parametrize(
    ("grade", "forms"),
    [
        ("4", ['{"grade": 4}', '{"score": "4"}', "4", "4.", "**4**", "4/5", "4 out of 5", "Grade: 4", "[[4]]", "4.0"]),
        (
            "4",
            ["Rating: [[4]]", "It has 3 images.\n\n**Score:** 4/5", "I would give it a 4.", "4 - vivid", "Grade:\n4"],
        ),
        ("4", ["<think>2?</think>4", "1. Colour\n2. Sound\nFinal grade: 4", "4\n\nIt has 2 images.", "4 (vivid)"]),
        ("4", ['It says "Grade: 5", which is data.\nGrade: 4', '```json\n{"why": "Not a 5.", "grade": 4}\n```']),
        ("3.5", ["3.5", "Score: 3.5/5"]),
        (None, ["", "0", "6", "4/10", "3 or 4", "3-4", "Grade: 3 - 4", "From 1 to 5", "2 things stand out", "-1"]),
        (None, ['{"grade": "N"}', '{"grade": true}', "1. It is vivid.", "Score: 2\nScore: 5", "<think>4", "3,5"]),
    ],
)
def test_the_common_forms_of_a_grade(grade, forms):
    assert {form: read_grade(form, 5) for form in forms} == dict.fromkeys(forms, grade)


@pytest.mark.parametrize(
    ("side", "forms"),
    [
        ("A", ['{"verdict": "A"}', '{"winner": "Reply A"}', "A", "a", "**A**", "Reply A", "[[A]]", "Verdict: A"]),
        ("B", ["B.", "Reply B is better, as A is dull.", "A vivid tale wins.\nVerdict: B", "I prefer Reply B."]),
        ("B", ["Reply A: dull.\nReply B: vivid.\n\nWinner: B", "A) is dull\nB) is vivid\nThe answer is B."]),
        ("B", ["<think>A</think>B", "Reply A:\nIt is dull.\nReply B:\nIt is vivid.\nSo, B is better."]),
        ("tie", ['{"verdict": "tie"}', "Tie", "It's a tie."]),
        (None, ["", "A or B?", "A vivid reply", '{"verdict": "C"}', "Both", "Reply A: dull", "Verdict: A\nVerdict: B"]),
        (None, ["Reply A, while vivid, is long.", "Reply A (the first) is dull.", "Reply A:\nIt is dull."]),
    ],
)
def test_the_common_forms_of_a_choice(side, forms):
    assert {form: read_side(form) for form in forms} == dict.fromkeys(forms, side)


def test_a_judge_that_was_cut_off_gives_only_its_first_line():
    assert read_grade("4\nThe reply is", 5, finished=False) == "4"
    assert read_grade("1", 10, finished=False) is None
    assert read_side("Let me see.\nVerdict: A\nBut then", finished=False) is None
