"""A user's function as a stage."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from llmlab.errors import InputError
from llmlab.sampling.declaration import CUT, Scores, Stage, StageFunction
from llmlab.sampling.history import History
from llmlab.sampling.orders import SHIPPED
from llmlab.sampling.parameter import Parameter

OWN: dict[str, Stage] = {}  # the latest of each name, so that Settings can hold its values

_SUPPLIED = ("state", "random")
# The other keywords that a call takes.
_RESERVED = """max_tokens stop seed system stream tools tool_choice response_format logprobs model template extra_body
    prompt prompts parameter parameters values variants by samples name fresh dry_run within check progress score margin
    chat order chunks messages auto_continue max_rounds trim max_rows minimize top_logprobs""".split()  # noqa: SIM905


def stage(
    *,
    grid: Iterable[float],
    knobs: Mapping[str, Iterable[float]] | None = None,
    before: str | None = None,
    after: str | None = None,
) -> Callable[[Callable[..., Any]], Stage]:
    """Make a function a stage of the sampler. In `Lab(stages=[...])` it is a parameter like any other, by its name.

    The function takes `(scores, value, history)` and returns new scores: logits, with `-np.inf` for a cut token. It
    runs only while its parameter has a value. It may also ask, by name, for `state`, a dict that lasts for one row,
    and for `random`, a NumPy generator that follows the row's seed. Any other argument with a number as its default
    is a knob, which is a parameter too.

    Args:
        grid: The values that a sweep tries by default. The slider spans them.
        knobs: The same for each knob, by name. By default half its default, that, and twice that.
        before: The stage that it comes just before, such as "temperature".
        after: The stage that it comes just after. With neither, it comes last.

    Example:
        @stage(grid=[0, 0.1, 0.2, 0.4])
        def top_a(scores, value, history):
            p = softmax(scores)
            return np.where(p >= value * p.max() ** 2, scores, -np.inf)

        Lab(stages=[top_a]).sweep("Name a fish.", "top_a", temperature=1.5)
    """
    if before and after:
        raise InputError("A stage has one place. Give before= or after=, not both.")

    def declare(function: Callable[..., Any]) -> Stage:
        summary = (inspect.getdoc(function) or "Your own stage.").splitlines()[0]
        parameter = _parameter(getattr(function, "__name__", ""), summary, grid)
        made = Stage(
            function=_guarded(function),
            parameter=parameter,
            knobs=tuple(_knobs(function, knobs or {})),
            moves_best=True,
            needs_tail=True,
            neighbour=(before, 0) if before else (after, 1) if after else None,
        )
        _require_free_names(made)
        OWN[made.name] = made
        return made

    return declare


def _parameter(name: str, summary: str, grid: Iterable[float], default: float | None = None) -> Parameter:
    values = list(grid) if isinstance(grid, Iterable) else []
    if not values or not all(_is_number(value) for value in values):
        raise InputError(f"The grid of {name} can't be {grid!r:.60}: it must be a list of numbers.")
    spanned = values if default is None else [*values, default]
    low, high = min(spanned), max(spanned)
    if low == high:
        low, high = min(0, 2 * low), max(0, 2 * high) or 1
    step = 10.0 ** math.floor(math.log10((high - low) / 40))
    is_whole = all(isinstance(value, Integral) for value in spanned) and high - low > 1
    slider = (float(low), float(high), max(step, 1) if is_whole else step)
    return Parameter(
        name=name, help=summary, default=default, slider=slider, grid=tuple(map(float, values)), follows_rule=False
    )


def _knobs(function: Callable[..., Any], grids: Mapping[str, Iterable[float]]) -> list[Parameter]:
    name, arguments = function.__name__, list(inspect.signature(function).parameters.values())
    if len(arguments) < 3 or any(argument.name in _SUPPLIED for argument in arguments[:3]):
        raise InputError(f"The stage {name} must take (scores, value, history) first, even if it needs no history.")
    defaults = {argument.name: argument.default for argument in arguments[3:] if argument.name not in _SUPPLIED}
    if unfilled := [knob for knob, default in defaults.items() if default is inspect.Parameter.empty]:
        raise InputError(f"The stage {name} takes {unfilled[0]}, which needs a number as its default to be a knob.")
    numbers = {knob: default for knob, default in defaults.items() if _is_number(default)}
    if unknown := sorted(grids.keys() - numbers.keys()):
        raise InputError(f"The stage {name} has no argument {unknown[0]} with a number as its default.")
    return [
        _parameter(knob, f"A knob of {name}.", grids.get(knob) or _around(default), default)
        for knob, default in numbers.items()
    ]


def _around(default: float) -> list[float]:
    half = default // 2 if isinstance(default, Integral) else default / 2
    return sorted({half, default, 2 * default or 1})


def _require_free_names(made: Stage) -> None:
    taken = {*_RESERVED, *(setting.name for shipped in SHIPPED for setting in shipped.settings)}
    for name in (setting.name for setting in made.settings):
        if name in taken or not name.isidentifier() or name.startswith("_"):
            raise InputError(f"A stage or a knob can't be called {name!r}. Give it a name that llmlab doesn't use.")
        taken.add(name)


def _guarded(function: Callable[..., Any]) -> StageFunction:
    """It gets copies to do as it likes with, and whole numbers as ints. What goes wrong is said with its name."""

    @functools.wraps(function)
    def run(scores: Scores, value: float, history: History, **others: Any) -> Scores:
        where = f"The stage {function.__name__}, at {value:g} and token {len(history.generated) + 1} of a reply,"
        own = replace(history, prompt=tuple(history.prompt), generated=tuple(history.generated))
        try:
            with np.errstate(divide="ignore", invalid="ignore"):  # cut tokens make these common, and harmless
                result = function(scores.copy(), _whole(value), own, **{n: _whole(v) for n, v in others.items()})
        except Exception as error:
            raise InputError(f"{where} raised {type(error).__name__}: {error}") from error
        if fault := _fault(result, scores):
            raise InputError(f"{where} {fault}. It must return a logit for each token, and -np.inf for one it cuts.")
        return np.array(result, dtype=np.float32)  # a copy, since the function may keep its own and change it

    return run


def _fault(result: object, scores: Scores) -> str | None:
    if not isinstance(result, np.ndarray):
        return f"returned {'nothing' if result is None else f'a {type(result).__name__}, not a NumPy array'}"
    if result.shape != scores.shape or result.dtype.kind != "f":
        return f"returned {result.dtype} values of shape {result.shape}, for scores of shape {scores.shape}"
    best = result.max()
    if best == CUT:
        return "cut every token"
    if not abs(best) <= np.finfo(np.float32).max:
        return f"gave a token the score {best}"
    if 0 < best <= 1 and result.min() >= 0 and len(result) > 1 and result.sum() < 1.001:
        return "returned probabilities"
    return None


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
