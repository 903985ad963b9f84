"""Work started by a button: it runs in the background, can be stopped, and says what went wrong."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import ipywidgets as w

from llmlab.errors import LabError
from llmlab.protocol import Delta, Event, Notice, Progress, Waiting
from llmlab.protocol.notes import worded
from llmlab.views.html import render
from llmlab.widgets.parts import button, set_visible, styled
from llmlab.widgets.wording import in_widget_terms

if TYPE_CHECKING:
    from llmlab.client.jobs import Job

T = TypeVar("T")
PAINT_INTERVAL_S = 0.06  # Jupyter's server drops updates that come too fast
# By a note's kind, its fix as a control.
FIXES = {
    "cold": "Try it with the temperature slider at 1.",
    "model changed": "Tick Ask again, and run it again.",
    "no effect": "In a cell, lab.probe() tells which.",
    "one sample": "Raise Samples.",
    "stopping": "Press Stop again to stop at once.",
    "several labels": "Match by label fails them.",
    "stored": "Tick Ask again for new ones.",
}


class Messages(w.HTML):  # type: ignore[misc]
    """Notices and errors. Jupyter sends a callback's exception to a log that nobody reads, so they are shown here."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[tuple[str, str]] = []
        styled(self, "messages")
        self.clear()

    def clear(self) -> None:
        self._lines = []
        self.value = ""
        set_visible(self, False)

    def say(self, text: str, kind: str = "notice") -> None:
        text = in_widget_terms(worded(text, FIXES))
        if (kind, text) not in self._lines:
            self._lines.append((kind, text))
            self.value = render("widgets/messages", lines=self._lines)
            set_visible(self, True)

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Show an exception from the block instead of raising it."""
        try:
            yield
        except Exception as error:
            self.say(str(error) if isinstance(error, LabError) else f"{type(error).__name__}: {error}", "error")


class Activity(w.VBox):  # type: ignore[misc]
    """Runs one job at a time and shows its progress, waits, notices and error. Place `stop_button` where it fits.

    The widgets in `locks` are disabled while a job runs.
    """

    def __init__(self, *locks: Any) -> None:
        self.locks = list(locks)
        self.stop_button = styled(button("Stop", self.stop), "stop")
        self.status = styled(w.HTML(), "status")
        self.messages = Messages()
        self.job: Job[Any] | None = None
        self._painter: threading.Thread | None = None
        super().__init__([self.status, self.messages])
        self._set_busy(False)

    def start(
        self,
        begin: "Callable[[], Job[T]]",
        done: Callable[[T], object],
        *,
        streamed: Callable[[str, str], object] | None = None,
        broken_off: Callable[[], object] | None = None,
    ) -> None:
        """Call `begin` and return at once.

        A thread then calls `streamed(text, reasoning)` with all that has arrived so far, and last `done(result)`,
        or `broken_off()` after Stop or an error.
        """
        if self.busy:
            return
        self.messages.clear()
        with self.messages.catching():
            self.job = job = begin()
            self._set_busy(True)
            self._painter = threading.Thread(target=self._follow, args=(job, done, streamed, broken_off), daemon=True)
            self._painter.start()

    def stop(self) -> None:
        if self.job is not None:
            self.job.cancel()

    def wait(self, timeout: float | None = None) -> None:
        """Block until the job has ended and its result is shown."""
        if self._painter is not None:
            self._painter.join(timeout)

    def close(self) -> None:
        self.stop()
        super().close()

    def _follow(
        self,
        job: "Job[T]",
        done: Callable[[T], object],
        streamed: Callable[[str, str], object] | None,
        broken_off: Callable[[], object] | None,
    ) -> None:
        finished = False
        with self.messages.catching():
            try:
                self._paint(job, streamed)
                result = job.result()
                finished = True
                done(result)
            except CancelledError:
                self.messages.say("Stopped.")
            finally:
                job.cancel()  # if painting failed, nobody is watching what it spends
        if broken_off and not finished:
            with self.messages.catching():
                broken_off()
        self._set_busy(False)

    def _paint(self, job: "Job[Any]", streamed: Callable[[str, str], object] | None) -> None:
        text = reasoning = wait_reason = ""
        progress: Progress | None = None
        wait_until = 0.0
        ended = False
        while not ended:
            ended = job.done  # read first, so that the last events are drained too
            events: list[Event] = job.drain(0)
            for event in events:
                match event:
                    case Delta():
                        text, reasoning = text + event.text, reasoning + event.reasoning
                    case Progress():
                        progress = event if event.unit != "B" or event.done < event.total else None
                    case Waiting():
                        wait_until, wait_reason = time.monotonic() + event.seconds, event.reason
                    case Notice():
                        self.messages.say(event.text)
            if streamed and any(isinstance(event, Delta) for event in events):
                streamed(text, reasoning)
            wait_s = wait_until - time.monotonic()
            self.status.value = render("widgets/status", progress=progress, wait_s=wait_s, reason=wait_reason)
            time.sleep(0 if ended else PAINT_INTERVAL_S)

    def _set_busy(self, busy: bool) -> None:
        self.busy = busy
        self.status.value = render("widgets/status", progress=None, wait_s=0) if busy else ""
        set_visible(self.status, busy)
        self.stop_button.disabled = not busy
        for widget in self.locks:
            widget.disabled = busy
