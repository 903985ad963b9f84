"""Reading what llmlab 0.1 stored, when a run was one parameter of one model."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from llmlab.protocol import ConditionInfo, Note, RunInfo, ScoreInfo
from llmlab.settings import OFF, Settings, sweepable

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = [
    "provider", "model", "prompt_id", "prompt", "parameter", "value", "label", "sample_id", "seed", "text",
    "finish_reason", "prompt_tokens", "completion_tokens", "total_tokens", "reasoning_tokens", "cost", "latency_s",
    "created", "served_model", "fallback_for", "cached", "error", "sent", "dropped", "prompt_kind", "system",
    "stopped_by", "reasoning", "tool_calls", "token_ids", "logprobs", "logprobs_kind",
]  # fmt: skip


def upgraded_info(old: Mapping[str, Any], accounts: Mapping[str, Mapping[Any, Any]]) -> RunInfo:
    """`accounts` has `sent`, `dropped` and `fallback_for` by label, for the values that they are known of."""
    labels = dict.fromkeys([*old["labels"], *accounts])
    return RunInfo(
        conditions=[_condition(old, label, accounts.get(label, {})) for label in labels],
        samples=old["samples"],
        seed=old["seed"],
        id=old["id"],
        scorings={name: ScoreInfo(model_labelled=name in old["model_labelled"]) for name in old["scores"]},
        notes=[_note(text) for text in old["notes"]],
    )


def info_of_rows(frame: "pd.DataFrame", old: Mapping[str, Any]) -> RunInfo:
    firsts = frame.drop_duplicates("label").set_index("label")[["sent", "dropped", "fallback_for"]]
    return upgraded_info(old, {str(label): row.dropna().to_dict() for label, row in firsts.iterrows()})


def _condition(old: Mapping[str, Any], label: str, account: Mapping[Any, Any]) -> ConditionInfo:
    parameter = sweepable(old["parameter"])
    value = None if label == OFF else parameter.kind(float(label.removeprefix("default (").removesuffix(")")))
    settings = Settings.from_dict(old["settings"]).overridden(**{parameter.name: OFF if value is None else value})
    sent = account.get("sent", old["held"] | ({} if value is None else {parameter.name: value}))
    return ConditionInfo(
        provider=old["provider"],
        model=old["model"],
        planned=old["planned"] // len(old["labels"]),
        parameter=parameter.name,
        label=label,
        value=value,
        settings=settings.to_dict(),
        sent=sent,
        dropped=account.get("dropped", {}),
        fields=sent | old["options"],
        options=old["options"],
        order=old["order"],
        fallback_for=account.get("fallback_for"),
    )


def _note(text: str) -> Note:
    """All of it counts as a quotation, since it may hold one."""
    raised = re.match(r"The scorer (.+?) raised on", text)
    return Note("scorer raised", "", quote=text, score=raised[1]) if raised else Note("other", "", quote=text)
