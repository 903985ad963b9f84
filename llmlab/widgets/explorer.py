"""The next token under live sliders. This only wires an Exploration to controls."""

import base64
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

import ipywidgets as w

from llmlab.client.jobs import Job, wait
from llmlab.client.keywords import require_known
from llmlab.errors import InputError
from llmlab.explorer.bars import ENGINES, bars_html, outlook_frame, percent, plot_outlook
from llmlab.explorer.exploration import ROWS, Exploration, parameters_of, source_of
from llmlab.explorer.outlook import Outlook
from llmlab.protocol import Emit, Prompt, Raw
from llmlab.protocol.prompts import as_messages
from llmlab.sampling import order_of
from llmlab.settings import OFF, Settings
from llmlab.settings.catalogue import is_folded
from llmlab.settings.model import setting_names
from llmlab.views.console import watch
from llmlab.views.html import render, visible
from llmlab.widgets.activity import Messages
from llmlab.widgets.controls import ParameterControls
from llmlab.widgets.parts import Board, button, columns, field, row, set_visible, styled

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from llmlab.lab import Lab

Subject = Prompt | Mapping[str, float]


class Explorer(Board):
    """`lab.explore("Once upon a")` or `lab.explore({"a": 0.6, "b": 0.3, "c": 0.1})`.

    Each button has a method: `pick`, `sample`, `back`, `start` and `hand_over`. `settings` and `order` can be set.
    """

    def __init__(
        self, lab: "Lab", subject: Subject, *, chat: bool | None = None, order: str | None = None, **overrides: object
    ) -> None:
        require_known(overrides, ["chat", "order", *setting_names()], "explore() takes no keyword")
        self._lab, self._client = lab, lab.client
        self._names = parameters_of(lab.client, subject)
        if unusable := sorted(set(overrides) - {"seed", *self._names}):
            raise InputError(f"{unusable[0]} can't be explored here. These can: {', '.join(self._names)}.")
        settings = Settings.preset("neutral").overridden(**overrides)
        self.exploration = Exploration(settings, order_of(order or _order_of(lab), lab.client.stages))
        on_server = not lab.client.target.local
        self._subject = _as_subject(subject, on_server if chat is None else chat, bool(chat))
        watch(Job(lambda emit: self._begin(self._subject, emit)))
        super().__init__(self._build())
        styled(self, "explorer")
        settings.observe(self._on_setting)
        self._show()

    @property
    def settings(self) -> Settings:
        """The explorer's own settings, bound to its sliders. The lab's change only at `hand_over`."""
        return self.exploration.settings

    @property
    def order(self) -> str:
        return self.exploration.order.name

    @order.setter
    def order(self, order: str) -> None:
        self.exploration.order = self.exploration.order.renamed(order)
        self.order_choice.value = order
        self._draw()

    @property
    def text(self) -> str:
        """What has been chosen so far."""
        return self.exploration.text

    @property
    def outlook(self) -> Outlook:
        """All that is drawn, with `.kept` and `.entropy`."""
        return self._outlook

    @property
    def frame(self) -> "pd.DataFrame":
        return outlook_frame(self._outlook)

    def plot(self) -> "Figure":
        """The bars as a figure."""
        return self._figure(shown=True)

    def pick(self, token: int | str) -> None:
        """Go on with this token: its text, or its id."""
        self._step(lambda emit: self.exploration.pick(token, emit))

    def sample(self, tokens: int = 1) -> None:
        """Draw this many tokens, or until the reply ends."""
        for _ in range(tokens):
            self._step(self.exploration.sample)
            if self.exploration.ended:
                break

    def back(self) -> None:
        self.exploration.back()
        self._show()

    def start(self, text: str, *, chat: bool = False) -> None:
        """Begin again from another prompt, keeping the settings."""
        self._step(lambda emit: self._begin(text if chat else Raw(text), emit))
        self.prompt.value, self.chat.value = text, chat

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

        return {"image/png": base64.b64encode(png(self._figure(shown=False))).decode("ascii")}

    def close(self) -> None:
        if getattr(self, "comm", None) is not None:
            self.settings.unobserve(self._on_setting)
            super().close()

    def _figure(self, *, shown: bool) -> "Figure":
        asked = f"user: {self._subject} assistant: " if isinstance(self._subject, str) else self._opening()
        return plot_outlook(self._outlook, asked + self.text, shown=shown)

    def _build(self) -> list[Any]:
        is_text = isinstance(self._subject, str | Raw)
        self.messages = Messages()
        self.prompt = w.Textarea(self._subject if isinstance(self._subject, str) else self._opening(), rows=1)
        self.chat = w.Checkbox(isinstance(self._subject, str), description="As chat", indent=False)
        self.chat.observe(self._on_chat, "value")
        self.order_choice = w.Dropdown(options=[(label, name) for name, label in ENGINES.items()], value=self.order)
        self.order_choice.observe(lambda change: setattr(self, "order", change.new), "value")
        self.so_far, self.bars = w.HTML(), w.HTML()
        self.picks = [self._button("+", self._picker(index), "Go on with this token") for index in range(ROWS)]
        self.sample_button = self._button("Sample", self.sample, "Draw a token from the final distribution")
        self.sample_button.button_style = "primary"
        self.back_button = self._button("Step back", self.back, "Take the last token back")
        self.hand_over_button = self._button("Use in lab", self.hand_over, "Copy these settings to lab.settings")
        self.controls = ParameterControls(self.settings, self._names)
        self.start_button = self._button("Start", self._restart, "Begin again from this text")
        start = styled(row(self.prompt, self.chat, self.start_button), "start")
        set_visible(start, is_text)
        chart = styled(w.HBox([styled(w.VBox(self.picks), "picks"), self.bars]), "chart")
        return [
            w.HTML(render("explorer/style"), layout={"display": "none"}),
            start,
            styled(row(self.so_far, row(self.back_button, self.sample_button)), "writing"),
            columns(
                [chart],
                [self.controls, row(field("Order of stages", self.order_choice), self.hand_over_button)],
            ),
            self.messages,
        ]

    def _button(self, label: str, action: Callable[[], object], tooltip: str) -> Any:
        return button(label, lambda: self._safely(action), tooltip=tooltip)

    def _picker(self, index: int) -> Callable[[], None]:
        return lambda: self.pick(cast(int, self._outlook.bars[index].token_id))

    def _safely(self, action: Callable[[], object]) -> None:
        self.messages.clear()
        with self.messages.catching():
            action()

    def _restart(self) -> None:
        self.start(self.prompt.value, chat=self.chat.value)

    async def _begin(self, subject: Subject, emit: Emit) -> None:
        await self.exploration.begin(await source_of(self._client, subject, emit), emit)
        self._subject = subject

    def _step(self, work: Callable[[Emit], Awaitable[None]]) -> None:
        wait(Job(work))
        self._show()

    def _opening(self) -> str:
        return self._subject.text if isinstance(self._subject, Raw) else ""

    def _on_chat(self, change: Any) -> None:
        if change.new != isinstance(self._subject, str):
            self._safely(self._restart)
            self.chat.value = isinstance(self._subject, str)  # the old value again, if that failed

    def _on_setting(self, name: str) -> None:
        self.messages.clear()
        with self.messages.catching():
            self._draw()

    def _draw(self) -> None:
        self._outlook = self.exploration.outlook()
        self.bars.value = bars_html(self._outlook)

    def _show(self) -> None:
        self._draw()
        state, subject = self.exploration, self._subject
        messages = [] if isinstance(subject, Raw | Mapping) else as_messages(subject)
        self.so_far.value = render(
            "explorer/text",
            messages=[(message["role"], message.get("content")) for message in messages],
            opening=self._opening(),
            text=state.text,
            steps="\n".join(f"{visible(choice.text)}  {percent(choice.probability)}" for choice in state.chosen),
            ended=state.ended,
        )
        for index, pick in enumerate(self.picks):
            set_visible(pick, index < len(self._outlook.bars))
            pick.disabled = state.ended
        self.sample_button.disabled, self.back_button.disabled = state.ended, not state.chosen


def _as_subject(subject: Subject, as_chat: bool, insisted: bool) -> Subject:
    """Plain text is continued raw unless it is to be a chat message."""
    if isinstance(subject, Raw) and insisted:
        return subject.text
    return Raw(subject) if isinstance(subject, str) and not as_chat else subject


def _order_of(lab: "Lab") -> str:
    """The order that the lab's own replies are sampled in, as far as it is known."""
    return lab.client.order.name if lab.client.order else "transformers"
