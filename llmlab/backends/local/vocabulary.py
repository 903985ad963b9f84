"""Text to tokens and back, from a tokenizer.json."""

import functools
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import tokenizers
from llguidance import LLTokenizer

from llmlab.errors import ModelError
from llmlab.protocol.prompts import check_sendable

# A Unicode noncharacter. Inside a special token's spelling it hides the token, and the normalizer then removes it.
ESCAPE = "\ufdd0"


class Vocabulary:
    def __init__(self, definition: dict[str, Any], size: int, end_ids: Iterable[int], end_token: str | None) -> None:
        """`size` is the number of logits, which a padded model has more of than its tokenizer has tokens."""
        self._definition: dict[str, Any] = definition | {"truncation": None, "padding": None}
        self.size = size
        added = definition.get("added_tokens") or []
        self._special = {token["content"]: token["id"] for token in added if token["special"]}
        self._special_ids = set(self._special.values())
        self._spellings = re.compile("|".join(re.escape(text) for text in self._special if len(text) > 1) or "(?!)")
        named = [token["id"] for token in added if token["content"] == end_token]
        self.end_ids = frozenset(token for token in (*end_ids, *named) if 0 <= token < size)
        try:
            self._tokenizer = compile_tokenizer(self._definition)
            count = max(size, len(definition["model"]["vocab"]), *(token["id"] + 1 for token in added))
            self.guide = LLTokenizer(json.dumps(self._definition), count, sorted(self.end_ids) or None)
        except Exception as error:  # tokenizers raises the base class
            raise ModelError(f"Can't use the model's tokenizer, which must work on bytes: {error}") from None
        self._bytes = [self.guide.decode_bytes([token]) for token in range(size)]
        self.longest_token = max(map(len, self._bytes))
        self.token_ids = functools.lru_cache(4096)(functools.partial(self.encode, add_special_tokens=False))

    def escape_special(self, text: str) -> str:
        """Make `encode` read any special token that is spelt out here as ordinary text."""
        return self._spellings.sub(lambda match: match[0][0] + ESCAPE + match[0][1:], text)

    def encode(self, text: str, *, add_special_tokens: bool) -> list[int]:
        check_sendable("The prompt", text)
        tokenizer = self._unescaping_tokenizer if ESCAPE in text else self._tokenizer
        tokens = list(tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)
        if max(tokens, default=0) >= self.size:
            raise ModelError(f"The tokenizer gave token {max(tokens)}, but the model has only {self.size}.")
        return tokens

    def text_bytes(self, token: int) -> bytes:
        """What a token adds to a reply. Special tokens add nothing."""
        return b"" if token in self._special_ids or token in self.end_ids else self._bytes[token]

    def stop_ids(self, stop: Iterable[str]) -> frozenset[int]:
        """The special tokens that these stop strings spell. They add no text, so no search of it would find them."""
        return frozenset(self._special[text] for text in stop if text in self._special)

    def token_text(self, token: int) -> str:
        return self._bytes[token].decode("utf-8", errors="backslashreplace")

    def decode(self, tokens: Sequence[int]) -> str:
        return b"".join(map(self.text_bytes, tokens)).decode("utf-8", errors="replace")

    @functools.cached_property
    def _unescaping_tokenizer(self) -> Any:
        unescape = {"type": "Replace", "pattern": {"String": ESCAPE}, "content": ""}
        steps = [step for step in (unescape, self._definition.get("normalizer")) if step]
        # Special tokens must be looked for before the escape is removed.
        added = [
            token | {"normalized": False} if token["special"] else token for token in self._definition["added_tokens"]
        ]
        changes = {"normalizer": {"type": "Sequence", "normalizers": steps}, "added_tokens": added}
        return compile_tokenizer(self._definition | changes)


def compile_tokenizer(definition: dict[str, Any]) -> Any:
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(definition))
    # From tokenizers 1.0 on, only a compiled tokenizer encodes.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
