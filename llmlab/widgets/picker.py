"""The provider and model picker. Picking sends nothing, and keys come from the environment alone."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import ipywidgets as w

from llmlab.errors import InputError
from llmlab.providers import profile_names
from llmlab.views.html import render
from llmlab.widgets.activity import Activity
from llmlab.widgets.parts import button, field, on_change, row, set_visible, styled

if TYPE_CHECKING:
    from llmlab.lab import Lab


class Picker(w.VBox):  # type: ignore[misc]
    """Bound both ways to the lab's model. `changed` is called after each pick, whether or not it could be used."""

    def __init__(self, lab: "Lab", changed: Callable[[], None]) -> None:
        self._lab, self._changed = lab, changed
        self._showing = False
        self._refusal: str | None = None
        self._last_used: dict[str, tuple[str, str]] = {}
        self.provider = w.Dropdown()
        self.model = w.Text(continuous_update=False, placeholder="a name, unless the server has only one")
        self.url = w.Text(continuous_update=False, placeholder="http://localhost:8000/v1")
        self.listed = w.Dropdown()
        self.list_button = button("List models", self._list, tooltip="Ask the provider which models it serves.")
        self.activity = Activity(self.list_button, self.provider, self.model, self.url)
        self.key = w.HTML()
        self._url_field = field("Base URL", self.url, "wide")
        self._listed_field = field("Served there", self.listed, "wide")
        fields = field("Provider", self.provider), field("Model", self.model, "wide"), self._url_field
        stop = styled(self.activity.stop_button, "only-busy")
        super().__init__([row(*fields, self.list_button, stop, self._listed_field), self.key, self.activity])
        styled(self, "picker")
        self._show_lab()
        on_change(self._on_provider, self.provider)
        on_change(self._use, self.model, self.url)
        on_change(self._on_listed, self.listed)
        lab.observe(self._on_lab)

    def require(self) -> None:
        """Refuse to go on while the picker shows a model that the lab is not using."""
        if self._refusal:
            raise InputError(self._refusal)

    def close(self) -> None:
        if self.comm is not None:
            self._lab.unobserve(self._on_lab)
        super().close()

    def _on_lab(self) -> None:
        self._show_lab()
        self._changed()

    def _show_lab(self) -> None:
        target = self._lab.client.target
        name, url = target.profile.name, target.url or ""
        if (name, url) != (self.provider.value, self._last_used.get(name, ("", ""))[1]):
            self._show_listed([])
        self._last_used[name] = target.model, url
        self._refusal = None
        self._show(name, target.model, url)
        self.activity.messages.clear()
        for widget in (self._url_field, self.list_button, self.key):
            set_visible(widget, not target.local)
        self.show_key()

    def show_key(self) -> None:
        variable = self._lab.client.target.key_variable
        self.key.value = render("widgets/key", variable=variable, is_set=bool(variable and os.environ.get(variable)))

    def _show(self, provider: str, model: str, url: str) -> None:
        self._showing = True
        names = sorted({*profile_names(), provider}, key=lambda name: (name.startswith("reference-"), name))
        if tuple(names) != self.provider.options:
            self.provider.options = names
        self.provider.value, self.model.value, self.url.value = provider, model, url
        self._showing = False

    def _on_provider(self) -> None:
        if not self._showing:
            self._show(self.provider.value, *self._last_used.get(self.provider.value, ("", "")))
            self._show_listed([])
            self._use()

    def _use(self) -> None:
        if self._showing:
            return
        try:
            self._lab.use(f"{self.provider.value}/{self.model.value.strip()}", base_url=self.url.value.strip() or None)
        except InputError as error:
            self._refusal = str(error)
            set_visible(self._url_field, True)
            set_visible(self.key, False)
            self._changed()
            self.activity.messages.clear()
            self.activity.messages.say(self._refusal, "error")

    def _list(self) -> None:
        def show(names: list[str]) -> None:
            self._show_listed(names)
            if not names:
                self.activity.messages.say("The server lists no models.")

        if not self._refusal:
            self.activity.start(self._lab.start_models, show)

    def _show_listed(self, names: list[str]) -> None:
        self.listed.options = [(f"choose from {len(names)}", ""), *((name, name) for name in sorted(names))]
        self.listed.index = 0
        set_visible(self._listed_field, bool(names))

    def _on_listed(self) -> None:
        if self.listed.value:
            self.model.value = self.listed.value
