"""The controls for one thing that a sweep varies: its name and its values."""

from typing import TYPE_CHECKING, Any

import ipywidgets as w

from llmlab.errors import InputError
from llmlab.providers import drop_reason, in_range
from llmlab.settings.catalogue import LISTINGS, is_folded, sweepables
from llmlab.settings.extra import TYPED_AS
from llmlab.settings.stored import read_stored
from llmlab.settings.typed import split_values
from llmlab.widgets.parts import field, on_change, set_visible

if TYPE_CHECKING:
    from llmlab.lab import Lab

# The factors that aren't numbers, each with a hint.
TEXTS = {
    "model": "provider/model, one on each line",
    "system": "a system prompt on each line",
    "template": "one on each line, such as Answer: {prompt}",
}


def offer(dropdown: Any, options: list[tuple[str, Any]]) -> None:
    """Replace the options, keeping the choice if it is still among them."""
    chosen, values = dropdown.value, [value for _, value in options]
    dropdown.options = options
    if values:
        dropdown.index = values.index(chosen) if chosen in values else 0


class Factor:
    """`choice` is a name, nothing, or a field of the body that `field` names. The swept one has a default grid."""

    def __init__(self, lab: "Lab", *, is_swept: bool) -> None:
        self._lab, self._is_swept = lab, is_swept
        self.choice, self.field = w.Dropdown(), w.Text(placeholder="reasoning_effort")
        self.values = w.Text() if is_swept else w.Textarea(rows=2)
        self.controls = self.choice, self.field, self.values
        self._field = field("Field", self.field, "wide")
        self._values = field("Values" if is_swept else "Its values", self.values, "wide")
        self.fields = (
            field("Parameter" if is_swept else "A curve for each", self.choice, "wide"),
            self._field,
            self._values,
        )
        # One parameter's values would mostly be accepted for the next, and mean nothing there.
        on_change(lambda: setattr(self.values, "value", ""), self.choice)
        self.refresh()

    @property
    def name(self) -> str:
        if self.choice.value != TYPED_AS:
            return str(self.choice.value or "")
        if not self.field.value.strip():
            raise InputError("Type the field's name, such as reasoning_effort.")
        return f"{TYPED_AS}{self.field.value.strip()}"

    def typed(self) -> list[Any]:
        """The values. None are typed where the default grid is meant."""
        name, numbers = self.name, sweepables(self._lab.client.stages)
        words = [
            word for line in filter(str.strip, self.values.value.splitlines()) for word in split_values(name, line)
        ]
        if not words and not (self._is_swept and name in numbers):
            raise InputError(f"Type the values of {name.removeprefix(TYPED_AS)}.")
        return [read_stored(numbers[name], word) for word in words] if name in numbers else words

    def fill(self, name: str, values: list[str]) -> None:
        """A name that is not on offer is taken for a field of the body."""
        is_offered = name in dict(self.choice.options).values()
        self.choice.value, self.field.value = (name, "") if is_offered else (TYPED_AS, name)
        self.values.value = ("\n" if name in TEXTS else ", ").join(values)

    def refresh(self) -> None:
        numbers = sweepables(self._lab.client.stages)
        everyday = [name for name in numbers if not is_folded(name)]
        names = [*everyday, *([] if self._is_swept else TEXTS), *filter(is_folded, [*numbers, *LISTINGS])]
        named = [*((name, name) for name in names), ("another field…", TYPED_AS)]
        options = [*named, ("nothing", "")] if self._is_swept else [("nothing", ""), *named]
        if options != list(self.choice.options):
            offer(self.choice, options)
        set_visible(self._field, self.choice.value == TYPED_AS)
        set_visible(self._values, bool(self.choice.value))
        self.values.placeholder = self._hint(self.choice.value)

    def _hint(self, name: str) -> str:
        target, numbers = self._lab.client.target, sweepables(self._lab.client.stages)
        if name not in (*numbers, *LISTINGS):
            return TEXTS.get(name, "such as low, high")
        if drop_reason(target, name):
            return "not sent by this provider"
        if name in LISTINGS:
            return f"such as off, {LISTINGS[name].example}"
        grid = ", ".join(f"{number:g}" for number in numbers[name].grid if in_range(target, name, number))
        return grid if self._is_swept else f"such as {grid}"
