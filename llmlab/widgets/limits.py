"""Controls for the plain settings: max_tokens, stop and seed."""

import json
from typing import Any

import ipywidgets as w

from llmlab.errors import InputError
from llmlab.settings import Settings
from llmlab.settings.typed import stop_strings
from llmlab.views.html import render
from llmlab.widgets.parts import Bound, field, styled


class PlainControl(Bound):
    """A box to type one setting into. Empty means not set."""

    def __init__(self, settings: Settings, name: str, *, placeholder: str, tooltip: str) -> None:
        self.box = w.Text(continuous_update=False, placeholder=placeholder)
        self.remark = styled(w.HTML(), "remark")
        self._dropped: str | None = None
        super().__init__(settings, name, [field(name, self.box, tooltip=tooltip), self.remark])
        styled(self, "field", "plain")
        self.on_edit(self.box, self.read)

    def read(self, text: str) -> object:
        return text.strip() or None

    def write(self, stored: Any) -> str:
        return str(stored)

    def grey_out(self, reason: str | None) -> None:
        self._dropped = reason
        self.refresh()

    def show(self, stored: Any, error: InputError | None) -> None:
        self.box.value = "" if stored is None else self.write(stored)
        self.remark.value = render("widgets/remark", error=error, dropped=self._dropped, beyond=False)


class StopControl(PlainControl):
    def read(self, text: str) -> object:
        return stop_strings(text) if text else None

    def write(self, stored: Any) -> str:
        return json.dumps(stored, ensure_ascii=False)[1:-1]


def plain_controls(settings: Settings) -> dict[str, PlainControl]:
    return {
        "max_tokens": PlainControl(
            settings, "max_tokens", placeholder="not set", tooltip="Limits the reply, not the prompt."
        ),
        "stop": StopControl(
            settings, "stop", placeholder='such as "\\n", "END"', tooltip="Strings that end the reply."
        ),
        "seed": PlainControl(
            settings, "seed", placeholder="not set", tooltip="Fixes the random draws, so that a reply repeats."
        ),
    }
