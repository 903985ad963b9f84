import asyncio
import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from llmlab.errors import InputError
from llmlab.explorer.exploration import Exploration
from llmlab.explorer.next_token import MadeUp
from llmlab.protocol import ignore
from llmlab.sampling import ORDERS, order_of
from llmlab.settings import Settings

THREE = {"a": 0.6, "b": 0.3, "c": 0.1}
ZIPF = {f"t{rank}": 1 / rank / math.fsum(1 / r for r in range(1, 301)) for rank in range(1, 301)}


def explore(probabilities, order="transformers", **settings):
    exploration = Exploration(Settings.preset("neutral").overridden(**settings), order_of(order))
    asyncio.run(exploration.begin(MadeUp(probabilities), ignore))
    return exploration


def finals(exploration):
    return [bar.final for bar in exploration.outlook().rows]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.6, 0.3, 0.1]),
        ({"temperature": 0.5}, [0.7826, 0.1957, 0.0217]),
        ({"temperature": 2}, [0.4727, 0.3343, 0.1930]),
        ({"temperature": 0}, [1, 0, 0]),
        ({"top_p": 0.9}, [2 / 3, 1 / 3, 0]),
    ],
)
def test_the_worked_example(settings, expected):
    assert finals(explore(THREE, **settings)) == pytest.approx(expected, abs=1e-4)


def test_the_order_of_stages_decides_what_survives():
    first = explore(THREE, "transformers", temperature=2, top_p=0.85).outlook()
    last = explore(THREE, "llamacpp", temperature=2, top_p=0.85).outlook()
    assert (first.kept, first.stages) == (3, [("temperature", 2, 3), ("top_p", 0.85, 3)])
    assert (last.kept, last.stages) == (2, [("top_p", 0.85, 2), ("temperature", 2, 2)])
    assert [bar.final for bar in last.bars] == pytest.approx([0.5858, 0.4142, 0], abs=1e-4)


def test_cut_tokens_keep_their_place_and_name_their_stage():
    bars = explore(THREE, top_k=2, top_p=0.5).outlook().bars
    assert [(bar.text, bar.cut_by) for bar in bars] == [("a", None), ("b", "top_p"), ("c", "top_k")]
    assert [bar.raw for bar in bars] == pytest.approx([0.6, 0.3, 0.1])


@given(temperature=st.floats(0.05, 3), top_k=st.integers(1, 400))
def test_bars_and_tail_account_for_everything(temperature, top_k):
    outlook = explore(ZIPF, temperature=temperature, top_k=top_k).outlook()
    weights = np.array(list(ZIPF.values()))[:top_k] ** (1 / temperature)
    weights /= weights.sum()
    assert outlook.tail.final == pytest.approx(weights[12:].sum(), abs=1e-5)
    assert sum(bar.raw for bar in outlook.rows) == pytest.approx(1)
    assert sum(bar.final for bar in outlook.rows) == pytest.approx(1)
    assert outlook.kept == len(weights)
    assert outlook.entropy == pytest.approx(-(weights * np.log2(weights)).sum(), abs=1e-4)


def test_penalties_act_on_the_text_so_far_until_it_is_taken_back():
    exploration = explore(THREE, frequency_penalty=math.log(2))
    for _ in range(2):
        asyncio.run(exploration.pick("a", ignore))
    assert exploration.text == "a a"
    assert [bar.penalty for bar in exploration.outlook().bars] == pytest.approx([-math.log(4), 0, 0])
    assert finals(exploration) == pytest.approx(np.array([0.15, 0.3, 0.1]) / 0.55)
    for _ in range(3):
        exploration.back()
    assert (exploration.text, finals(exploration)) == ("", pytest.approx([0.6, 0.3, 0.1]))


def test_a_token_lifted_from_the_tail_gets_a_bar():
    exploration = explore(ZIPF, presence_penalty=-9, temperature=0)
    asyncio.run(exploration.pick("t200", ignore))
    outlook = exploration.outlook()
    assert (len(outlook.bars), outlook.bars[-1].text, outlook.bars[-1].final, outlook.tail.final) == (12, "t200", 1, 0)


def test_draws_follow_the_final_distribution():
    exploration = explore(THREE, top_p=0.9, seed=1)

    async def draw():
        for _ in range(600):
            await exploration.sample(ignore)

    asyncio.run(draw())
    assert "c" not in exploration.text
    assert exploration.text.count("a") / 600 == pytest.approx(2 / 3, abs=0.06)


def test_unseen_mass_is_shown_and_counts_towards_top_p():
    # Scaled up to 100%, a and b alone would pass 0.8, and c would be shown as cut.
    outlook = explore({"a": 0.5, "b": 0.2, "c": 0.15}, top_p=0.8).outlook()
    assert (outlook.tail.text, outlook.tail.raw) == ("unseen", pytest.approx(0.15))
    assert (outlook.kept, outlook.uncertain, outlook.raw_entropy) == (3, False, None)


@given(temperature=st.floats(0.2, 2), seen=st.integers(2, 12), top_p=st.sampled_from([0.5, 0.9, 1]))
def test_a_range_holds_what_the_whole_distribution_would_give(temperature, seen, top_p):
    truth = explore(ZIPF, temperature=temperature, top_p=top_p).outlook().bars[0].final
    bar = explore(dict(list(ZIPF.items())[:seen]), temperature=temperature, top_p=top_p).outlook().bars[0]
    assert bar.final - 1e-3 <= truth <= bar.final_high + 1e-3


@example(weights=[1 / rank for rank in range(1, 301)], seen=3, order="transformers", chosen={"top_p": 0.5})
@given(
    weights=st.builds(
        lambda seed, spread, count: np.random.default_rng(seed).lognormal(0, spread, count).tolist(),
        st.integers(0, 1000),
        st.floats(0.1, 3),
        st.integers(13, 500),
    ),
    seen=st.integers(1, 12),
    order=st.sampled_from(list(ORDERS)),
    chosen=st.fixed_dictionaries(
        {},
        optional={
            "temperature": st.floats(0.2, 2),
            "top_p": st.floats(0.3, 1),
            "top_k": st.integers(1, 100),
            "min_p": st.floats(0.001, 0.5),
        },
    ),
)
def test_ranges_hold_for_any_tail_and_any_cuts(weights, seen, order, chosen):
    whole = [(str(rank), weight / math.fsum(weights)) for rank, weight in enumerate(sorted(weights, reverse=True))]
    truths = finals(explore(dict(whole), order, **chosen))[:seen]
    rows = explore(dict(whole[:seen]), order, **chosen).outlook().rows
    for bar, truth in zip(rows, [*truths, 1 - sum(truths)], strict=True):
        assert bar.final - 1e-3 <= truth <= bar.final_high + 1e-3


def test_a_draw_among_unseen_tokens_is_not_passed_off_as_a_seen_one():
    exploration = explore({"a": 0.0001}, seed=0)
    with pytest.raises(InputError, match="unseen"):
        asyncio.run(exploration.sample(ignore))
    assert exploration.chosen == []


def test_percentages_are_read_as_such():
    assert finals(explore({"a": 60, "b": 30, "c": 10})) == pytest.approx([0.6, 0.3, 0.1])


@pytest.mark.parametrize("given", [{}, {"a": 0.7, "b": 0.7}, {"a": -1}, {"a": math.nan}, {"a": "x"}, {1: 1.0}])
def test_what_is_no_distribution_is_refused(given):
    with pytest.raises(InputError, match="probabilit"):
        MadeUp(given)


@pytest.mark.parametrize("token", ["d", 3, -1])
def test_an_unknown_token_is_refused(token):
    with pytest.raises(InputError, match="likeliest are 'a', 'b', 'c'"):
        asyncio.run(explore(THREE).pick(token, ignore))
