"""A loaded model: its engine, its vocabulary and its chat template."""

from collections.abc import Callable
from typing import Any

from llmlab.backends.local.engine import Engine
from llmlab.backends.local.scheduler import Scheduler
from llmlab.backends.local.template import ChatTemplate
from llmlab.backends.local.vocabulary import Vocabulary
from llmlab.errors import InputError


class Model:
    def __init__(
        self,
        engine: Engine[Any],
        *,
        tokenizer: dict[str, Any],
        tokenizer_config: dict[str, Any],
        end_ids: list[int | list[int] | None],
        revision: Callable[[], str],
    ) -> None:
        self.engine, self.revision = engine, revision
        self.scheduler = Scheduler(engine)
        self.special_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in tokenizer_config.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        ends = [token for entry in end_ids for token in ([entry] if isinstance(entry, int) else entry or ())]
        self.vocabulary = Vocabulary(tokenizer, engine.vocabulary, ends, self.special_tokens.get("eos_token"))
        source = tokenizer_config.get("chat_template")
        if isinstance(source, list):
            source = {entry["name"]: entry["template"] for entry in source}
        self._template_source = source.get("default") if isinstance(source, dict) else source
        self._template: ChatTemplate | None = None

    @property
    def template(self) -> ChatTemplate:
        if not self._template_source:
            raise InputError(
                "This is a base model with no chat template, so it can only continue text: "
                "give it raw('Once upon a time'), or choose an instruct model."
            )
        self._template = self._template or ChatTemplate(
            self._template_source, self.special_tokens, self.vocabulary.escape_special
        )
        return self._template
