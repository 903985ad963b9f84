"""Colab's page misses a widget's updates when they come from a background thread, so they are sent again."""

import sys
import threading
from collections.abc import Iterable
from queue import SimpleQueue
from typing import Any

import ipywidgets as w

from llmlab.views.html import render


def is_here() -> bool:
    return "google.colab" in sys.modules


class Refresh(w.Box):  # type: ignore[misc]
    """A button that sends what other threads have changed in `widgets`. The page presses it while work goes on.

    Between presses the kernel is free, so Stop works as it does anywhere else.
    """

    def __init__(self, widgets: Iterable[Any]) -> None:
        self._missed: SimpleQueue[tuple[Any, str]] = SimpleQueue()
        for widget in widgets:
            widget.observe(self._note)
            widget.layout.observe(self._note)
        button = w.Button(description="Refresh", tooltip="Show what has happened in the background.")
        button.on_click(self._resend)
        super().__init__([w.HTML(render("widgets/pulse"), layout={"display": "none"}), button])

    def _note(self, change: Any) -> None:
        if threading.current_thread() is not threading.main_thread() and change.name in change.owner.keys:
            self._missed.put((change.owner, change.name))

    def _resend(self, _: object) -> None:
        names: dict[Any, set[str]] = {}
        for _ in range(self._missed.qsize()):
            widget, name = self._missed.get()
            names.setdefault(widget, set()).add(name)
        for widget, changed in names.items():
            widget.send_state(changed)
