import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from llmlab.backends.local.text import ReplyText
from llmlab.backends.local.tools import split_calls

CALL = '{"name": "f", "arguments": {"港": "}"}}'
PIECES = ["a", "b", " ", "\n", "月", "😀", "<", "{", "<think>", "</think>", "<tool_call>", "</tool_call>", CALL]


def streamed(text, size, stop=(), **options):
    reply, data, shown = ReplyText(stop, **options), text.encode(), []
    for start in range(0, len(data), size):
        reply.add(data[start : start + size])
        shown.append(reply.settled())
        if reply.stopped:
            break
    return shown, reply.final()


@given(st.text("ab月😀", max_size=12), st.lists(st.text("ab月", min_size=1, max_size=3), max_size=2))
def test_the_text_ends_before_the_first_stop_string_to_be_completed(text, stop):
    end = next((n for n in range(len(text) + 1) if any(s in text[:n] for s in stop)), len(text))
    expected = text[: min((text.index(s) for s in stop if s in text[:end]), default=end)]
    assert streamed(text, 1, stop)[1] == ("", expected, ())


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from(PIECES), max_size=8).map("".join),
    st.integers(1, 9),
    st.lists(st.sampled_from(["ab", "月a", "aab", "k>a"]), max_size=2),
    st.booleans(),
    st.sampled_from([None, "", "<think>"]),
)
@example("aaab", 1, ["aab"], False, None)
@example("<think>a </think", 1, [], False, "")
def test_nothing_shown_is_ever_taken_back(text, size, stop, may_call, thought):
    shown, (reasoning, words, _) = streamed(text, size, stop, may_call=may_call, thought_so_far=thought)
    assert all(reasoning.startswith(early) and words.startswith(late) for early, late in shown)
    assert "\ufffd" not in reasoning + words


def test_only_what_could_be_a_stop_string_is_held_back():
    assert [words for _, words in streamed("a月xb", 1, ["月b"])[0]] == ["a", "a", "a", "a", "a月x", "a月xb"]


def test_a_thought_is_told_from_the_words():
    assert streamed("<think>\nhm\n</think>\n\nYes", 1, thought_so_far="")[1] == ("hm", "Yes", ())
    assert streamed("hm", 1, thought_so_far="<think>")[1] == ("hm", "", ())
    assert streamed("<think>hm</think>", 1)[1] == ("", "<think>hm</think>", ())


@pytest.mark.parametrize(
    ("text", "words", "calls"),
    [
        (CALL, "", [("f", '{"港": "}"}')]),
        ('{"name": "g", "parameters": {}}', "", [("g", "{}")]),
        (f"Wait.<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}</tool_call>", "Wait.", [("f", '{"港": "}"}')] * 2),
        ('<tool_call>{"name": "f", "arguments": {"x":', "", [("f", '{"x":')]),
        ("I would call f(port='Dover').", None, []),
        ('{"name": "Ada", "age": 36}', None, []),
        ("<tool_call>get the tide</tool_call>", None, []),
    ],
)
def test_only_what_is_written_as_a_call_is_one(text, words, calls):
    found_words, found = split_calls(text)
    assert found_words == (text if words is None else words)
    assert [(call.name, call.arguments) for call in found] == calls
    assert len({call.id for call in found}) == len(calls)


@pytest.mark.parametrize(("opened", "start"), [("", "<think>"), ("<think>", "")])
@pytest.mark.parametrize("size", [1, 5, 100])
def test_a_stop_string_waits_for_the_answer(opened, start, size):
    text = f"{start}One.\nTwo.\n</think>\n\nYes\nand more"
    assert streamed(text, size, ["\n"], thought_so_far=opened)[1] == ("One.\nTwo.", "Yes", ())
