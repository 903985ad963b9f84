import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import coverage, worlds
from llmlab import Run
from llmlab.analysis import intervals
from llmlab.analysis.intervals import AMOUNT, RATE, Scale, estimate, holm
from tests.analysis.sweeps import sweep


def one_group(values, scale, prompts=None, ceiling=None, **options):
    zeros, ceiling = np.zeros(len(values), int), ceiling and np.array([float(ceiling)])
    prompts = zeros if prompts is None else np.array(prompts)
    return estimate(np.array(values, float), zeros, prompts, np.array([len(values)]), scale, ceiling=ceiling, **options)


def limits(*given, **options):
    return np.ravel(one_group(*given, **options).interval())


@pytest.fixture
def whole_unseen_reply(monkeypatch):
    monkeypatch.setattr(intervals, "UNSEEN", 1)


@pytest.mark.usefixtures("whole_unseen_reply")
@pytest.mark.parametrize(("hits", "n"), [(0, 2), (1, 4), (5, 5), (17, 20), (36, 40), (1, 500)])
def test_a_rate_has_clopper_and_pearsons_interval(hits, n):
    expected = stats.binomtest(hits, n).proportion_ci(method="exact")
    assert limits([1] * hits + [0] * (n - hits), RATE) == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.usefixtures("whole_unseen_reply")
@pytest.mark.parametrize("values", [[7, 9, 8, 12, 8, 10, 9, 11], [5, 6, 48, 7], [48, 48, 40, 48, 12, 48]])
def test_a_bounded_mean_has_gaffkes_interval(values):
    weights = np.random.default_rng(0).dirichlet(np.ones(len(values) + 1), 200_000)
    expected = np.quantile(weights @ [*values, 0], 0.025), np.quantile(weights @ [*values, 48], 0.975)
    assert limits(values, AMOUNT, ceiling=48) == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize("n", [4, 5, 8, 13, 32, 100])
def test_every_rate_is_covered(n):
    low, high = np.transpose([limits([1] * hits + [0] * (n - hits), RATE) for hits in range(n + 1)])
    rates = np.clip([*(low - 1e-9), *(high + 1e-9)], 0, 1)  # coverage is least just outside an interval
    chances = stats.binom.pmf(np.arange(n + 1)[:, None], n, rates)
    assert (chances * ((low[:, None] <= rates) & (rates <= high[:, None]))).sum(axis=0).min() >= 0.94


@given(
    st.lists(st.sampled_from([0, 1, np.nan]), min_size=4, max_size=30).filter(
        lambda rows: rows.count(np.nan) < len(rows) - 1
    )
)
def test_missing_rows_widen_it_to_hold_whatever_they_were(values):
    low, high = limits(values, RATE)
    assert low == pytest.approx(limits(np.nan_to_num(values, nan=0), RATE)[0], abs=1e-6)
    assert high == pytest.approx(limits(np.nan_to_num(values, nan=1), RATE)[1], abs=1e-6)


@given(st.lists(st.integers(0, 500), min_size=2, max_size=30))
def test_a_mean_with_no_bound_has_some_width(values):
    low, high = limits(values, AMOUNT)
    assert 0 <= low <= np.mean(values) < high


@given(st.lists(st.floats(-0.5, 1), min_size=6, max_size=30))
def test_the_interval_ends_at_zero_at_the_p_value(values):
    found = one_group(values, Scale(-1, 1))
    if 1e-6 < (p := found.p_value()[0]) < 0.9:
        assert np.abs(found.interval(p)).min() == pytest.approx(0, abs=1e-6)


def test_many_samples_give_the_usual_interval():
    values = np.random.default_rng(0).normal(50, 10, 20_000)
    assert np.ptp(limits(values, AMOUNT)) == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.05)


def test_one_sample_gives_no_interval():
    assert np.isnan(limits([1], RATE)).all()
    assert np.isnan(limits([3, 4, 5], AMOUNT, prompts=[0, 1, 2])).all()


def test_prompts_weigh_the_same_however_many_of_their_rows_survive():
    assert one_group([1, 1, 1, 0, np.nan], RATE, prompts=[0, 0, 0, 1, 1]).mean == pytest.approx(0.5)


@pytest.mark.parametrize("usual", [0, 1])
def test_a_prompt_unlike_the_rest_has_room_for_its_own_luck(usual):
    # Six alike in a row happen 12% of the time to a prompt that goes the other way 30% of the time.
    low, high = limits([usual] * 66 + [1 - usual] * 6, RATE, prompts=np.repeat(np.arange(12), 6))
    assert low < (11 * usual + abs(usual - 0.7)) / 12 < high


def test_that_room_is_kept_against_a_greedy_baseline():
    values, prompts, zeros = np.array([1.0] * 66 + [0.0] * 6), np.repeat(np.arange(12), 6), np.zeros(72, int)
    sampled, greedy = (one_group(values, RATE, prompts, greedy=np.array([flag])) for flag in (False, True))
    gaps = intervals.paired(values - values, zeros, prompts, np.array([72]), sampled, greedy, RATE, "samples")
    assert gaps.interval()[1] > 0.3 / 12


def test_differences_between_prompts_count_only_when_generalising():
    prompts = np.repeat(np.arange(30), 40)
    values = 20 + 5 * prompts + np.random.default_rng(0).normal(size=len(prompts))
    means = values.reshape(30, 40).mean(axis=1)
    assert np.ptp(limits(values, AMOUNT, prompts)) < 1.5
    assert np.ptp(limits(values, AMOUNT, prompts, over="prompts")) >= 2 * 1.96 * stats.sem(means)


def test_intervals_over_prompts_cover_the_population():
    random = np.random.default_rng(1)
    chance = random.beta(0.9, 0.1, (1000, 20, 1))  # most prompts always pass, and a few always fail
    group, prompt, _ = np.indices((1000, 20, 8)).reshape(3, -1)
    passed = (random.random((1000, 20, 8)) < chance).ravel().astype(float)
    low, high = estimate(passed, group, prompt, np.full(1000, 160), RATE, over="prompts").interval()
    assert np.mean((low <= 0.9) & (high >= 0.9)) >= 0.93


def test_holm():
    adjusted = holm(np.array([0.01, 0.04, np.nan, 0.03, 0.005]))
    assert adjusted == pytest.approx([0.03, 0.06, np.nan, 0.06, 0.02], nan_ok=True)


def test_holm_for_a_picked_baseline_counts_every_pair_that_is_still_open():
    assert holm(np.array([0.001, 0.02, 0.01]), picked=True) == pytest.approx([0.006, 0.03, 0.03])


MADE_UP = [name for name in worlds.WORLDS if not name.startswith("real")]


@pytest.mark.parametrize("name", MADE_UP)
@pytest.mark.parametrize("shape", [(1, 4, "samples"), (3, 8, "samples"), (10, 4, "samples"), (20, 4, "prompts")])
def test_simulated_intervals_cover_and_chance_is_seldom_a_finding(name, shape):
    found = coverage.cell(name, shape, sweeps=400)
    assert min(found["coverage"], found["difference"]) >= 0.915  # 93% less the simulation's error
    assert found["false"] <= 0.07
    assert name != "rate 0.5" or shape[0] < 20 or found["power"] > 0.7


@pytest.mark.parametrize("equals", [2, 7, 20])
@pytest.mark.parametrize("name", ["rate 0.5", "length"])
def test_among_equal_conditions_a_winner_is_seldom_named(name, equals):
    assert coverage.winners(name, (4, 8, "samples"), equals, sweeps=600) <= 0.068


@pytest.mark.parametrize("shape", [(3, 8, "samples"), (20, 4, "prompts")])
@pytest.mark.parametrize(
    ("name", "metric"), [("rate, 2% of requests fail", "good"), ("length", "length"), ("diversity", "diversity")]
)
def test_the_simulation_computes_what_a_user_gets(name, metric, shape):
    world, replies = worlds.WORLDS[name], worlds.branching_replies()
    rows, _, drawn = coverage.simulate(world, np.random.default_rng(0), 1, coverage.EFFECT, shape, (False, 0.8))
    picks = worlds.zipf_picks(*drawn)[0]

    def reply(label, prompt, sample):
        place = 0, int(label) - 1, prompt, sample
        if np.isnan(rows[place]):
            return {"error": "x"}
        return {"text": replies[picks[place]], "good": float(rows[place] == 1), "drawn": rows[place]}

    run = sweep(reply, list("123456"), prompts=shape[0], samples=shape[1], held={"max_tokens": worlds.LIMIT})
    run = Run(run.frame.assign(completion_tokens=run.frame["drawn"]), run.info)
    method, table = coverage.Today(world, shape[2]), run.differences(metric, baseline=1)
    gaps = method.gaps(rows[:, 1:], np.broadcast_to(rows[:, :1], rows[:, 1:].shape))
    assert run.summary(metric)[[f"{metric}_low", f"{metric}_high"]].T.to_numpy() == pytest.approx(
        np.array(method.means(rows).interval())
    )
    assert table[["low", "high"]].T.to_numpy() == pytest.approx(np.array(gaps.interval()))
    assert table["p_holm"].to_numpy() == pytest.approx(method.p_values(gaps, 1)[0])
    assert run.best(metric).headline.startswith("Use") == coverage.names_a_winner(method, rows, None)["winner"][0]
