"""The settings model and the normalizer."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter, Signature, signature
from os import PathLike
from pathlib import Path
from typing import Any, Self

from llmlab.errors import InputError
from llmlab.resources import shipped
from llmlab.settings.catalogue import LISTINGS, MAX_TOKENS, PARAMETERS, PLAIN, parameters, stages, suggest
from llmlab.settings.stored import (
    DEFAULT,
    OFF,
    Exact,
    read_count,
    read_listing,
    read_stored,
    resolve,
    state_of,
    stored_as_written,
)
from llmlab.writing import write_text

MAX_FILE_BYTES = 1_000_000


class Settings:
    """Sampling settings as they are stored: `Settings(temperature=1.0, top_k=0)`.

    Each field is an attribute, checked whenever it is set. `normalize` gives the numbers that they stand for.

    The stored-value rule reads a negative number as disabled, and 0 as the system default. It holds for every parameter
    but temperature, the knobs of XTC and DRY, and your own stages. Temperature passes through, 0 included: only None
    becomes 0.15, `OFF` leaves it out, and a negative one is an error. `max_tokens`, `stop` (a string or a list) and
    `seed` are plain optional values, so `seed=0` is seed 0.

    New settings have `top_p` and `frequency_penalty` disabled. A fractional `top_k` is refused and not truncated (40.0
    is 40), as are NaN, a bool and a misspelt name. Numbers are rounded to 12 decimal places, so `0.1 + 0.2` is 0.3.
    """

    _values: dict[str, Any]
    _observers: list[Callable[[str], None]]

    def __init__(self, **values: object) -> None:
        checked = {name: _checked(name, value) for name, value in values.items()}
        vars(self).update(_values=_initial() | checked, _observers=[])

    @classmethod
    def from_dict(cls, stored: Mapping[str, object]) -> Self:
        """Read `stored` values. Letter case and underscores in keys don't matter; an absent key is not set.

        Example:
            Settings.from_dict({"Temperature": "0.7"})
        """
        if not isinstance(stored, Mapping):
            raise InputError(f'Settings must be one JSON object, such as {{"temperature": 0.7}}, not {stored!r:.40}.')
        by_spelling = {_letters(name): name for name in setting_names()}
        values: dict[str, object] = {}
        for key, value in stored.items():
            name = by_spelling.get(_letters(key), str(key))
            if values.setdefault(name, value) is not value:
                raise InputError(f"{name} is given twice, as {values[name]!r} and as {value!r}. Keep one.")
        return cls(**dict.fromkeys(_initial()) | values)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read the JSON file at `path`, such as one that `save` wrote: `Settings.load("settings.json")`."""
        try:
            file = Path(path).expanduser()
            if file.stat().st_size > MAX_FILE_BYTES:
                raise InputError(f"it is over {MAX_FILE_BYTES:,} bytes, too large for settings.")
            stored = json.loads(file.read_bytes(), object_pairs_hook=_without_repeats)
            return cls.from_dict(stored)
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise InputError(f"Can't read settings from {path}: {error}") from None

    @classmethod
    def presets(cls) -> list[str]:
        """The names that `preset` takes: `Settings.presets()`."""
        return sorted(path.stem for path in (shipped("data") / "presets").glob("*.json"))

    @classmethod
    def preset(cls, name: str) -> Self:
        """The settings whose `name` is cold, neutral or creative: `Settings.preset("cold")`.

        Cold is temperature 0.1. Neutral is temperature 1, which is the model's own distribution. Creative is
        temperature 1.2 with min_p 0.05.
        """
        if name not in cls.presets():
            raise InputError(f"There is no preset {name!r}. {suggest(name, cls.presets())}")
        return cls.load(shipped("data") / "presets" / f"{name}.json")

    def to_dict(self) -> dict[str, Any]:
        """The stored values as JSON data, with those that are not set left out: `settings.to_dict()`."""
        return {
            name: {"exact": value.value} if isinstance(value, Exact) else value
            for name, value in self._values.items()
            if value is not None
        }

    def save(self, path: str | PathLike[str]) -> None:
        """Write them to `path` as JSON: `settings.save("settings.json")`."""
        write_text(path, json.dumps(self.to_dict(), indent=2, ensure_ascii=False) + "\n", "save settings")

    def overridden(self, **written: object) -> "Settings":
        """A copy with keywords laid over it. Their numbers count as `written`: a penalty of 0 is 0.

        Example:
            settings.overridden(frequency_penalty=0)
        """
        known = parameters()
        changes = {
            name: stored_as_written(known[name], value) if name in known else value for name, value in written.items()
        }
        return Settings(**self._values | changes)

    def in_words(self) -> "Settings":
        """The same settings with "off" and "default" in place of the rule's -1 and 0, which an API would misread.

        Example:
            Settings(top_k=0).in_words()
        """
        words = {"disabled": OFF, "default": DEFAULT}
        states = {name: state_of(entry, self._values.get(name)) for name, entry in PARAMETERS.items()}
        return Settings(**self._values | {name: words[state] for name, state in states.items() if state in words})

    def update(self, other: "Settings") -> None:
        """Take every value of `other`, in place, so that bound controls follow: `settings.update(best.settings)`."""
        for name in self._values | other._values:
            setattr(self, name, other._values.get(name))

    def observe(self, callback: Callable[[str], None]) -> None:
        """Call `callback(name)` after each change."""
        self._observers.append(callback)

    def unobserve(self, callback: Callable[[str], None]) -> None:
        """Stop calling a `callback` that `observe` was given: `settings.unobserve(print)`."""
        self._observers.remove(callback)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_values", ()) and name not in setting_names():
            raise AttributeError(f"There is no setting {name!r}. {suggest(name, setting_names())}")
        return self._values.get(name)

    def __setattr__(self, name: str, value: object) -> None:
        checked, before = _checked(name, value), self._values.get(name)
        # In a list of biases, False is a ban, though it equals 0.
        if checked != before or (name in LISTINGS and repr(checked) != repr(before)):
            self._values[name] = checked
            for callback in list(self._observers):
                callback(name)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy or a pickle has the values but not the observers, which belong to live controls.
        return Settings.from_dict, (self.to_dict(),)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *setting_names()]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Settings) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        fresh = _initial()
        # 0 and -1 are the rule's marks for "default" and "disabled", and read best as whole numbers.
        values = {name: int(value) if value in (0, -1) else value for name, value in self._values.items()}
        shown = (f"{name}={value!r}" for name, value in values.items() if (value, fresh.get(name)) != (None, None))
        return f"Settings({', '.join(shown)})"


def setting_names() -> list[str]:
    return [*parameters(), *LISTINGS, *PLAIN]


def _initial() -> dict[str, Any]:
    return {name: entry.initial for name, entry in PARAMETERS.items() if not entry.folded} | dict.fromkeys(PLAIN)


def with_keywords(declared: Signature, names: Iterable[str]) -> Signature:
    """The signature with these names in place of its `**keywords`, which is what Tab completion reads."""
    own = [parameter for parameter in declared.parameters.values() if parameter.kind is not Parameter.VAR_KEYWORD]
    added = [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in names if name not in declared.parameters]
    return declared.replace(parameters=[*own, *added])


vars(Settings.__init__)["__signature__"] = with_keywords(signature(Settings.__init__), setting_names())


def normalize(stored: Settings | Mapping[str, object]) -> dict[str, Any]:
    """What each `stored` value stands for. Every key is there, and None means that nothing is sent. 0.0 is sent.

    Example:
        normalize(Settings(top_k=0))["top_k"]  # 50
    """
    settings = stored if isinstance(stored, Settings) else Settings.from_dict(stored)
    known = parameters()
    values: dict[str, Any] = dict.fromkeys([*PARAMETERS, *LISTINGS, *PLAIN])
    for name, value in settings._values.items():
        if value is not None or name in values:
            values[name] = resolve(known[name], value) if name in known else value
    # A knob that is left to a server might take another default there.
    for stage in stages():
        if stage.knobs and stage.is_on(values):
            values |= {knob.name: knob.default for knob in stage.knobs if values.get(knob.name) is None}
    return values


def _letters(key: object) -> str:
    return re.sub(r"[\s_-]", "", str(key)).lower()


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    unique: dict[str, object] = {}
    for key, value in pairs:
        if unique.setdefault(key, value) is not value:
            raise InputError(f"{key} is given twice. Keep one.")
    return unique


def _checked(name: str, value: object) -> object:
    if name not in setting_names():
        raise InputError(f"There is no setting {name!r} (given {value!r}). {suggest(name, setting_names())}")
    if value is None:
        return None
    if name == "max_tokens":
        return resolve(MAX_TOKENS, read_stored(MAX_TOKENS, value))
    if name == "seed":
        return read_count(name, value, 0)  # servers read -1 as "no seed", which would make its record false
    if name == "stop":
        strings = [value] if isinstance(value, str) else value
        if not isinstance(strings, Sequence) or not all(isinstance(text, str) and text for text in strings):
            raise InputError(f"stop can't be {value!r}: it must be a string or a list of strings, none empty.")
        return list(strings) or None
    return read_listing(LISTINGS[name], value) if name in LISTINGS else read_stored(parameters()[name], value)
