"""Suggesting a rule, and checking one, from the prompts alone."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from llmlab import InputError, matches, prompt_set, raw, valid_json
from llmlab.analysis.scoring import check_scorer, suggest_rule
from tests.analysis.sweeps import sweep

OPTIONS = "Which?\nA. shark\nB. whale"


def prompts(answers, prompt="Which?"):
    return pd.DataFrame({"prompt": [prompt] * len(answers), "Expected": pd.Series(answers, dtype=object)})


@pytest.mark.parametrize(
    ("table", "rule"),
    [
        (prompts(["A", "(c)", "B", None]), "choice"),
        (prompts(["whale", "shark"], OPTIONS), "choice"),
        (prompts(["whale", "shark"], [{"role": "user", "content": OPTIONS}]), "choice"),
        (prompts(["whale", "shark"], raw(OPTIONS)), "choice"),
        (prompts([0, 1], OPTIONS), None),
        (prompts([18, 3.5, "$1,200", "25%", np.array([1, 2])]), "number"),
        (prompts(["2 + 3 = 5 in all\n#### 5", r"So \boxed{\frac12}.", r"So \boxed{x+1}."]), "number"),
        (prompts(["billing", "other", "Billing", "other"]), "label"),
        (prompts([True, False]), "label"),
        (prompts(["Apollo 11", "Route 66"]), "contains"),
        (prompts(["2020-01-05", "1969-07-20"]), "contains"),
        (prompts(['{"a": 1}', {"a": 2}]), "exact"),
        (prompts(["A paragraph of 3 or more lines. " * 9, "Another, with 2 parts. " * 9]), None),
        (prompts([None, " "]), None),
        (prompt_set("facts"), "contains"),
        (prompt_set("stories"), None),
    ],
)
def test_the_suggested_rule_passes_the_check(table, rule):
    assert suggest_rule(table) == rule
    check_scorer(matches(rule) if rule else valid_json(), table)


@pytest.mark.parametrize(
    ("scorer", "answers", "cause"),
    [
        (matches("number"), ["Paris", "Rome", "3"], "2 of its 3 answers hold no number, such as 'Paris'"),
        (matches("number"), ["A", "B"], "no number"),
        (matches("choice"), ["Paris", "A whale"], "no option's letter"),
        (matches("choice"), [0, 1], "count from 0 or from 1"),
        (matches("regex"), ["(a", "[b"], "no valid pattern"),
        (matches("label", labels=["yes", "no"]), ["true", "false"], "Add them to labels="),
        (matches("label"), ["a paragraph " * 20, "b"], "labels of 100 characters"),
        (matches("exact"), [None, " "], "is empty"),
        (matches("exact", column="expectd"), ["a"], "Did you mean '[Ee]xpected'"),
    ],
)
def test_a_rule_that_does_not_fit_is_refused_before_and_after_the_run(scorer, answers, cause):
    with pytest.raises(InputError, match=cause):
        check_scorer(scorer, prompts(answers))
    run = sweep(lambda _, prompt, __: {"expected": answers[prompt]}, prompts=len(answers))
    with pytest.raises(InputError, match=cause):
        run.score(right=scorer)


def test_the_names_of_the_rules_load_without_pandas():
    code = "import sys; from llmlab.analysis.answers import RULE_NAMES; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
