"""Work that this panel did not start: it is shown here too, and both Stop and the notebook's Interrupt end it."""

import signal
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import ipywidgets as w
from IPython.core.getipython import get_ipython

from llmlab.client.running import Work, running, watchers
from llmlab.views.html import render
from llmlab.widgets.parts import button, row, set_visible, styled

POLL_SECONDS = 0.3  # quicker work is never shown


class Elsewhere(w.VBox):  # type: ignore[misc]
    """`is_own` tells the jobs that the panel already shows. `ended` is called for each other one that was on show."""

    def __init__(self, is_own: Callable[[Any], bool], ended: Callable[[Work], None]) -> None:
        self._is_own, self._ended = is_own, ended
        self._shown: list[Work] = []
        self._polling = threading.Lock()
        self.status = styled(w.HTML(), "status")
        self.stop_button = button("Stop that", self._stop, tooltip="Finished replies are kept.")
        super().__init__([row(self.status, self.stop_button)])
        styled(self, "elsewhere")
        set_visible(self, False)
        watchers.append(self._wake)
        stop_on_interrupt()
        self._wake()

    def close(self) -> None:
        if self._wake in watchers:
            watchers.remove(self._wake)
        super().close()

    def _stop(self) -> None:
        for work in self._shown:
            work.job.cancel()

    def _wake(self) -> None:
        if running() and self._polling.acquire(blocking=False):
            threading.Thread(target=self._poll, daemon=True).start()

    def _poll(self) -> None:
        try:
            while self.comm is not None and (running() or self._shown):
                time.sleep(POLL_SECONDS)
                earlier, self._shown = self._shown, [work for work in running() if not self._is_own(work.job)]
                self.status.value = render("widgets/elsewhere", works=self._shown)
                set_visible(self, bool(self._shown))
                for work in earlier:
                    if work.job.done:
                        self._ended(work)
        finally:
            self._polling.release()
        if self.comm is not None:
            self._wake()  # work may have started just as this ended


@cache
def stop_on_interrupt() -> None:
    """A kernel ignores Interrupt while no cell runs, and otherwise stops only that cell."""
    shell: Any = get_ipython()
    kernel = getattr(shell, "kernel", None)
    if getattr(kernel, "saved_sigint_handler", None) is not signal.SIG_IGN:
        return

    def while_idle(*_: object) -> None:
        for work in running():
            work.job.cancel()

    def after_cell(result: Any) -> None:
        for work in running() if isinstance(result.error_in_exec, KeyboardInterrupt) else ():
            if not work.job.stopping:
                work.job.cancel()

    # The kernel puts this handler back whenever it has dealt with a message.
    vars(kernel)["saved_sigint_handler"] = while_idle
    shell.events.register("post_run_cell", after_cell)
