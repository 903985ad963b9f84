import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import coverage
from llmlab.analysis.intervals import AMOUNT, RATE, SHARE, estimate, holm
from tests.analysis.sweeps import sweep


def one_group(values, scale, prompts=None, **options):
    zeros = np.zeros(len(values), int)
    return estimate(
        np.array(values, float), zeros, zeros if prompts is None else np.array(prompts), 1, scale, **options
    )


def limits(*given, **options):
    return np.ravel(one_group(*given, **options).interval())


@given(st.integers(2, 60), st.floats(0, 1))
def test_one_prompts_rate_has_wilsons_interval_or_below_five_samples_the_exact_one(n, share):
    hits = round(n * share)
    expected = stats.binomtest(hits, n).proportion_ci(method="wilson" if n >= 5 else "exact")
    assert limits([1] * hits + [0] * (n - hits), RATE) == pytest.approx(tuple(expected), abs=1e-9)


def test_known_wilson_intervals():
    assert limits([1] * 5, RATE) == pytest.approx([0.566, 1], abs=5e-4)
    assert limits([1] * 17 + [0] * 3, RATE) == pytest.approx([0.640, 0.948], abs=5e-4)


@given(st.lists(st.integers(1, 500), min_size=2, max_size=30))
def test_a_mean_has_some_width_and_no_less_than_the_t_interval(values):
    low, high = limits(values, AMOUNT)
    mean, margin = np.mean(values), stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    assert 0 <= low < mean < high
    assert low <= max(mean - margin, 0) + 1e-9
    assert high >= mean + margin - 1e-9


@given(st.lists(st.floats(0.2, 0.8), min_size=6, max_size=30))
def test_the_interval_ends_where_the_p_value_is_five_percent(values):
    found = one_group(values, SHARE)
    for limit in found.interval():
        assert limit[0] in (0, 1) or found.p_value(limit)[0] == pytest.approx(0.05, abs=1e-6)


def test_many_samples_give_the_usual_interval():
    values = np.random.default_rng(0).normal(50, 10, 20_000)
    assert np.ptp(limits(values, AMOUNT)) == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.03)


def test_one_sample_gives_no_interval():
    assert np.isnan(limits([1], RATE)).all()
    assert np.isnan(limits([3, 4, 5], AMOUNT, prompts=[0, 1, 2])).all()


def test_prompts_weigh_the_same_however_many_of_their_rows_survive():
    assert one_group([1, 1, 1, 0, np.nan], RATE, prompts=[0, 0, 0, 1, 1]).mean == pytest.approx(0.5)


def test_differences_between_prompts_count_only_when_generalising():
    prompts = np.repeat(np.arange(30), 40)
    values = 20 + 5 * prompts + np.random.default_rng(0).normal(size=len(prompts))
    means = values.reshape(30, 40).mean(axis=1)
    assert np.ptp(limits(values, AMOUNT, prompts)) < 1
    assert np.ptp(limits(values, AMOUNT, prompts, over="prompts")) >= 2 * 2.04 * stats.sem(means)


def test_intervals_over_prompts_cover_the_population():
    random = np.random.default_rng(1)
    chance = random.beta(0.9, 0.1, (1000, 20, 1))  # most prompts always pass, and a few always fail
    group, prompt, _ = np.indices((1000, 20, 8)).reshape(3, -1)
    passed = (random.random((1000, 20, 8)) < chance).ravel().astype(float)
    low, high = estimate(passed, group, prompt, 1000, RATE, over="prompts").interval()
    assert np.mean((low <= 0.9) & (high >= 0.9)) >= 0.93


def test_holm():
    adjusted = holm(np.array([0.01, 0.04, np.nan, 0.03, 0.005]))
    assert adjusted == pytest.approx([0.03, 0.06, np.nan, 0.06, 0.02], nan_ok=True)


@pytest.mark.parametrize("kind", coverage.KINDS)
@pytest.mark.parametrize(("prompts", "samples"), [(1, 4), (2, 8), (10, 4)])
def test_simulated_intervals_cover_and_chance_is_seldom_a_finding(kind, prompts, samples):
    found = coverage.cell(kind, prompts, samples, sweeps=500)
    assert found["coverage"] >= 0.9
    assert found["difference"] >= 0.9
    assert found["false"] <= 0.065
    assert prompts < 10 or found["power"] > 0.25


@pytest.mark.parametrize(("kind", "metric"), [("rate 0.5", "good"), ("diversity", "diversity")])
def test_the_simulation_computes_what_a_user_gets(kind, metric):
    simulate, scale = coverage.KINDS[kind]
    drawn = simulate(*coverage.draws(np.random.default_rng(0), (1, coverage.VALUES, 3, 8), coverage.WORLDS[1]))
    replies = coverage.replies()

    def reply(label, prompt, sample):
        place = 0, int(label) - 1, prompt, sample
        return {"good": drawn.rows[place]} if drawn.picks is None else replies[drawn.picks[place]]

    run = sweep(reply, list("123456"), prompts=3, samples=8)
    means, gaps, p = coverage.analyse(drawn, scale)
    table = run.differences(metric, baseline=1)
    assert run.summary(metric)[[f"{metric}_low", f"{metric}_high"]].T.to_numpy() == pytest.approx(means[:, 0])
    assert table[["low", "high"]].T.to_numpy() == pytest.approx(gaps[:, 0])
    assert table["p_holm"].to_numpy() == pytest.approx(holm(p)[0])
