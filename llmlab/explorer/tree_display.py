"""The tree of replies as HTML rows, as a frame, and as curves against a parameter."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from llmlab.errors import InputError
from llmlab.explorer.bars import ENGINES
from llmlab.explorer.characters import whole_characters
from llmlab.explorer.tree import Branch, ReplyTree
from llmlab.sampling import Order
from llmlab.settings import Settings, normalize, sweepable
from llmlab.settings.catalogue import stage_of
from llmlab.views.html import render, visible

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


def share(probability: float) -> str:
    """A whole reply is often far under 0.1%, so it keeps two digits."""
    if 0 < probability < 0.01:
        digits = 1 - math.floor(math.log10(100 * probability))
        return f"{100 * probability:.{digits}f}%" if digits <= 5 else "<0.0001%"
    return (
        f"{probability:.1%}" if 0 < probability < 0.9995 else ">99.9%" if 0 < probability < 1 else f"{probability:.0%}"
    )


def unexplored(branches: Sequence[Branch]) -> float:
    """The probability of all the replies that are not shown, those behind an open branch included."""
    return _rest(branch.probability for branch in branches if branch.finish_reason)


def tree_html(branches: Sequence[Branch], order: Order) -> str:
    finished = [branch for branch in branches if branch.finish_reason]
    best = max(branch.probability for branch in finished)
    rest = _rest(branch.probability for branch in branches)
    scale = max(branch.probability for branch in branches) or 1
    rows, above = [], list[tuple[int, ...]]()
    for branch in branches:
        pieces = whole_characters(branch.tokens)
        openings = [branch.path[: places.stop] for _, places in pieces]
        tokens = [
            (visible(text), share(math.prod(branch.chances[places.start : places.stop])), opening in above)
            for (text, places), opening in zip(pieces, openings, strict=True)
        ]
        marks = {"greedy": branch.is_greedy, "likeliest": bool(branch.finish_reason) and branch.probability == best > 0}
        kind = "cut" if not branch.probability else "reply" if branch.finish_reason else "open"
        width = round(100 * branch.probability / scale, 1)
        named = ", ".join(mark for mark, holds in marks.items() if holds)
        rows.append((kind, tokens, bool(branch.finish_reason), named, width, share(branch.probability)))
        above = openings
    totals = len(finished), share(1 - unexplored(branches)), share(unexplored(branches))
    return render("explorer/tree", rows=rows, rest=share(rest), totals=totals, engine=ENGINES[order.name])


def tree_frame(tree: ReplyTree, branches: Sequence[Branch]) -> "pd.DataFrame":
    import pandas as pd

    rows = [
        (tree.text(branch.path), branch.probability, branch.is_greedy, branch.finish_reason, list(branch.path))
        for branch in _likeliest_first(branches)
    ]
    frame = pd.DataFrame(rows, columns=["text", "probability", "greedy", "finish_reason", "token_ids"])
    return frame.astype({"text": "string", "finish_reason": "string"})


def plot_tree(
    tree: ReplyTree, settings: Settings, order: Order, name: str, replies: int, ax: "Axes | None", *, shown: bool
) -> "Axes":
    from matplotlib.ticker import PercentFormatter

    from llmlab.views.figures import COLOURS, GREY, font, heading, legend, one_panel, styled

    parameter, now = sweepable(name), normalize(settings)
    if (stage := stage_of(name)) and stage.name != name and not stage.is_on(now):
        raise InputError(f"{stage.name} is off, so {name} can change nothing. Give {stage.name} a value first.")
    low, high, step = parameter.slider
    stops = np.arange(round((high - low) / step) + 1) * step + low
    values = [parameter.kind(round(value, 10)) for value in stops[:: len(stops) // 250 + 1]]
    ranked = _likeliest_first(tree.branches(tree.weights(now, order)))
    drawn = sorted(ranked, key=lambda branch: not branch.is_greedy)[:replies]
    at_values = (tree.weights(normalize(settings.overridden(**{name: value})), order) for value in values)
    curves = np.array([[weights.of(branch.path) for branch in drawn] for weights in at_values]).T

    ax = one_panel(8, 5 + 0.25 * math.ceil(len(drawn) / 2), shown=shown) if ax is None else styled(ax)
    # A cut moves a probability in jumps, and a line between two would show values that never occur.
    steps = "steps-mid" if stage and stage.truncates and not stage.by_chance else "default"
    lines: dict[str, Any] = {}
    for number, (branch, curve) in enumerate(zip(drawn, curves, strict=True)):
        label = f"“{tree.text(branch.path)}”{' (greedy)' if branch.is_greedy else ''}"
        look: dict[str, Any] = {
            "color": COLOURS[number % len(COLOURS)],
            "linestyle": "-" if number < len(COLOURS) else "--",
        }
        (lines[label if label not in lines else f"{label} #{number + 1}"],) = ax.plot(
            values, curve, linewidth=2.2, drawstyle=steps, label=label, **look
        )
    if now.get(name) is not None:
        ax.axvline(now[name], color=GREY, linestyle=":", linewidth=1)
    ax.set_xlabel(name, **font())
    ax.set_ylabel("probability of the whole reply", **font())
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    legend(ax, lines, columns=2)
    heading(ax, "The exact probability of each reply", _held(now | {"max_tokens": tree.max_tokens}, name, order))
    return ax


def _held(params: Mapping[str, Any], swept: str, order: Order) -> str:
    settings = (setting.name for stage in order.stages if stage.is_on(params) for setting in stage.settings)
    held = [f"{name}={params[name]}" for name in (*settings, "max_tokens") if name != swept]
    return f"held fixed: {', '.join(held)} · order of {ENGINES[order.name]} · worked out, not sampled"


def _likeliest_first(branches: Sequence[Branch]) -> list[Branch]:
    return sorted((branch for branch in branches if branch.finish_reason), key=lambda branch: -branch.probability)


def _rest(probabilities: Iterable[float]) -> float:
    rest = 1 - math.fsum(probabilities)
    return rest if rest > 1e-6 else 0  # float32's rounding
