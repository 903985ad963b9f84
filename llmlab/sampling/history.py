"""What a stage may know of the text so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from llmlab.errors import InputError


class Tokenizer(Protocol):
    def token_text(self, token_id: int, /) -> str: ...

    def token_ids(self, text: str, /) -> Sequence[int]: ...


class _NoTokenizer:
    def token_text(self, token_id: int) -> str:
        return ""

    def token_ids(self, text: str) -> Sequence[int]:
        raise InputError(f"There is no tokenizer here to look up {text!r}. Give a token's id.")


@dataclass(frozen=True)
class History:
    """One row's tokens so far. `tokenizer.token_text(id)` and `tokenizer.token_ids(text)` say what they spell."""

    prompt: Sequence[int] = ()
    generated: Sequence[int] = ()
    tokenizer: Tokenizer = field(default_factory=_NoTokenizer)
    states: dict[str, dict[str, Any]] = field(default_factory=dict)  # what each stage has kept, by its name

    def tokens(self) -> NDArray[np.intp]:
        return np.array([*self.prompt, *self.generated], dtype=np.intp)
