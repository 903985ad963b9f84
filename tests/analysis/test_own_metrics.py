from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from llmlab import InputError, Metric, Run, compare
from llmlab.analysis.intervals import Means
from llmlab.analysis.lookup import KINDS
from llmlab.analysis.measure import Estimator
from llmlab.protocol import ScoreInfo
from tests.analysis.sweeps import story, sweep, words_on

SIZE = Metric("size", lambda row: len(row.text), low=0, less_is_better=True, title="Size", unit="characters")
LONGEST = Metric("longest", lambda rows: rows.text.str.len().max(), level="prompt", low=0)


@pytest.fixture(scope="module")
def run():
    return sweep(story, ["0.1", "1", "3"], prompts=5, samples=4)


def test_a_metric_of_a_row_or_of_a_prompt_equals_pandas(run):
    sizes = run.frame.text.str.len().groupby([run.frame.value, run.frame.prompt_id])
    table = run.summary([SIZE, LONGEST, "diversity"])
    assert list(table["size"]) == pytest.approx(list(sizes.mean().groupby("value").mean()))
    assert list(table["longest"]) == pytest.approx(list(sizes.max().groupby("value").mean()))
    assert "size" not in run.frame


@pytest.mark.parametrize("metric", [SIZE, LONGEST])
def test_it_works_wherever_a_name_does(run, metric, tmp_path):
    kept = Run.load(run.score(**{metric.name: metric}).save(tmp_path / "rows.jsonl"))
    pd.testing.assert_frame_equal(run.differences(metric), kept.differences(metric.name))
    means = run.summary(metric).set_index("value")[metric.name]
    assert (
        run.best(metric).value == kept.best(metric.name).value == (means.idxmin() if metric is SIZE else means.idxmax())
    )
    title = metric.title or metric.name
    assert title in words_on(run.plot(metric))
    assert title in run.tradeoff("length", metric).get_xlabel()
    assert title in words_on(compare(run, run).heatmap(metric))
    assert f"on {metric.name}" in run.report(tmp_path / "report.html", metric=metric).read_text()


def test_one_number_for_a_prompt_is_one_draw_however_many_rows_share_it():
    alone = sweep(story, samples=50)
    assert alone.summary(LONGEST)["longest_low"].isna().all()
    assert list(alone.differences(LONGEST).verdict) == ["too few samples"]


def test_a_query_that_splits_a_prompts_samples_leaves_its_number_out(run):
    scored = run.score(longest=LONGEST)
    assert scored.query("value > 0.5").summary("longest")["longest"].notna().all()
    with pytest.raises(InputError, match="only some of the samples"):
        scored.query("sample_id < 2").summary("longest")


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        (Metric("a", lambda row: row.txet), "no column 'txet'"),
        (Metric("a", lambda rows: rows.text, level="prompt"), "not a Series"),
        (Metric("a", lambda row: 7, high=5), "outside its bounds"),
        (Metric("length", len), "can't be called 'length'"),
        ([Metric("a", len), Metric("a", len)], "Two of the metrics"),
        (len, "needs a name"),
    ],
)
def test_mistakes_are_named(run, metrics, cause):
    with pytest.raises(InputError, match=cause):
        run.summary(metrics)


def around(mean):
    ones = np.ones(len(mean))
    return Means(
        mean, mean, 9 * ones, 9 * ones, 0 * ones, 2 * ones, 0 * ones, 8 * ones, ones, ones, -9 * ones, 9 * ones
    )


RANKS = Estimator(
    lambda samples: around(np.arange(samples.groups, dtype=float)),
    lambda _, sides: around(1.0 * (sides[:, 0] - sides[:, 1])),
    relative=True,
)


def test_a_kind_of_score_can_bring_its_own_figures(run, monkeypatch, tmp_path):
    monkeypatch.setitem(KINDS, "rank", lambda plain, _: replace(plain, estimator=RANKS))
    info = replace(run.info, scorings={"rank": ScoreInfo(kind="rank", pass_or_fail=False)})
    ranked = Run(run.frame.assign(rank=np.where(run.frame.sample_id == 0, 9.0, np.nan)), info)
    assert list(ranked.summary()["rank"]) == [0, 1, 2]
    best = ranked.best("rank")
    assert (best.value, best.ties, best.differences.verdict[0]) == (3, [1], "differs")
    assert "hollow" not in words_on(ranked.plot("rank"))
    assert "Use temperature = 3, or 1" in ranked.report(tmp_path / "report.html").read_text()
    assert compare(ranked, ranked).info.scores == []
