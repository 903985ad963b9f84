"""Multiple choice: the choices as the model sees them, and each answer as a letter."""

import ast
import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_uppercase as LETTERS
from typing import Any

from llmlab.errors import InputError
from llmlab.files.source_table import SourceTable
from llmlab.files.tables import is_blank, spelling
from llmlab.files.templates import as_answer, as_text

LISTS = ("question.choices", "choices", "options", "answer_choices", "endings", "multiple_choice_targets")
SCORED = ("target_scores", "mc1_targets")  # each choice with a 1 if it is right
STEMS = ("option", "choice", "op", "sol", "ending", "mc_answer")  # of columns such as option_a, or sol1
VAGUE_STEMS = ("", "answer")  # these may be anything, answers included, unless another column picks one of them
WRONG_STEMS = ("incorrect_answer", "wrong_answer", "distractor")  # the answer's own column is the other choice
# Names that hold the answer only beside choices.
KEYS = ("answer_index", "answer_idx", "correct_index", "correct_option", "correct_choice", "correct_answer_num", "cop")
VAGUE_KEYS = ("correct", "key")
# The published sets that have a column with one of these names count from 0.
FROM_ZERO = ("choices", "endings", "sol1", "answer_index", "answer_idx", "correct_index")

_LETTER, _LABEL, _FROM_0, _TEXT = "letters", "the choices' labels", "positions from 0", "the choices' texts"
_LISTINGS = ("{}. {}", "{}.{}", "{}) {}", "{}){}", "{}: {}")
_OWN_LETTER = re.compile(r"\s*\(?([A-Za-z])\s?[.):]\s*(.+)", re.DOTALL)

Options = dict[str, str]  # a row's choices, under the file's own labels
Reading = Callable[[str, Options], int | None]


@dataclass(frozen=True)
class Choices:
    columns: list[str]
    rows: list[Options]
    right: list[Any] | None = None  # the letters, where the choices themselves tell
    is_vague: bool = False

    def are_in(self, prompts: Sequence[str]) -> bool:
        return all(text in prompt for prompt, row in zip(prompts, self.rows, strict=True) for text in row.values())

    def are_lettered_in(self, prompts: Sequence[str]) -> bool:
        return all(map(_is_lettered, prompts, self.rows))

    def added_to(self, prompts: Sequence[str], request: str) -> list[str]:
        return [
            prompt if _is_lettered(prompt, row) else "\n\n".join([prompt, "\n".join(_lines(row)), request])
            for prompt, row in zip(prompts, self.rows, strict=True)
        ]


def find_choices(table: SourceTable, answer: str | None) -> Choices | None:
    """`answer` is the column that holds the right ones."""
    if path := table.find_filled(SCORED):
        return _sorted([path], [_scored(place, cell, path) for place, cell in table.rows([path])])
    if path := table.find_filled(LISTS):
        return Choices([path], [_listed(place, cell, path) for place, cell in table.rows([path])])
    if answer and (wrong := _series(table, WRONG_STEMS)):
        paths = [answer, *wrong.values()]
        rows = ((place, list(map(_word, row))) for place, *row in table.rows(paths))
        return _sorted(paths, [(place, {text: text == texts[0] for text in texts}) for place, texts in rows])
    if columns := _series(table, STEMS) or _series(table, VAGUE_STEMS + WRONG_STEMS):
        paths = list(columns.values())
        options = [_options(place, zip(columns, row, strict=True)) for place, *row in table.rows(paths)]
        return Choices(paths, options, is_vague=columns != _series(table, STEMS))
    return None


def letters_of(table: SourceTable, path: str, choices: Choices) -> list[str | None] | None:
    """The answers as letters, by the one reading that fits them all. None if they aren't about the choices."""
    cells = [cell[0] if isinstance(cell, list) and len(cell) == 1 else cell for cell in table.usable(path)]
    # A test set marks a withheld answer with -1.
    answers = {row: _word(cell) for row, cell in enumerate(cells) if not is_blank(cell) and cell != -1}
    readings = {
        name: {row: read(answer, choices.rows[row]) for row, answer in answers.items()}
        for name, read in _READINGS.items()
    }
    fitting = {name: found for name, found in readings.items() if None not in found.values()}
    if not fitting:
        nearest = min(readings.values(), key=lambda found: list(found.values()).count(None))
        if set(nearest.values()) == {None}:
            return None
        row = next(row for row, position in nearest.items() if position is None)
        raise not_a_choice(table.places[row], answers[row], path)
    if len({tuple(found.values()) for found in fitting.values()}) > 1:
        fitting = {name: found for name, found in fitting.items() if name in _customary(fitting, path, choices, cells)}
    if len({tuple(found.values()) for found in fitting.values()}) > 1:
        raise InputError(
            f"the answers under {path!r} could be {' or '.join(fitting)}. Write them as letters, or word the "
            "choices yourself with template=."
        )
    positions = next(iter(fitting.values()))
    return [None if (at := positions.get(row)) is None else LETTERS[at] for row in range(len(cells))]


def not_a_choice(place: str, answer: object, path: str) -> InputError:
    return InputError(
        f"{place} has {answer!r:.60} under {path!r}, which is not one of its choices. Mend it, name the answers' "
        "column with expected=, or say what to send with template=."
    )


def _customary(fitting: Collection[str], path: str, choices: Choices, cells: list[Any]) -> Collection[str]:
    """The readings that are left where several fit, as they do in a file of a few rows."""
    if _LETTER in fitting:
        return [_LETTER]
    if _LABEL in fitting and len(choices.columns) == 1:  # the cell itself numbers its choices
        return [_LABEL]
    if _FROM_0 in fitting and not set(map(spelling, FROM_ZERO)).isdisjoint(map(spelling, [path, *choices.columns])):
        return [_FROM_0, _TEXT] if any(isinstance(cell, str) for cell in cells) else [_FROM_0]
    return [_LABEL, _TEXT] if _LABEL in fitting else fitting


def _place_of(answer: str, names: Iterable[object]) -> int | None:
    words = list(map(str, names))
    if answer not in words:
        answer, words = answer.casefold(), [word.casefold() for word in words]
    return words.index(answer) if answer in words else None


def _bare(answer: str) -> str:
    """Such as B, of "(B)" or "option_b"."""
    return re.sub(r"^(?:option|choice|answer)[\s_]*", "", answer.strip("().: "), flags=re.IGNORECASE)


_READINGS: dict[str, Reading] = {
    _LETTER: lambda answer, row: _place_of(_bare(answer), row if "".join(row).isalpha() else LETTERS[: len(row)]),
    _LABEL: lambda answer, row: _place_of(_bare(answer), row),
    _FROM_0: lambda answer, row: _place_of(answer, range(len(row))),
    "positions from 1": lambda answer, row: _place_of(answer, range(1, len(row) + 1)),
    _TEXT: lambda answer, row: _place_of(answer, row.values()),
    "letters with texts": lambda answer, row: _place_of(_OWN_LETTER.sub(r"\1. \2", answer), _lines(row)),
}


def _series(table: SourceTable, stems: Sequence[str]) -> dict[str, str]:
    """Two or more columns that are lettered or numbered in a row, by their labels."""
    for stem in stems:
        # Bare numbers are what pandas calls columns that have no name.
        for labels in (LETTERS, map(str, range(len(LETTERS))), map(str, range(1, len(LETTERS)))) if stem else [LETTERS]:
            found = list(takewhile(lambda pair: pair[1], ((label, table.find([stem + label])) for label in labels)))
            if len(found) > 1:
                return {label: str(column) for label, column in found}
    return {}


def _listed(place: str, cell: Any, path: str) -> Options:
    match _parsed(cell):
        case {"label": list(labels), "text": list(texts)} if len(labels) == len(texts):
            return _options(place, zip(labels, texts, strict=True))
        case dict(texts) if all(len(str(label)) == 1 for label in texts):
            return _options(place, texts.items())
        case list(items) if all(isinstance(item, dict) and item.keys() >= {"label", "text"} for item in items):
            return _options(place, ((item["label"], item["text"]) for item in items))
        case list(texts) if not any(isinstance(text, dict | list) for text in texts):
            return _options(place, zip(LETTERS, texts, strict=False), len(texts))
    raise _unreadable(place, cell, path)


def _scored(place: str, cell: Any, path: str) -> tuple[str, dict[str, bool]]:
    match _parsed(cell):
        case {"choices": list(texts), "labels": list(scores)} if len(texts) == len(scores):
            return place, {as_text(text): score == 1 for text, score in zip(texts, scores, strict=True)}
        case dict(scores):
            return place, {as_text(text): score == 1 for text, score in scores.items() if score is not None}
    raise _unreadable(place, cell, path)


def _sorted(columns: list[str], rows: list[tuple[str, dict[str, bool]]]) -> Choices:
    """Such files put the right choice first, so a model that always said A would score full marks."""
    options, right = [], list[Any]()
    for place, scores in rows:
        texts = sorted(filter(str.strip, scores))
        options.append(_options(place, zip(LETTERS, texts, strict=False), len(texts)))
        letters = [letter for letter, text in zip(LETTERS, texts, strict=False) if scores[text]]
        right.append(letters[0] if len(letters) == 1 else letters or None)
    return Choices(columns, options, right)


def _options(place: str, labelled: Iterable[tuple[Any, Any]], count: int = 0) -> Options:
    options = {str(label): _word(text) for label, text in labelled}
    while options and not options[last := next(reversed(options))]:  # a row may have fewer choices than columns
        del options[last]
    if not 2 <= max(count, len(options)) <= len(LETTERS) or len(options) < 2:
        raise InputError(
            f"{place} has {max(count, len(options))} choices, and a question takes from 2 to {len(LETTERS)}. Mend it, "
            "or say what to send with template=."
        )
    marked = [_OWN_LETTER.fullmatch(text) for text in options.values()]
    if all(found and found[1].upper() == letter for found, letter in zip(marked, LETTERS, strict=False)):
        return {label: found[2] for label, found in zip(options, marked, strict=True) if found}
    return options


def _parsed(cell: Any) -> Any:
    """A CSV file holds a list as text, in JSON or as Python prints it."""
    for parse in (json.loads, ast.literal_eval) if isinstance(cell, str) else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(cell)
    return cell


def _unreadable(place: str, cell: Any, path: str) -> InputError:
    return InputError(
        f"{place} has {cell!r:.60} under {path!r}, which is not a list of choices. Write it as a JSON list, or say "
        "what to send with template=."
    )


def _word(cell: Any) -> str:
    return as_answer(cell).strip()


def _lines(row: Options, form: str = _LISTINGS[0]) -> list[str]:
    return [form.format(letter, text) for letter, text in zip(LETTERS, row.values(), strict=False)]


def _is_lettered(prompt: str, row: Options) -> bool:
    has_texts = all(text in prompt for text in row.values())
    return has_texts and any(all(line in prompt for line in _lines(row, form)) for form in _LISTINGS)
