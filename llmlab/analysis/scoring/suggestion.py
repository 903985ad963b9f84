"""The rule that fits some expected answers."""

import pandas as pd

from llmlab.analysis.answers.choices import options_in, stated_choice
from llmlab.analysis.answers.fields import canonical_json
from llmlab.analysis.answers.numbers import stated_number
from llmlab.analysis.answers.numerals import amount_of
from llmlab.analysis.answers.phrases import read_phrase
from llmlab.analysis.scoring.expected import questions_in
from llmlab.analysis.scoring.matching import LONGEST_LABEL, MOST_LABELS

_LOOKED_AT = 2000
_NEARLY_ALL = 0.9
_VERDICTS = {"yes", "no", "maybe", "true", "false", "positive", "negative", "neutral"}


def suggest_rule(prompts: pd.DataFrame, column: str = "expected") -> str | None:
    """The `how` for `matches`, or None where there are no answers, or no rule would score them fairly."""
    if column not in (*prompts, *(str(name).lower() for name in prompts)):
        return None
    evenly = prompts.iloc[:: max(len(prompts) // _LOOKED_AT, 1)]
    asked = [(one.answers[0], one.prompt) for one in questions_in(evenly, column) if one.answers]
    if not asked:
        return None

    def nearly_all(flags: list[object]) -> bool:
        return sum(map(bool, flags)) >= _NEARLY_ALL * len(flags)

    if nearly_all([stated_choice(answer, prompt) for answer, prompt in asked]):
        return "choice"
    if nearly_all([answer.isdigit() and int(answer[:9]) <= len(options_in(prompt)) > 0 for answer, prompt in asked]):
        return None  # the options' numbers, where replies will give letters
    if nearly_all([canonical_json(answer) for answer, _ in asked]):
        return "exact"
    numbers = [stated_number(answer) for answer, _ in asked]
    if nearly_all(list(numbers)) and 2 * sum(amount_of(number or "") is not None for number in numbers) >= len(asked):
        return "number"
    if not nearly_all([len(answer) <= LONGEST_LABEL for answer, _ in asked]):
        return None  # no reply will repeat a paragraph
    labels = {read_phrase(answer) for answer, _ in asked}
    are_short = max(len(answer) for answer, _ in asked) <= LONGEST_LABEL
    recur = len(labels) <= min(len(asked) / 2, MOST_LABELS / 2)
    return "label" if len(labels) > 1 and are_short and (recur or labels <= _VERDICTS) else "contains"
