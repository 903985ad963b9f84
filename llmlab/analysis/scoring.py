"""Scorers: functions of a row that say how good a reply is."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from llmlab.analysis.metrics import METRICS
from llmlab.analysis.samples import Samples
from llmlab.analysis.words import UNSPACED, Floats
from llmlab.errors import InputError
from llmlab.protocol import COLUMNS
from llmlab.protocol.notes import Note, counted
from llmlab.settings.catalogue import suggest
from llmlab.tools.schemas import is_model, parse_json, schema_checker

_TAKEN = {*COLUMNS, *METRICS, "expected", "n", "failed", "empty", "all", "run", "finish_reasons"}
_LONGEST_NUMBER = 1000  # a model can loop on digits past what Python will parse
_LETTER = rf"[^\W{UNSPACED}]"
_NUMBER = re.compile(
    rf"""(?: (?<!{_LETTER}) - [$€£¥]? )?                             # a minus sign, but not the hyphen of 3-4
    (?: \d+ / [1-9]\d*                                              # 3/4
      | (?: \d{{1,3}} (?:,\d{{3}})+ (?!\d) | \d+ | (?<![\w.]) (?=\.\d) )  # 1,200 or 1200, or the nothing before .5
        (?:\.\d+)? (?:e[-+]?\d{{1,3}})? )""",
    re.VERBOSE,
)


@runtime_checkable
class FrameScorer(Protocol):
    """A scorer that takes all the answered rows at once."""

    def score_frame(self, frame: pd.DataFrame) -> "pd.Series[Any]": ...


Scorer = Callable[[Any], object] | FrameScorer


class Row(dict[str, Any]):
    """A frame's row, read as `row.text` or `row["text"]`."""

    def __getattribute__(self, name: str) -> Any:
        # Columns come first, since a prompt file may well have one called "items" or "values".
        if name in self:
            return self[name]
        if not hasattr(dict, name):
            raise AttributeError(f"The row has no column {name!r}. {suggest(name, map(str, self))}")
        return super().__getattribute__(name)


def apply_scorers(samples: Samples, scorers: Mapping[str, Scorer]) -> tuple[pd.DataFrame, list[Note]]:
    """A copy of the frame with a column per scorer, and notes on those that raised. Failed rows are not scored."""
    frame, notes = samples.frame, []
    for name, scorer in scorers.items():
        _check(name, scorer, frame)
        _check_name(name, {*METRICS, *frame.select_dtypes(float).columns.difference(list(COLUMNS)), *scorers})
    for name, scorer in scorers.items():
        rows, column = frame[samples.answered], np.full(len(frame), np.nan)
        if isinstance(scorer, FrameScorer):
            column[samples.answered] = scorer.score_frame(rows).to_numpy(float, na_value=np.nan)
        else:
            column[samples.answered], errors = _score_rows(rows, scorer)
            if errors:
                notes.append(_settle_errors(name, column, errors, samples))
        frame = frame.assign(**{name: column})
    return frame, notes


def matches(how: str = "exact", *, column: str = "expected", tolerance: float = 0) -> "Matches":
    """A scorer that checks a reply against the prompt's expected answer, or against any of a list of them.

    Args:
        how: "exact" and "contains" ignore case and spacing, and "exact" a final full stop too. "regex" searches the
            reply. "number" compares the reply's last number.
        column: Where the answers are.
        tolerance: For "number", as a share of the answer.

    Example:
        run.score(right=matches("number", tolerance=0.01))
    """
    hows = ("exact", "contains", "regex", "number")
    if how not in hows:
        raise InputError(f"There is no way to match called {how!r}. {suggest(how, hows)}")
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise InputError(f"tolerance can't be {tolerance!r}: it must be a number from 0, such as 0.01 for 1%.")
    return Matches(how, column, tolerance)


@dataclass(frozen=True, repr=False)
class Matches:
    how: str
    column: str
    tolerance: float

    def __repr__(self) -> str:
        others = {"column": (self.column, "expected"), "tolerance": (self.tolerance, 0)}
        keywords = [f"{name}={value!r}" for name, (value, usual) in others.items() if value != usual]
        return f"matches({', '.join([repr(self.how), *keywords])})"

    def __call__(self, row: Any) -> bool | None:
        expected = getattr(row, self.column)
        given = expected if isinstance(expected, list | tuple | np.ndarray) else [expected]
        answers = [written for answer in given if (written := _written(answer)).strip()]
        return any(self._matches(_written(row.text), answer) for answer in answers) if answers else None

    def _matches(self, reply: str, answer: str) -> bool:
        if self.how == "regex":
            return re.search(answer, reply) is not None
        reply, answer = _folded(reply), _folded(answer)
        if self.how == "exact":
            return bool(reply) and (reply.rstrip(".。") or reply) == (answer.rstrip(".。") or answer)
        if self.how == "contains":
            return _contains(reply, answer)
        wanted, found = _last_number(answer), _last_number(reply)
        if wanted is None:
            raise InputError(f"The expected answer {answer!r} holds no number.")
        return found is not None and abs(found - wanted) <= abs(wanted) * Fraction(self.tolerance)


def valid_json(schema: Any = None) -> Callable[[Any], bool]:
    """A scorer: is the whole reply JSON, and does it fit `schema`, a JSON Schema or a pydantic model?

    Example:
        run.score(parses=valid_json())
    """
    if not (schema is None or is_model(schema) or isinstance(schema, Mapping)):
        raise InputError(f"A schema is a dict in JSON Schema form or a pydantic model, not {schema!r}.")
    fault = schema_checker(schema if isinstance(schema, Mapping) else {})

    def score(row: Any) -> bool:
        try:
            value = parse_json(_written(row.text))
            if is_model(schema):
                schema.model_validate_json(row.text, strict=True)
        except ValueError:
            return False
        return fault(value) is None

    return score


def _check(name: str, scorer: object, frame: pd.DataFrame) -> None:
    if name in _TAKEN or (name in frame and frame[name].dtype != float):
        raise InputError(f"A score can't be called {name!r}: a column or a metric has that name. Choose another.")
    if scorer is matches or scorer is valid_json:
        raise InputError(f"Call it to get a scorer: {name}={scorer.__name__}().")
    if not (callable(scorer) or isinstance(scorer, FrameScorer)):
        raise InputError(f"The scorer {name} must be a function of a row, such as lambda row: len(row.text) < 200.")
    if isinstance(scorer, Matches) and scorer.column not in frame:
        raise InputError(
            f"matches() needs the right answers in a column {scorer.column!r}, which the prompts didn't have. "
            "Add it to them, or name another with column=."
        )


def _check_name(name: str, others: set[str]) -> None:
    """In a summary, a score called `right_low` would replace the lower end of the interval of `right`."""
    for end in ("_low", "_high", "_n"):
        if clash := {name + end, name.removesuffix(end)} & others - {name}:
            raise InputError(
                f"A score can't be called {name!r} beside {clash.pop()!r}: their summary columns would clash."
            )


def _score_rows(rows: pd.DataFrame, scorer: Callable[[Any], object]) -> tuple[Floats, dict[int, str]]:
    """The scores, and by position the errors that the scorer raised."""
    scores, errors, names = np.full(len(rows), np.nan), {}, list(rows.columns)
    for place, cells in enumerate(rows.itertuples(index=False, name=None)):
        try:
            scores[place] = _number(scorer(Row(zip(names, cells, strict=True))))
        except Exception as error:
            errors[place] = f"{type(error).__name__}: {str(error)[:400]}"
    return scores, errors


def _number(score: object) -> float:
    if score is None or score is pd.NA:
        return math.nan
    if not isinstance(score, Real | np.bool_):
        raise TypeError(f"a scorer must return a number, True, False or None, not a {type(score).__name__}")
    return float(score)


def _settle_errors(name: str, column: Floats, errors: dict[int, str], samples: Samples) -> Note:
    """Count unfinished replies that broke a pass-or-fail scorer as failing it, since leaving them out would flatter."""
    fact = f"The scorer {name} raised on {counted(len(errors), 'row')}."
    raised, known = np.flatnonzero(samples.answered)[list(errors)], column[~np.isnan(column)]
    unfinished = raised[(samples.cut | samples.empty)[raised]]
    if len(unfinished) and len(known) and np.isin(known, (0, 1)).all():
        column[unfinished] = 0
        fact += f" {len(unfinished):,} of them were cut off or empty, and count as not passing."
    return Note("scorer raised", fact, quote=f"The first error: {next(iter(errors.values()))}", score=name)


def _written(cell: Any) -> str:
    """A cell as text. A spreadsheet's whole number may have become a float."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if pd.isna(cell) else str(cell)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").casefold().split())


def _contains(reply: str, answer: str) -> bool:
    """Whether the answer is there as whole words, so that 4 is not found in 42, 4.5 or -4."""
    before = rf"(?<!{_LETTER})" if re.match(_LETTER, answer) else ""
    after = rf"(?!{_LETTER})" if re.match(_LETTER, answer[-1]) else ""
    before += rf"(?<!\d[.,])(?<!(?<!{_LETTER})-)" if answer[0].isdigit() else ""
    after += r"(?![.,]\d)" if answer[-1].isdigit() else ""
    return re.search(before + re.escape(answer) + after, reply) is not None


def _last_number(text: str) -> Fraction | None:
    numbers = _NUMBER.findall(text)
    if not numbers or len(numbers[-1]) > _LONGEST_NUMBER:
        return None
    return Fraction(re.sub("[,$€£¥]", "", numbers[-1]))
