"""What every llmlab widget is made of: the style sheet, layout helpers, a binding to a setting, a static fallback."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ipywidgets as w

from llmlab.errors import InputError
from llmlab.settings import Settings
from llmlab.views.html import render
from llmlab.widgets import colab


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


def explained(control: Any, tooltip: str) -> Any:
    """The control, with a tooltip. In ipywidgets 7 only buttons take `tooltip=`, and others have it on their label."""
    setattr(control, "tooltip" if control.has_trait("tooltip") else "description_tooltip", tooltip)
    return control


def label(text: str, tooltip: str = "") -> Any:
    return w.HTML(render("widgets/label", label=text, tooltip=tooltip))


def field(text: str, control: Any, *names: str, tooltip: str = "") -> Any:
    """A control under its label."""
    return styled(w.VBox([label(text, tooltip), explained(control, tooltip or text)]), "field", *names)


def fold(title: str, *children: Any) -> Any:
    """A section that opens on a click. Unlike <details>, it stays open when its content is redrawn."""
    accordion = w.Accordion([styled(w.VBox(children), "group")], selected_index=None)
    accordion.set_title(0, title)
    return styled(accordion, "fold")


def button(text: str, action: Callable[[], object], *, primary: bool = False, tooltip: str = "") -> Any:
    widget = w.Button(description=text, button_style="primary" if primary else "", tooltip=tooltip)
    widget.on_click(lambda _: action())
    return widget


def checkbox(text: str, value: bool = False, *, tooltip: str = "") -> Any:
    return explained(w.Checkbox(value, description=text, indent=False), tooltip or text)


def on_change(action: Callable[[], object], *controls: Any) -> None:
    for control in controls:
        control.observe(lambda _: action(), "value")


def set_visible(widget: Any, visible: bool) -> None:
    widget.layout.display = None if visible else "none"


class Board(w.VBox):  # type: ignore[misc]
    """The outermost box. It carries the style sheet, and leaves `snapshot()` for viewers that run no widgets."""

    _ipython_display_ = None  # ipywidgets 7 would show the widget through this, with no fallback

    def __init__(self, children: Sequence[Any]) -> None:
        super().__init__([style(), *children])
        styled(self, "board")
        if colab.is_here():
            self.children += (styled(colab.Refresh(_within(self)), "refresh"),)

    def snapshot(self) -> dict[str, Any]:
        """What stands in for it by MIME type, such as {"text/html": ...}, for GitHub and nbconvert."""
        return {}

    def close(self) -> None:
        """Free this widget and all within it, and stop following the settings."""
        for widget in _within(self):
            widget.close()
        super().close()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        if self.comm is None:
            return {}
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        return {"application/vnd.jupyter.widget-view+json": view, **self.snapshot()}

    def __repr__(self) -> str:
        return f"<llmlab {type(self).__name__}: run this cell in Jupyter to use it>"


def _within(box: Any) -> Iterator[Any]:
    """Every widget in the box, the innermost first."""
    for child in getattr(box, "children", ()):
        yield from _within(child)
        yield child


class Bound(w.Box):  # type: ignore[misc]
    """Controls for one setting. An edit is stored and then shown; showing never writes back.

    An edit that can't be stored stays in its box, with the reason, until it is mended or the setting changes.
    """

    def __init__(self, settings: Settings, name: str, children: Sequence[Any]) -> None:
        super().__init__(children)
        self._settings, self._name, self._showing = settings, name, False
        self._refused: tuple[Any, object, InputError] | None = None  # the control, what it holds, and why not
        styled(self, f"setting-{name}")
        settings.observe(self._on_setting)
        self.refresh()

    def show(self, stored: Any, error: InputError | None) -> None:
        """Make the controls show this stored value, and the reason if an edit was refused."""
        raise NotImplementedError

    def depends_on(self, name: str) -> bool:
        """Whether that other setting can change what this one shows."""
        return False

    def require_valid(self) -> None:
        if self._refused:
            raise InputError(f"Nothing was sent. Mend the {self._name} box first: {self._refused[2]}")

    def refresh(self) -> None:
        control, typed, error = self._refused or (None, None, None)
        with self.showing():
            self.show(getattr(self._settings, self._name), error)
            if control is not None:
                control.value = typed

    @contextmanager
    def showing(self) -> Iterator[None]:
        """What changes in this block is no edit."""
        self._showing = True
        try:
            yield
        finally:
            self._showing = False

    def on_edit(self, control: Any, to_stored: Callable[[Any], object]) -> None:
        def store(change: Any) -> None:
            if self._showing:
                return
            self._refused, before = None, getattr(self._settings, self._name)
            try:
                setattr(self._settings, self._name, to_stored(change.new))
            except InputError as error:
                self._refused = control, change.new, error
            if self._refused or getattr(self._settings, self._name) is before:  # a change has shown itself already
                self.refresh()

        control.observe(store, "value")

    def close(self) -> None:
        if self.comm is not None:
            self._settings.unobserve(self._on_setting)
        super().close()

    def _on_setting(self, name: str) -> None:
        if name == self._name:
            self._refused = None
        if name == self._name or self.depends_on(name):
            self.refresh()
