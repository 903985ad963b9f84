"""A conversation. The model remembers nothing, so each turn sends the whole history."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from llmlab.chat.conversation import Rules, take_turn, tool_message
from llmlab.chat.history import Turn, addressee, turns_of, usage_frame, waiting_calls
from llmlab.chat.reply import Reply
from llmlab.chat.transcript import transcript_html
from llmlab.client.client import Client
from llmlab.client.flight import current_flight
from llmlab.client.jobs import Job
from llmlab.client.keywords import require_known
from llmlab.client.running import start
from llmlab.errors import InputError
from llmlab.protocol import Emit, Message, ToolCall
from llmlab.protocol.history import check_messages
from llmlab.settings import Settings
from llmlab.settings.model import setting_names
from llmlab.settings.stored import read_count
from llmlab.tools.tools import call_options, read_tools
from llmlab.views.console import watch

if TYPE_CHECKING:
    import pandas as pd

# What a chat or one turn takes besides settings, with the defaults.
KEYWORDS: dict[str, Any] = {
    "tool_choice": None,
    "response_format": None,
    "logprobs": None,
    "stream": False,
    "auto_continue": 0,
    "max_rounds": 8,
    "trim": False,
}
_ATTRIBUTES = ("client", "settings", "system", "tools", "turns", "failed_turn")


class Chat:
    """A conversation, as `lab.chat` starts it. Its keywords, but for the first two, may also be given to one turn.

    Each but `messages` is also an attribute that can be set between turns: `chat.tool_choice = "required"`.

    Args:
        system: The system prompt.
        messages: A history to start from.
        tools: Functions, JSON schemas or pydantic models that the model may call.
        auto_continue: How many times to go on with a reply that was cut off.
        max_rounds: The most requests in one turn of tool calls.
        trim: Leave the oldest turns out of a request that would not fit the context.
        keywords: Any setting, `tool_choice`, `response_format`, `logprobs` or `stream`.

    Example:
        chat = lab.chat(system="Be brief.", tools=[get_tide_time])
        chat.say("When is high tide in Oslo?")
    """

    def __init__(
        self,
        client: Client,
        settings: Settings,
        *,
        system: str | None = None,
        tools: object = None,
        messages: Sequence[Message] = (),
        **keywords: Any,
    ) -> None:
        self._observers: list[Callable[[], None]] = []
        self.client = client
        self.settings = settings
        self.system = system
        self.tools = tools
        self.turns: list[Turn] = turns_of(messages)
        self.failed_turn: Turn | None = None  # how far the last turn got, if it failed or was interrupted
        self._keywords = KEYWORDS | keywords
        self._job: Job[Reply] | None = None
        self._read({})
        if self.turns and self.turns[0].messages[0]["role"] == "system":
            if system is not None:
                raise InputError("These messages begin with a system prompt, and system= gives another. Keep one.")
            self.system = self.turns.pop(0).messages[0]["content"]

    def __getattr__(self, name: str) -> Any:
        if name not in (*KEYWORDS, *setting_names()):
            raise AttributeError(f"A Chat has no attribute {name!r}.")
        return self._keywords[name] if name in self._keywords else getattr(self.settings, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
            return
        if name in (*KEYWORDS, *setting_names()):
            self._keywords[name] = value
        else:
            require_known({name: value}, [*_ATTRIBUTES, *KEYWORDS, *setting_names()], "On a chat you can't set")
            super().__setattr__(name, value)
        for callback in list(self._observers):
            callback()

    def observe(self, callback: Callable[[], None]) -> None:
        """Call `callback()` after each change, on the thread that made it: `chat.observe(redraw)`."""
        self._observers.append(callback)

    def unobserve(self, callback: Callable[[], None]) -> None:
        """Stop calling a `callback` that `observe` was given: `chat.unobserve(redraw)`."""
        self._observers.remove(callback)

    @property
    def messages(self) -> list[Message]:
        """A copy of the history as it is sent, system prompt included."""
        system = [{"role": "system", "content": self.system}] if self.system else []
        return system + copy.deepcopy([message for turn in self.turns for message in turn.messages])

    @property
    def waiting(self) -> list[ToolCall]:
        """Calls to tools that were given as bare schemas. `give_results` answers them."""
        return waiting_calls(self.messages)

    @property
    def usage(self) -> "pd.DataFrame":
        """A row per turn that the model answered, summed over that turn's requests."""
        return usage_frame(self.turns)

    def say(self, text: str, **keywords: Any) -> Reply:
        """Send `text` and give the last reply. If the turn fails or is interrupted, the history stays as it was.

        Example:
            chat.say("And tomorrow?", temperature=0)
        """
        return watch(self._start([self._written("user", text)], keywords))

    def start(self, text: str, **keywords: Any) -> Job[Reply]:
        """`say` as a Job, whose events stream the reply: `reply = await chat.start(text)`."""
        return self._start([self._written("user", text)], {"stream": True} | keywords)

    def give_results(self, *results: object, **keywords: Any) -> Reply:
        """Answer the `waiting` calls with `results`, in their order, and go on: `chat.give_results("14:05")`."""
        calls = self.waiting
        if not calls or len(results) != len(calls):
            raise InputError(f"Give one result for each call in chat.waiting: {len(calls)}, not {len(results)}.")
        return watch(self._start(list(map(tool_message, calls, results)), keywords))

    def add(self, role: str, text: str) -> None:
        """Write `text` into the history under a `role`, sending nothing: `chat.add("assistant", "Arr, matey!")`."""
        self._refuse_while_busy()
        self._set_turns([*self.turns, Turn([self._written(role, text)])])

    def keep(self) -> None:
        """Put the `failed_turn` in the history, with as much of its reply as had come: `chat.keep()`."""
        self._refuse_while_busy()
        if not (self.failed_turn and self.failed_turn.text):
            raise InputError("There is no unfinished reply to keep.")
        self._set_turns([*self.turns, self.failed_turn])

    def asking(self, text: str) -> list[Message]:
        """The history and `text` as its next question, as a prompt. The chat is unchanged.

        Example:
            lab.sweep(chat.asking("And tomorrow?"), "temperature")
        """
        return [*self.messages, self._written("user", text)]

    def undo(self) -> Turn:
        """Take the last turn out of the history: `chat.undo()`. What its tools did is not undone."""
        self._refuse_while_busy()
        if not self.turns:
            raise InputError("There is no turn to undo.")
        *earlier, last = self.turns
        self._set_turns(earlier)
        return last

    def clear(self) -> None:
        """Forget every turn: `chat.clear()`. The system prompt and the tools stay."""
        self._refuse_while_busy()
        self._set_turns([])

    def fork(self, **keywords: Any) -> "Chat":
        """A chat that goes its own way from here, with any keywords replaced: `chat.fork(temperature=1)`."""
        kept: dict[str, Any] = {"system": self.system, "tools": self.tools} | self._keywords
        other = Chat(self.client, self.settings, **kept | keywords)
        if "messages" not in keywords:
            other.turns = [replace(turn, messages=copy.deepcopy(turn.messages)) for turn in self.turns]
        return other

    def __repr__(self) -> str:
        return f"<Chat with {self.client.name}: {len(self.messages)} messages>"

    def _repr_html_(self) -> str:
        return transcript_html(self)

    def _set_turns(self, turns: list[Turn]) -> None:
        vars(self)["failed_turn"] = None  # unannounced, so that no observer sees half of the change
        self.turns = turns

    def _written(self, role: str, text: str) -> Message:
        if calls := self.waiting:
            raise InputError(f"{calls[0].name} is waiting for its result. Use chat.give_results(...) or chat.undo().")
        if not isinstance(text, str):
            raise InputError(f"A message is text, not {text!r:.60}. To start from a history: lab.chat(messages=...).")
        message = {"role": role, "content": text}
        check_messages([message])
        return message

    def _read(self, keywords: dict[str, Any]) -> tuple[Settings, Rules]:
        given: dict[str, Any] = {"tools": self.tools} | self._keywords | keywords
        if "system" in given:
            raise InputError("The system prompt belongs to the whole chat. Set chat.system, or fork(system=...).")
        require_known(given, ["tools", *KEYWORDS, *setting_names()], "A chat takes no keyword")
        tools = read_tools(given.pop("tools"))
        if not tools and "tools" in keywords:
            given["tool_choice"] = keywords.get("tool_choice")
        wire = {name: given[name] for name in ("stream", "tool_choice", "response_format", "logprobs")}
        # The system prompt is checked here, but it travels in the history.
        options = replace(call_options(system=self.system, tools=list(tools.values()), **wire), system=None)
        continuations = read_count("auto_continue", given["auto_continue"], minimum=0)
        rules = Rules(options, tools, continuations, read_count("max_rounds", given["max_rounds"]), given["trim"])
        return self.settings.overridden(**{name: given[name] for name in given if name not in KEYWORDS}), rules

    def _start(self, messages: list[Message], keywords: dict[str, Any]) -> Job[Reply]:
        self._refuse_while_busy()
        settings, rules = self._read(keywords)
        history, turn, client = self.messages, Turn(messages, asked=addressee(self.client)), self.client

        async def work(emit: Emit) -> Reply:
            try:
                ready = await client.ready(emit)
                exchange = await take_turn(ready, history, turn, settings, rules, emit)
                current_flight().check_open()  # a reply that came after an interrupt is kept in `failed_turn`
            except BaseException as error:
                turn.notes.append(str(error) or "Interrupted.")
                self.failed_turn = turn
                raise
            self._set_turns([*self.turns, turn])
            return Reply(exchange, ready)

        self._job = start(f"a turn of a chat with {client.name}", self, work)
        return self._job

    def _refuse_while_busy(self) -> None:
        if self._job and not self._job.done:
            raise InputError("A turn of this chat is still running. Wait for it, cancel it, or fork() the chat.")
