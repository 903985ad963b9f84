"""The Chat tab: a conversation whose every request and reply can be opened."""

import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import ipywidgets as w

from llmlab.chat.chat import Chat
from llmlab.chat.transcript import transcript_html
from llmlab.errors import InputError
from llmlab.tools.tools import read_tools
from llmlab.views.html import render
from llmlab.widgets.activity import Activity
from llmlab.widgets.parts import button, field, group, on_change, row, set_visible, styled
from llmlab.widgets.wording import in_widget_terms

if TYPE_CHECKING:
    from llmlab.chat.reply import Reply
    from llmlab.client.jobs import Job
    from llmlab.lab import Lab

NO_TURNS = "No turns yet. The model remembers nothing, so each turn sends the whole history."
TOOL_CHOICES = {"auto": "the model decides", "required": "it must call a tool", "none": "it may call none"}
UNPROMPTED = "A small model seldom calls a tool unless it must."


class ChatTab:
    """`chat` is an ordinary Chat, and the tab shows whatever a cell does to it. It may also be replaced."""

    def __init__(self, lab: "Lab", require_ready: Callable[[], None]) -> None:
        self._lab, self._require_ready = lab, require_ready
        self._said = ""
        self._showing = threading.RLock()  # a turn ends on one thread while an edit comes on another
        self._is_showing = False
        self.system = styled(w.Textarea(rows=1, placeholder="none", continuous_update=False), "system")
        self.message = styled(w.Textarea(rows=2, continuous_update=False), "prompt")
        self.tool_choice, self._tools_hint = w.Dropdown(), w.HTML()
        self._tools = group("", field("Tools", self.tool_choice), self._tools_hint)
        self.send_button = button("Send", self._send, primary=True)
        self.keep_button = button("Keep it", partial(self._edit, Chat.keep), tooltip="Go on from the unfinished reply.")
        self.undo_button = button("Undo", partial(self._edit, _undo), tooltip="Take back the last turn.")
        self.reset_button = button("Reset", partial(self._edit, Chat.clear), tooltip="Start a new conversation.")
        edits = self.keep_button, self.undo_button, self.reset_button
        self.activity = Activity(self.send_button, *edits, self.message, self.system, self.tool_choice)
        # Apart from the transcript, so that streaming doesn't close what the reader has opened there.
        self.transcript, self.pending = w.HTML(), w.HTML()
        log = styled(w.VBox([w.VBox([self.transcript, self.pending])]), "output", "log")
        buttons = row(self.send_button, self.activity.stop_button, *edits)
        boxes = field("System prompt", self.system), self._tools, log, field("Message", self.message)
        self.beside = [group("What to say", *boxes, buttons, self.activity)]
        self.below: list[w.Widget] = []
        on_change(lambda: self._store("system", self.system.value or None), self.system)
        on_change(lambda: self._store("tool_choice", self.tool_choice.value), self.tool_choice)
        self._chat = lab.chat()
        self._chat.observe(self._show)
        self._show()

    @property
    def chat(self) -> Chat:
        return self._chat

    @chat.setter
    def chat(self, chat: Chat) -> None:
        if not isinstance(chat, Chat):
            raise InputError(f"The tab's chat can't be {chat!r:.60}: give one from lab.chat().")
        self.close()
        self._chat = chat
        chat.observe(self._show)
        self.refresh()
        self._show()

    def refresh(self) -> None:
        """The history goes on with whichever model the lab is using, and the transcript says so."""
        if self.chat.client is not self._lab.client:
            self.chat.client = self._lab.client

    def close(self) -> None:
        self.chat.unobserve(self._show)

    def _send(self) -> None:
        self.activity.start(self._begin, self._answered, streamed=self._show_partial, broken_off=self._end)

    def _begin(self) -> "Job[Reply]":
        self._require_ready()
        if not self.message.value.strip():
            raise InputError("The message is empty. Type one.")
        self._said = self.message.value
        self.chat.failed_turn = None
        if not self.chat.turns:
            self.transcript.value = ""
        job = self.chat.start(self._said)
        self._show_partial("", "")
        return job

    def _show_partial(self, text: str, reasoning: str) -> None:
        self.pending.value = render("widgets/pending", said=self._said, text=text, reasoning=reasoning, broken=False)

    def _answered(self, _: "Reply") -> None:
        self.message.value = ""  # after a failure it stays, to be sent again
        self._end()

    def _end(self) -> None:
        self.pending.value = ""

    def _edit(self, change: Callable[[Chat], object]) -> None:
        self.activity.messages.clear()
        with self.activity.messages.catching():
            change(self.chat)
            if change is Chat.keep and self.message.value == self._said:
                self.message.value = ""

    def _store(self, name: str, value: object) -> None:
        with self._showing:
            if not self._is_showing:
                setattr(self.chat, name, value)

    def _show(self) -> None:
        with self._showing, self.activity.messages.catching():
            self._is_showing = True
            try:
                self._show_history()
                self._show_tools()
            finally:
                self._is_showing = False

    def _show_history(self) -> None:
        chat = self.chat
        self.system.value = chat.system or ""
        started = chat.turns or chat.failed_turn
        self.transcript.value = (
            transcript_html(chat, in_widget_terms) if started else render("widgets/hint", text=NO_TURNS)
        )
        set_visible(self.keep_button, bool(chat.failed_turn and chat.failed_turn.text))

    def _show_tools(self) -> None:
        names, choice = list(read_tools(self.chat.tools)), self.chat.tool_choice or "auto"
        options = [(words, choice) for choice, words in TOOL_CHOICES.items()]
        options += [(f"it must call {name}", name) for name in names]
        if choice not in [*TOOL_CHOICES, *names]:
            options.append(("as set in a cell", choice))
        self.tool_choice.options = options
        self.tool_choice.value = choice
        self._tools_hint.value = render("widgets/hint", text=UNPROMPTED) if choice == "auto" else ""
        set_visible(self._tools, bool(names))


def _undo(chat: Chat) -> None:
    if chat.failed_turn:  # it is the last one on show, so it goes first
        chat.failed_turn = None
    else:
        chat.undo()
