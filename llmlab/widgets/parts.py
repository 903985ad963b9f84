"""What every llmlab widget is made of: the style sheet, layout helpers, a binding to a setting, a static fallback."""

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as w

from llmlab.errors import InputError
from llmlab.settings import Settings
from llmlab.views.html import render


def styled(widget: Any, *names: str) -> Any:
    """The widget, with the style sheet's class `llmlab-NAME` for each name."""
    for name in names:
        widget.add_class(f"llmlab-{name}")
    return widget


def style() -> Any:
    return w.HTML(render("widgets/style"), layout={"display": "none"})


def row(*children: Any) -> Any:
    """Side by side, wrapping when there is no room."""
    return styled(w.Box(children), "row")


def columns(*stacks: Sequence[Any]) -> Any:
    """Equal columns, which go under one another in a narrow window."""
    return styled(w.Box([styled(w.VBox(stack), "column") for stack in stacks]), "columns")


def group(title: str, *children: Any, hint: str = "") -> Any:
    heading = [w.HTML(render("widgets/heading", title=title, hint=hint))] if title else []
    return styled(w.VBox([*heading, *children]), "group")


def field(label: str, control: Any, *names: str) -> Any:
    """A control under its label."""
    control.tooltip = control.tooltip or label
    return styled(w.VBox([w.HTML(render("widgets/label", label=label)), control]), "field", *names)


def fold(title: str, *children: Any) -> Any:
    """A section that opens on a click. Unlike <details>, it stays open when its content is redrawn."""
    return styled(w.Accordion([styled(w.VBox(children), "group")], titles=[title]), "fold")


def button(label: str, action: Callable[[], object], *, primary: bool = False, tooltip: str = "") -> Any:
    widget = w.Button(description=label, button_style="primary" if primary else "", tooltip=tooltip)
    widget.on_click(lambda _: action())
    return widget


def checkbox(label: str, value: bool = False, *, tooltip: str = "") -> Any:
    return w.Checkbox(value, description=label, indent=False, tooltip=tooltip or label)


def on_change(action: Callable[[], object], *controls: Any) -> None:
    for control in controls:
        control.observe(lambda _: action(), "value")


def set_visible(widget: Any, visible: bool) -> None:
    widget.layout.display = None if visible else "none"


class Board(w.VBox):  # type: ignore[misc]
    """The outermost box. It carries the style sheet, and leaves `snapshot()` for viewers that run no widgets."""

    def __init__(self, children: Sequence[Any]) -> None:
        super().__init__([style(), *children])
        styled(self, "board")

    def snapshot(self) -> dict[str, Any]:
        """The present state by MIME type, such as {"text/html": ...}, for GitHub and nbconvert."""
        return {}

    def close(self) -> None:
        """Free this widget and all within it, and stop following the settings."""
        _close_within(self)
        super().close()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return {**super()._repr_mimebundle_(**options), **self.snapshot()}

    def __repr__(self) -> str:
        return f"<llmlab {type(self).__name__}: run this cell in Jupyter to use it>"


def _close_within(box: Any) -> None:
    for child in getattr(box, "children", ()):
        _close_within(child)
        child.close()


class Bound(w.Box):  # type: ignore[misc]
    """Controls for one setting. An edit is stored and then shown; showing never writes back."""

    def __init__(self, settings: Settings, name: str, children: Sequence[Any]) -> None:
        super().__init__(children)
        self._settings, self._name, self._showing = settings, name, False
        styled(self, f"setting-{name}")
        settings.observe(self._on_setting)
        self.refresh()

    def show(self, stored: Any, error: InputError | None) -> None:
        """Make the controls show this stored value, and the reason if an edit was just refused."""
        raise NotImplementedError

    def refresh(self, error: InputError | None = None) -> None:
        self._showing = True
        try:
            self.show(getattr(self._settings, self._name), error)
        finally:
            self._showing = False

    def on_edit(self, control: Any, to_stored: Callable[[Any], object]) -> None:
        def store(change: Any) -> None:
            if self._showing:
                return
            try:
                setattr(self._settings, self._name, to_stored(change.new))
            except InputError as error:
                self.refresh(error)
            else:
                self.refresh()

        control.observe(store, "value")

    def close(self) -> None:
        if self.comm is not None:
            self._settings.unobserve(self._on_setting)
        super().close()

    def _on_setting(self, name: str) -> None:
        if name == self._name:
            self.refresh()
