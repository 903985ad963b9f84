"""Every parameter, as the stages declare them. Validation, controls, default grids and the docs' table follow."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from llmlab.errors import InputError
from llmlab.sampling import Stage
from llmlab.sampling.orders import SHIPPED
from llmlab.sampling.own import OWN
from llmlab.sampling.parameter import Listing, Parameter

_SHIPPED = [setting for stage in SHIPPED for setting in stage.settings]
PARAMETERS = {setting.name: setting for setting in _SHIPPED if isinstance(setting, Parameter)}
LISTINGS = {setting.name: setting for setting in _SHIPPED if isinstance(setting, Listing)}
PLAIN = ("max_tokens", "stop", "seed")

# A plain optional value, outside the stored-value rule. Its default is the cap of a sweep that names none.
MAX_TOKENS = Parameter(
    name="max_tokens",
    help="The most tokens that the reply may have. It does not limit the prompt.",
    kind=int,
    default=256,
    minimum=1,
    slider=(1, 1024, 1),
    grid=(8, 16, 32, 64, 128),
    follows_rule=False,
)


def stages() -> list[Stage]:
    """The shipped ones, and all that the user has declared."""
    return [*SHIPPED, *OWN.values()]


def stage_of(name: str) -> Stage | None:
    """The stage that this setting is the parameter or a knob of."""
    return next((stage for stage in stages() for setting in stage.settings if setting.name == name), None)


def parameters(own: Iterable[Stage] | None = None) -> dict[str, Parameter]:
    """The shipped ones and those of the stages in `own`, which are by default all that the user has declared."""
    added = (setting for stage in (OWN.values() if own is None else own) for setting in stage.settings)
    return PARAMETERS | {setting.name: setting for setting in added if isinstance(setting, Parameter)}


def main_parameters(own: Iterable[Stage], sent: Mapping[str, Any]) -> list[str]:
    """Those that "all" stands for: the everyday ones, the user's own, and any other that is switched on."""
    return [
        name
        for name, parameter in parameters(own).items()
        if (stage := stage_of(name)) is None or (stage.name == name and (not parameter.folded or stage.is_on(sent)))
    ]


def is_folded(name: str) -> bool:
    setting = PARAMETERS.get(name) or LISTINGS.get(name)
    return setting is not None and setting.folded


def sweepables(own: Iterable[Stage] | None = None) -> dict[str, Parameter]:
    return parameters(own) | {MAX_TOKENS.name: MAX_TOKENS}


def sweepable(name: str) -> Parameter:
    """The catalogue's entry for a number that a sweep can vary."""
    entries = sweepables()
    if not isinstance(name, str) or name not in entries:
        raise InputError(
            f"Can't sweep {name!r}. {suggest(name, [*entries, *LISTINGS])} Any other field of the body is extra(NAME)."
        )
    return entries[name]


def is_certain(sent: Mapping[str, Any]) -> bool:
    """Whether these settings leave nothing to chance."""
    may_draw = _has_own_stage(sent) or any(stage.is_random and stage.is_on(sent) for stage in SHIPPED)
    return not may_draw and any(stage.is_greedy(sent) for stage in SHIPPED)


def may_cut(sent: Mapping[str, Any]) -> bool:
    """Whether these settings may cut unlikely tokens."""
    return _has_own_stage(sent) or any(stage.truncates and stage.is_on(sent) for stage in SHIPPED)


def _has_own_stage(sent: Mapping[str, Any]) -> bool:
    """Nothing is known of what one does, least of all in a run that was made elsewhere."""
    return any(name not in (*PARAMETERS, *LISTINGS, *PLAIN) for name in sent)


def suggest(name: object, names: Iterable[str]) -> str:
    """A sentence for an error about an unknown name: the nearest one, and all that are allowed."""
    known = list(names)
    nearest = difflib.get_close_matches(str(name).lower(), known, n=1)
    return (f"Did you mean {nearest[0]!r}? " if nearest else "") + f"The names are: {', '.join(known)}."
