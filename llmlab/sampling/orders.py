"""The shipped stages, and the order in which each engine runs them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from llmlab.errors import InputError
from llmlab.sampling.bias import logit_bias
from llmlab.sampling.cuts import min_p, temperature, top_k, top_n_sigma, top_p, typical_p, xtc
from llmlab.sampling.declaration import Stage
from llmlab.sampling.penalties import dry, frequency_penalty, no_repeat_ngram_size, presence_penalty, repetition_penalty

# In the order in which they are shown.
SHIPPED = (
    *(temperature, top_p, top_k, min_p, frequency_penalty, presence_penalty, repetition_penalty, no_repeat_ngram_size),
    *(typical_p, top_n_sigma, xtc, dry, logit_bias),
)

# A stage that an engine lacks stands where llama.cpp has it: top_n_sigma before every other cut, and XTC after them.
_FIRST = (logit_bias, repetition_penalty, frequency_penalty, presence_penalty, no_repeat_ngram_size, dry, top_n_sigma)
ORDERS = {
    "transformers": (*_FIRST, temperature, top_k, top_p, min_p, typical_p, xtc),
    "vllm": (*_FIRST, temperature, min_p, top_k, top_p, typical_p, xtc),
    "llamacpp": (*_FIRST, top_k, typical_p, top_p, min_p, xtc, temperature),
}


@dataclass(frozen=True)
class Order:
    """An engine's stages, with the user's own among them."""

    name: str
    own: tuple[Stage, ...]
    stages: tuple[Stage, ...]

    def renamed(self, name: str) -> "Order":
        return order_of(name, self.own)

    def idle(self, params: Mapping[str, Any]) -> dict[str, Stage]:
        """For each stage that can't change the reply, the one that makes the likeliest token always win."""
        idle: dict[str, Stage] = {}
        for place, greedy in enumerate(self.stages):
            if not greedy.is_greedy(params):
                continue
            idle = {stage.name: greedy for stage in self.stages[place + 1 :]} | idle
            for earlier in reversed(self.stages[:place]):
                # What comes before a stage that may pick another token decides what that one picks from.
                if earlier.moves_best and earlier.is_on(params):
                    break
                if not earlier.moves_best:
                    idle.setdefault(earlier.name, greedy)
        return idle


def order_of(name: str, own: Iterable[Stage] = ()) -> Order:
    if not isinstance(name, str) or name not in ORDERS:
        raise InputError(f"There is no sampler order {name!r}. The names are: {', '.join(ORDERS)}.")
    own, stages = tuple(own), list(ORDERS[name])
    if strangers := [stage for stage in own if not isinstance(stage, Stage)]:
        raise InputError(f"{strangers[0]!r:.80} is not a stage. Put @stage(grid=[...]) above its function.")
    settings = [setting.name for stage in (*stages, *own) for setting in stage.settings]
    if twice := [name for name in settings if settings.count(name) > 1]:
        raise InputError(f"Two stages or knobs are called {twice[0]}. Rename one.")
    for stage in own:
        names = [placed.name for placed in stages]
        neighbour, after = stage.neighbour or (names[-1], 1)
        if neighbour not in names:
            raise InputError(f"{stage.name} can't stand next to {neighbour!r}. The stages are: {', '.join(names)}.")
        place = names.index(neighbour) + after
        while after and place < len(stages) and stages[place].neighbour == stage.neighbour is not None:
            place += 1  # those with one neighbour keep the order in which they were given
        stages.insert(place, stage)
    return Order(name, own, tuple(stages))
