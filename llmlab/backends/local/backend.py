"""The Backend interface over a model in this process. Nothing heavy is imported or loaded until it is first asked."""

import asyncio
import math
import os
import threading
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from llmlab.backends.local.answer import Answer
from llmlab.backends.local.engine import Engine, Tokens
from llmlab.errors import ContextExceeded, InputError, ModelError
from llmlab.protocol import Completion, Emit, ModelInfo, Request, ignore
from llmlab.sampling import Scores, Stage, order_of

if TYPE_CHECKING:
    from llmlab.backends.local.model import Model
    from llmlab.backends.local.reader import BodyReader
    from llmlab.backends.local.scheduler import TokenCounts

SAMPLER_VERSION = 1  # raise it when one seed and body would give another reply, so that stored rows aren't reused
BATCH_LOGITS = 256  # positions whose logits are held at once: 50 MB for the embedded model
BATCH_TOKENS = 4096  # whose keys and values are held for that

_loaded_by: set[int] = set()  # the id of the process that has loaded a model, which a forked child inherits


class LocalBackend:
    """`model` is a Hugging Face name or a folder; with the transformers engine, also a model that is in memory."""

    timeout = math.inf
    headers_digest = ""

    def __init__(
        self,
        model: Any,
        *,
        engine: str = "onnx",
        order: str = "transformers",
        stages: Sequence[Stage] = (),
        tokenizer: Any = None,
        share: bool = True,
    ) -> None:
        if engine not in ("onnx", "transformers"):
            raise InputError(f"engine can't be {engine!r}: it must be 'onnx' or 'transformers'.")
        if engine == "onnx" and not (isinstance(model, str) and tokenizer is None):
            raise InputError("A model or tokenizer that is already in memory needs the transformers provider.")
        self.order = order_of(order, stages)
        self._name = model if isinstance(model, str) else getattr(model, "name_or_path", "") or type(model).__name__
        self._source, self._engine, self._tokenizer, self._share = model, engine, tokenizer, share
        self._reader: BodyReader | None = None
        self._loading: Future[BodyReader] | None = None
        self._progress: Emit = ignore

    async def complete(self, request: Request, emit: Emit) -> Completion:
        reader = await self._ready(emit)
        row = reader.row(request.body)
        streamed = bool(request.body.get("stream"))
        answer = Answer(row, self._name, emit if streamed else None)
        row.on_token, row.emit = answer.stream if streamed else None, emit
        reader.model.scheduler.submit(row)
        await asyncio.wrap_future(row.done)
        return answer.completion()

    async def models(self, emit: Emit) -> list[ModelInfo]:
        model = (await self._ready(emit)).model
        revision = await asyncio.to_thread(model.revision)
        fingerprint = f"{revision}; {model.engine.version}; sampler {SAMPLER_VERSION}, {self.order.name} order"
        return [ModelInfo(self._name, model.engine.context, fingerprint)]

    async def close(self) -> None:
        self._reader = self._loading = None

    async def encode(self, request: Request, emit: Emit) -> list[int]:
        return list((await self._ready(emit)).prompt(request.body))

    async def logits(self, token_ids: Sequence[int], last: int = 1) -> Scores:
        [logits] = [logits async for logits in self.logits_of_each([(token_ids, last)])]
        return logits

    async def logits_of_each(self, asked: Iterable[tuple[Sequence[int], int]]) -> AsyncIterator[Scores]:
        model = (await self._ready(ignore)).model
        for texts, last in _batches(asked, model.engine):
            for logits in await asyncio.wrap_future(model.scheduler.logits(texts, last)):
                yield logits

    def token_text(self, token_id: int) -> str:
        return self._model.vocabulary.token_text(token_id)

    def token_ids(self, text: str) -> Sequence[int]:
        return self._model.vocabulary.token_ids(text)

    def decode(self, token_ids: Sequence[int]) -> str:
        return self._model.vocabulary.decode(token_ids)

    def ends_reply(self, token_id: int) -> bool:
        return token_id in self._model.vocabulary.end_ids

    @property
    def counts(self) -> "TokenCounts":
        """The tokens that the loaded model has read, computed and delivered so far, for all its backends."""
        return replace(self._model.scheduler.counts)

    @property
    def _model(self) -> "Model":
        if self._reader is None:
            raise ModelError(f"{self._name} isn't loaded yet. Ask it something first.")
        return self._reader.model

    async def _ready(self, emit: Emit) -> "BodyReader":
        if _loaded_by and os.getpid() not in _loaded_by:
            raise ModelError(
                "A local model can't run in a process that was forked after one was loaded, since its threads "
                "stay with the parent. Start workers with multiprocessing.get_context('spawn'), or use threads."
            )
        if self._reader is None:
            _loaded_by.add(os.getpid())
            self._progress = emit  # whoever started the download may have stopped watching
            if self._loading is None or (self._loading.done() and self._loading.exception()):
                self._loading = Future()
                self._loading.set_running_or_notify_cancel()  # one caller's cancellation must not end it for all
                # A daemon, so that Python can exit in the middle of a download.
                threading.Thread(target=self._load, args=[self._loading], name="llmlab-load", daemon=True).start()
            self._reader = await asyncio.wrap_future(self._loading)
        return self._reader

    def _load(self, loading: "Future[BodyReader]") -> None:
        try:
            from llmlab.backends.local.loading import load
            from llmlab.backends.local.reader import BodyReader

            model = load(self._source, self._engine, self._tokenizer, lambda event: self._progress(event))
            loading.set_result(BodyReader(model, self.order, self._share))
        except BaseException as error:
            loading.set_exception(error)


def _batches(
    asked: Iterable[tuple[Sequence[int], int]], engine: Engine[Any]
) -> Iterator[tuple[list[Tokens], list[int]]]:
    """A pass of one short text spends most of its time on fetching the weights."""
    texts: list[Tokens] = []
    lasts: list[int] = []
    for token_ids, last in asked:
        if (count := len(token_ids)) > engine.context:
            raise ContextExceeded(f"The text has {count:,} tokens, and the context holds {engine.context:,}. Cut it.")
        if not 1 <= last <= count or not all(0 <= token < engine.vocabulary for token in token_ids):
            raise InputError(f"Logits need {max(last, 1)} or more token ids, each below {engine.vocabulary:,}.")
        if texts and (sum(lasts) + last > BATCH_LOGITS or sum(map(len, texts)) + count > BATCH_TOKENS):
            yield texts, lasts
            texts, lasts = [], []
        texts.append(tuple(token_ids))
        lasts.append(last)
    if texts:
        yield texts, lasts
