"""Read a request's body into a row that is ready to be written."""

import functools
import json
import secrets
from typing import Any

from llmlab.backends.local.generation import Generation
from llmlab.backends.local.grammar import compile_grammar, grammar_for
from llmlab.backends.local.model import Model
from llmlab.backends.local.text import ReplyText
from llmlab.backends.local.tools import OPEN
from llmlab.errors import ContextExceeded, InputError, ProviderUnusable
from llmlab.protocol.thoughts import THINK
from llmlab.sampling import Order
from llmlab.settings import Settings, normalize
from llmlab.settings.catalogue import PLAIN, suggest

OPTIONS = (
    "model",
    "messages",
    "prompt",
    "stream",
    "tools",
    "tool_choice",
    "response_format",
    "logprobs",
    "top_logprobs",
)
MAX_ALTERNATIVES = 1000

Body = dict[str, Any]


class BodyReader:
    """A sweep's bodies differ in little but their settings, so prompts and grammars are remembered."""

    def __init__(self, model: Model, order: Order, share: bool) -> None:
        self.model, self._order, self._share = model, order, share
        self._settings = (*(setting.name for stage in order.stages for setting in stage.settings), *PLAIN)
        vocabulary = model.vocabulary
        self._tokens = functools.lru_cache(256)(
            lambda text, raw: tuple(vocabulary.encode(text, add_special_tokens=raw))
        )
        self._matcher = functools.lru_cache(16)(functools.partial(compile_grammar, vocabulary.guide))

    def row(self, body: Body) -> Generation:
        known = (*self._settings, *OPTIONS)
        for name in body.keys() - known:
            raise ProviderUnusable(f"A local model takes no field {name!r}. {suggest(name, known)}")
        given = {name: body[name] for name in self._settings if body.get(name) is not None}
        params = {name: value for name, value in normalize(Settings().overridden(**given)).items() if name in given}
        tools, forced = _callable_tools(body)
        grammar = grammar_for(body.get("response_format"), tools, forced=forced)
        text = self._text(body)
        if grammar and "messages" in body and body["messages"][-1]["role"] == "assistant":
            raise InputError("A reply under a schema can't be continued part-way. Ask again with a higher max_tokens.")
        prompt = self._encode(text, body)
        thinks = "messages" in body and self.model.template.thinks and not grammar
        thought = (THINK if text.rstrip().endswith(THINK) else "") if thinks else None
        return Generation(
            prompt=prompt,
            max_tokens=self._fit(len(prompt), params.get("max_tokens")),
            params=params,
            seed=params.get("seed", secrets.randbits(63)),
            order=self._order,
            share=self._share,
            vocabulary=self.model.vocabulary,
            text=ReplyText(params.get("stop") or (), may_call=bool(tools), thought_so_far=thought),
            stop_ids=self.model.vocabulary.stop_ids(params.get("stop") or ()),
            matcher=self._matcher(grammar) if grammar else None,
            top_logprobs=min(_alternatives(body), self.model.vocabulary.size),
        )

    def prompt(self, body: Body) -> tuple[int, ...]:
        return self._encode(self._text(body), body)

    def _text(self, body: Body) -> str:
        if isinstance(body.get("prompt"), str) and "messages" not in body:
            return str(body["prompt"] or self.model.special_tokens.get("bos_token", ""))
        if not body.get("messages") or "prompt" in body:
            raise InputError("A request needs either `messages` or a `prompt` string.")
        _, forced = _callable_tools(body)
        free = not forced and (body.get("response_format") or {}).get("type", "text") == "text"
        text = self.model.template.render(body["messages"], body.get("tools") or None, think=free)
        # A model that was told to put calls in tags writes a better one once the tag is open.
        return f"{text}{OPEN}\n" if forced and OPEN in text else text

    def _encode(self, text: str, body: Body) -> tuple[int, ...]:
        context = self.model.engine.context
        if (at_least := len(text) // self.model.vocabulary.longest_token) > context:
            raise ContextExceeded(
                f"The prompt has over {at_least:,} tokens, and the context holds {context:,}. Cut it."
            )
        # A chat template writes its own special tokens, and so has a raw prompt that opens with the first one.
        beginning = self.model.special_tokens.get("bos_token")
        tokens = self._tokens(text, "prompt" in body and not (beginning and text.startswith(beginning)))
        if not tokens:
            raise InputError("The prompt is empty, and this model has no token to start from. Give it some text.")
        return tokens

    def _fit(self, prompt_tokens: int, max_tokens: int | None) -> int:
        context = self.model.engine.context
        left = context - prompt_tokens
        if left < 1:
            raise ContextExceeded(
                f"The prompt has {prompt_tokens:,} tokens, and the model's context holds {context:,} with the reply. "
                "Shorten the prompt: max_tokens limits only the reply."
            )
        if max_tokens is not None and max_tokens > left:
            raise ContextExceeded(
                f"The prompt has {prompt_tokens:,} tokens and max_tokens is {max_tokens:,}, but the model's context "
                f"holds {context:,}. Shorten the prompt, or lower max_tokens to {left:,}."
            )
        return max_tokens or left


def _callable_tools(body: Body) -> tuple[list[dict[str, Any]], bool]:
    """The tools that this reply may call, and whether it must."""
    tools, choice = body.get("tools") or [], body.get("tool_choice")
    if tools and "prompt" in body:
        raise InputError("A raw prompt has no place to describe tools. Use an ordinary prompt.")
    match choice:
        case None | "auto":
            return tools, False
        case "none":
            return [], False
        case "required" if tools:
            return tools, True
        case {"function": {"name": name}} if named := [tool for tool in tools if tool["function"]["name"] == name]:
            return named, True
    raise InputError(f"tool_choice can't be {json.dumps(choice)}: it must be auto, none, or ask for one of `tools`.")


def _alternatives(body: Body) -> int:
    count = body.get("top_logprobs") or 0
    if not isinstance(count, int) or not 0 <= count <= MAX_ALTERNATIVES:
        raise InputError(f"logprobs can't be {count!r}: it must be a whole number from 0 up to {MAX_ALTERNATIVES}.")
    return count
