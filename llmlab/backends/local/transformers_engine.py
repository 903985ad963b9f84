"""The optional engine: any causal transformers model, on its own device and in its own precision."""

import inspect
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
import torch
import transformers
from torch.nn.functional import pad
from transformers.cache_utils import DynamicCache, DynamicLayer

from llmlab.backends.local.engine import OnPass, Tokens
from llmlab.sampling import Scores

CACHE_NAMES = ("cache", "past_key_values", "cache_params")  # by architecture and version
UNSTATED_CONTEXT = 2048  # for a model whose config names no limit
PASS_TOKENS = 512  # this bounds memory and the wait for a cancellation


@dataclass(eq=False)
class Cohort:
    """Sequences that one forward pass can advance. Shorter ones are padded on the left."""

    cache: Any
    lengths: list[int]


Member = tuple[Cohort, int]  # a sequence is a row of a cohort


@dataclass
class Uncached:
    """Stands in for the cache of a model that has none, and so must read everything again at each step."""

    ids: Any

    def reorder_cache(self, rows: Any) -> None:
        self.ids = self.ids[rows]


class TransformersEngine:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._accepted = set(inspect.signature(_unwrapped(model).forward).parameters)
        self._cache_name = next((name for name in CACHE_NAMES if name in self._accepted), None)
        config = model.config.get_text_config()
        limits = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len", "seq_length"))
        self.context = next((limit for limit in limits if limit and limit > 0), UNSTATED_CONTEXT)
        self.weight_bytes = sum(weight.nbytes for weight in model.parameters())
        on_gpu = model.device.type == "cuda"
        self.free_bytes = torch.cuda.mem_get_info(model.device)[0] if on_gpu else psutil.virtual_memory().available
        self.version = f"transformers {transformers.__version__}, torch {torch.__version__}, {model.device.type}"

        logits, cache = self._forward([[0]], None, [1], 1)
        self.vocabulary = logits.shape[-1]
        layers = getattr(cache, "layers", [])
        # Only a plain cache can be padded or filled in chunks; a sliding window or a recurrent state can't.
        self._plain = type(cache) is DynamicCache and all(type(layer) is DynamicLayer for layer in layers)
        # Nor can these rotary embeddings, which depend on the longest sequence that they are shown.
        self._plain &= not re.search("dynamic|longrope", str(getattr(config, "rope_parameters", "")))
        self._pads = self._plain and "position_ids" in self._accepted
        stored = [getattr(layer, name, None) for layer in layers for name in ("keys", "values")]
        # Twice their size, since transformers grows a cache by copying it.
        self.token_bytes = max(2 * sum(tensor.nbytes for tensor in stored if tensor is not None), 1)

    def read(self, prompts: Sequence[Tokens], last: Sequence[int], on_pass: OnPass) -> list[tuple[Member, Scores]]:
        # Nothing is kept from one call to the next: the model's owner may have trained it in between.
        read: dict[int, tuple[Member, Scores]] = {}
        total = sum(map(len, prompts))
        longest_first = sorted(range(len(prompts)), key=lambda place: -len(prompts[place]))
        while longest_first:
            width = len(prompts[longest_first[0]])
            count = max(PASS_TOKENS // width, 1) if self._pads else 1
            places, longest_first = longest_first[:count], longest_first[count:]
            padded = [[0] * (width - len(prompts[place])) + list(prompts[place]) for place in places]
            cohort = Cohort(None, [len(prompts[place]) - width for place in places])
            size, parts = PASS_TOKENS if self._plain else width, []
            for start in range(0, width, size):
                end = min(start + size, width)
                wanted = end - max(start, width - max(last[place] for place in places))
                before, cohort.lengths = cohort.lengths, [length + end - start for length in cohort.lengths]
                chunk = [row[start:end] for row in padded]
                logits, cohort.cache = self._forward(chunk, cohort.cache, cohort.lengths, max(wanted, 1))
                parts.append(logits[:, : max(wanted, 0)])
                on_pass(sum(cohort.lengths) - sum(max(length, 0) for length in before), total)
            logits = np.concatenate(parts, axis=1)
            read |= {place: ((cohort, row), logits[row, -last[place] :]) for row, place in enumerate(places)}
        return [read[place] for place in range(len(prompts))]

    def step(self, sequences: Sequence[Member], tokens: Sequence[int]) -> list[tuple[Member, Scores]]:
        places_of: dict[Cohort, list[int]] = {}
        for place, (cohort, _) in enumerate(sequences):
            places_of.setdefault(cohort, []).append(place)
        for cohort, places in places_of.items():
            rows = [sequences[place][1] for place in places]
            if rows != list(range(len(cohort.lengths))):
                cohort.cache.reorder_cache(torch.tensor(rows, device=self._model.device))
                cohort.lengths = [cohort.lengths[row] for row in rows]
        if self._pads:
            places_of = {_merged(list(places_of)): list(itertools.chain(*places_of.values()))}
        stepped: dict[int, tuple[Member, Scores]] = {}
        for cohort, places in places_of.items():
            cohort.lengths = [length + 1 for length in cohort.lengths]
            logits, cohort.cache = self._forward([[tokens[place]] for place in places], cohort.cache, cohort.lengths, 1)
            stepped |= {place: ((cohort, row), logits[row, 0]) for row, place in enumerate(places)}
        return [stepped[place] for place in range(len(tokens))]

    def footprint(self, rows: Sequence[tuple[Tokens, int]]) -> int:
        return len(rows) * max(len(prompt) + length for prompt, length in rows)

    def rest(self) -> None:
        """A cache goes with its last handle."""

    def _forward(self, tokens: list[list[int]], cache: Any, lengths: list[int], last: int) -> tuple[Any, Any]:
        """`lengths` count the new tokens too."""
        device, width = self._model.device, max(lengths)
        positions = (torch.arange(width) - width + torch.tensor(lengths)[:, None]).to(device)
        ids = torch.tensor(tokens, device=device)
        if isinstance(cache, Uncached):
            ids = torch.cat([cache.ids, ids], dim=1)
        inputs = {
            "input_ids": ids,
            "position_ids": positions[:, -ids.shape[1] :].clamp(min=0),
            "attention_mask": (positions >= 0).long() if min(lengths) < width else None,
            "logits_to_keep": last,
            "use_cache": True,
            self._cache_name: cache,
        }
        # Dropout would change every distribution, yet a model that is being trained must be left as it was.
        training = [module for module in self._model.modules() if module.training]
        try:
            for module in training:
                module.training = False
            with torch.no_grad():
                output = self._model(**{name: value for name, value in inputs.items() if name in self._accepted})
        finally:
            for module in training:
                module.training = True
        cache = output[self._cache_name] if self._cache_name else Uncached(ids)
        return output.logits[:, -last:].float().cpu().numpy(), cache


def _merged(cohorts: list[Cohort]) -> Cohort:
    """One cohort that is as wide as the longest sequence."""
    lengths = list(itertools.chain.from_iterable(cohort.lengths for cohort in cohorts))
    width = max(lengths)
    if len(cohorts) > 1 or cohorts[0].cache.get_seq_length() > width:
        for layers in zip(*(cohort.cache.layers for cohort in cohorts), strict=True):
            for name in ("keys", "values"):
                tensors = [getattr(layer, name) for layer in layers]
                setattr(layers[0], name, torch.cat([pad(part, (0, 0, width - part.shape[2], 0)) for part in tensors]))
    merged = Cohort(cohorts[0].cache, lengths)
    for cohort in cohorts:
        cohort.cache = None  # their old handles would keep it through the step
    return merged


def _unwrapped(model: Any) -> Any:
    """The model inside torch.compile's or PEFT's wrapper, whose `forward` names what it takes."""
    model = getattr(model, "_orig_mod", model)
    return model.get_base_model() if hasattr(model, "get_base_model") else model
