"""The public names explain themselves."""

import inspect
import re

import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell

import llmlab
from llmlab import InputError, Lab, Settings, errors

NAMED = {name: getattr(llmlab, name) for name in llmlab.__all__ if callable(getattr(llmlab, name))}
METHODS = {
    f"{owner}.{name}": getattr(NAMED[owner], name)
    for owner in ("Lab", "Run", "Best", "Reply", "Chat", "Settings")
    for name, member in vars(NAMED[owner]).items()
    if not name.startswith("_") and isinstance(member, property | classmethod | type(lambda: 0))
}


def test_every_error_is_exported():
    assert {name for name, value in vars(errors).items() if inspect.isclass(value)} <= set(llmlab.__all__)


@pytest.mark.parametrize("name", NAMED | METHODS)
def test_it_has_a_docstring_with_its_arguments_and_an_example(name):
    thing = (NAMED | METHODS)[name]
    text = thing.__doc__ or ""
    assert text
    if not isinstance(thing, property):
        assert "Example:" in text or re.search(r"`[^`]*\(.*\)[^`]*`", text)
    if inspect.isroutine(thing) and ".start_" not in name:
        arguments = inspect.signature(inspect.unwrap(thing), follow_wrapped=True).parameters
        unexplained = [
            argument for argument in arguments if argument not in (*re.findall(r"\w+", text), "self", "keywords")
        ]
        assert not unexplained or " as in `plot`" in text


@pytest.mark.parametrize("jedi", [True, False])
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("lab.ask('Hi', temp", "temperature="),
        ("lab.sweep('Hi', 'top_p', min", "min_p="),
        ("lab.sweep('Hi', 'top_p', dry", "dry_run="),
        ("lab.compare('Hi', {}, respon", "response_format="),
        ("Settings(freq", "frequency_penalty="),
        ("lab.settings.repet", "repetition_penalty"),
    ],
)
def test_tab_completes_the_settings(typed, offered, jedi):
    shell = InteractiveShell(user_ns={"lab": Lab(), "Settings": Settings})
    shell.Completer.use_jedi = jedi
    with provisionalcompleter():
        assert any(found.text.endswith(offered) for found in shell.Completer.completions(typed, len(typed)))


@pytest.mark.parametrize(
    ("call", "nearest"),
    [
        (lambda lab: lab.sweep("Hi", "top_p", sample=3), "samples"),
        (lambda lab: lab.sweep("Hi", "top_p", dryrun=True), "dry_run"),
        (lambda lab: lab.compare("Hi", {}, temprature=1), "temperature"),
        (lambda lab: lab.ask("Hi", sytem="x"), "system"),
        (lambda lab: lab.chat(max_round=2), "max_rounds"),
        (lambda lab: lab.chat().say("Hi", tool_choise="auto"), "tool_choice"),
        (lambda lab: lab.explore("Hi", oder="vllm"), "order"),
    ],
)
def test_a_misspelt_keyword_suggests_the_nearest_that_the_call_takes(call, nearest):
    with pytest.raises(InputError, match=f"Did you mean '{nearest}'"):
        call(Lab())
