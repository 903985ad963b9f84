"""What every plot shares: its canvas, colours, headings and literal text. Only a `shown` plot touches pyplot."""

import io
import re
import textwrap
from functools import cache
from typing import Any, cast

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.transforms import Affine2D, ScaledTranslation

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
_HEADING = "_llmlab_heading"
_LINE_POINTS = 1.35 * SMALL


class ShownFigure(Figure):
    def _ipython_display_(self) -> None:
        """As a cell's last expression it would show twice: as the cell's value, and as one of pyplot's figures."""
        import matplotlib.pyplot as plt
        from IPython.display import display

        display({"image/png": png(self), "text/plain": repr(self)}, raw=True)  # type: ignore[no-untyped-call]
        if "inline" in plt.get_backend():
            plt.close(self)


def png(drawn: Figure | Axes, *, dpi: int = 100) -> bytes:
    """The whole figure as a PNG."""
    figure = drawn.get_figure(root=True)
    assert figure is not None
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=dpi, facecolor="white")
    return image.getvalue()


def panels(rows: int, columns: int, width: float, height: float, *, shown: bool = False) -> tuple[Figure, list[Axes]]:
    """A `shown` figure is pyplot's current one. Any other is unknown to pyplot, and so safe on any thread."""
    shape: dict[str, Any] = {"figsize": (width, height), "layout": ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.12)}
    if shown:
        import matplotlib.pyplot as plt

        figure = plt.figure(FigureClass=ShownFigure, **shape)
    else:
        figure = Figure(**shape)
    return figure, [styled(figure.add_subplot(rows, columns, place + 1)) for place in range(rows * columns)]


def one_panel(width: float, height: float, *, shown: bool) -> Axes:
    """New axes, or for a `shown` plot the blank ones that `plt.figure` or `plt.subplot` has just made."""
    if shown:
        import matplotlib.pyplot as plt

        if plt.get_fignums() and not (plt.gca().has_data() or plt.gca().texts):
            return styled(plt.gca())
    return panels(1, 1, width, height, shown=shown)[1][0]


def styled(ax: Axes) -> Axes:
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one matplotlib Axes, such as axes[0], not a {type(ax).__name__}.")
    figure = ax.get_figure(root=True)
    if figure and figure.get_layout_engine() is None and all(one.get_subplotspec() for one in figure.axes):
        figure.set_layout_engine("tight")  # or the heading and the legend would lie outside the picture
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


def font(size: float = TEXT, color: Any = INK) -> dict[str, Any]:
    return {"fontfamily": fonts(), "fontsize": size, "color": color}


@cache
def fonts() -> list[str]:
    """Fallback needs concrete names, and each that isn't installed logs a warning."""
    installed = {entry.name for entry in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *[name for name in _CJK_FONTS if name in installed][:1]]


def heading(ax: Axes, title: str, subtitle: str = "", warning: str = "", chosen: str | None = None) -> None:
    """A title over the axes, then what was held fixed, then what would mislead. It replaces an earlier heading.

    A title that the user has `chosen` or set stays, and `set_title` works afterwards too.
    """
    inches = ax.bbox.width / ax.figure.dpi
    earlier, parts = vars(ax).get(_HEADING, ("", []))
    for part in parts:
        if part in ax.get_children():
            part.remove()
    if len(fonts()) == 1 and _CJK.search((chosen or title) + subtitle):
        warning = " · ".join(filter(None, [warning, "install Noto Sans CJK to see Chinese text"]))
    rise, parts = 8.0, []
    for text, color in ((warning, WARNING), (subtitle, GREY)):
        if text:
            lines = literal(text, _characters(inches, SMALL))
            place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "ha": "center"}
            parts.append(ax.annotate(lines, (0.5, 1), (0, rise), **place, va="bottom", **font(SMALL, color)))
            rise += _LINE_POINTS * (lines.count("\n") + 1)
    # matplotlib keeps a title clear of inset axes, so an empty one holds the room for those lines.
    above = Affine2D().scale(1 / 72) + ax.figure.dpi_scale_trans + ScaledTranslation(0, 1, cast(Any, ax.transAxes))
    parts.append(room := ax.inset_axes((0, 0, 1, rise - 2), transform=above))
    room.set_axis_off()
    if chosen is not None or ax.get_title() in ("", earlier):
        earlier = literal(title if chosen is None else chosen, _characters(inches, TITLE))
        ax.set_title(earlier, **font(TITLE))
    vars(ax)[_HEADING] = earlier, parts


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
