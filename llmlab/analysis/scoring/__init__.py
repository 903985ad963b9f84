"""Scorers: what says how good a reply is."""

from llmlab.analysis.scoring.applying import apply_scorers, check_scorer, free_score_name
from llmlab.analysis.scoring.formats import valid_json, valid_tool_call
from llmlab.analysis.scoring.functions import bounded
from llmlab.analysis.scoring.many import majority, pass_at
from llmlab.analysis.scoring.matching import matches
from llmlab.analysis.scoring.scorer import Scored, Scorer
from llmlab.analysis.scoring.suggestion import suggest_rule

__all__ = [
    "Scored",
    "Scorer",
    "apply_scorers",
    "bounded",
    "check_scorer",
    "free_score_name",
    "majority",
    "matches",
    "pass_at",
    "suggest_rule",
    "valid_json",
    "valid_tool_call",
]
