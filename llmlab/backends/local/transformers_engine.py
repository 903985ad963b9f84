"""The optional engine: any causal transformers model, on its own device and in its own precision."""

import copy
import inspect
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import psutil
import torch
import transformers
from torch.nn.functional import pad
from transformers.cache_utils import DynamicCache, DynamicLayer

from llmlab.sampling import Scores

CACHE_NAMES = ("cache", "past_key_values", "cache_params")  # by architecture and version
UNSTATED_CONTEXT = 2048  # for a model whose config names no limit


@dataclass
class Cohort:
    """Sequences that one forward pass can advance. Shorter ones are padded on the left."""

    cache: Any
    members: list[int]  # their places in the batch
    lengths: list[int]


@dataclass
class Tokens:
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
        self._prompt: Any = None
        self._prompt_length = 0
        self._cohorts: list[Cohort] = []

        self.vocabulary = self.read([0], 1).shape[1]
        layers = getattr(self._prompt, "layers", [])
        # Only a plain cache can be padded or filled in chunks; a sliding window or a recurrent state can't.
        self._plain = type(self._prompt) is DynamicCache and all(type(layer) is DynamicLayer for layer in layers)
        # Nor can these rotary embeddings, which depend on the longest sequence that they are shown.
        self._plain &= not re.search("dynamic|longrope", str(getattr(config, "rope_parameters", "")))
        self.reads_in_chunks = self._plain
        stored = [getattr(layer, name, None) for layer in layers for name in ("keys", "values")]
        # Twice their size, since transformers grows a cache by copying it.
        self.token_bytes = max(2 * sum(tensor.nbytes for tensor in stored if tensor is not None), 1)
        self.rewind(0)

    def rewind(self, length: int) -> int:
        # Nothing is kept from one prompt to the next: the model's owner may have trained it in between.
        self._prompt, self._prompt_length = None, 0
        return 0

    def read(self, tokens: Sequence[int], last: int) -> Scores:
        self._prompt_length += len(tokens)
        logits, self._prompt = self._forward([list(tokens)], self._prompt, [self._prompt_length], last)
        first: Scores = logits[0]
        return first

    def reserve(self, sequences: int, length: int) -> None:
        """Caches grow by themselves."""

    def adopt(self) -> None:
        place = sum(len(cohort.members) for cohort in self._cohorts)
        self._cohorts.append(Cohort(copy.deepcopy(self._prompt), [place], [self._prompt_length]))

    def select(self, parents: Sequence[int]) -> None:
        for cohort in self._cohorts:
            rows = {member: row for row, member in enumerate(cohort.members)}
            cohort.members = [place for place, parent in enumerate(parents) if parent in rows]
            chosen = [rows[parents[place]] for place in cohort.members]
            cohort.lengths = [cohort.lengths[row] for row in chosen]
            if chosen and chosen != list(range(len(rows))):
                cohort.cache.reorder_cache(torch.tensor(chosen, device=self._model.device))
        self._cohorts = [cohort for cohort in self._cohorts if cohort.members]
        if self._cohorts and self._plain and "position_ids" in self._accepted:
            self._cohorts = [_merged(self._cohorts)]

    def step(self, tokens: Sequence[int]) -> Sequence[Scores]:
        following: dict[int, Scores] = {}
        for cohort in self._cohorts:
            cohort.lengths = [length + 1 for length in cohort.lengths]
            new = [[tokens[place]] for place in cohort.members]
            logits, cohort.cache = self._forward(new, cohort.cache, cohort.lengths, 1)
            following |= dict(zip(cohort.members, logits[:, 0], strict=True))
        return [following[place] for place in range(len(tokens))]

    def _forward(self, tokens: list[list[int]], cache: Any, lengths: list[int], last: int) -> tuple[Any, Any]:
        """`lengths` count the new tokens too."""
        device, width = self._model.device, max(lengths)
        positions = (torch.arange(width) - width + torch.tensor(lengths)[:, None]).to(device)
        ids = torch.tensor(tokens, device=device)
        if isinstance(cache, Tokens):
            ids = torch.cat([cache.ids, ids], dim=1)
        inputs = {
            "input_ids": ids,
            "position_ids": positions[:, -ids.shape[1] :],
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
        return output.logits[:, -last:].float().cpu().numpy(), output[self._cache_name] if self._cache_name else Tokens(
            ids
        )


def _merged(cohorts: list[Cohort]) -> Cohort:
    """One cohort that is as wide as the longest sequence."""
    lengths = list(itertools.chain.from_iterable(cohort.lengths for cohort in cohorts))
    width = max(lengths)
    if len(cohorts) > 1 or cohorts[0].cache.get_seq_length() > width:
        for layers in zip(*(cohort.cache.layers for cohort in cohorts), strict=True):
            for name in ("keys", "values"):
                tensors = [getattr(layer, name) for layer in layers]
                setattr(layers[0], name, torch.cat([pad(part, (0, 0, width - part.shape[2], 0)) for part in tensors]))
    return Cohort(cohorts[0].cache, [member for cohort in cohorts for member in cohort.members], lengths)


def _unwrapped(model: Any) -> Any:
    """The model inside torch.compile's or PEFT's wrapper, whose `forward` names what it takes."""
    model = getattr(model, "_orig_mod", model)
    return model.get_base_model() if hasattr(model, "get_base_model") else model
