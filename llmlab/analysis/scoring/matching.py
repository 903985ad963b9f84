"""The scorer that compares what a reply answered with what was expected."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any

import pandas as pd

from llmlab.analysis.answers import RULE_NAMES
from llmlab.analysis.answers.choices import lone_letter
from llmlab.analysis.answers.fields import read_field
from llmlab.analysis.answers.labels import Labels
from llmlab.analysis.answers.numerals import lone_number
from llmlab.analysis.scoring.expected import Question, question_of, questions_in
from llmlab.analysis.scoring.formats import calls_in
from llmlab.analysis.scoring.rules import CHOICE, CONTAINS, EXACT, REGEX, Rule, label_rule, number_rule
from llmlab.analysis.scoring.scorer import Scored, Scorer, answer_text
from llmlab.analysis.words import Flags
from llmlab.errors import InputError
from llmlab.files.plain_columns import plain_values
from llmlab.protocol.notes import Note, counted
from llmlab.settings.catalogue import suggest

MOST_LABELS = 1000
ALL_ANSWERS = "llmlab answers"  # in the attrs of some of a run's rows, so that a query takes no label away
LONGEST_LABEL = 100
_FEW_LABELS = 10


def matches(
    how: str = "exact",
    *,
    column: str = "expected",
    tolerance: float = 0,
    field: str | None = None,
    labels: Iterable[object] | None = None,
) -> "Matches":
    """A scorer that reads a reply's answer, and checks it against the expected one, or against any of a list of them.

    Args:
        how: "exact" takes the whole reply, ignoring case, spacing, a final full stop and quotes around it. "contains"
            looks for whole words, ignoring case, so 4 is not found in 42, 4.5, -4 or 3/4. "regex" looks for a pattern.
            "number", "choice" (a letter) and "label" read the answer that the reply gives.
        column: Where the answers are.
        tolerance: For "number", as a share of the answer: 0.01 allows 1%.
        field: The key to read of a JSON reply, whose value then meets the rule. Dots go deeper, as in "items.0.price".
            The object may be in a code fence, among other text or in a tool call's arguments, and the last one with the
            key counts. A reply without it fails. An expected answer may be the value or a whole object.
        labels: For "label", all that a reply may choose from: up to 1,000, of up to 100 characters. By default they are
            the column's values, so give them if the prompt offers one that is never right.

    Example:
        run.score(right=matches("number", tolerance=0.01), team=matches("label", field="team"))
    """
    if how not in RULE_NAMES:
        raise InputError(f"There is no way to match called {how!r}. {suggest(how, RULE_NAMES)}")
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise InputError(f"tolerance can't be {tolerance!r}: it must be a number from 0, such as 0.01 for 1%.")
    if field is not None and not (isinstance(field, str) and field):
        raise InputError(f"field can't be {field!r}: it must name a key of the reply's JSON, such as \"team\".")
    if labels is None:
        return Matches(how, column, float(tolerance), field)
    is_list = isinstance(labels, Iterable) and not isinstance(labels, str)
    names = tuple(sorted(set(question_of("", list(labels)).answers))) if is_list else ()
    if how != "label" or len(names) < 2:
        raise InputError('labels is a list of two or more, as in matches("label", labels=["billing", "shipping"]).')
    return Matches(how, column, float(tolerance), field, names)


@dataclass(frozen=True, repr=False)
class Matches(Scorer):
    how: str
    column: str = "expected"
    tolerance: float = 0
    field: str | None = None
    labels: tuple[str, ...] = ()

    def __repr__(self) -> str:
        given = {one.name: value for one in fields(self)[1:] if (value := getattr(self, one.name)) != one.default}
        keywords = [f"{name}={list(value) if name == 'labels' else value!r}" for name, value in given.items()]
        return f"matches({', '.join([repr(self.how), *keywords])})"

    def __call__(self, row: Any) -> bool | None:
        if self.how == "label" and not self.labels:
            raise InputError('One row doesn\'t show what the labels are. Give them: matches("label", labels=[...]).')
        question = question_of(getattr(row, "prompt", ""), getattr(row, self.column), self.field)
        if not question.answers:
            return None
        key = _AnswerKey(self, [question])
        return key.mark(self._reply(answer_text(row), getattr(row, "tool_calls", None)), question)[0]

    @property
    def expected_column(self) -> str:
        return self.column

    def check(self, prompts: pd.DataFrame) -> None:
        _AnswerKey(self, questions_in(prompts, self.column, self.field))

    def score(self, name: str, frame: pd.DataFrame, answered: Flags) -> Scored:
        questions = questions_in(frame, self.column, self.field)
        others = frame.attrs.get(ALL_ANSWERS, {}).get(self.column, ()) if self.how == "label" else ()
        key = _AnswerKey(self, [*questions, *(question_of("", cell, self.field) for cell in others)])
        asked = [question for question, is_answered in zip(questions, answered, strict=True) if is_answered]
        replies = map(self._reply, plain_values(frame["text"][answered]), plain_values(frame["tool_calls"][answered]))
        marks = list(map(cache(key.mark), replies, asked))
        ids = frame["prompt_id"].tolist()
        exempt = {prompt for prompt, question in zip(ids, questions, strict=True) if not key.wanted[question]}
        notes = [*key.notes(name), *key.notes_on_marks(name, marks, asked)]
        return Scored([score for score, _ in marks], [answer for _, answer in marks], notes, exempt=exempt)

    def _reply(self, text: str | None, tool_calls: object) -> str | None:
        if self.field is None:
            return text or ""
        return read_field("\n".join([text or "", *(arguments for _, arguments in calls_in(tool_calls))]), self.field)


Mark = tuple[bool | None, str | None]  # a score, and the answer that was read


class _AnswerKey:
    """A scorer's rule, fitted to some prompts."""

    def __init__(self, scorer: Matches, questions: list[Question]) -> None:
        self._scorer = scorer
        self._questions = [question for question in dict.fromkeys(questions) if question.answers]
        if not self._questions:
            raise InputError(f"The column {scorer.column!r} is empty, so {scorer} has nothing to compare with.")
        self._rule = self._chosen_rule()
        self._rules = dict.fromkeys(questions, self._rule)
        if scorer.how in ("contains", "label"):  # "a" is in most sentences
            self._rules |= {one: CHOICE for one in self._questions if all(map(self._is_a_choice, one.answers))}
        self.wanted = {
            question: [wanted for answer in question.answers if (wanted := rule.expect(answer, question.prompt))]
            for question, rule in self._rules.items()
        }
        self._unfit = [question for question in self._questions if not self.wanted[question]]
        if len(self._unfit) * 2 > len(self._questions):
            raise InputError(
                f"{scorer} doesn't fit the column {scorer.column!r}: {len(self._unfit):,} of its "
                f"{counted(len(self._questions), 'answer')} hold no {self._rule.seeks}, such as "
                f"{_quoted(self._unfit[0].answers[0])}. {_WAYS_OUT.get(scorer.how, 'Choose another rule.')}"
            )

    def mark(self, reply: str | None, question: Question) -> Mark:
        rule, wanted = self._rules[question], self.wanted[question]
        answer = None if reply is None else rule.read(reply, question.prompt)
        passes = answer is not None and any(rule.agree(answer, one) for one in wanted)
        return passes if wanted else None, answer or None

    def notes(self, name: str) -> Iterator[Note]:
        if self._unfit:
            fact = f"{name} leaves out {counted(len(self._unfit), 'prompt')} with no {self._rule.seeks} to expect."
            yield Note("unfit answers", fact, quote=f"The first has {_quoted(self._unfit[0].answers[0])}.", score=name)
        if self._scorer.how == "contains" and CHOICE in self._rules.values():
            fact = f'Where the expected answer is one letter, {name} reads the reply as matches("choice") does.'
            yield Note("read as choice", fact, score=name)
        if self._scorer.how == "label" and len(self._labels) < 2:
            fact = f"{name} knows of only one label, so it can't tell when a reply names others too."
            yield Note("one label", fact, fix="Give them all with labels=.", score=name)

    def notes_on_marks(self, name: str, marks: list[Mark], asked: list[Question]) -> Iterator[Note]:
        scored = [(*mark, question) for mark, question in zip(marks, asked, strict=True) if mark[0] is not None]
        passes = [answer or "" for score, answer, _ in scored if score]
        if scored and not passes:
            _, answer, question = next((one for one in scored if one[1]), scored[0])
            read = _quoted(answer) if answer else "nothing"
            quote = f"Where {_quoted(self.wanted[question][0])} was expected, it read {read}."
            fact = f"No reply passes {name}, so its rule may not fit them."
            yield Note("none pass", fact, quote=quote, brief="no reply passes", score=name)
        picks_out = self._scorer.field or self._scorer.how in ("number", "choice", "label")
        if picks_out and (unread := sum(answer is None for _, answer, _ in scored)):
            fact = f"{name} could read no answer in {unread:,} of {len(scored):,} replies, which fail."
            yield Note("unread", fact, brief=f"{unread:,} with no answer to read", score=name)
        if self._rule is CONTAINS and (several := self._naming_several(passes)):
            fact = f"{several:,} of the {len(passes):,} replies that pass {name} also name another prompt's answer."
            fix = 'If the answers are labels, use matches("label").'
            yield Note("several labels", fact, fix=fix, brief=f"{several:,} passes name several answers", score=name)

    def _chosen_rule(self) -> Rule:
        if self._scorer.how == "number":
            return number_rule(self._scorer.tolerance)
        if self._scorer.how == "label":
            return label_rule(self._labels)
        return {"exact": EXACT, "contains": CONTAINS, "regex": REGEX, "choice": CHOICE}[self._scorer.how]

    @cached_property
    def _names(self) -> set[str]:
        return set(self._scorer.labels) or {answer for question in self._questions for answer in question.answers}

    @cached_property
    def _labels(self) -> Labels:
        if len(self._names) > MOST_LABELS or max(map(len, self._names)) > LONGEST_LABEL:
            raise InputError(
                f"{self._scorer} takes up to {MOST_LABELS:,} labels of {LONGEST_LABEL} characters, but the column "
                f"{self._scorer.column!r} has {len(self._names):,}, of up to {max(map(len, self._names)):,}."
            )
        return Labels(self._names)

    def _is_a_choice(self, answer: str) -> bool:
        if self._scorer.how == "label":
            return answer in self._names and all(map(lone_letter, self._names))
        return lone_letter(answer) is not None

    def _naming_several(self, passes: list[str]) -> int:
        """Only answers that are few, or that recur, are labels. A prompt's own alternatives are one answer."""
        answers = {wanted[0] for one, wanted in self.wanted.items() if wanted and self._rules[one] is CONTAINS}
        names = {answer for answer in answers if not lone_number(answer) and len(answer) <= LONGEST_LABEL}
        if not 2 <= len(names) <= min(max(_FEW_LABELS, len(self._questions) / 2), MOST_LABELS):
            return 0
        named = cache(Labels(names).named)
        return sum(len(named(words)) > 1 for words in passes)


_WAYS_OUT = {
    "choice": "Write them as letters, since a number doesn't say whether the options count from 0 or from 1.",
    "label": "Add them to labels=.",
}


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 80 else f"{text[:80]}…")
