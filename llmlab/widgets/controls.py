"""A slider, a number and a state for each parameter. The settings are the truth; the controls only show them."""

import json
from collections.abc import Callable, Iterable
from typing import Any, get_args

import ipywidgets as w

from llmlab.errors import InputError
from llmlab.sampling.parameter import Listing
from llmlab.settings import DEFAULT, OFF, PARAMETERS, Exact, Parameter, Settings, State, state_of, stored_as_written
from llmlab.settings.catalogue import LISTINGS, is_folded, parameters, stage_of
from llmlab.settings.stored import resolve
from llmlab.views.html import render
from llmlab.widgets.limits import PlainControl
from llmlab.widgets.parts import Bound, set_visible, style, styled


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
        position = next(n for n in (number, parameter.neutral, parameter.default, parameter.grid[0]) if n is not None)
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


class ListingControl(PlainControl):
    """A list, typed as JSON."""

    def __init__(self, settings: Settings, listing: Listing) -> None:
        super().__init__(settings, listing.name, placeholder=f"such as {listing.example}", tooltip=listing.help)

    def write(self, stored: Any) -> str:
        return json.dumps(stored, ensure_ascii=False)


class ParameterControls(w.VBox):  # type: ignore[misc]
    """Rows for the settings in `names` (by default the shipped ones), bound both ways to `settings`.

    The less usual samplers get a row once they are picked from `more`, or are given a value.
    `controls["top_p"].slider.value = 0.5` does what a drag does. To follow changes, use `settings.observe`.
    """

    def __init__(self, settings: Settings, names: Iterable[str] | None = None) -> None:
        self._settings, self._names = settings, list([*PARAMETERS, *LISTINGS] if names is None else names)
        self._why_dropped: Callable[[str], str | None] = lambda _: None
        self.rows: dict[str, Any] = {}
        self.more = styled(w.Dropdown(tooltip="Show the controls of another sampler"), "more")
        self._style = style()
        super().__init__()
        styled(self, "controls")
        self._unfold([name for name in self._names if not is_folded(name) or getattr(settings, name) is not None])
        self.more.observe(lambda change: self._unfold([change.new] if change.new else []), "value")
        settings.observe(self._on_setting)

    def __getitem__(self, name: str) -> Any:
        self._unfold([name])
        return self.rows[name]

    def grey_out(self, why_dropped: Callable[[str], str | None]) -> None:
        self._why_dropped = why_dropped
        for name, row in self.rows.items():
            row.grey_out(why_dropped(name))

    def close(self) -> None:
        if self.comm is not None:
            self._settings.unobserve(self._on_setting)
        super().close()

    def _on_setting(self, name: str) -> None:
        self._unfold([name])

    def _unfold(self, names: list[str]) -> None:
        """A stage's knobs come with it."""
        stages = [stage_of(name) for name in names]
        wanted = [name for name in self._names if name in names or (stage_of(name) or False) in stages]
        if not (new := [name for name in wanted if name not in self.rows]) and self.rows:
            return
        for name in new:
            self.rows[name] = self._control(name)
            self.rows[name].grey_out(self._why_dropped(name))
        self.children = [self._style, *self.rows.values(), self.more]
        folded = dict.fromkeys(
            stage.name for name in self._names if name not in self.rows and (stage := stage_of(name))
        )
        self.more.options = [("More samplers…", ""), *((name, name) for name in folded)]
        self.more.value = ""
        set_visible(self.more, bool(folded))

    def _control(self, name: str) -> Any:
        if name in LISTINGS:
            return ListingControl(self._settings, LISTINGS[name])
        return ParameterControl(self._settings, parameters()[name])
