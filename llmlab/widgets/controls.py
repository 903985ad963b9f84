"""A slider, a number and a state for each parameter. The settings are the truth; the controls only show them."""

from collections.abc import Iterable, Mapping
from typing import Any, get_args

import ipywidgets as w

from llmlab.errors import InputError
from llmlab.settings import DEFAULT, OFF, PARAMETERS, Exact, Parameter, Settings, State, state_of, stored_as_written
from llmlab.settings.stored import resolve
from llmlab.views.html import render
from llmlab.widgets.parts import Bound, style, styled


class ParameterControl(Bound):
    """One parameter's row: `slider`, `number` (for typing) and `state`."""

    def __init__(self, settings: Settings, parameter: Parameter) -> None:
        self.parameter = parameter
        self._dropped: str | None = None
        self._last_custom: float | None = None
        low, high, step = parameter.slider
        stops = [parameter.kind(round(low + i * step, 10)) for i in range(round((high - low) / step) + 1)]
        # A browser rounds a FloatSlider to its step and writes that back. This kind only ever sends a position.
        self.slider = w.SelectionSlider(options=stops, readout=False)
        self.number = styled(w.Text(continuous_update=False, tooltip=parameter.allowed), "number")
        self.state = styled(w.Dropdown(options=get_args(State), tooltip=f"State of {parameter.name}"), "state")
        self.label = styled(w.HTML(), "name")
        self.remark = styled(w.HTML(), "remark")
        track = styled(w.Box([w.HTML(render("widgets/usual", parameter=parameter)), self.slider]), "track")
        super().__init__(settings, parameter.name, [self.label, track, self.number, self.state, self.remark])
        styled(self, "parameter")
        self.on_edit(self.slider, lambda number: stored_as_written(parameter, number))
        self.on_edit(self.number, lambda text: stored_as_written(parameter, text.strip() or None))
        self.on_edit(self.state, self._stored_for)

    def grey_out(self, reason: str | None) -> None:
        """Say why the provider drops this parameter, or None if it doesn't. The stored value stays."""
        # The row already names the parameter, and has little room.
        self._dropped = reason and reason.split(f" {self.parameter.name}: ", 1)[-1]
        self.refresh()

    def show(self, stored: Any, error: InputError | None) -> None:
        parameter = self.parameter
        state, number = state_of(parameter, stored), resolve(parameter, stored)
        if state == "custom":
            self._last_custom = number
        position = next(n for n in (number, parameter.neutral, parameter.default) if n is not None)
        self.slider.value = min(self.slider.options, key=lambda stop: abs(stop - position))
        self.number.value = f"{number:.12g}" if state == "custom" else ""
        self.number.placeholder = f"{number:g}" if number is not None else OFF if state == "disabled" else "–"
        self.state.value = state
        self.slider.disabled = self.number.disabled = self._dropped is not None
        for name, applies in (("idle", number is None or self._dropped), ("dropped", self._dropped)):
            (self.add_class if applies else self.remove_class)(f"llmlab-{name}")
        self.label.value = render(
            "widgets/name", parameter=parameter, exact=stored if isinstance(stored, Exact) else ""
        )
        beyond = number is not None and not parameter.slider[0] <= number <= parameter.slider[1]
        self.remark.value = render("widgets/remark", error=error, dropped=self._dropped, beyond=beyond)

    def _stored_for(self, state: State) -> object:
        if state == "custom":
            number = self.slider.value if self._last_custom is None else self._last_custom
            return stored_as_written(self.parameter, number)
        by_rule = {"disabled": -1, "default": 0} if self.parameter.follows_rule else {}
        return {"not set": None, "disabled": OFF, "default": DEFAULT, **by_rule}[state]


class ParameterControls(w.VBox):  # type: ignore[misc]
    """Rows for the parameters in `names` (by default the whole catalogue), bound both ways to `settings`.

    `controls["top_p"].slider.value = 0.5` does what a drag does. To follow changes, use `settings.observe`.
    """

    def __init__(self, settings: Settings, names: Iterable[str] | None = None) -> None:
        chosen = PARAMETERS if names is None else names
        self.rows = {name: ParameterControl(settings, PARAMETERS[name]) for name in chosen}
        super().__init__([style(), *self.rows.values()])
        styled(self, "controls")

    def __getitem__(self, name: str) -> ParameterControl:
        return self.rows[name]

    def grey_out(self, reasons: Mapping[str, str | None]) -> None:
        for name, row in self.rows.items():
            row.grey_out(reasons.get(name))
