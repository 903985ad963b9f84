"""A digest of a function and of all that it reads, which changes when the function may do something else."""

import hashlib
import inspect
import pickle
import secrets
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from llmlab.sampling.orders import Order

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def fingerprints(order: Order, params: Mapping[str, Any]) -> dict[str, str]:
    """For each of the user's stages that runs: its code, and its place among the others that do."""
    running = [stage for stage in order.stages if stage.runs(params)]
    return {
        stage.name: f"{fingerprint(stage.function)} at {place}"
        for place, stage in enumerate(running)
        if stage in order.own
    }


def fingerprint(function: object) -> str:
    """Comments, line numbers and the file's name don't count, so a notebook's cell has the same one after a restart."""
    digest = hashlib.sha256()
    for part in _parts(function, {}):
        digest.update(hashlib.sha256(part).digest())
    return digest.hexdigest()[:16]


def _parts(thing: object, seen: dict[int, object]) -> Iterator[bytes]:
    if isinstance(thing, str | bytes | int | float | None):
        yield ascii(thing).encode()
    elif id(thing) not in seen:
        seen[id(thing)] = thing  # kept alive, so that its id is not used again
        inner = _within(thing)
        yield _whole(thing) if inner is None else f"{type(thing).__name__} of {len(inner)}".encode()
        for part in inner or ():
            yield from _parts(part, seen)


def _within(thing: object) -> list[object] | None:
    """What the user's own code or a plain container is made of."""
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_names, thing.co_varnames, thing.co_consts]
    if isinstance(thing, list | tuple):
        return list(thing)
    if isinstance(thing, set | frozenset):
        return sorted(thing, key=ascii)
    if isinstance(thing, dict):
        return list(thing.items())
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if inspect.ismethod(thing):
        return [thing.__func__, thing.__self__]
    if inspect.isfunction(thing) and _is_users(thing):
        read = {name: thing.__globals__[name] for name in _names(thing.__code__) if name in thing.__globals__}
        closed = [cell.cell_contents for cell in thing.__closure__ or ()]
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, read, closed]
    if isinstance(thing, property):
        return [thing.fget]
    if callable(wrapped := getattr(thing, "__wrapped__", None) or getattr(thing, "function", None)):
        return [wrapped]
    if (inspect.isclass(thing) or inspect.ismodule(thing)) and _is_users(thing):
        members = {name: one for name, one in vars(thing).items() if callable(one) or not name.startswith("__")}
        return [members, getattr(thing, "__bases__", ())]
    if _is_users(type(thing)) and hasattr(thing, "__dict__"):
        return [type(thing), vars(thing)]
    return None


def _whole(thing: object) -> bytes:
    if inspect.ismodule(thing):
        return thing.__name__.encode()
    with suppress(Exception):
        return pickle.dumps(thing, protocol=4)
    return secrets.token_bytes()  # what can't be read may have changed


def _names(code: CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)),
    ]


def _is_users(thing: object) -> bool:
    module = inspect.getmodule(thing)
    if module is None or module.__name__ == "__main__":
        return True
    file = getattr(module, "__file__", None)
    return bool(file) and not module.__name__.startswith("llmlab.") and not str(Path(str(file))).startswith(_INSTALLED)
