import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.tune_errors import WORLDS, trial
from llmlab.analysis.drops import fewest_pairs, p_of_drops
from llmlab.analysis.race import Race, levelling, next_count, upper_bound


def duel(theirs, ours, margin=0.05):
    scores, nobody = np.array([theirs, ours], float), np.zeros(2, int)
    return Race(scores, np.ones(scores.shape, bool), np.arange(len(ours)), margin, nobody > 0, nobody).duels(1)[0]


@pytest.mark.parametrize(("ahead", "behind"), [(0.2, 0), (0.3, 0.1), (0.6, 0.4)])
def test_a_rival_that_is_ahead_by_the_margin_is_seldom_settled_however_often_one_looks(ahead, behind):
    """The exact chance, from every path of up to 60 pairs with a look after each."""
    chances, wrong = {(0, 0): 1.0}, 0
    for n in range(1, 61):
        after = {}
        for (wins, losses), chance in chances.items():
            for win, loss, p in ((1, 0, ahead), (0, 1, behind), (0, 0, 1 - ahead - behind)):
                if chance * p > 1e-7:
                    after[wins + win, losses + loss] = after.get((wins + win, losses + loss), 0) + chance * p
        chances = {}
        for (wins, losses), chance in after.items():
            if duel(np.arange(n) < wins, np.arange(n) >= n - losses, margin=0.2).is_settled:
                wrong += chance
            else:
                chances[wins, losses] = chance
    assert 0.01 < wrong <= 0.05


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=80), st.floats(0.01, 0.9))
def test_the_bounds_hold_the_mean_and_agree_with_the_verdict(pairs, margin):
    found = duel(*zip(*pairs, strict=True), margin)
    assert found.low <= found.gaps.mean() <= found.high
    assert found.is_settled == (found.high < margin) or math.isclose(found.high, margin, abs_tol=1e-6)


def test_agreeing_pairs_prove_no_more_than_the_rule_of_three_allows():
    for n in (10, 60, 500):
        assert 1 - 0.05 ** (1 / n) < upper_bound(np.zeros(n), 0.05, 0.05) < 6 / n


def test_a_row_with_no_score_counts_against_the_leader():
    ours = np.ones(400)
    assert duel(np.ones(400), ours).is_settled
    ours[:30] = np.nan
    assert not duel(np.ones(400), ours).is_settled
    assert duel(np.ones(400), ours).is_blocked
    assert duel(np.zeros(400), ours).is_settled


def test_two_certain_conditions_weigh_their_prompts_alike_though_a_third_has_more_samples_of_some():
    prompt = np.array([0, 0, 1, 2])
    scores = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]], float)
    found = Race(scores, scores >= 0, prompt, 0.05, np.array([True, True, False]), np.zeros(3, int)).duels(1)[0]
    assert found.low == found.high == pytest.approx(-1 / 3)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12), st.integers(20, 300))
def test_a_leader_is_settled_just_when_the_doubts_add_up_to_less_than_the_error_rate(rates, pairs):
    scores = (np.arange(pairs) < pairs * np.array([1, *rates])[:, None]).astype(float)
    nobody = np.zeros(len(scores), int)
    duels = Race(scores, scores >= 0, np.arange(pairs), 0.05, nobody > 0, nobody).duels(0).values()
    assert all(duel.is_settled for duel in duels) == (sum(duel.doubt for duel in duels) < 0.05)


def test_a_verdict_from_one_sample_of_each_prompt_holds_for_the_task():
    scores, nobody = np.repeat([[1.0], [1], [0], [0], [0]], 90, axis=1), np.zeros(5, int)
    tied = Race(scores, scores >= 0, np.arange(90), 0.05, nobody > 0, nobody).duels(0)[1]
    assert tied.high_on_task == tied.high < 0.05 < -tied.low


@given(st.integers(1, 200), st.floats(0, 500))
def test_rounds_grow_and_go_through_a_few_prompts_whole(prompts, lacking):
    counts = list(itertools.accumulate(range(40), lambda count, _: next_count(count, prompts, lacking), initial=0))
    assert (np.diff(counts) > 0).all()
    assert prompts > 48 or not any(count % prompts for count in counts)


def test_levelling_takes_out_how_easy_a_groups_prompts_were():
    is_easy = np.r_[np.ones(18), np.zeros(2), np.ones(22), np.zeros(58)]
    values = np.r_[is_easy, is_easy[:20], is_easy[:20] / 2, np.zeros(20)]
    group, prompt = np.repeat(range(4), [100, 20, 20, 20]), np.r_[0:100, 0:20, 0:20, 0:20]
    means = np.bincount(group, values) / np.bincount(group)
    assert means + levelling(values, group, prompt, 4) == pytest.approx([0.4, 0.4, 0.2, 0])


@pytest.mark.parametrize("prompts", [24, 1000])
def test_a_value_that_wins_on_few_prompts_is_found(prompts):
    bad, _, settled, _ = trial(WORLDS["the best wins on few prompts"], prompts, 60, coupled=False)
    assert bad <= 0.05
    assert settled == 1


@pytest.mark.slow
@pytest.mark.parametrize("world", WORLDS)
def test_the_pick_is_seldom_worse_than_the_best_by_the_margin(world):
    assert trial(WORLDS[world], 100, 200, coupled=False)[0] <= 0.05


def test_a_drop_is_mcnemars_exact_test_allowing_for_the_conditions():
    exact = stats.binomtest(12, 15, alternative="greater").pvalue
    assert p_of_drops(np.array([12, 0, 3]), np.array([3, 0, 9])) == pytest.approx([3 * exact, 1, 1])


@pytest.mark.parametrize("conditions", [1, 2, 7, 50])
def test_the_fewest_pairs_are_just_enough(conditions):
    fewest, none = np.full(conditions, fewest_pairs(conditions)), np.zeros(conditions, int)
    assert p_of_drops(fewest, none).max() <= 0.05 < p_of_drops(fewest - 1, none).min()
