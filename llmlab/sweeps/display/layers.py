"""Several runs on one Axes: each gets a colour and a name, and they share one heading."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like

from llmlab.analysis.measure import Measure
from llmlab.errors import InputError
from llmlab.protocol.notes import listed
from llmlab.sweeps.display.captions import joined
from llmlab.views.figures import COLOURS, MARKERS, heading, one_panel, styled

_REMEMBERED = "_llmlab_layers"


@dataclass(frozen=True)
class Look:
    """What the caller chose. A `shown` plot is pyplot's; the others are for a report or a widget."""

    ax: Axes | None = None
    title: str | None = None
    color: Any = None
    label: str | None = None
    shown: bool = False

    def axes(self, width: float = 8, height: float = 5.2) -> Axes:
        self.colours()  # before a figure is opened
        return one_panel(width, height, shown=self.shown) if self.ax is None else styled(self.ax)

    def colours(self) -> list[Any]:
        if self.color is None:
            return []
        colours = list(self.color) if isinstance(self.color, list) and not is_color_like(self.color) else [self.color]
        if not all(map(is_color_like, colours)):
            raise InputError(f'color can\'t be {self.color!r:.60}: give one such as "purple", or a list of them.')
        return colours


@dataclass(frozen=True)
class Layer:
    """One run's part of a plot."""

    across: str  # what its other axis shows. Layers that share an Axes must agree on it
    metric: Measure
    title: str
    about: list[str]
    warning: str
    points: dict[str, pd.DataFrame]  # by variant
    look: Look


@dataclass(frozen=True)
class Series:
    name: str
    points: pd.DataFrame
    color: Any
    marker: str


def add_layer(ax: Axes, layer: Layer, draw: Callable[[Axes, list[Series], list[Layer]], None]) -> Axes:
    """Draw it together with the layers that `ax` already has, since a new one can change the axis for all."""
    earlier, artists = vars(ax).get(_REMEMBERED, ([], []))
    earlier = earlier if any(artist in ax.get_children() for artist in artists) else []  # unless it was cleared
    if earlier and earlier[0].across != layer.across:
        raise InputError(
            f"This ax shows {earlier[0].across}, so it has no place for {layer.across}. Give it another ax, or set "
            "the runs side by side with compare()."
        )
    for artist in artists if earlier else ():
        artist.remove()
    layers, before = [*earlier, layer], set(ax.get_children())
    draw(ax, list(_series(layers)), layers)
    drawn: list[Artist] = [artist for artist in ax.get_children() if artist not in before]
    vars(ax)[_REMEMBERED] = layers, drawn
    chosen = next((one.look.title for one in reversed(layers) if one.look.title is not None), None)
    shared = [phrase for phrase in layer.about if all(phrase in one.about for one in layers)]
    warnings = [
        f"{name}: {one.warning.replace(' · ', ', ')}" if len(layers) > 1 else one.warning
        for name, one in zip(_names(layers), layers, strict=True)
        if one.warning
    ]
    heading(ax, listed(list(dict.fromkeys(one.title for one in layers))), joined(*shared), joined(*warnings), chosen)
    return ax


def _series(layers: list[Layer]) -> Iterator[Series]:
    places = count()
    for name, layer in zip(_names(layers), layers, strict=True):
        own = layer.look.colours()
        for number, (variant, points) in enumerate(layer.points.items()):
            place = next(places)
            color = own[number % len(own)] if own else COLOURS[place % len(COLOURS)]
            marker = MARKERS[(place + place // len(COLOURS)) % len(MARKERS)]
            yield Series(": ".join(filter(None, (name, variant))), points, color, marker)


def _names(layers: list[Layer]) -> list[str]:
    """Each layer's label, or else what tells it from the others."""
    if len(layers) == 1:
        return [layers[0].look.label or ""]
    phrases = [[layer.title, *layer.about] for layer in layers]
    names = [
        layer.look.label
        or ", ".join(one.removeprefix("held fixed: ") for one in own if any(one not in p for p in phrases))
        for layer, own in zip(layers, phrases, strict=True)
    ]
    return [name if name and names.count(name) == 1 else f"{name} run {n}".strip() for n, name in enumerate(names, 1)]
