"""Whether a widget's text can be read on a projector. What lies behind each word is taken from a screenshot."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

SMALLEST_PX, LOWEST_CONTRAST = 12, 4.5
_NO_TEXT = """
*, ::placeholder { -webkit-text-fill-color: transparent !important; text-decoration: none !important; }
svg text { fill: transparent !important; }
"""
_SCROLLED_INTO_VIEW = """element => {
    element.scrollIntoView({block: "center"});
    const {left, right, top, bottom} = element.getBoundingClientRect();
    return [top + 2, bottom - 2].every(y => element.contains(document.elementFromPoint((left + right) / 2, y)));
}"""


def illegible(element):
    """A line for each text in this Playwright locator that is too small or too faint."""
    page, window = element.page, element.page.viewport_size
    page.set_viewport_size(window | {"height": max(window["height"], int(element.bounding_box()["height"]) + 400)})
    # JupyterLab takes a moment to fill the larger window. Scrolled before that, the top would lie behind its tabs.
    page.wait_for_function(_SCROLLED_INTO_VIEW, arg=element.element_handle(), polling=100)
    page.mouse.move(0, 0)
    page.wait_for_timeout(300)
    pieces = element.evaluate(Path(__file__).with_suffix(".js").read_text(encoding="utf-8"))
    behind = Image.open(io.BytesIO(page.screenshot(style=_NO_TEXT, scale="css"))).convert("RGB")
    page.set_viewport_size(window)
    assert pieces, "There is no text to measure."
    measured = ((piece, min(_contrast(piece["colour"], behind, box) for box in piece["boxes"])) for piece in pieces)
    return [
        f"{piece['text'][:50]!r}: {piece['size']:.1f} px, contrast {contrast:.2f}"
        for piece, contrast in measured
        if piece["size"] < SMALLEST_PX - 0.01 or contrast < LOWEST_CONTRAST
    ]


def _contrast(colour, screenshot, box):
    """WCAG's ratio on the worst fifth of the box, so that a border which crosses it doesn't count."""
    ground = np.asarray(screenshot.crop(box), float).reshape(-1, 3)
    ink = np.array(colour[:3]) * colour[3] + ground * (1 - colour[3])
    ratios = (_luminance(ink) + 0.05) / (_luminance(ground) + 0.05)
    return np.quantile(np.maximum(ratios, 1 / ratios), 0.2)


def _luminance(pixels):
    share = pixels / 255
    return np.where(share <= 0.04045, share / 12.92, ((share + 0.055) / 1.055) ** 2.4) @ [0.2126, 0.7152, 0.0722]
