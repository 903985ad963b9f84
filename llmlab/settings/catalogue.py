"""Each parameter, declared once. Validation, controls, default grids and the docs' table follow from here."""

import difflib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from llmlab.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Parameter:
    name: str
    help: str
    kind: type[int] | type[float] = float
    initial: float | None = None  # what a new Settings() stores
    default: float  # the system default
    neutral: float | None  # the value that changes nothing, if there is one
    minimum: float = -math.inf
    above_minimum: bool = False  # the minimum itself is not allowed
    maximum: float = math.inf
    slider: tuple[float, float, float]  # low, high, step
    usual: tuple[float, float] | None = None
    grid: tuple[float, ...]
    follows_rule: bool = True  # a stored 0 means the default, and a negative number means disabled
    truncates: bool = False  # it cuts unlikely tokens, so it does nothing to greedy decoding
    greedy: float | None = None  # the value at which the likeliest token always wins

    def accepts(self, number: float) -> bool:
        """Whether `number` could be sent as it stands."""
        high_enough = number > self.minimum if self.above_minimum else number >= self.minimum
        return high_enough and number <= self.maximum

    @property
    def allowed(self) -> str:
        words = ["a whole number" if self.kind is int else "a number"]
        if math.isfinite(self.minimum):
            words.append(f"{'above' if self.above_minimum else 'from'} {self.minimum:g}")
        if math.isfinite(self.maximum):
            words.append(f"up to {self.maximum:g}")
        return " ".join(words)


PARAMETERS = {
    parameter.name: parameter
    for parameter in (
        Parameter(
            name="temperature",
            help="Divides the logits: lower favours likely tokens, higher evens them out. 0 is greedy.",
            initial=0.2,
            default=0.15,
            neutral=1,
            minimum=0,
            slider=(0, 2, 0.01),
            usual=(0.01, 1),
            grid=(0, 0.25, 0.5, 0.75, 1, 1.25, 1.5),
            follows_rule=False,
            greedy=0,
        ),
        Parameter(
            name="top_p",
            help="Keeps the fewest likeliest tokens whose probabilities add up to this.",
            initial=-1,
            default=0.9,
            neutral=1,
            minimum=0,
            above_minimum=True,
            maximum=1,
            slider=(0.01, 1, 0.01),
            grid=(0.1, 0.3, 0.5, 0.7, 0.9, 1),
            truncates=True,
        ),
        Parameter(
            name="top_k",
            help="Keeps this many of the likeliest tokens.",
            kind=int,
            default=50,
            neutral=None,
            minimum=1,
            slider=(1, 200, 1),
            grid=(1, 2, 5, 10, 20, 50, 100),
            truncates=True,
            greedy=1,
        ),
        Parameter(
            name="min_p",
            help="Keeps tokens at least this fraction as likely as the likeliest.",
            default=0.05,
            neutral=0,
            minimum=0,
            maximum=1,
            slider=(0, 1, 0.01),
            grid=(0, 0.02, 0.05, 0.1, 0.2, 0.4),
            truncates=True,
            greedy=1,
        ),
        Parameter(
            name="frequency_penalty",
            help="Subtracted from a token's logit for each time the reply has used it.",
            initial=-1,
            default=0.3,
            neutral=0,
            slider=(-2, 2, 0.05),
            grid=(-0.5, 0, 0.5, 1, 1.5, 2),
        ),
        Parameter(
            name="presence_penalty",
            help="Subtracted once from the logit of each token that the reply has used.",
            default=0.0,
            neutral=0,
            slider=(-2, 2, 0.05),
            grid=(-0.5, 0, 0.5, 1, 1.5, 2),
        ),
        Parameter(
            name="repetition_penalty",
            help="Scales down the logit of each token already in the prompt or the reply.",
            default=1.2,
            neutral=1,
            minimum=0,
            above_minimum=True,
            slider=(0.5, 2, 0.01),
            grid=(1, 1.1, 1.2, 1.3, 1.5, 2),
        ),
        Parameter(
            name="no_repeat_ngram_size",
            help="Forbids any run of this many tokens from occurring twice.",
            kind=int,
            default=3,
            neutral=None,
            minimum=1,
            slider=(1, 10, 1),
            grid=(1, 2, 3, 4, 6),
        ),
    )
}

# A plain optional value, outside the stored-value rule. Its default is the cap of a sweep that names none.
MAX_TOKENS = Parameter(
    name="max_tokens",
    help="The most tokens that the reply may have. It does not limit the prompt.",
    kind=int,
    default=256,
    neutral=None,
    minimum=1,
    slider=(1, 1024, 1),
    grid=(8, 16, 32, 64, 128),
    follows_rule=False,
)


def sweepables() -> dict[str, Parameter]:
    return {**PARAMETERS, MAX_TOKENS.name: MAX_TOKENS}


def sweepable(name: str) -> Parameter:
    """The catalogue's entry for a parameter that a sweep can vary."""
    entries = sweepables()
    if not isinstance(name, str) or name not in entries:
        raise InputError(f"Can't sweep {name!r}. {suggest(name, entries)}")
    return entries[name]


def greedy_settings(sent: Mapping[str, object]) -> list[str]:
    """The names of those that make the likeliest token always win."""
    return [name for name, entry in PARAMETERS.items() if entry.greedy is not None and sent.get(name) == entry.greedy]


def suggest(name: object, names: Iterable[str]) -> str:
    """A sentence for an error about an unknown name: the nearest one, and all that are allowed."""
    known = list(names)
    nearest = difflib.get_close_matches(str(name).lower(), known, n=1)
    return (f"Did you mean {nearest[0]!r}? " if nearest else "") + f"The names are: {', '.join(known)}."
