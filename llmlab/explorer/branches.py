"""Where each value's text leaves its neighbour's."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from llmlab.explorer.bars import percent
from llmlab.views.html import render

if TYPE_CHECKING:
    import pandas as pd

CONTEXT = 90  # characters shown on each side of a fork


@dataclass(frozen=True, repr=False, eq=False)
class Branches:
    """`frame` has a row per pair of neighbouring values."""

    frame: "pd.DataFrame"

    def _repr_html_(self) -> str:
        return render("explorer/branches", forks=self._forks(), percent=percent, context=CONTEXT)

    def __repr__(self) -> str:
        return "\n".join(_line(fork) for fork in self._forks())

    def _forks(self) -> list[dict[Any, Any]]:
        return self.frame.astype(object).where(self.frame.notna(), None).to_dict("records")


def _line(fork: dict[str, Any]) -> str:
    change = f"{fork['parameter']} {fork['before']} -> {fork['after']}"
    if fork["position"] is None:
        return f"{change}: the same text"
    old, new = ("the end" if token is None else repr(token) for token in (fork["old_token"], fork["new_token"]))
    return f"{change}: at {fork['unit']} {fork['position'] + 1}, {old} became {new}"
