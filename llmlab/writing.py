"""Every file that llmlab writes appears whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from llmlab.errors import InputError

DRAFT_PREFIX = ".llmlab-"


@contextmanager
def drafting(path: str | PathLike[str], action: str) -> Iterator[Path]:
    """A draft to write, which then takes the place of `path`. `action` is for errors, such as "save rows"."""
    try:
        target = Path(path).expanduser().resolve()
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise InputError("it is a device or a pipe, which a file would replace.")
        draft = _draft_of(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(target.stat().st_mode & 0o777 if target.exists() else 0o666)  # a private file stays private
        try:
            yield draft
            _flush(draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        hint = " If it is open in another program, close it." if isinstance(error, PermissionError) else ""
        raise InputError(f"Can't {action} to {path}: {error.strerror or error}.{hint}") from None
    except InputError as error:
        raise InputError(f"Can't {action} to {path}: {error}") from None


@contextmanager
def drafting_folder(target: Path) -> Iterator[Path]:
    """The same for files that belong together in a new folder."""
    draft = _draft_of(target)
    draft.mkdir()
    try:
        yield draft
        for file in draft.iterdir():
            _flush(file)
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_text(path: str | PathLike[str], text: str, action: str) -> Path:
    with drafting(path, action) as draft:
        # A lone surrogate has no UTF-8 form, and its backslash escape is also JSON's.
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
    return Path(path).expanduser()


def _draft_of(target: Path) -> Path:
    return target.with_name(f"{DRAFT_PREFIX}{secrets.token_hex(6)}.tmp")


def _flush(file: Path) -> None:
    """Without this, a loss of power could keep the new name and lose the content."""
    with file.open("ab") as opened:
        os.fsync(opened.fileno())
