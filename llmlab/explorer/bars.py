"""The next token's probabilities, raw beside final: as HTML bars, as a frame and as a figure."""

from typing import TYPE_CHECKING

from llmlab.explorer.outlook import Bar, Outlook
from llmlab.views.html import render, visible

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

ENGINES = {"transformers": "transformers", "vllm": "vLLM", "llamacpp": "llama.cpp"}
UNCERTAIN = "A range depends on the unseen tokens, which may be a few likely ones or very many unlikely ones."
PENALISED = "* A penalty or a bias changed this token's logit."


def percent(probability: float) -> str:
    """Only what is impossible reads 0%, and only what is certain 100%."""
    if probability <= 0 or probability >= 1 - 1e-7:
        return f"{max(probability, 0):.0%}"
    return "<0.1%" if probability < 0.001 else ">99.9%" if probability > 0.999 else f"{probability:.1%}"


def fate(bar: Bar) -> str:
    """What the sampler made of a token."""
    if bar.cut_by:
        return f"cut by {bar.cut_by}"
    if bar.token_id is None and not bar.final_high:
        return "all cut"
    return f"{percent(bar.final)} to {percent(bar.final_high)}" if bar.final_high > bar.final else percent(bar.final)


def star(bar: Bar) -> str:
    """Without this, a likely token that a penalty pushed under top_k's line would look wrongly cut."""
    return "*" if bar.penalty else ""


def notes_of(outlook: Outlook) -> list[str]:
    return [UNCERTAIN] * outlook.uncertain + [PENALISED] * any(bar.penalty for bar in outlook.bars)


def stage_labels(outlook: Outlook) -> list[str]:
    """Each active stage in order, with what is left after those that cut."""
    labels, before = [], outlook.vocabulary
    for name, value, left in outlook.stages:
        labels.append(
            (name if isinstance(value, list) else f"{name} {value:g}") + (f" ({left:,} left)" if left != before else "")
        )
        before = left
    return labels


def totals(outlook: Outlook) -> tuple[str, str]:
    """The count of tokens and the entropy, before the sampler and after it."""
    raw = (
        "some tokens unseen"
        if outlook.raw_entropy is None
        else f"{outlook.vocabulary:,} tokens, entropy {outlook.raw_entropy:.2f} bits"
    )
    if outlook.entropy is None:
        return raw, "depends on the unseen"
    return raw, f"{outlook.kept:,} kept, entropy {abs(outlook.entropy):.2f} bits"


def bars_html(outlook: Outlook) -> str:
    # Rows are plain tuples: looking up attributes in the template would be most of a redraw's time.
    rows = [
        (
            "tail" if bar.token_id is None else "token" if bar.final_high else "token llmlab-cut",
            bar.text if bar.token_id is None else visible(bar.text),
            round(100 * bar.raw, 1),
            percent(bar.raw),
            round(100 * bar.final, 1),
            round(100 * bar.final_high, 1),
            fate(bar) + star(bar),
        )
        for bar in outlook.rows
    ]
    return render(
        "explorer/bars",
        rows=rows,
        totals=totals(outlook),
        engine=ENGINES[outlook.order],
        stages=stage_labels(outlook),
        notes=[outlook.origin, *notes_of(outlook)],
    )


def outlook_frame(outlook: Outlook) -> "pd.DataFrame":
    """A row per bar, the tail last. Where unseen tokens leave `final` open, it is missing and a range is given."""
    import pandas as pd

    frame = pd.DataFrame(
        [(bar.text, bar.token_id, bar.raw, bar.final, bar.cut_by) for bar in outlook.rows],
        columns=["token", "token_id", "raw", "final", "cut_by"],
    ).astype({"token": "string", "token_id": "Int64", "cut_by": "string"})
    if outlook.uncertain:
        frame = frame.assign(final_low=frame["final"], final_high=[bar.final_high for bar in outlook.rows])
        frame["final"] = frame["final"].where(frame["final_low"] == frame["final_high"])
    return frame


def plot_outlook(outlook: Outlook, text: str = "", *, shown: bool = False) -> "Figure":
    """The bars as a figure. `text` is what the token would follow."""
    from matplotlib.ticker import PercentFormatter

    from llmlab.views.figures import BLUE, GREY, INK, SMALL, TEXT, WARNING, banner, font, literal, panels

    rows, places = outlook.rows, range(len(outlook.rows))
    figure, (raw, final) = panels(1, 2, 9, 1 + 0.28 * len(rows), shown=shown)
    raw.barh(places, [bar.raw for bar in rows], color="#999999")
    final.barh(places, [bar.final for bar in rows], color=BLUE)
    final.barh(places, [bar.final_high for bar in rows], color=BLUE, alpha=0.3)
    for place, bar in enumerate(rows):
        for ax, end, label in ((raw, bar.raw, percent(bar.raw)), (final, bar.final_high, fate(bar) + star(bar))):
            inside = end > 0.7
            colour = WARNING if not end else "white" if inside and ax is final and end == bar.final else INK
            offset, side = (-0.015, "right") if inside else (0.015, "left")
            ax.text(end + offset, place, label, va="center", ha=side, **font(SMALL, colour))
    for ax, name, total in zip((raw, final), ("Raw", "Final"), totals(outlook), strict=True):
        ax.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5), yticks=[])
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.tick_params(labelsize=SMALL, labelcolor=GREY)
        ax.set_title(f"{name}: {total}", loc="left", **font(TEXT))
    names = [bar.text if bar.token_id is None else visible(_clipped(bar.text, 24)) for bar in rows]
    raw.set_yticks(places, [literal(name) for name in names], **font(TEXT))
    raw.grid(False)
    stages = " → ".join(stage_labels(outlook)) or "no stage is on"
    title = f"After “{_clipped(text, 50)}”" if text else "The next token"
    banner(figure, title, f"Order of {ENGINES[outlook.order]}: {stages}", " ".join(notes_of(outlook)))
    return figure


def _clipped(text: str, length: int) -> str:
    return text if len(text) <= length else "…" + text[-length:]
