import pytest

from llmlab import Lab
from llmlab.errors import InputError
from llmlab.sweeps.run import Run
from tests.analysis.sweeps import story, words_on
from tests.stub import Stub

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def study():
    def reply(body):
        heat = {1: "0.1", 10: "0.6"}.get(body.get("top_k")) or {0: "0.5", 0.75: "0.9", 1: "1", 1.5: "3"}[
            body["temperature"]
        ]
        return story(heat, 0, body["seed"])["text"]

    with Stub() as stub:
        stub.reply = reply
        lab = Lab("qwen/m", base_url=stub.url, api_key="k", store=False)
        study = lab.sensitivity("Hi", ["presence_penalty", "top_k", "min_p", "temperature"], samples=24, temperature=1)
        assert len(stub.bodies) == 24 * 10, "one baseline serves every parameter"
    return study


def test_parameters_are_ranked_by_their_largest_effect(study):
    assert study.frame[["parameter", "label"]].to_numpy().tolist() == [
        ["top_k", "1"],
        ["temperature", "0"],
        ["presence_penalty", "-0.5"],
    ]
    assert (study.frame["verdict"] == "differs").tolist() == [True, True, False]
    assert len(study.differences) == 9
    assert "min_p was not swept." in study._repr_html_()


def test_the_plot_follows_the_ranking_and_names_what_was_skipped(study):
    ax = study.plot()
    assert [label.get_text() for label in ax.get_yticklabels()][:2] == ["top_k: off → 1", "temperature: 1 → 0"]
    assert list(ax.lines[0].get_xdata()) == study.frame["difference"][:2].tolist()
    assert "not swept: min_p" in words_on(ax)


def test_the_same_rows_ranked_another_way(study):
    assert set(study.by("length").frame["difference"]) == {0}
    hottest = study.score(hot=lambda row: row.sent["temperature"] > 1)
    assert hottest.frame.loc[0, ["parameter", "difference"]].tolist() == ["temperature", 1]
    assert hottest.best("hot").kwargs["temperature"] == 1.5
    with pytest.raises(InputError, match="no metric or score"):
        study.by("nope")


def test_it_has_what_a_run_has(study, tmp_path):
    assert len(study.summary()) == 10
    assert "top_k = 1" in study.grid().markup
    assert "baseline" in study.report(tmp_path / "r.html", metric="diversity").read_text(encoding="utf-8")
    assert Run.load(study.save(tmp_path / "r.jsonl")).summary().equals(study.summary())


def test_a_dry_run_counts_what_would_be_sent_and_with_nothing_to_sweep_the_reasons_are_given(stub):
    lab = Lab("groq/m", base_url=stub.url, api_key="k")
    assert lab.sensitivity("Hi", samples=2, temperature=1, dry_run=True).requests == 2 * 7
    with pytest.raises(InputError, match="top_k: top_k=1 would not be sent"):
        lab.sensitivity("Hi", ["top_k"])
    assert not stub.bodies
