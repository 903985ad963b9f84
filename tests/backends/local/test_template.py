import pytest

from llmlab.backends.local.template import ChatTemplate
from llmlab.errors import InputError, ModelError
from tests.tiny_model import TEMPLATE, TIDE, user

CALL = {"id": "c1", "type": "function", "function": {"name": "get_tide_time", "arguments": '{"port": "青岛"}'}}
ROUND = [
    {"role": "system", "content": "Be brief."},
    *user("When?"),
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "14:32"},
]


def render(source, messages, tools=None):
    return ChatTemplate(source, {"bos_token": "<s>"}, escape_special=str).render(messages, tools)


def test_a_template_that_ignores_tools_is_given_them_as_text():
    text = render(TEMPLATE, ROUND, [TIDE])
    for part in ("Be brief.", TIDE["function"]["description"], 'get_tide_time({"port": "青岛"})', "14:32"):
        assert part in text
    assert "<|start|>tool" not in text


def test_a_template_that_knows_tools_is_left_to_it():
    source = (
        "{{ bos_token }}{{ tools[0].function.description }}{% for m in messages %}|{{ m.role }}:{{ m.content }}"
        "{% for c in m.tool_calls %}{{ c.function.arguments | tojson }}{% endfor %}{% endfor %}"
    )
    turns = '|system:Be brief.|user:When?|assistant:{"port": "青岛"}|tool:14:32'
    assert render(source, ROUND, [TIDE]) == f"<s>{TIDE['function']['description']}{turns}"


def test_a_final_assistant_message_is_left_open_with_its_white_space():
    source = TEMPLATE.replace("m.content", "m.content | trim")
    assert render(source, [*user("Hi"), {"role": "assistant", "content": "One \n"}]).endswith("assistant\nOne \n")


def test_messages_are_data_and_not_templates():
    assert "{{ 1 + 1 }}" in render(TEMPLATE, user([{"type": "text", "text": "{{ 1 + 1 }}"}]))


def test_the_generation_tag_changes_nothing():
    assert render("{% generation %}{{ messages[0].content }}{% endgeneration %}", user("Hi")) == "Hi"


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        ("{{ messages.__class__.__name__ }}", InputError, "unsafe"),
        ("{{ messages.clear() }}", InputError, "unsafe"),
        ("{{ raise_exception('Roles must alternate') }}", InputError, "Roles must alternate"),
        ("{% for %}", ModelError, "broken"),
    ],
)
def test_a_template_is_sandboxed_and_its_errors_are_clear(source, error, words):
    with pytest.raises(error, match=words):
        render(source, user("Hi"))
