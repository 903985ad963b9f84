"""Two replies to one prompt, with their settings hidden, for a person to pick between."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import Any

import ipywidgets as w

from llmlab.analysis.pairs import CHOSEN, LOST, TIED, WON
from llmlab.analysis.preference import FEWEST_DRAWS
from llmlab.errors import InputError, LabError
from llmlab.store.store import Store
from llmlab.sweeps.picks import Picking
from llmlab.sweeps.run import Run
from llmlab.views.html import render
from llmlab.widgets.parts import Board, button, styled


class Rating(Board):
    """What `run.rate()` shows. The browser is sent the prompt and the two texts, and nothing else of their rows.

    Attributes:
        run: The run that is rated, which has each pick as soon as it is made.
        left, right, tie, undo: The buttons.

    Example:
        rating = run.query("value < 1").rate()
        rating.run.summary()
    """

    def __init__(self, run: Run, question: str, name: str, store: str | PathLike[str] | bool | None) -> None:
        self.run = run
        self._picking = picking = Picking(run, name, question, _store_for(run, store))
        self._turn, self._draws = 0, len(run.frame[["prompt_id", "sample_id"]].drop_duplicates())
        self.pair, self.status = w.HTML(), w.HTML()
        self.left = self._button("left", "← Left", partial(picking.pick, WON), "Left arrow, or 1")
        self.tie = self._button("tie", "↓ Tie", partial(picking.pick, TIED), "Down arrow, or T")
        self.right = self._button("right", "Right →", partial(picking.pick, LOST), "Right arrow, or 2")
        self.undo = self._button("undo", "Undo", picking.undo, "Backspace, or U")
        heading = w.HTML(render("widgets/rating", question=question))
        # The buttons come before the replies, so that they stay under the mouse whatever the replies' length.
        controls = styled(w.Box([self.left, self.tie, self.right, self.undo]), "rating-controls")
        super().__init__([heading, controls, self.pair, self.status])
        styled(self, "rating")
        self._paint()

    def snapshot(self) -> dict[str, Any]:
        return {"text/html": render("widgets/hint", text="Run this cell in Jupyter to pick between pairs of replies.")}

    def _button(self, name: str, label: str, action: Callable[[], None], keys: str) -> Any:
        def act() -> None:
            try:
                action()
            except LabError as error:
                self._paint(str(error))
            else:
                self._paint()

        return styled(button(label, act, tooltip=keys), f"rating-{name}")

    def _paint(self, error: str = "") -> None:
        picking = self._picking
        shown, counts = picking.shown, Counter(picking.outcomes.values())
        picks = sum(counts[outcome] for outcome in CHOSEN)
        for choice in (self.left, self.tie, self.right):
            choice.disabled = shown is None
        self.undo.disabled = not picks
        self.status.value = render(
            "widgets/rating_status",
            error=error,
            picks=picks,
            remaining=picking.pairs - counts.total() if shown else 0,
            is_too_small=self._draws < FEWEST_DRAWS,
            fewest=FEWEST_DRAWS,
            repeats_replies=2 * counts.total() >= len(self.run),
            is_clear=picking.has_clear_leader,
            name=picking.name,
            path=picking.store and picking.store.path,
        )
        self._turn += 1  # the page takes one pick for each time that it is drawn
        self.pair.value = render("widgets/rating_pair", shown=shown, turn=self._turn)


def _store_for(run: Run, given: object) -> Store | None:
    chosen = run.store if given is None else given
    if isinstance(chosen, Store):
        return chosen
    if not isinstance(chosen, str | PathLike | bool) or chosen == "":
        raise InputError(f"store can't be {given!r:.80}: give a file's path, or False to keep nothing.")
    return Store(None if chosen is True else chosen) if chosen else None
