import pytest

from llmlab.errors import InputError
from llmlab.sweeps.run import Run
from llmlab.sweeps.sensitivity import Sensitivity
from tests.analysis.sweeps import story, sweep, words_on

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def study():
    def moving(parameter, heats):
        def reply(label, *place):
            return story(heats[label], *place) | {"logprobs": [-float(heats[label])], "logprobs_kind": "raw"}

        return Run(**vars(sweep(reply, list(heats), parameter=parameter, samples=24)))

    runs = [
        moving("presence_penalty", {"off": "1", "1": "1"}),
        moving("top_k", {"1": "0.1", "5": "0.6", "off": "1"}),
        moving("temperature", {"1": "1", "2": "3"}),
    ]
    return Sensitivity(runs, {"presence_penalty": "off", "top_k": "off", "temperature": "1"}, {"min_p": "not taken."})


def test_parameters_are_ranked_by_their_largest_effect(study):
    assert study.frame[["parameter", "label"]].to_numpy().tolist() == [
        ["top_k", "1"],
        ["temperature", "2"],
        ["presence_penalty", "1"],
    ]
    assert (study.frame["verdict"] == "differs").tolist() == [True, True, False]
    assert len(study.differences) == 4
    assert "min_p was not swept: not taken." in study._repr_html_()


def test_the_plot_follows_the_ranking_and_names_what_was_skipped(study):
    ax = study.plot()
    assert [label.get_text() for label in ax.get_yticklabels()][:2] == ["top_k\noff → 1", "temperature\n1 → 2"]
    assert list(ax.lines[0].get_xdata()) == study.frame["difference"][:2].tolist()
    assert "not swept: min_p" in words_on(ax)


def test_the_same_rows_ranked_another_way(study):
    assert study.by("perplexity").frame["parameter"][0] == "temperature"
    assert study.plot("perplexity").get_xscale() == "log"
    assert study.score(hot=lambda row: row.label == "2").frame.loc[0, ["parameter", "difference"]].tolist() == [
        "temperature",
        1,
    ]
    with pytest.raises(InputError, match="no metric or score"):
        study.by("nope")


def test_with_nothing_swept_the_reasons_are_given():
    with pytest.raises(InputError, match="top_k: refused"):
        Sensitivity([], {}, {"top_k": "refused"})
