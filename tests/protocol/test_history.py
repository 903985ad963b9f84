import pytest

from llmlab.errors import InputError
from llmlab.protocol.history import check_messages

USER = {"role": "user", "content": "Hi"}


def calling(*ids, arguments="{}"):
    calls = [{"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id, content="ok"):
    return {"role": "tool", "tool_call_id": id, "content": content}


@pytest.mark.parametrize(
    "messages",
    [
        [{"role": "system", "content": ""}, USER, {"role": "assistant", "content": "Arr", "tool_calls": None}],
        [USER, calling("a", "b"), result("b"), result("a"), calling("a"), result("a"), USER],
        [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}],
    ],
)
def test_good_histories_pass(messages):
    assert check_messages(messages) is None


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([], "empty"),
        (["Hi"], "Message 1 is a str"),
        ([USER, {"role": "human", "content": "Hi"}], "Message 2 has the role 'human'"),
        ([{"role": "user", "text": "Hi"}], "content of message 1 is missing"),
        ([USER, result("a")], "Message 2 is a tool result.*Put the assistant message that holds the tool_calls"),
        ([USER, calling("a"), result("b")], r"waiting for a result are \['a'\]"),
        ([USER, calling("a"), result("a"), result("a")], "Message 4 is a tool result"),
        ([USER, calling("a", "b"), result("a"), USER], "'b' has no result.*before message 4"),
        ([USER, calling("a")], "'a' has no result.*at the end"),
        ([USER, calling("a", arguments={}), result("a")], "JSON as a string"),
        ([USER, calling("a"), result("a", {"time": 1})], "json.dumps"),
    ],
)
def test_bad_histories_are_refused_with_the_fix(messages, message):
    with pytest.raises(InputError, match=message):
        check_messages(messages)
