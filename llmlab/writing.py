"""Every file that llmlab writes appears whole or not at all."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from llmlab.errors import InputError


@contextmanager
def drafting(path: str | PathLike[str], action: str) -> Iterator[Path]:
    """A draft to write, which then takes the place of `path`. `action` is for errors, such as "save rows"."""
    try:
        target = Path(path).expanduser().resolve()
        draft = target.with_name(f".llmlab-{secrets.token_hex(6)}.tmp")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(target.stat().st_mode & 0o777 if target.exists() else 0o666)  # a private file stays private
        try:
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        hint = " If it is open in another program, close it." if isinstance(error, PermissionError) else ""
        raise InputError(f"Can't {action} to {path}: {error.strerror or error}.{hint}") from None
    except InputError as error:
        raise InputError(f"Can't {action} to {path}: {error}") from None


def write_text(path: str | PathLike[str], text: str, action: str) -> Path:
    with drafting(path, action) as draft:
        # A lone surrogate has no UTF-8 form, and its backslash escape is also JSON's.
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
    return Path(path).expanduser()
