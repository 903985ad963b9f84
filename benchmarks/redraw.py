"""A slider's move in the explorer and the tree, against redrawing a matplotlib bar chart of the same numbers.

Each move is timed in the kernel, from the slider's new value to finished HTML or PNG. It includes the sampler's pass
over the whole vocabulary on both sides, and the browser's painting on neither.
"""

import io
import itertools
import statistics
import time

import numpy as np
from matplotlib.figure import Figure

from llmlab import Lab, normalize
from llmlab.sampling import order_of

MOVES = 30
DRAGS = {
    "temperature": ("temperature", {}),
    "top_p": ("top_p", {}),
    "top_p at temperature 0.7": ("top_p", {"temperature": 0.7}),
    "temperature, top_p on": ("temperature", {"top_p": 0.9}),
    "temperature, top_k and top_p on": ("temperature", {"top_k": 50, "top_p": 0.9}),
}


def explorer_rows(explorer):
    return [(row.text, row.raw, row.final) for row in explorer.exploration.outlook().rows]


def tree_rows(tree):
    branches = tree.replies.branches(tree.replies.weights(normalize(tree.settings), order_of(tree.order)))
    return [("".join(branch.tokens), None, branch.probability) for branch in branches]


VIEWS = {"explorer": (Lab.explore, explorer_rows), "tree": (Lab.tree, tree_rows)}


def chart(rows):
    """The figure that a notebook would make under `interact`."""
    figure = Figure()
    ax, places = figure.subplots(), np.arange(len(rows))
    names, raws, finals = zip(*rows, strict=True)
    if None not in raws:
        ax.barh(places - 0.2, raws, 0.4)
    final = ax.barh(places + 0.2, finals, 0.4)
    ax.set_yticks(places, [repr(name) for name in names], parse_math=False)
    ax.set_xlim(0, 1)
    return figure, final


def median_ms(move, values):
    times = []
    for value in itertools.islice(itertools.cycle(values), MOVES):
        began = time.perf_counter()
        move(value)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def measure(lab, make, rows_of, parameter, held):
    explorer = make(lab, "Once upon a time, there was a", **held)
    slider, pages = explorer.controls[parameter].slider, set()
    values = slider.options[len(slider.options) // 4 :: 7]
    kept_figure, kept_bars = chart(rows_of(explorer))
    # The charts get the same numbers from an explorer that has no widget to update.
    twin = make(lab, "Once upon a time, there was a", **held)
    twin.close()

    def rows_at(value):
        setattr(twin.settings, parameter, value)
        return rows_of(twin)

    def drag(value):
        slider.value = value
        pages.add(explorer.bars.value)

    def redraw(value):
        chart(rows_at(value))[0].savefig(io.BytesIO(), format="png")

    def update(value):
        for bar, row in zip(kept_bars, rows_at(value), strict=True):
            bar.set_width(row[-1])
        kept_figure.savefig(io.BytesIO(), format="png")

    timings = [median_ms(move, values) for move in (drag, redraw, update)]
    if len(pages) < len(values):
        raise SystemExit("Some moves did not change the bars, so the timing means nothing.")
    return timings


def main():
    lab = Lab(store=False)
    for view, (make, rows_of) in VIEWS.items():
        title = f"{view}: median ms per move"
        print(f"{title:34}{'llmlab':>8}{'redrawn chart':>16}{'ratio':>8}{'kept figure':>14}{'ratio':>8}")
        for name, (parameter, held) in DRAGS.items():
            ours, redrawn, kept = measure(lab, make, rows_of, parameter, held)
            print(f"{name:34}{ours:8.2f}{redrawn:16.1f}{redrawn / ours:7.0f}x{kept:14.1f}{kept / ours:7.0f}x")


if __name__ == "__main__":
    main()
