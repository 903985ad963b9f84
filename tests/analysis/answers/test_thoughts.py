import pytest

from llmlab import Lab, matches, valid_json
from llmlab.protocol.thoughts import without_thoughts
from tests.analysis.sweeps import sweep

TRAINED = [
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<seed:think>", "</seed:think>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
]
ASKED_FOR = [("<thinking>", "</thinking>"), ("<thought>", "</thought>"), ("<reasoning>", "</reasoning>")]


def seen_by_a_function(*rows):
    seen = []
    sweep(lambda _, __, sample: rows[sample], ["1"], samples=len(rows)).score(s=lambda row: seen.append(row.text))
    return seen


@pytest.mark.parametrize(("opening", "closing"), TRAINED + ASKED_FOR)
def test_no_scorer_sees_a_thought(opening, closing):
    texts = [
        f"{opening}Bergen? No.{closing}Oslo",
        f"Bergen? No.\n{closing}\n\nOslo",
        f"{opening}Bergen?{closing}{opening}Bergen!{closing} Oslo",
        f"Oslo\n{opening}Or Bergen",
        f"{opening}Oslo, or Bergen",
    ]
    assert seen_by_a_function(*texts) == ["Oslo"] * 4 + [""]
    run = sweep(lambda _, __, sample: {"text": texts[sample], "expected": "Oslo", "bad": "Bergen"}, ["1"], samples=5)
    frame = run.score(right=matches(), wrong=matches("contains", column="bad")).frame
    assert (frame.right.tolist(), frame.wrong.sum()) == ([1, 1, 1, 1, 0], 0)
    assert frame.right_answer.isna().tolist() == [False] * 4 + [True]
    assert frame.text.tolist() == texts


@pytest.mark.parametrize(
    "text",
    [
        "analysisBergen? No.assistantfinalOslo",
        "Here is my thought process:\nBergen? No.\nHere is my response:\nOslo",
        "Bergen? No.\n[BEGIN FINAL RESPONSE]\nOslo\n[END FINAL RESPONSE]",
        "<|START_THINKING|>Bergen?<|END_THINKING|><|START_RESPONSE|>Oslo<|END_RESPONSE|>",
        "<think>Bergen?</think>\n<answer>\nOslo\n</answer>",
    ],
)
def test_other_families_and_the_marks_around_their_answers(text):
    assert sweep(lambda *_: {"text": text, "expected": "Oslo"}).score(right=matches()).frame.right.all()


@pytest.mark.parametrize(
    "text",
    [
        "End it with `</think>` and go on.",
        'The tag "<think>" opens one.',
        "Models write <think> before they reason.",
        '{"note": "use <think>a</think> or </think> here"}',
        "Dear Sam. Here is my response: no.",
        "Here is my thought process: 2 and 2 make 4.",
    ],
)
def test_a_mark_that_is_only_spoken_of_is_text(text):
    assert without_thoughts(text) == (text, None)


def test_json_after_a_thought_is_valid_and_a_function_finds_the_thought_in_reasoning():
    run = sweep(lambda *_: "<thinking>Hm.</thinking>\n{}").score(a=valid_json(), b=lambda row: row.reasoning == "Hm.")
    assert run.frame.a.all() and run.frame.b.all()


def test_a_cut_off_reply_is_all_thought_where_every_finished_one_had_a_thought():
    cut = {"text": "Bergen, perhaps", "finish_reason": "length"}
    assert seen_by_a_function("Hm.</think>Oslo", {"text": "Oslo", "reasoning": "Hm."}, cut) == ["Oslo", "Oslo", ""]
    assert seen_by_a_function("Hm.</think>Oslo", cut | {"reasoning": "Hm."})[1] == cut["text"]
    assert seen_by_a_function("Hm.</think>Oslo", "Oslo", cut)[2] == seen_by_a_function(cut)[0] == cut["text"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_keeps_its_thought_apart_from_its_text(stub, stream):
    lab = Lab("http/m", base_url=stub.url)
    for opening, closing in [*TRAINED, *(("", closing) for _, closing in TRAINED)]:
        stub.reply = lambda _, text=f"{opening}Bergen? No.\n{closing}\n\nOslo": text
        reply = lab.ask("Which city?", stream=stream)
        assert reply.text == "Oslo"
        assert reply.reasoning.strip().startswith("Bergen? No.")
    stub.reply = lambda _: "<reasoning>Hm.</reasoning> Oslo"
    assert lab.ask("Which city?", stream=stream).text == "<reasoning>Hm.</reasoning> Oslo"
