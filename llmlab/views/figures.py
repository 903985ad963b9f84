"""What every plot shares: its canvas, colours, headings and literal text. Touches no global matplotlib state."""

import io
import re
import textwrap
from functools import cache
from typing import Any

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.transforms import ScaledTranslation

from llmlab.errors import InputError
from llmlab.views.html import visible

# Okabe and Ito's colours, which stay apart under each common kind of colour blindness.
BLUE, ORANGE, GREEN, PINK, SKY, RED = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"
INK, GREY, WARNING = "#222222", "#666666", "#A84300"
COLOURS = (BLUE, RED, GREEN, PINK, ORANGE, SKY, INK)
MARKERS = "osD^vPX"
TITLE, TEXT, SMALL = 15, 12, 10.5

_CJK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC", "PingFang SC", "Hiragino Sans GB"),
    *("Microsoft YaHei", "SimHei", "WenQuanYi Zen Hei", "Arial Unicode MS"),
)
_CJK = re.compile("[\u2e80-\ud7af\uf900-\ufaff\uff00-\uffef]")
_LINE_POINTS = 1.35 * SMALL


class ShownFigure(Figure):
    """It shows itself as a cell's last expression. pyplot doesn't know of it, so it never shows twice."""

    def _repr_png_(self) -> bytes:
        return png(self)


class ShownAxes(Axes):
    def _repr_png_(self) -> bytes:
        return png(self)

    def __repr__(self) -> str:
        return f"<Axes: {self.get_title()}>"


def png(drawn: Figure | Axes, *, dpi: int = 100) -> bytes:
    """The whole figure as a PNG."""
    figure = drawn.get_figure(root=True)
    assert figure is not None
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=dpi, facecolor="white")
    return image.getvalue()


def panels(rows: int, columns: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    figure = ShownFigure(figsize=(width, height), layout=ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.12))
    return figure, [
        styled(figure.add_subplot(rows, columns, place + 1, axes_class=ShownAxes)) for place in range(rows * columns)
    ]


def styled(ax: Axes | None, *, width: float = 8, height: float = 5.2) -> Axes:
    """The user's axes, or new ones, ready to draw on."""
    if ax is None:
        return panels(1, 1, width, height)[1][0]
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one matplotlib Axes, such as axes[0], not a {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color("#999999")
    ax.tick_params(which="both", labelsize=TEXT, color="#999999")
    ax.grid(axis="y", color="#E6E6E6")
    ax.set_axisbelow(True)
    return ax


def literal(text: str, width: int = 200) -> str:
    """Text that is drawn as it stands: no mathematics, no line breaks of its own, and no blank boxes for Chinese."""
    text = re.sub(r"[\n\r\t]", lambda found: visible(found[0]), text)
    if len(fonts()) == 1:
        text = _CJK.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    lines: list[str] = []
    for phrase in text.split(" · "):  # a caption breaks between its phrases where it can
        if lines and len(lines[-1]) + len(phrase) + 3 <= width:
            lines[-1] += f" · {phrase}"
        else:
            lines += textwrap.wrap(phrase, max(width, 10), break_on_hyphens=" " not in phrase)
    return "\n".join(lines).replace("$", r"\$")


def font(size: float = TEXT, color: str = INK) -> dict[str, Any]:
    return {"fontfamily": fonts(), "fontsize": size, "color": color}


@cache
def fonts() -> list[str]:
    """Fallback needs concrete names, and each that isn't installed logs a warning."""
    installed = {entry.name for entry in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *[name for name in _CJK_FONTS if name in installed][:1]]


def heading(ax: Axes, title: str, subtitle: str = "", warning: str = "") -> None:
    """A title over the axes, then what was held fixed, then what would mislead."""
    inches = ax.bbox.width / ax.figure.dpi
    if len(fonts()) == 1 and _CJK.search(title + subtitle):
        warning = " · ".join(filter(None, [warning, "install Noto Sans CJK to see Chinese text"]))
    rise = 8.0
    for text, color in ((warning, WARNING), (subtitle, GREY)):
        if text:
            lines = literal(text, _characters(inches, SMALL))
            ax.annotate(lines, (0, 1), (0, rise), "axes fraction", "offset points", va="bottom", **font(SMALL, color))
            rise += _LINE_POINTS * (lines.count("\n") + 1)
    ax.set_title(literal(title, _characters(inches, TITLE)), x=0, y=1, ha="left", pad=rise + 5, **font(TITLE))


def banner(figure: Figure, title: str, subtitle: str, warning: str) -> None:
    """A heading over a whole figure, which grows to make room for it."""
    width, height = figure.get_size_inches()
    parts = [(title, TITLE + 3, INK), (subtitle, TEXT, GREY), (warning, TEXT, WARNING)]
    wrapped = [(literal(text, _characters(width - 0.4, size)), size, color) for text, size, color in parts if text]
    depths = [(text.count("\n") + 1) * size * 1.4 / 72 for text, size, _ in wrapped]
    total = height + sum(depths) + 0.15
    for place, (text, size, color) in enumerate(wrapped):
        figure.text(0.15 / width, 1 - (0.15 + sum(depths[:place])) / total, text, va="top", **font(size, color))
    figure.set_size_inches(width, total)
    figure.set_layout_engine(ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.12, rect=(0, 0, 1, height / total)))


def legend(ax: Axes, entries: dict[str, Any], columns: int = 3) -> None:
    """A legend under the axes, where it hides no data."""
    extra_lines = max((label.get_text().count("\n") for label in ax.get_xticklabels()), default=0)
    below = ax.transAxes + ScaledTranslation(0, -0.62 - 0.2 * extra_lines, ax.figure.dpi_scale_trans)
    ax.legend(
        entries.values(),
        [literal(name, 70) for name in entries],
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=below,
        ncols=columns,
        frameon=False,
        borderaxespad=0,
        columnspacing=1.2,
        handletextpad=0.5,
        prop={"family": fonts(), "size": SMALL + 0.5},
    )


def say(ax: Axes, message: str) -> None:
    """Fill axes that have nothing to draw with the reason."""
    ax.text(0.5, 0.5, literal(message, 40), transform=ax.transAxes, ha="center", va="center", **font(TEXT, GREY))
    ax.set_yticks([])


def _characters(inches: float, size: float) -> int:
    return int(inches * 72 / (size * 0.53))
