"""The key and the user's headers: sent to one address, and kept out of every message."""

import json
import os
import re
from collections.abc import Mapping
from urllib.parse import quote

from llmlab.backends.identity import headers_digest
from llmlab.errors import InputError, ProviderUnusable
from llmlab.providers import Target

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_TELLING_LENGTH = 12  # this much of a secret marks an echo of it, even one that was cut short
_MASKED_KEY = r"[\w-]{1,40}\*{4,}[\w-]*"  # as OpenAI echoes a wrong one


class Credentials:
    def __init__(self, target: Target, api_key: str | None, headers: Mapping[str, str] | None) -> None:
        self._target = target
        self._given_key = None if api_key is None else _header_value("api_key", api_key)
        if not isinstance(headers or {}, Mapping):
            raise InputError("headers must be a dict, such as {'X-Team': 'blue'}.")
        if not all(isinstance(name, str) and _HEADER_NAME.fullmatch(name) for name in headers or ()):
            raise InputError("A header's name must be like 'X-Team', with no spaces or colons.")
        self._headers = {
            name.lower(): _header_value(f"The header {name}", value) for name, value in (headers or {}).items()
        }
        self.headers_digest = headers_digest(self._headers, target.url or "")

    def headers(self) -> dict[str, str]:
        """Read anew for each request, so that setting the variable after an error is enough."""
        key, variable = self._key(), self._target.key_variable
        if key:
            return {"authorization": f"Bearer {key}", **self._headers}
        if self._target.profile.needs_key and variable and not {"authorization", "api-key"} & self._headers.keys():
            raise ProviderUnusable(f"{self._target.profile.name} needs a key. Set {variable}, or pass api_key=.")
        return self._headers

    @property
    def advice(self) -> str:
        """What to do when the server refuses us."""
        own, variable = self._target.profile.key_variable, self._target.key_variable
        if self._given_key:
            return "Check the api_key that you passed."
        if variable:
            return f"Check the key in {variable}." if self._key() else f"Set {variable}, or pass api_key=."
        kept = f"{own} is not sent to this address. " if own else ""
        return f"{kept}Pass the key for this server as api_key=."

    def scrub(self, text: str) -> str:
        """`text` without the key or any header's value."""
        values = [self._key(), *self._headers.values()]
        # The last word too, since a server may echo the token of "Bearer TOKEN" alone.
        secrets = {secret for value in values if value for secret in (value, value.split()[-1])}
        spellings = {form for secret in secrets for form in (secret, json.dumps(secret)[1:-1], quote(secret, safe=""))}
        longest_first = sorted(spellings, key=len, reverse=True)
        # A placeholder such as "x" goes only where it is a word by itself.
        whole = [re.escape(s) if len(s) >= 8 else rf"(?<!\w){re.escape(s)}(?!\w)" for s in longest_first]
        cut = [re.escape(s[:_TELLING_LENGTH]) + r"[^\s'\"]*" for s in longest_first if len(s) > _TELLING_LENGTH]
        return re.sub("|".join([*whole, *cut, _MASKED_KEY]), "[hidden]", text)

    def _key(self) -> str:
        if self._given_key is not None:
            return self._given_key
        variable = self._target.key_variable
        return _header_value(variable, os.environ.get(variable, "")) if variable else ""


def _header_value(name: str, value: object) -> str:
    if isinstance(value, str) and (text := value.strip()).isascii() and text.isprintable():
        return text
    raise InputError(f"{name} must be one line of ASCII text. Copy it again, without quotes or invisible characters.")
