"""Bounding what a sampler does when only the likeliest tokens are known.

Scaling the seen tokens up to 100% would put the top_p cut in the wrong place. So the unseen mass is dealt out to
stand-in tokens, in each of the ways that give it the most or the least weight, and the sampler is run on each.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from llmlab.explorer.next_token import Candidates
from llmlab.sampling import Distribution, History, Order, Scores, explain

LARGEST_VOCABULARY = 200_000

Cases = list[tuple[Distribution, float]]  # each with a factor for the seen tokens' probabilities


def guesses(candidates: Candidates, params: Mapping[str, Any]) -> list[Scores]:
    """The logits with stand-ins after them, the guess with the fewest first. With nothing unseen, just the logits."""
    logits, unseen = candidates.logits, candidates.unseen
    if not unseen:
        return [logits]
    # No unseen token is likelier than a seen one.
    best, highest, lowest = float(np.exp(logits.max())), float(np.exp(logits.min())), unseen / LARGEST_VOCABULARY
    # A hot tail weighs most when it has as many tokens as a cut lets through.
    counts = []
    if params.get("top_k"):
        counts.append(params["top_k"] - len(logits))
    if params.get("min_p"):
        before_or_after_temperature = (params["min_p"], params["min_p"] ** (params.get("temperature") or 1))
        counts += [unseen // max(best * fraction * 1.001, lowest) for fraction in before_or_after_temperature]
    levels = {highest, lowest, *(unseen / count for count in counts if count > 0)}
    possible = sorted({max(min(level, highest), lowest) for level in levels}, reverse=True)
    return [np.append(logits, _stand_ins(unseen, level)) for level in possible]


def cases(candidates: Candidates, params: Mapping[str, Any], order: Order, history: History) -> Cases:
    """Each extreme way that the sampler could come out. With nothing unseen there is one."""
    seen, seed = len(candidates.logits), params.get("seed") or 0
    results = [explain(logits, params, history, order, seed) for logits in guesses(candidates, params)]
    # Where the guesses cut at different places, any seen token between them could be the last one kept.
    counts = [result.kept for result in results]
    for count in range(min(counts) + 1, min(max(counts), seen + 1)):
        uncut = {stage.name: None for stage in order.stages if stage.truncates}
        results.append(explain(candidates.logits, {**params, **uncut, "top_k": count}, history))
    return [(result, factor) for result in results for factor in _leeway(result, seen, params)]


def _leeway(result: Distribution, seen: int, params: Mapping[str, Any]) -> list[float]:
    """A top_p cut among the unseen may fall a token earlier or later."""
    if (params.get("top_p") or 1) == 1 or not (kept := float(result.final[seen:].sum())):
        return [1]
    one_token = float(max(result.final[:seen].min(), result.final[seen:].max()))
    return [1, 1 / (1 + one_token), 1 / max(1 - min(one_token, kept), 1e-9)]


def _stand_ins(mass: float, level: float) -> Scores:
    count, remainder = divmod(mass, level)
    shares = np.append(np.full(int(count), level), remainder or [])
    # Just under the level, so that rounding can't lift a stand-in over the last seen token.
    return np.asarray(np.log(shares) - 1e-5, dtype=np.float32)
