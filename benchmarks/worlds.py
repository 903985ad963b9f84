"""Simulated sweeps whose truth is known.

A world maps each sample's luck (uniform), each prompt's difficulty (uniform) and each value's effect (0 or 1) to rows,
and to each prompt's true mean.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from llmlab import Lab
from llmlab.analysis.intervals import RATE, Scale
from llmlab.analysis.metrics import METRICS
from llmlab.analysis.samples import Samples
from llmlab.analysis.variety import pairwise_distance, pseudo_values
from llmlab.analysis.words import Corpus

LIMIT = 96  # max_tokens
REAL_PROMPTS = ("What is the capital of France?", "Name a colour.", "Is 17 prime? Answer yes or no.", "Describe a cat.")
REAL_TEMPERATURES = (0.7, 1.2)
REAL_SAMPLES = 200


@dataclass(frozen=True)
class World:
    draw: Callable  # of luck [sweep, value, prompt, sample], difficulty [sweep, 1, prompt] and effect [value, 1]
    scale: Scale
    limit: float | None = None


def rate(mean, lowered, lost=0, lost_if_wrong=0):
    """A share `lost` of the requests fail, and `lost_if_wrong` of those that would have been wrong."""

    def draw(luck, difficulty, effect):
        chance = (1 - (1 - mean) * 2 * difficulty) * (lowered / mean) ** effect
        right = luck < chance[..., None]
        fails = (luck * 9973 + effect[..., None] * 0.37) % 1 < np.where(right, lost, lost + lost_if_wrong)
        return np.where(fails, np.nan, right), chance

    return World(draw, RATE)


def settled_rate(hard_share):
    """As at a low temperature: most prompts are nearly always right, and the hard ones seldom."""

    def draw(luck, difficulty, effect):
        chance = np.where(difficulty < 1 - hard_share, 0.998, 0.15) * 0.7**effect
        return (luck < chance[..., None]).astype(float), chance

    return World(draw, RATE)


def lognormal(sigma, limit=LIMIT, long_share=0.0, typical=(15, 12)):
    """Lengths, of which `long_share` run to the limit. The median goes from `typical[0]` to that many times more.

    The effect is +40%.
    """

    def draw(luck, difficulty, effect):
        centre, cap = np.log(typical[0] * typical[1] ** difficulty * 1.4**effect), np.log(limit or 1e12)
        tame = np.exp(
            np.minimum(centre[..., None] + sigma * special.ndtri(np.minimum(luck / (1 - long_share), 1)), cap)
        )
        under = np.exp(centre + sigma**2 / 2) * special.ndtr((cap - centre) / sigma - sigma)
        truth = under + np.exp(cap) * special.ndtr((centre - cap) / sigma)
        return tame, (1 - long_share) * truth + long_share * np.exp(cap)

    return World(draw, METRICS["length"].scale, limit)


def branching_replies():
    """32 replies that branch like continuations: some part at the first word, and some only near the end."""
    paths = ["".join(turns) for turns in itertools.product("ab", repeat=5)]
    return [" ".join(f"{path[:depth]}{word}" for depth in range(1, 6) for word in "xyz") for path in paths]


def distances(texts):
    pairs = Corpus.of(text for pair in itertools.product(texts, repeat=2) for text in pair)
    return pairwise_distance(pairs, np.arange(len(pairs)) // 2)[::2].reshape(len(texts), -1)


def zipf_picks(luck, difficulty, effect):
    """From prompts with nearly one reply to those with many. The effect halves the exponent."""
    chances = (1.0 + np.arange(32) * 13 % 32) ** -((0.4 + 3.2 * difficulty) * 0.5**effect)[..., None]
    chances /= chances.sum(axis=-1, keepdims=True)
    return (luck[..., None] > chances.cumsum(axis=-1)[..., None, :-1]).sum(axis=-1), chances


def diversity_rows(between):
    """From each cell's distances between its samples."""
    cells = np.arange(between[..., 0].size) // between.shape[-1]
    return pseudo_values(between.sum(axis=-1).ravel(), cells).reshape(between.shape[:-1])


def diversity():
    apart = distances(branching_replies())

    def draw(luck, difficulty, effect):
        picks, chances = zipf_picks(luck, difficulty, effect)
        return diversity_rows(apart[picks[..., None], picks[..., None, :]]), ((chances @ apart) * chances).sum(axis=-1)

    return World(draw, METRICS["diversity"].scale)


@cache
def real_samples():
    """The embedded model's replies, from the store after the first time."""
    run = Lab().sweep(REAL_PROMPTS, "temperature", REAL_TEMPERATURES, samples=REAL_SAMPLES, max_tokens=LIMIT)
    return Samples(run.frame, run.info)


def real(metric):
    """Real replies, resampled. Difficulty picks the prompt, and the effect is the hotter temperature."""
    shape = len(REAL_PROMPTS), len(REAL_TEMPERATURES), REAL_SAMPLES

    @cache
    def pools():
        if metric == "perplexity":  # each reply's own, in logarithms
            return np.reshape([-np.mean(logprobs) for logprobs in real_samples().frame["logprobs"]], shape)
        if metric != "diversity":
            return np.nan_to_num(METRICS[metric].of(real_samples())).reshape(shape)
        texts = [text.strip() or "." for text in real_samples().content]
        return np.reshape([distances(pool) for pool in np.reshape(texts, (-1, REAL_SAMPLES))], (*shape, -1))

    def draw(luck, difficulty, effect):
        prompt, heat = np.broadcast_arrays((difficulty * len(REAL_PROMPTS)).astype(int), effect)
        truth, picks = pools().reshape(*shape[:2], -1).mean(axis=-1)[prompt, heat], (luck * REAL_SAMPLES).astype(int)
        if metric != "diversity":
            return pools()[prompt[..., None], heat[..., None], picks], truth
        between = pools()[prompt[..., None, None], heat[..., None, None], picks[..., None], picks[..., None, :]]
        return diversity_rows(between), truth

    return World(draw, METRICS[metric].scale, LIMIT if metric == "length" else None)


WORLDS = {
    "rate 0.5": rate(0.5, lowered=0.25),
    "rate 0.95": rate(0.95, lowered=0.7),
    "rate, 2% of requests fail": rate(0.7, lowered=0.4, lost=0.02),
    "rate, half the wrong ones fail": rate(0.7, lowered=0.4, lost_if_wrong=0.5),
    "length": lognormal(0.6),
    "length, lognormal": lognormal(1, limit=1024, typical=(15, 3)),
    "length, 2% run to the cap": lognormal(0.3, long_share=0.02, typical=(6, 2)),
    "length, 10% run to the cap": lognormal(0.3, long_share=0.1, typical=(6, 2)),
    "lognormal with no bound": lognormal(1, limit=None, typical=(15, 3)),
    "diversity": diversity(),
    **{f"real {metric}": real(metric) for metric in ("length", "repetition", "diversity", "perplexity")},
    "rate, a tenth of the prompts are hard": settled_rate(0.1),
    "rate, half the prompts are hard": settled_rate(0.5),
}
