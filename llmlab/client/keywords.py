"""The keywords of a call: every setting and option, declared so that Tab completes them and a slip is named."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields
from typing import Any, TypeVar, cast

from llmlab.errors import InputError
from llmlab.protocol import Options
from llmlab.settings import Settings
from llmlab.settings.catalogue import suggest
from llmlab.settings.model import setting_names, with_keywords
from llmlab.tools.tools import call_options

OPTIONS = tuple(field.name for field in fields(Options))

Method = TypeVar("Method", bound=Callable[..., Any])


def takes_settings(*others: str) -> Callable[[Method], Method]:
    """For a method whose `**keywords` are the settings, the options and `others`."""

    def declare(method: Method) -> Method:
        signature = with_keywords(inspect.signature(method), [*setting_names(), *OPTIONS, *others])
        own = list(signature.parameters)[1:]

        @functools.wraps(method)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            require_known(keywords, dict.fromkeys([*own, *setting_names()]), f"{method.__name__}() takes no keyword")
            return method(*arguments, **keywords)

        vars(checked)["__signature__"] = signature
        return cast(Method, checked)

    return declare


def require_known(given: Iterable[str], known: Collection[str], complaint: str) -> None:
    for name in given:
        if name not in known:
            raise InputError(f"{complaint} {name!r}. {suggest(name, known)}")


def read_call(settings: Settings, keywords: Mapping[str, Any]) -> tuple[Settings, Options]:
    """The settings with a call's keywords laid over them, and its options."""
    written = {name: value for name, value in keywords.items() if name not in OPTIONS}
    options = {name: value for name, value in keywords.items() if name in OPTIONS}
    return settings.overridden(**written), call_options(**options)
