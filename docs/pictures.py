"""Makes the manual's pictures again, by running each page in a real JupyterLab. It needs Chromium on PATH.

    pytest docs/pictures.py              # all of them
    pytest docs/pictures.py -k scoring   # those of one page

A picture that comes straight after a `python` or `console` block shows that block's output.
"""

import io
import os
import re
from pathlib import Path

import pytest
from PIL import Image, ImageChops, ImageOps

from tests.browser import chromium, jupyter_server, notebook  # noqa: F401

DOCS = Path(__file__).parent
EXAMPLE = re.compile(r"^```(python|console)\n((?:(?!```).*\n)*)```\n(?:\n!\[.*\]\((.*)\))?", re.MULTILINE)
WITHOUT_FOLDER = """(output, folder) => {
    const texts = document.createTreeWalker(output, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) texts.currentNode.data = texts.currentNode.data.replaceAll(folder, "");
}"""


def examples(page):
    """The page's blocks, as far as the last that has a picture."""
    found = EXAMPLE.findall(page.read_text(encoding="utf-8"))
    while found and not found[-1][2]:
        found.pop()
    return found


def save_small(screenshot, path):
    image = Image.open(io.BytesIO(screenshot)).convert("RGB")
    image = ImageOps.expand(image.crop(ImageChops.invert(image).getbbox()), 8, "white")
    image.quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=1).save(path, optimize=True)


@pytest.mark.parametrize("page", [page for page in sorted(DOCS.glob("*.md")) if examples(page)], ids=lambda p: p.stem)
def test_take_pictures(page, notebook):  # noqa: F811
    notebook.page.set_viewport_size({"width": 1150, "height": 4000})
    # The first request brings a notice about the new store, which would get into a picture.
    notebook.run("%env LLMLAB_STORE=runs.db\nimport llmlab\nllmlab.Lab().ask('Hi', max_tokens=1)")
    for language, code, picture in examples(page):
        output = notebook.run(code if language == "python" else code.replace("$ llmlab", "!llmlab"))
        if picture:
            notebook.page.wait_for_timeout(3000)  # a widget is drawn after its cell has ended
            output.evaluate(WITHOUT_FOLDER, f"{notebook.folder}{os.sep}")
            save_small(output.locator(".jp-OutputArea-output:visible").last.screenshot(timeout=20_000), DOCS / picture)
