"""What made a run, in words: what its conditions share, and what tells them apart."""

import json
from collections.abc import Mapping
from typing import Any

from llmlab.bodies import without
from llmlab.protocol import ConditionInfo, RunInfo
from llmlab.protocol.notes import counted, listed
from llmlab.settings import OFF, PARAMETERS
from llmlab.settings.stored import read_stored, resolve

SERVER = "address or headers"
HIDDEN = "(left out)"
_CODE = ", as code"


def what_varies(info: RunInfo) -> str:
    """Such as `temperature at 0, 1, by top_p=0.9, top_p=1`."""
    if info.parameter is None:
        return ", ".join(info.labels)
    labels = ", ".join(dict.fromkeys(str(condition.label) for condition in info.conditions))
    return f"{info.parameter} at {labels}" + (f", by {'; '.join(info.variants)}" if info.variants else "")


def title_of_run(info: RunInfo) -> str:
    kind = f"{info.parameter} sweep" if info.parameter else f"{counted(len(info.conditions), 'condition')} compared"
    models = f"{'of' if info.parameter else 'on'} {listed(info.models)}"
    return f"{info.name}: {kind} {models}" if info.name else f"{kind} {models}"


def traits(condition: ConditionInfo) -> dict[str, Any]:
    """All that it sent but the prompts, by a name that a reader knows."""
    named = {"system prompt": condition.system, "template": condition.template, "sampler order": condition.order}
    own = {name: fact for name, fact in named.items() if fact}
    own |= {f"{name}{_CODE}": stage["source"] for name, stage in condition.stages.items()}
    sent = {name: value for name, value in condition.sent.items() if not _stands_for_off(condition, name)}
    extras = condition.extra_body
    if "." in (condition.parameter or ""):  # the rest of that field's table is held
        extras = {name: fact for name, fact in without(extras, [condition.parameter]).items() if fact != {}}
    return {"model": condition.model_name} | sent | extras | condition.options | own


def _stands_for_off(condition: ConditionInfo, name: str) -> bool:
    """Some servers are told "off" with a number, such as a top_k of 0 or 101."""
    parameter = PARAMETERS.get(name)
    if parameter is None or not parameter.follows_rule:
        return False
    is_off = resolve(parameter, read_stored(parameter, condition.settings.get(name))) is None
    return is_off and name not in condition.extra_body and parameter.neutral in (None, condition.sent[name])


def differing(info: RunInfo) -> list[str]:
    """The names of the traits that the conditions don't share, the swept parameter aside."""
    each = [traits(condition) for condition in info.conditions]
    names = dict.fromkeys(name for own in each for name in own if name != info.parameter)
    # A server has no order that we know of, which is no difference of its own.
    if len({condition.order for condition in info.conditions} - {None}) < 2:
        names.pop("sampler order", None)
    found = [name for name in names if any(own.get(name) != each[0].get(name) for own in each)]
    is_served_twice = len({(one.model_name, one.server) for one in info.conditions if one.server}) > len(
        {one.model_name for one in info.conditions if one.server}
    )
    return [*found, SERVER] if is_served_twice else found


def shared_traits(info: RunInfo) -> dict[str, Any]:
    apart = {*differing(info), info.parameter}
    return {name: fact for name, fact in traits(info.conditions[0]).items() if name not in apart}


def held_fixed(info: RunInfo) -> str:
    """For a caption, so with numbers alone: of any text it says only that there is one."""
    shared = shared_traits(info)
    unsaid = ("model", "sampler order")
    parts = [_brief(name, fact) for name, fact in shared.items() if name not in unsaid and not name.endswith(_CODE)]
    return f"held fixed: {', '.join(parts)}" if parts else ""


def variants_in_full(info: RunInfo, *, texts: bool = True) -> dict[str, list[str]]:
    """For each variant, what it sent that not all of them did."""
    names, found = differing(info), dict[str, list[str]]()
    for variant in info.variants if len(info.variants) > 1 else ():
        own = [one for one in info.conditions if one.variant == variant]
        first, swept = traits(own[0]) | {SERVER: own[0].server}, {one.parameter for one in own}
        found[variant] = [
            f"{name}: {in_words(name, first[name], texts=texts) if name in first else OFF}"
            for name in names
            if name not in swept and (name in first or name in _settings(info))
        ]
    return found


def in_words(name: str, fact: Any, *, texts: bool = True) -> str:
    if isinstance(fact, int | float):
        return json.dumps(fact) if isinstance(fact, bool) else f"{fact:.12g}"
    if name in ("model", "sampler order", SERVER):
        return str(fact)
    if not texts:
        return HIDDEN
    return str(fact) if name.endswith(_CODE) else json.dumps(fact, ensure_ascii=False)


def _settings(info: RunInfo) -> Mapping[str, Any]:
    return {name: value for condition in info.conditions for name, value in condition.sent.items()}


def _brief(name: str, fact: Any) -> str:
    if name == "stop":
        return counted(len(fact) if isinstance(fact, list) else 1, "stop string")
    return f"{name}={in_words(name, fact)}" if isinstance(fact, int | float) else f"{name} set"
