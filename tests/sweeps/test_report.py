import re
from dataclasses import replace
from html import unescape

import pandas as pd
import pytest

from llmlab import Lab, Note, Run, matches
from llmlab.analysis.samples import Samples
from llmlab.errors import InputError
from llmlab.protocol import ConditionInfo
from llmlab.sweeps.display import report
from llmlab.sweeps.display.advice import as_code
from llmlab.sweeps.display.captions import span
from llmlab.sweeps.display.overview import overview_table
from llmlab.sweeps.display.replies import failures_html
from llmlab.sweeps.display.report import report_page
from tests.analysis.sweeps import story, sweep, words_on

MARKUP = "<img src=x onerror=alert(1)>$a$"


@pytest.fixture
def words_for_pictures(monkeypatch):
    """The writing on each plot is collected in place of drawing it."""
    written = []

    def collect(drawn, dpi):
        figure = drawn.figure
        written.extend([*map(words_on, figure.axes), *(text.get_text() for text in figure.texts)])
        return b""

    monkeypatch.setattr(report, "png", collect)
    return written


def page_of(run, **options):
    return report_page(Samples(run.frame, run.info), **options)


def headline(page):
    return unescape(re.search("<h1>(.*)</h1>", page)[1])


def test_the_page_recommends_a_value_and_needs_nothing_from_outside():
    run = sweep(story, ["0.1", "1", "3"], prompts=3, samples=12, scores=["good"], held={"top_k": 40})
    page = page_of(run)
    assert headline(page) == "Use temperature = 0.1"
    assert "<code>model='m', top_k=40, temperature=0.1</code>" in unescape(page)
    assert [source[:30] for source in re.findall(r'(?:src|href)="([^"]*)', page)] == [
        "data:image/png;base64,iVBORw0K"
    ] * 3
    assert "<script" not in page


@pytest.mark.usefixtures("words_for_pictures")
@pytest.mark.parametrize(
    ("run", "options", "expected"),
    [
        (sweep(story, ["0.1", "3"], samples=24), {"metric": "good", "minimize": True}, "Use temperature = 3"),
        (sweep(story, ["1", "1.01"], scores=["good"]), {}, "No temperature value is measurably better than the other"),
        (sweep(story, ["0.1", "1"], samples=24), {}, "temperature changes how varied the replies are"),
        (sweep(story, samples=1), {}, "No value is recommended"),
        (sweep(lambda *_: {"error": "down"}), {"metric": "length"}, "No value is recommended"),
        (sweep(lambda *_: None), {}, "No value is recommended"),
    ],
)
def test_the_headline_claims_no_more_than_the_rows_show(run, options, expected):
    assert headline(page_of(run, **options)) == expected


def test_a_private_page_holds_no_text(words_for_pictures):
    def reply(label, prompt, sample):
        private = ("prompt", "prompt_id", "text", "system", "reasoning", "expected", "customer")
        row = {name: f"SECRET-{name}" for name in private} | {"good": 1.0, "dropped": {"min_p": "SECRET-reason"}}
        calls = [{"id": "1", "name": "SECRET-tool", "arguments": "SECRET-arguments"}]
        return (
            row | {"sent": {"stop": ["SECRET-stop"]}} | ({"tool_calls": calls} if sample else {"error": "SECRET-error"})
        )

    options = {"tools": [{"function": {"description": "SECRET-about"}}], "response_format": {"title": "SECRET-schema"}}
    stop = {"stop": ["SECRET-stop"]}
    notes = [Note("dropped", "min_p was not sent."), Note("other", "", quote="KeyError: SECRET-note")]
    texts = {"system": "SECRET-system", "template": "SECRET-template", "extra_body": {"user": "SECRET-extra"}}
    run = sweep(reply, scores=["good"], settings=stop, held=stop, options=options, notes=notes, **texts)
    run = Run(run.frame, replace(run.info, source={"file": "SECRET-file"})).query("customer != 'SECRET-query'")
    run = run.score(plain=lambda row: "SECRET-rule" in row.text)
    page = page_of(run, texts=False)
    assert "SECRET" not in page + "".join(words_for_pictures)
    assert "Failed: 2 of 8 rows" in page
    assert "min_p was not sent" in page
    shown = set(re.findall(r"SECRET-(\w+)", page_of(run)))
    assert {
        "prompt",
        "text",
        "error",
        "stop",
        "note",
        "arguments",
        "system",
        "template",
        "extra",
        "file",
        "query",
        "rule",
    } <= shown


@pytest.mark.usefixtures("words_for_pictures")
def test_markup_stays_text_everywhere():
    def reply(_, __, sample):
        return {"prompt": MARKUP, "text": MARKUP, MARKUP: 1.0} | (
            {"finish_reason": MARKUP} if sample else {"error": MARKUP}
        )

    run = sweep(reply, model=MARKUP, notes=[Note("other", MARKUP)], scores=[MARKUP], model_labelled=[MARKUP])
    shown = [run._repr_html_(), run.grid().markup]
    for page in (page_of(run), *shown):
        assert "<img src=x" not in page
        assert MARKUP in unescape(page)
        assert "model-labelled" in page
    assert all("mathjax_ignore" in page for page in shown)


def test_the_grid_marks_shared_openings_and_what_went_wrong():
    rows = {"1": "The sea rose", "2": "The seal dived", "3": {"text": "Half", "error": "closed"}, "4": None}
    rows |= {"5": {"text": "", "finish_reason": "length"}, "6": "x" * 4090 + " loop loop"}
    run = sweep(lambda label, *_: rows[label], list(rows), prompts=7, samples=1)
    page = run.grid(prompts="p6").markup
    for expected in (
        ">The</span> seal dived",
        "Half",
        "failed: closed",
        "not run",
        "empty · cut off",
        "[100 more characters] … xx",
        "x loop loop",
    ):
        assert expected in page
    assert re.findall(r"Prompt \d", page) == ["Prompt 6"]
    assert "5 of 7 prompts" in repr(run.grid())
    with pytest.raises(InputError, match="No prompt has the id 'q'"):
        run.grid(prompts=["q"])
    with pytest.raises(InputError, match="samples can't be 0"):
        run.grid(samples=0)


def test_the_text_table_puts_each_interval_beside_its_figure():
    run = sweep(lambda _, __, sample: {"good": float(sample < 17)}, ["1"], samples=20, scores=["good"])
    header, row = str(overview_table(Samples(run.frame, run.info))).splitlines()
    assert header.split() == ["temperature", "n", "good", "diversity", "repetition", "length", "cut_off"]
    assert row.index("0.85 (0.63 to 0.97)") == header.index("good")


def test_code_without_texts_keeps_the_numbers_of_ollamas_options():
    fields = {"options": {"top_k": 5, "stop": ["secret"]}, "logit_bias": {"secret": -5}}
    code = as_code(ConditionInfo(provider="ollama", model="m", planned=1, fields=fields), texts=False)
    assert code == "model='m', options={'top_k': 5}  # and more of options and logit_bias"


def test_a_conversation_reads_as_one_in_the_grid_and_the_failures(stub):
    talk = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Yes?"},
        {"role": "user", "content": "Go"},
    ]
    run = Lab("http/m", base_url=stub.url).sweep(talk, "temperature", [0, 1], samples=1, progress=False, check=False)
    assert "user: Hi\nassistant: Yes?\nuser: Go" in run.grid().markup
    assert run.score(never=lambda row: False).failures("never")["prompt"].item().startswith("user: Hi\nassistant")


def test_a_wide_interval_keeps_its_low_end():
    assert span(312.4, 16_375_493) == "312 to 16,375,493"


def test_failures_do_not_show_a_reply_twice(stub):
    stub.reply = lambda body: "It is a dog."
    prompts = pd.DataFrame({"prompt": ["Which animal?"], "expected": ["cat"]})
    run = Lab("http/m", base_url=stub.url).sweep(prompts, "temperature", [0, 1], samples=1, progress=False, check=False)
    run = run.score(right=matches("contains"))
    assert "the whole reply (2)" in failures_html(Samples(run.frame, run.info), "right")
