"""`lab.panel()`: the model and the settings, beside tabs to ask, sweep and chat."""

from functools import partial
from typing import TYPE_CHECKING, Any

import ipywidgets as w
from IPython.core.getipython import get_ipython

from llmlab.providers import drop_reason
from llmlab.settings import Settings
from llmlab.settings.catalogue import LISTINGS, parameters
from llmlab.views.html import render
from llmlab.widgets.ask_tab import AskTab
from llmlab.widgets.chat_tab import ChatTab
from llmlab.widgets.controls import ParameterControls
from llmlab.widgets.elsewhere import Elsewhere
from llmlab.widgets.limits import plain_controls
from llmlab.widgets.parts import Board, button, columns, group, label, on_change, row, set_visible, styled
from llmlab.widgets.picker import Picker
from llmlab.widgets.sweep_tab import SweepTab

if TYPE_CHECKING:
    from llmlab.lab import Lab


class Panel(Board):
    """Results are also there for cells: `panel.ask.reply`, `panel.sweep.run` and `panel.chat.chat`."""

    def __init__(self, lab: "Lab") -> None:
        self.lab = lab
        self.picker = Picker(lab, self._on_model)
        self.controls = ParameterControls(lab.settings, [*parameters(lab.client.stages), *LISTINGS])
        self.limits = plain_controls(lab.settings)
        self.presets = {name: button(name, partial(self._use_preset, name)) for name in Settings.presets()}
        self.ask = AskTab(lab, self._require_ready, self.picker.require)
        self.sweep, self.chat = SweepTab(lab, self._require_ready), ChatTab(lab, self._require_ready)
        self._tabs: dict[str, Any] = {"Ask": self.ask, "Sweep": self.sweep, "Chat": self.chat}
        self.tab = styled(w.ToggleButtons(options=list(self._tabs)), "tabs")
        self._beside = {name: styled(w.VBox(tab.beside), "stack") for name, tab in self._tabs.items()}
        self._below = {name: styled(w.VBox(tab.below), "stack") for name, tab in self._tabs.items()}
        presets = styled(row(label("Presets"), *self.presets.values()), "presets")
        settings = [
            styled(group("How to say it", presets, self.controls), "with-presets"),
            group("How much", styled(row(*self.limits.values()), "limits")),
        ]
        self.elsewhere = Elsewhere(self._follows, self.sweep.adopt)
        body = columns(list(self._beside.values()), settings)
        super().__init__([self.picker, self.elsewhere, self.tab, body, *self._below.values()])
        styled(self, "panel")
        on_change(self._on_tab, self.tab)
        lab.settings.observe(self._on_setting)
        self._shell: Any = get_ipython()
        if self._shell:
            self._shell.events.register("post_run_cell", self._after_cell)
        self._on_model()
        self._on_tab()

    def snapshot(self) -> dict[str, Any]:
        # A saved notebook keeps this as it was first shown, so any setting in it would soon be false.
        return {"text/html": render("widgets/snapshot")}

    def close(self) -> None:
        if self.comm is not None:
            self.lab.settings.unobserve(self._on_setting)
            self.chat.close()
            if self._shell:
                self._shell.events.unregister("post_run_cell", self._after_cell)
        super().close()

    def _require_ready(self) -> None:
        """Refuse to send while a box shows something other than what would be sent."""
        self.picker.require()
        for control in (*self.controls.rows.values(), *self.limits.values()):
            control.require_valid()

    def _follows(self, job: object) -> bool:
        return any(tab.activity.job is job for tab in self._tabs.values())

    def _use_preset(self, name: str) -> None:
        # A preset is about how to say it, so the length, the stop strings and the seed stay.
        self.lab.settings = Settings.preset(name).overridden(
            **{plain: getattr(self.lab.settings, plain) for plain in self.limits}
        )

    def _on_model(self) -> None:
        self.controls.aim_at(self.lab.client.target)
        for name, control in self.limits.items():
            control.grey_out(drop_reason(self.lab.client.target, name))
        self._refresh()

    def _on_setting(self, _: str) -> None:
        self._refresh()

    def _after_cell(self, _: object) -> None:
        self.picker.show_key()  # nothing announces a change to the environment

    def _refresh(self) -> None:
        for tab in self._tabs.values():
            if not tab.activity.busy:
                tab.activity.messages.clear()  # they were about another request
            tab.refresh()

    def _on_tab(self) -> None:
        for name, tab in self._tabs.items():
            set_visible(self._beside[name], name == self.tab.value)
            set_visible(self._below[name], name == self.tab.value and bool(tab.below))
