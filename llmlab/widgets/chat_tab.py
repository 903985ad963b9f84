"""The Chat tab: a conversation whose every request and reply can be opened."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import ipywidgets as w

from llmlab.errors import InputError
from llmlab.views.html import render
from llmlab.widgets.activity import Activity
from llmlab.widgets.parts import button, field, group, on_change, row, styled

if TYPE_CHECKING:
    from llmlab.chat.reply import Reply
    from llmlab.client.jobs import Job
    from llmlab.lab import Lab

NO_TURNS = "No turns yet. The model remembers nothing, so each turn sends the whole history."


class ChatTab:
    """`chat` is an ordinary Chat: give it `tools` from a cell, and the tab shows their rounds."""

    def __init__(self, lab: "Lab", require_model: Callable[[], None]) -> None:
        self._lab, self._require_model = lab, require_model
        self._said = ""
        self.chat = lab.chat()
        self.system = styled(w.Textarea(rows=1, placeholder="none", continuous_update=False), "system")
        self.message = styled(w.Textarea(rows=2, continuous_update=False), "prompt")
        self.send_button = button("Send", self._send, primary=True)
        self.undo_button = button("Undo", self._undo, tooltip="Take back the last turn.")
        self.reset_button = button("Reset", self._reset, tooltip="Start a new conversation.")
        self.activity = Activity(self.send_button, self.undo_button, self.reset_button, self.message, self.system)
        # Apart from the transcript, so that streaming doesn't close what the reader has opened there.
        self.transcript, self.pending = w.HTML(), w.HTML()
        log = styled(w.VBox([w.VBox([self.transcript, self.pending])]), "output", "log")
        buttons = row(self.send_button, self.activity.stop_button, self.undo_button, self.reset_button)
        boxes = field("System prompt", self.system), log, field("Message", self.message)
        self.beside = [group("What to say", *boxes, buttons, self.activity)]
        self.below: list[w.Widget] = []
        on_change(lambda: setattr(self.chat, "system", self.system.value or None), self.system)
        self._show()

    def refresh(self) -> None:
        """The history goes on with whichever model the lab is using."""
        self.chat.client = self._lab.client

    def _send(self) -> None:
        self.activity.start(self._begin, self._answered, streamed=self._show_partial, broken_off=self._show)

    def _begin(self) -> "Job[Reply]":
        self._require_model()
        if not self.message.value.strip():
            raise InputError("The message is empty. Type one.")
        self._said = self.message.value
        job = self.chat.start(self._said)
        if not self.chat.turns:
            self.transcript.value = ""
        self._show_partial("", "")
        return job

    def _show_partial(self, text: str, reasoning: str) -> None:
        self.pending.value = render("widgets/pending", said=self._said, text=text, reasoning=reasoning, broken=False)

    def _answered(self, _: "Reply") -> None:
        self.message.value = ""  # after a failure it stays, to be sent again
        self._show()

    def _undo(self) -> None:
        # A failed turn is the last one on show, so it goes first.
        self._edit(partial(setattr, self.chat, "failed_turn", None) if self.chat.failed_turn else self.chat.undo)

    def _reset(self) -> None:
        self._edit(self.chat.clear)

    def _edit(self, change: Callable[[], object]) -> None:
        self.activity.messages.clear()
        with self.activity.messages.catching():
            change()
        self._show()

    def _show(self) -> None:
        self.pending.value, self.system.value = "", self.chat.system or ""
        started = self.chat.turns or self.chat.failed_turn
        self.transcript.value = self.chat._repr_html_() if started else render("widgets/hint", text=NO_TURNS)
