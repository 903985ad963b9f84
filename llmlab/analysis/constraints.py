"""Conditions under which the sampler alone did not choose the tokens. It is light, since a chat imports it too."""

from llmlab.protocol import ConditionInfo
from llmlab.tools.tools import forces_a_call


def is_constrained(condition: ConditionInfo) -> bool:
    """Whether a grammar had a say in the tokens, beside the sampler."""
    formatted = (condition.options.get("response_format") or {}).get("type", "text") != "text"
    return formatted or forces_a_call(condition.options.get("tool_choice"))
