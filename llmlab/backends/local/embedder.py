"""Sentence embeddings from all-MiniLM-L6-v2, on ONNX Runtime."""

import json
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from llmlab.backends.local.hub import fetch_files
from llmlab.backends.local.onnx_engine import open_session
from llmlab.backends.local.vocabulary import compile_tokenizer
from llmlab.protocol import Emit

MODEL = "Xenova/all-MiniLM-L6-v2"
_PASSAGE = 254  # tokens, between the two marks that make the model's 256
_BATCH_TOKENS = 2048


class Embedder:
    def __init__(self, emit: Emit) -> None:
        vocabulary, graph = fetch_files(MODEL, ["tokenizer.json", "onnx/model.onnx"], emit)
        definition = json.loads(vocabulary.read_bytes())
        self._tokenizer = compile_tokenizer(definition | {"truncation": None, "padding": None})
        self._start, self._end = (definition["model"]["vocab"][mark] for mark in ("[CLS]", "[SEP]"))
        self._session = open_session(graph)

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A unit vector for each text: the mean over all its tokens, with a long text read in equal passages."""
        passages = []
        for number, text in enumerate(texts):
            tokens = list(self._tokenizer.encode(text, add_special_tokens=False).ids)
            parts = np.array_split(np.array(tokens, int), max(-(-len(tokens) // _PASSAGE), 1))
            passages += [(number, [self._start, *part, self._end]) for part in parts]
        passages.sort(key=lambda passage: len(passage[1]))
        sums = np.zeros((len(texts), self._session.get_outputs()[0].shape[-1]), np.float32)
        while passages:
            width = len(passages[-1][1])
            batch = [passages.pop() for _ in range(min(len(passages), _BATCH_TOKENS // width))]
            ids, mask = np.zeros((2, len(batch), width), np.int64)
            for row, (_, tokens) in enumerate(batch):
                ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
            states = self._session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
            np.add.at(sums, [number for number, _ in batch], (states * (mask[..., None] > 0)).sum(axis=1))
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))
