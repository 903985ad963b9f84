"""The next token under live sliders. This only wires an Exploration to controls."""

from typing import TYPE_CHECKING, Any, cast

from llmlab.explorer.bars import bars_html, outlook_frame, percent, plot_outlook
from llmlab.explorer.exploration import Exploration
from llmlab.explorer.next_token import Source
from llmlab.explorer.outlook import Outlook
from llmlab.protocol import Emit
from llmlab.views.html import visible
from llmlab.widgets.workbench import Workbench

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Explorer(Workbench):
    """`lab.explore("Once upon a")` or `lab.explore({"a": 0.6, "b": 0.3, "c": 0.1})`.

    Each button has a method: `pick`, `sample`, `back`, `start` and `hand_over`. `settings` and `order` can be set.
    """

    call = "explore"
    plain_settings = ("seed",)

    @property
    def text(self) -> str:
        """What has been chosen so far."""
        return self.exploration.text

    @property
    def outlook(self) -> Outlook:
        """All that is drawn, with `.kept` and `.entropy`."""
        return self.exploration.outlook()  # anew, since the bars stay as they were if a setting fails

    @property
    def frame(self) -> "pd.DataFrame":
        """A row per bar: its token, and that token's probability before and after the sampler."""
        return outlook_frame(self.outlook)

    def plot(self) -> "Figure":
        """The bars as a figure."""
        self._draw()
        return self._picture(shown=True)

    def pick(self, token: int | str) -> None:
        """Go on with this `token`: its text, or its id."""
        self._step(lambda emit: self.exploration.pick(token, emit))

    def sample(self, tokens: int = 1) -> None:
        """Draw this many `tokens`, or until the reply ends."""
        for _ in range(tokens):
            self._step(self.exploration.sample)
            if self.exploration.ended:
                break

    def back(self) -> None:
        """Take the last token back."""
        self.exploration.back()
        self._show()

    async def _begin(self, source: Source, emit: Emit, *, same_text: bool) -> None:
        exploration = Exploration(self.settings, self._order)
        await exploration.begin(source, emit, self.exploration.chosen if same_text else [])
        self.exploration: Exploration = exploration

    def _toolbar(self) -> list[Any]:
        self.back_button = self._button("Step back", self.back, "Take the last token back")
        self.sample_button = self._button("Sample", self.sample, "Draw a token from the final distribution")
        self.sample_button.button_style = "primary"
        return [self.back_button, self.sample_button]

    def _on_pick(self, place: int) -> None:
        self.pick(cast(int, self._outlook.bars[place].token_id))

    def _picture(self, *, shown: bool = False) -> "Figure":
        asked = f"user: {self._text} assistant: " if isinstance(self._subject, str) else self._text
        return plot_outlook(self._outlook, asked + self.text, shown=shown)

    def _draw(self) -> None:
        self.exploration.order = self._order
        self._outlook = self.exploration.outlook()
        self.bars.value = bars_html(self._outlook)

    def _show(self) -> None:
        super()._show()
        state = self.exploration
        steps = "\n".join(f"{visible(choice.text)}  {percent(choice.probability)}" for choice in state.chosen)
        hint = "Sample a token, or pick one with +."
        self.so_far.value = self._so_far(state.text, steps=steps, ended=state.ended, hint=hint)
        self._show_picks([not state.ended] * len(self._outlook.bars), "Go on with this token")
        self.sample_button.disabled, self.back_button.disabled = state.ended, not state.chosen
