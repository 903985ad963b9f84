"""The manual's examples run, and its links lead somewhere."""

import ast
import re
import shlex
from pathlib import Path

import pytest

from llmlab.cli import main
from llmlab.cli.arguments import parser

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@each_page
def test_the_examples_run(page, tmp_path, monkeypatch):
    """`python` and `console` blocks run. `py` and `sh` blocks need a server or a key, so they are only parsed."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code in blocks(page):
        if language in ("python", "py"):
            compiled = compile(code, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if language == "py" else 0)
            if language == "python":
                exec(compiled, namespace)
        for command in re.findall(r"^(?:\$ )?llmlab (.*)", code, re.MULTILINE):
            words = shlex.split(command, comments=True)
            assert main(words) == 0 if language == "console" else parser(words[0]).parse_args(words)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_picture_is_shown():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [picture.name for picture in (ROOT / "docs" / "images").iterdir() if picture.name not in text] == []
