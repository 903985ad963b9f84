"""What the explorer and the tree share: a prompt, sliders with settings of their own, and rows to click."""

import base64
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import ipywidgets as w

from llmlab.client.jobs import Job, wait
from llmlab.client.keywords import require_known
from llmlab.errors import InputError
from llmlab.explorer.bars import ENGINES
from llmlab.explorer.exploration import parameters_of, source_of
from llmlab.explorer.next_token import Source
from llmlab.protocol import Emit, Prompt, Raw
from llmlab.protocol.prompts import as_messages
from llmlab.sampling import order_of
from llmlab.settings import OFF, Settings
from llmlab.settings.catalogue import is_folded
from llmlab.settings.model import setting_names
from llmlab.views.console import watch
from llmlab.views.html import render
from llmlab.widgets.activity import Messages
from llmlab.widgets.controls import ParameterControls
from llmlab.widgets.parts import Board, button, columns, row, set_visible, styled

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from llmlab.lab import Lab

Subject = Prompt | Mapping[str, float]
LINE_BREAK = "↵"  # as the prompt's box shows one


class Workbench(Board):
    """What the explorer and the tree share. Its `settings` are bound to its sliders, and are not the lab's."""

    call: ClassVar[str]
    plain_settings: ClassVar[tuple[str, ...]]  # those that it takes besides the stages'

    def __init__(
        self, lab: "Lab", subject: Subject, *, chat: bool | None = None, order: str | None = None, **overrides: object
    ) -> None:
        require_known(overrides, ["chat", "order", *setting_names()], f"{self.call}() takes no keyword")
        self._lab, self._client = lab, lab.client
        self._names = parameters_of(lab.client, subject)
        if unusable := sorted(set(overrides) - {*self.plain_settings, *self._names}):
            raise InputError(f"{unusable[0]} can't be explored here. These can: {', '.join(self._names)}.")
        self.settings = Settings.preset("neutral").overridden(**overrides)
        self._order = order_of(order or _order_of(lab), lab.client.stages)
        self._subject = _as_subject(subject, not lab.client.target.local if chat is None else chat, bool(chat))
        watch(Job(lambda emit: self._move_to(self._subject, emit)))
        super().__init__(self._build())
        styled(self, "explorer")
        self.settings.observe(self._on_setting)
        self._show()

    @property
    def order(self) -> str:
        """Whose order the stages run in: "transformers", "vllm" or "llamacpp". It can be set."""
        return self._order.name

    @order.setter
    def order(self, order: str) -> None:
        self._order = self._order.renamed(order)
        self.order_choice.value = order
        self._draw()

    def start(self, text: str, *, chat: bool = False) -> None:
        """Begin again from another `text`, raw or as a `chat` message, with the same settings."""
        self._step(lambda emit: self._move_to(text if chat else Raw(text), emit))

    def hand_over(self) -> None:
        """Give the lab these sampling parameters. Its max_tokens, stop and seed stay."""
        for name in self._names:
            stored = getattr(self.settings, name)
            # A profile may fill in a parameter that is merely not set, and here that meant off.
            is_implied = stored is None and name != "temperature" and not is_folded(name)
            setattr(self._lab.settings, name, OFF if is_implied else stored)
        self.messages.say("The lab now has these settings.")
        if self.order != _order_of(self._lab):
            self.messages.say("The order of stages is not a setting: the lab's engine keeps its own.")

    def snapshot(self) -> dict[str, Any]:
        from llmlab.views.figures import png

        return {"image/png": base64.b64encode(png(self._picture())).decode("ascii")}

    def close(self) -> None:
        if getattr(self, "comm", None) is not None:
            self.settings.unobserve(self._on_setting)
            super().close()

    async def _begin(self, source: Source, emit: Emit, *, same_text: bool) -> None:
        """Start from `source`, or change nothing if that fails. With `same_text` only its framing is new."""
        raise NotImplementedError

    def _draw(self) -> None:
        """Put into `bars` what the settings make of what is known, with no model call."""
        raise NotImplementedError

    def _toolbar(self) -> list[Any]:
        raise NotImplementedError

    def _on_pick(self, place: int) -> None:
        raise NotImplementedError

    def _picture(self) -> "Figure | Axes":
        raise NotImplementedError

    def _show(self) -> None:
        """After a step."""
        with self.prompt.hold_trait_notifications():  # so that `_on_edit` never sees one of them changed alone
            self.prompt.value = self._text.replace("\n", LINE_BREAK)
            self.chat.value = isinstance(self._subject, str)
        self._draw()

    def _show_picks(self, usable: list[bool], tooltip: str) -> None:
        """A button beside each row."""
        for place in range(len(self.picks), len(usable)):
            self.picks.append(self._button("+", lambda place=place: self._on_pick(place), tooltip))  # type: ignore[misc]
        self._picks.children = self.picks
        for place, pick in enumerate(self.picks):
            set_visible(pick, place < len(usable))
            pick.disabled = place >= len(usable) or not usable[place]

    def _so_far(self, text: str = "", *, steps: str = "", ended: bool = False, hint: str = "") -> str:
        subject = self._subject
        messages = [] if isinstance(subject, Raw | Mapping) else as_messages(subject)
        said = [(message["role"], message.get("content")) for message in messages]
        opening = subject.text if isinstance(subject, Raw) else ""
        return render("explorer/text", messages=said, opening=opening, text=text, steps=steps, ended=ended, hint=hint)

    @property
    def _text(self) -> str:
        return self._subject if isinstance(self._subject, str) else getattr(self._subject, "text", "")

    def _build(self) -> list[Any]:
        self.messages = Messages()
        # One line, so that Enter starts again, and adds no line break that can't be seen.
        self.prompt = w.Text(continuous_update=False)
        self.prompt.observe(self._on_edit, "value")
        self.chat = w.Checkbox(isinstance(self._subject, str), description="As chat", indent=False)
        self.chat.observe(self._on_edit, "value")
        self.start_button = self._button("Start", self._restart, "Begin again from this text")
        start = styled(row(self.prompt, self.chat, self.start_button), "start")
        set_visible(start, isinstance(self._subject, str | Raw))
        self.so_far, self.bars = w.HTML(), w.HTML()
        self.picks: list[Any] = []
        self._picks = styled(w.VBox(), "picks")
        self.controls = ParameterControls(self.settings, self._names)
        engines = [(f"Order of {label}", name) for name, label in ENGINES.items()]
        self.order_choice = w.Dropdown(options=engines, value=self.order)
        self.order_choice.observe(lambda change: setattr(self, "order", change.new), "value")
        self.hand_over_button = self._button("Use in lab", self.hand_over, "Copy these settings to lab.settings")
        writing = styled(row(self.so_far, row(*self._toolbar())), "writing")
        chart = styled(w.HBox([self._picks, self.bars]), "chart")
        sliders = styled(w.VBox([self.controls]), "sliders")
        return [
            w.HTML(render("explorer/style"), layout={"display": "none"}),
            self.messages,
            columns([start, writing, chart], [row(self.order_choice, self.hand_over_button), sliders]),
        ]

    def _button(self, label: str, action: Callable[[], object], tooltip: str) -> Any:
        return button(label, lambda: self._safely(action), tooltip=tooltip)

    def _safely(self, action: Callable[[], object]) -> None:
        self.messages.clear()
        with self.messages.catching():
            action()

    def _typed(self) -> Subject:
        is_edited = self.prompt.value != self._text.replace("\n", LINE_BREAK)
        text = self.prompt.value.replace(LINE_BREAK, "\n") if is_edited else self._text
        return text if self.chat.value else Raw(text)

    def _restart(self, *, same_text: bool = False) -> None:
        self._step(lambda emit: self._move_to(self._typed(), emit, same_text=same_text))

    async def _move_to(self, subject: Subject, emit: Emit, *, same_text: bool = False) -> None:
        await self._begin(await source_of(self._client, subject, emit), emit, same_text=same_text)
        self._subject = subject

    def _step(self, work: Callable[[Emit], Awaitable[None]]) -> None:
        wait(Job(work))
        self._show()

    def _on_edit(self, change: Any) -> None:
        if isinstance(self._subject, str | Raw) and self._typed() != self._subject:
            self._safely(lambda: self._restart(same_text=change.owner is self.chat))
            if change.owner is self.chat:
                self.chat.value = isinstance(self._subject, str)  # the old value again, if that failed

    def _on_setting(self, name: str) -> None:
        self._safely(self._draw)


def _as_subject(subject: Subject, as_chat: bool, insisted: bool) -> Subject:
    """Plain text is continued raw unless it is to be a chat message."""
    if isinstance(subject, Raw) and insisted:
        return subject.text
    return Raw(subject) if isinstance(subject, str) and not as_chat else subject


def _order_of(lab: "Lab") -> str:
    """The order that the lab's own replies are sampled in, as far as it is known."""
    return lab.client.order.name if lab.client.order else "transformers"
