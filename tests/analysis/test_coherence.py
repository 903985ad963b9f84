import numpy as np
import pytest

from llmlab import InputError, Lab, Run
from llmlab.analysis.coherence import NONSENSE, worst_stretch
from tests.analysis.sweeps import story, sweep, words_on

LOOP = {"text": "I wonder. " + "I do not know. " * 8 + "I do", "finish_reason": "length"}


def heated(label, prompt, sample):
    surprise = {"0.2": 1, "1": 3, "3": 9}[label]
    return story(label, prompt, sample) | {"logprobs": [-surprise] * 30, "logprobs_kind": "raw"}


def noted(run, kind):
    return [note.brief for note in run.notes if note.kind == kind]


@pytest.mark.parametrize(
    ("logprobs", "falls_apart"),
    [
        ([-1] * 500 + [-9] * 30, True),  # a sound start doesn't hide it
        ([-1, -14, -12, -13] + [-1] * 60, False),  # a rare name
        ([-12], False),
        ([-11, -10, -12], True),
        ([-3, -9999, None] * 10, True),  # too unlikely for the server to say
    ],
)
def test_a_reply_falls_apart_if_any_stretch_of_it_does(logprobs, falls_apart):
    assert (worst_stretch(logprobs) > NONSENSE) == falls_apart


@pytest.mark.parametrize(
    ("reply", "loops"),
    [
        (LOOP, True),
        ({"text": "Well" + " no" * 31, "finish_reason": "repetition"}, True),  # Ollama ended it
        ({"text": "海很大。" * 9, "finish_reason": "length"}, True),
        (LOOP | {"text": "Row the boat. Row the boat. Row the boat.", "finish_reason": "stop"}, False),
        (LOOP | {"text": " ".join(f"w{n}" for n in range(40)) + " --------"}, False),
    ],
)
def test_a_loop_is_named_with_no_logprobs(reply, loops):
    run = sweep(lambda label, *_: reply if label == "0.5" else "Fine.")
    assert noted(run, "loops") == (["the text loops at temperature 0.5"] if loops else [])


def test_every_default_view_says_where_the_text_falls_apart(tmp_path):
    run = sweep(heated, ["0.2", "1", "3"], samples=8)
    said = "falls apart at temperature 3"
    assert list(run.summary()["coherence"]) == [1, 1, 0]
    assert noted(run, "falls apart") == [f"the text {said}"]
    assert said in run._repr_html_()
    assert run.frame.text[0] in run._repr_html_()
    assert [ax.get_title() for ax in run.plot().axes[:2]] == ["Diversity", "Coherence"]
    assert said in words_on(run.plot("diversity"))
    private = run.report(tmp_path / "report.html", texts=False).read_text()
    assert said in private
    assert not any(text[-40:] in private for text in run.frame.text)


def test_best_passes_over_nonsense_only_for_a_metric_that_it_fools():
    run = sweep(heated, ["0.2", "1", "3"], samples=8)
    assert run.summary()["diversity"].idxmax() == 2
    best = run.best("diversity")
    assert (best.value, best.passed_over) == (1, [3])
    assert best.held_out == pytest.approx(best.score, abs=0.05)
    own = run.score(hot=lambda row: row.value > 2).best("hot")
    assert own.headline == "temperature = 3 comes first, but its text falls apart"
    assert "its text falls apart" in str(run.query("value > 2").best("diversity"))


def test_with_no_logprobs_the_reader_is_offered():
    run = sweep(story)
    assert "coherence" not in run.summary()
    assert "Nonsense can do well on diversity" in str(run.best("diversity"))
    assert "run.read()" in run._repr_html_()
    with pytest.raises(InputError, match="must be a local model"):
        run.read(Lab("vllm/m", base_url="http://127.0.0.1:9/v1"))


def test_tokens_that_a_schema_forces_are_not_nonsense():
    forced = {"response_format": {"type": "json_object"}}
    run = sweep(lambda *_: {"text": '{"zq": 1}', "logprobs": [-7] * 16}, options=forced)
    assert list(run.summary()["coherence"]) == [1, 1]


@pytest.mark.slow
def test_the_embedded_models_nonsense_is_named_by_its_own_logprobs_and_by_the_reader(tmp_path):
    run = Lab(store=False).sweep(
        "Write one sentence about the sea.", "temperature", [0.8, 1.2, 1.6], max_tokens=32, samples=4
    )
    assert noted(run, "falls apart") == ["the text falls apart at temperature 1.6"]
    served = Run(run.frame.assign(logprobs=None), run.info)
    read = Run.load(served.read().save(tmp_path / "rows.parquet"))
    assert noted(read, "falls apart") == noted(run, "falls apart")
    assert "coherence (as read by a local model)" in read._repr_html_()
    assert "as read by SmolLM2-135M-Instruct" in words_on(read.plot("coherence"))


def test_the_reader_lets_other_languages_and_code_pass_and_has_no_view_of_one_word():
    texts = [
        "海是地球上最广阔的水域，它孕育了无数生命。",
        "Meri on suuri ja salaperäinen, ja sen aallot kertovat tarinoita kaukaisista rannoista.",
        "SELECT c.id, SUM(o.total) FROM cust c JOIN ord o USING (cid) GROUP BY 1;",
        "billing",
    ]
    run = sweep(lambda _, prompt, __: texts[prompt], ["1"], prompts=4, samples=1).read()
    assert run.summary("coherence")[["coherence", "coherence_n"]].to_numpy().tolist() == [[1, 3]]
    assert np.isnan(run.frame["reader_surprise"][3])
