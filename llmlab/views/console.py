"""Paint a job's events in a terminal or a notebook cell, from the thread that waits for it."""

import re
import sys
import time
from collections.abc import Mapping
from typing import Any, TextIO, TypeVar

from llmlab.client.jobs import Job, wait
from llmlab.protocol import Delta, Event, Notice, Progress, Waiting
from llmlab.protocol.notes import worded

T = TypeVar("T")

_CONTROLS = re.compile(r"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
QUIET_SECONDS = 0.5  # quick work gets no bar
# The bar moves with work that is underway, while the count beside it is of what is done.
_COUNTED = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}, {rate_fmt}{postfix}]"


def watch(job: Job[T], *, progress: bool = True, fixes: Mapping[str, str] | None = None) -> T:
    """Block until the job ends, showing its notices, waits, progress and streamed text."""
    painter = Painter(progress=progress, fixes=fixes)
    try:
        return wait(job, painter)
    finally:
        painter.close()


def printable(text: str) -> str:
    """Text whose control characters show as escapes, so that it can't drive the terminal."""
    return _CONTROLS.sub(lambda control: repr(control[0])[1:-1], text)


class Painter:
    def __init__(self, *, progress: bool = True, fixes: Mapping[str, str] | None = None) -> None:
        self._fixes = fixes or {}
        self._shows_progress = progress
        self._bar: Any = None
        self._counting = 0, ""
        self._bar_due = time.monotonic() + QUIET_SECONDS
        self._quiet_until = 0.0
        self._mid_line = False
        self._said: set[str] = set()

    def __call__(self, event: Event) -> None:
        match event:
            case Delta(text) if text:
                print(printable(text), end="", flush=True)
                self._mid_line = not text.endswith("\n")
            case Notice(text) if text not in self._said:
                self._said.add(text)
                self._say(worded(text, self._fixes))
            case Waiting(seconds, reason) if time.monotonic() >= self._quiet_until:
                # Many requests wait at once for the same reason, and one line tells of them all.
                self._quiet_until = time.monotonic() + max(seconds, 1)
                self._say(f"Waiting {seconds:.1f} s: {reason}")
            case Progress() if self._shows_progress and time.monotonic() >= self._bar_due:
                self._advance(event)

    def close(self) -> None:
        self._end_line()
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _say(self, text: str) -> None:
        self._end_line()
        if self._bar is None:
            print(printable(text), file=_side_channel(), flush=True)
        else:
            self._bar.write(printable(text), file=_side_channel())

    def _advance(self, progress: Progress) -> None:
        from tqdm import tqdm

        in_bytes, reached = progress.unit == "B", min(progress.done + progress.underway, progress.total)
        words = {
            "desc": "" if in_bytes else f"{progress.done}/{progress.total}",
            "postfix": f"{progress.tokens:,} tokens" if progress.tokens else "",
        }
        if self._bar is None or self._counting != (progress.total, progress.unit):
            self.close()
            self._counting = progress.total, progress.unit
            # With miniters=0 the clock runs on while the count stands still.
            look = {"unit": progress.unit, "unit_scale": in_bytes, "leave": False, "miniters": 0, "smoothing": 0}
            look |= words | {"bar_format": None if in_bytes else _COUNTED}
            look |= {"file": _CellLine(), "ncols": 90, "ascii": False} if _is_in_notebook() else {}
            self._bar = tqdm(total=progress.total, initial=reached, disable=None, **look)  # not into a log file
        self._bar.set_description_str(words["desc"], refresh=False)
        self._bar.set_postfix_str(words["postfix"], refresh=False)
        self._bar.update(reached - self._bar.n)

    def _end_line(self) -> None:
        if self._mid_line:
            print(flush=True)
            self._mid_line = False


class _CellLine:
    """A terminal's last line, as an output that is redrawn in place. A widget would show an error after a reload."""

    def __init__(self) -> None:
        from IPython.display import display

        self._output = display({"text/plain": ""}, raw=True, display_id=True)  # type: ignore[no-untyped-call]

    def write(self, text: str) -> None:
        if text:
            self._output.update({"text/plain": text.strip()}, raw=True)


def _is_in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def _side_channel() -> TextIO:
    """Where remarks go: not into a command's output, and not in a notebook's alarming red."""
    return sys.stdout if _is_in_notebook() else sys.stderr
