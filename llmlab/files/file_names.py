"""Telling a prompt file's name from a prompt."""

import difflib
import os
import re
from contextlib import suppress
from pathlib import Path

from llmlab.files.prompt_files import SUFFIXES

_LONGEST_PATH = 1000


def ends_as_a_file(prompt: object) -> bool:
    name = _bare(prompt)
    return name.lower().endswith(SUFFIXES) and "\n" not in name and len(name) < _LONGEST_PATH


def names_a_file(prompt: object) -> bool:
    """True of a missing or misspelt file too, but not of a sentence such as "Write a package.json"."""
    if isinstance(prompt, os.PathLike):
        return True
    if not ends_as_a_file(prompt):
        return False
    first, *others = (name := _bare(prompt)).split()
    if not others or re.search(r"[/\\]", first):
        return True
    return _has_lookalike(name)


def _has_lookalike(name: str) -> bool:
    with suppress(OSError, ValueError, RuntimeError):
        path = Path(name).expanduser()
        return bool(
            difflib.get_close_matches(
                path.name.lower(), [one.name.lower() for one in path.parent.iterdir()], cutoff=0.85
            )
        )
    return False


def _bare(prompt: object) -> str:
    """Windows copies a path with quotation marks around it."""
    return prompt.strip().strip("\"'") if isinstance(prompt, str) else ""
