"""A slider, a number and a state for each parameter. The settings are the truth; the controls only show them."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, get_args

import ipywidgets as w

from llmlab.errors import InputError
from llmlab.protocol import TraceStep
from llmlab.providers import Target, drop_reason
from llmlab.providers.steps import step_of
from llmlab.sampling.parameter import Listing
from llmlab.settings import DEFAULT, OFF, PARAMETERS, Parameter, Settings, State, normalize, state_of, stored_as_written
from llmlab.settings.catalogue import LISTINGS, is_folded, parameters, stage_of
from llmlab.views.html import render
from llmlab.widgets.limits import PlainControl
from llmlab.widgets.parts import Bound, explained, set_visible, style, styled
from llmlab.widgets.wording import in_widget_terms


class ParameterControl(Bound):
    """One parameter's row: `slider`, `number` (for typing) and `state`. It shows the number that will be sent."""

    def __init__(self, settings: Settings, parameter: Parameter) -> None:
        self.parameter = parameter
        self._target: Target | None = None
        self._last_custom: float | None = None
        stage = stage_of(parameter.name)
        self._switch = stage.name if stage else parameter.name  # a knob is sent only while its stage is on
        low, high, step = parameter.slider
        stops = [parameter.kind(round(low + i * step, 10)) for i in range(round((high - low) / step) + 1)]
        # A browser rounds a FloatSlider to its step and writes that back. This kind only ever sends a position.
        self.slider = w.SelectionSlider(options=stops, readout=False)
        self.number = styled(explained(w.Text(continuous_update=False), f"Type {parameter.allowed}"), "number")
        self.state = styled(explained(w.Dropdown(options=self._states()), f"State of {parameter.name}"), "state")
        self.label = styled(w.HTML(render("widgets/name", parameter=parameter)), "name")
        self.remark = styled(w.HTML(), "remark")
        track = styled(w.Box([w.HTML(render("widgets/usual", parameter=parameter)), self.slider]), "track")
        super().__init__(settings, parameter.name, [self.label, track, self.number, self.state, self.remark])
        styled(self, "parameter")
        self.on_edit(self.slider, lambda number: stored_as_written(parameter, number))
        self.on_edit(self.number, lambda text: stored_as_written(parameter, text.strip() or None))
        self.on_edit(self.state, self._stored_for)

    def aim_at(self, target: Target | None) -> None:
        """Show what this model would be sent. The stored value stays."""
        self._target, self._refused = target, None
        with self.showing():
            self.state.options = self._states()
        self.refresh()

    def show(self, stored: Any, error: InputError | None) -> None:
        parameter, state = self.parameter, state_of(self.parameter, stored)
        dropped = _why_dropped(self._target, parameter.name)
        step = self._step(self._settings)
        if state == "custom":
            self._last_custom = step.normalized
        positions = (step.sent, step.normalized, parameter.neutral, parameter.default, parameter.grid[0])
        position = next(n for n in positions if isinstance(n, int | float) and parameter.accepts(n))
        self.slider.value = min(self.slider.options, key=lambda stop: abs(stop - position))
        self.number.value = f"{step.normalized:.12g}" if state == "custom" else ""
        self.number.placeholder = _written(step.sent, OFF if state == "disabled" else "–")
        self.state.value = state
        self.slider.disabled = self.number.disabled = bool(dropped)
        is_neutral = step.normalized is None and step.sent in (0, parameter.neutral)  # how a server is told "off"
        for name, applies in (("idle", step.sent is None or is_neutral), ("dropped", dropped)):
            (self.add_class if applies else self.remove_class)(f"llmlab-{name}")
        sent_as = "" if step.sent is None else f"Sent as {_written(step.sent)}: "
        self.remark.value = render(
            "widgets/remark",
            error=error,
            dropped=dropped,
            changed=sent_as + in_widget_terms(step.reason) if step.sent != step.normalized and not is_neutral else "",
            beyond=not parameter.slider[0] <= position <= parameter.slider[1],
        )

    def depends_on(self, name: str) -> bool:
        return name == self._switch or self._target is not None  # a provider's rule may look at any other setting

    def _step(self, settings: Settings) -> TraceStep:
        name, numbers = self.parameter.name, {self.parameter.name: None} | normalize(settings)
        if self._target is None:
            return TraceStep(name, None, numbers[name], numbers[name], name)
        try:
            step = step_of(self._target, name, getattr(settings, name), numbers, is_raw=False)
        except InputError as error:
            return TraceStep(name, None, numbers[name], None, None, str(error))
        return replace(step, sent=None, reason="") if step.is_code else step  # a code for "off" is no value

    def _states(self) -> list[tuple[str, State]]:
        step = self._step(Settings(**{self.parameter.name: DEFAULT}))
        default = _written(step.normalized if step.sent is None else step.sent, OFF)
        words = {"default": f"default → {default}"}
        if self.parameter.follows_rule:
            words = {"disabled": "disabled (-1)", "default": f"default (0) → {default}"}
        return [(words.get(state, state), state) for state in get_args(State)]

    def _stored_for(self, state: State) -> object:
        if state == "custom":
            number = self.slider.value if self._last_custom is None else self._last_custom
            return stored_as_written(self.parameter, number)
        by_rule = {"disabled": -1, "default": 0} if self.parameter.follows_rule else {}
        return {"not set": None, "disabled": OFF, "default": DEFAULT, **by_rule}[state]


def _why_dropped(target: Target | None, name: str) -> str | None:
    reason = drop_reason(target, name) if target else None
    return reason and reason.split(f" {name}: ", 1)[-1]  # the row already names the parameter


def _written(number: object, nothing: str = "") -> str:
    return nothing if number is None else f"{number:g}" if isinstance(number, float) else str(number)


class ListingControl(PlainControl):
    """A list, typed as JSON."""

    def __init__(self, settings: Settings, listing: Listing) -> None:
        hint = f"by default {self.write(listing.default)}" if listing.default else f"such as {listing.example}"
        super().__init__(settings, listing.name, placeholder=hint, tooltip=listing.help)
        self.label = styled(w.HTML(render("widgets/name", parameter=listing)), "name")
        self.children = [self.label, self.box, self.remark]
        styled(self, "listing")

    def aim_at(self, target: Target | None) -> None:
        self.grey_out(_why_dropped(target, self._name))

    def write(self, stored: Any) -> str:
        return json.dumps(stored, ensure_ascii=False)


class ParameterControls(w.VBox):  # type: ignore[misc]
    """Rows for the settings in `names` (by default the shipped ones), bound both ways to `settings`.

    The less usual samplers get a row once they are picked from `more`, or are given a value.
    `controls["top_p"].slider.value = 0.5` does what a drag does. To follow changes, use `settings.observe`.
    """

    def __init__(self, settings: Settings, names: Iterable[str] | None = None) -> None:
        self._settings, self._names = settings, list([*PARAMETERS, *LISTINGS] if names is None else names)
        self._target: Target | None = None
        self.rows: dict[str, Any] = {}
        self.more = styled(explained(w.Dropdown(), "Show the controls of another sampler"), "more")
        self._style = style()
        super().__init__()
        styled(self, "controls")
        self._unfold([name for name in self._names if not is_folded(name) or getattr(settings, name) is not None])
        self.more.observe(lambda change: self._unfold([change.new] if change.new else []), "value")
        settings.observe(self._on_setting)

    def __getitem__(self, name: str) -> Any:
        self._unfold([name])
        return self.rows[name]

    def aim_at(self, target: Target) -> None:
        """Show what this model would be sent. Until then, the rows show the settings' own numbers."""
        self._target = target
        for row in self.rows.values():
            row.aim_at(target)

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
            self.rows[name].aim_at(self._target)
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
