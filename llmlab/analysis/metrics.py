"""Each built-in metric, declared once. Its summary columns, interval, verdicts and plot follow from its entry."""

from functools import partial

import numpy as np
import pandas as pd

from llmlab.analysis import coherence, variety
from llmlab.analysis.intervals import RATE, SHARE, Scale, combined
from llmlab.analysis.measure import Measure, column
from llmlab.analysis.samples import Samples
from llmlab.analysis.words import Flags, Floats
from llmlab.protocol.completion import LOOPED, PLACEHOLDER_LOGPROB
from llmlab.settings.catalogue import may_cut

_DEAREST_OUTPUT = 8  # times the price of a prompt token
_MOSTLY_LOOP = 0.25  # of a reply's word triples
_NO_USAGE = "the provider reported no token counts"
_NOT_INSPECTED = "it has to be computed first, with run.inspect() on the embedded model"
_ONE_REPLY = "it needs two or more non-empty replies to a prompt"


def _total_limit(samples: Samples) -> Floats:
    return samples.numbers("prompt_tokens") + samples.limit


def _cost_limit(samples: Samples) -> Floats:
    prompt, reply = samples.numbers("prompt_tokens"), samples.numbers("completion_tokens")
    paid_for = np.maximum(prompt + _DEAREST_OUTPUT * reply, 1)
    return np.asarray(samples.numbers("cost") * (prompt + _DEAREST_OUTPUT * samples.limit) / paid_for)


def _kept_limit(samples: Samples) -> Floats:
    """top_k, or where nothing cuts, the whole vocabulary, which is then what was kept."""
    sent = [condition.sent for condition in samples.info.conditions]
    counts = np.array([one.get("top_k") for one in sent], dtype=float)
    uncut = np.array([not may_cut(one) for one in sent])
    own = samples.frame["condition_id"].to_numpy(int)
    return np.where(counts[own] > 0, counts[own], np.where(uncut[own], samples.numbers("kept"), np.nan))


def _diversity(samples: Samples) -> Floats:
    return samples.over_texts(variety.pairwise_distance, samples.corpus, samples.has_text)


def _repetition(samples: Samples) -> Floats:
    each_alone = np.arange(len(samples))
    return samples.over_texts(variety.repetition, samples.corpus, samples.has_text, each_alone)


def _end_loop(samples: Samples) -> Floats:
    # The last word of a cut-off reply may be half a word, which would hide the loop.
    whole_words = samples.corpus.first(samples.corpus.lengths - samples.cut)
    return samples.over_texts(variety.ends_in_loop, whole_words, samples.has_text)


def loops(samples: Samples) -> Flags:
    """Replies that looped until the server or the token limit ended them. A refrain or a row of dashes is no loop."""
    ended = samples.has_text & samples.frame["finish_reason"].isin([LOOPED]).to_numpy()
    if not samples.cut.any():
        return np.asarray(ended)
    stuck = samples.cut & (METRICS["end_loop"].of(samples) == 1)
    return np.asarray(ended | (stuck & (METRICS["repetition"].of(samples) >= _MOSTLY_LOOP)))


def _coherence(samples: Samples) -> Floats:
    return np.asarray((1 - NONSENSE.of(samples)) * ~loops(samples))


def _unique_share(samples: Samples) -> Floats:
    usable = samples.comparable(2)
    replies = combined(samples.cell, pd.factorize(samples.content.str.strip())[0])
    copies = np.bincount(replies, usable)[replies]
    return 1 / np.where(usable, copies, np.nan)


def _distinct(samples: Samples, n: int) -> Floats:
    return samples.over_texts(partial(variety.distinct, n=n), samples.corpus, samples.comparable(1))


def _self_bleu(samples: Samples) -> Floats:
    return samples.over_texts(variety.bleu_against_others, samples.corpus, samples.comparable(2))


def _vendi(samples: Samples) -> Floats:
    return samples.over_texts(variety.vendi_of_sets, samples.corpus, samples.comparable(2, variety.VENDI_SAMPLES))


def _zipf(samples: Samples) -> Floats:
    return samples.over_texts(variety.zipf, samples.corpus, samples.comparable(1), samples.group)


def _log_perplexity(samples: Samples) -> Floats:
    """Surprise per token, pooled over a value's rows. A row's number is that, plus the row's pull on it."""
    surprise, tokens = np.full((2, len(samples)), np.nan)
    is_raw = samples.answered & samples.frame["logprobs_kind"].isin(["raw"]).to_numpy()
    for row, logprobs in zip(np.flatnonzero(is_raw), samples.frame["logprobs"][is_raw], strict=True):
        numbers = np.array(logprobs, dtype=float, ndmin=1)
        # Unknown logprobs are the least likely tokens', so a mean of the rest would be too low.
        if len(numbers) and numbers.min() > PLACEHOLDER_LOGPROB:
            surprise[row], tokens[row] = -numbers.sum(), len(numbers)
    usable = ~np.isnan(tokens)
    weight = np.where(usable, 1 / np.maximum(np.bincount(samples.cell, usable)[samples.cell], 1), 0)

    def total(values: Floats) -> Floats:
        return np.asarray(np.bincount(samples.group, weight * np.nan_to_num(values))[samples.group], float)

    with np.errstate(divide="ignore", invalid="ignore"):
        pooled, mean_tokens = total(surprise) / total(tokens), total(tokens) / total(np.ones(len(samples)))
        return np.where(usable, pooled + (surprise - pooled * tokens) / mean_tokens, np.nan)


NONSENSE = Measure(name="nonsense of a reply", title="Nonsense", compute=coherence.nonsense)
METRICS = {
    metric.name: metric
    for metric in (
        Measure(
            name="diversity",
            title="Diversity",
            unit="distance between replies",
            compute=_diversity,
            # One unseen odd reply is in many pairs, so it can raise the mean far more than an unseen twin lowers it.
            scale=Scale(0, 1, reach=(1, 1.5), rows_for_spread=3),
            fooled=True,
            needs_text=True,
            missing=_ONE_REPLY,
        ),
        Measure(
            name="coherence",
            title="Coherence",
            unit="replies with no nonsense or loop",
            compute=_coherence,
            scale=RATE,
            needs_text=True,
            missing="its replies came with no logprobs; run.read() has the embedded model read them",
        ),
        Measure(
            name="repetition",
            title="Repetition",
            unit="share of word triples reused",
            compute=_repetition,
            scale=SHARE,
            fooled=True,
            less_is_better=True,
            needs_text=True,
        ),
        Measure(
            name="length",
            in_tokens=True,
            title="Length",
            unit="tokens per reply",
            compute=column("completion_tokens"),
            ceiling=lambda samples: samples.limit,
            missing=f"{_NO_USAGE}; 'words' works without them",
        ),
        Measure(
            name="reasoning_tokens",
            in_tokens=True,
            title="Reasoning",
            unit="reasoning tokens per reply",
            compute=column("reasoning_tokens"),
            ceiling=lambda samples: samples.limit,
            less_is_better=True,
            missing="the provider reported no count of reasoning tokens",
        ),
        Measure(
            name="words",
            title="Length in words",
            unit="words and marks per reply",
            compute=lambda samples: np.where(samples.answered, samples.corpus.lengths, np.nan),
            ceiling=lambda samples: samples.limit,
        ),
        Measure(
            name="cut_off",
            title="Cut off by the token limit",
            unit="share of replies",
            compute=lambda samples: np.where(samples.answered, samples.cut, np.nan),
            scale=RATE,
            less_is_better=True,
        ),
        Measure(
            name="end_loop",
            title="Ends in a loop",
            unit="share of replies",
            compute=_end_loop,
            needs_text=True,
            scale=RATE,
            less_is_better=True,
        ),
        Measure(
            name="unique_share",
            title="Unique replies",
            unit="share of replies",
            compute=_unique_share,
            scale=None,
            missing=_ONE_REPLY,
        ),
        *(
            Measure(
                name=f"distinct_{n}",
                title=f"Distinct-{n}",
                unit=f"different {n}-grams per word",
                compute=partial(_distinct, n=n),
                scale=None,
            )
            for n in (1, 2, 3)
        ),
        Measure(
            name="self_bleu",
            title="Self-BLEU",
            unit="BLEU-4 against the other replies",
            compute=_self_bleu,
            scale=None,
            missing=_ONE_REPLY,
        ),
        Measure(
            name="vendi",
            title="Vendi score",
            unit="effective number of replies",
            compute=_vendi,
            scale=None,
            missing=_ONE_REPLY,
        ),
        Measure(
            name="zipf", title="Zipf coefficient", unit="fall of log count with log rank", compute=_zipf, scale=None
        ),
        Measure(
            name="perplexity",
            in_tokens=True,
            title="Perplexity",
            unit="perplexity under the raw model",
            compute=_log_perplexity,
            scale=Scale(reach=(0.5, 0.35)),
            in_logs=True,
            fooled=True,
            less_is_better=True,
            log_axis=True,
            missing="it needs logprobs from before temperature and truncation, such as the embedded model gives",
        ),
        Measure(
            name="entropy",
            in_tokens=True,
            title="Entropy",
            unit="bits per token",
            compute=column("entropy"),
            missing=_NOT_INSPECTED,
        ),
        Measure(
            name="kept",
            in_tokens=True,
            title="Kept set",
            unit="tokens left to draw from",
            compute=column("kept"),
            scale=Scale(1),
            ceiling=_kept_limit,
            log_axis=True,
            missing=_NOT_INSPECTED,
        ),
        Measure(
            name="tokens",
            in_tokens=True,
            title="Token usage",
            unit="tokens per request",
            compute=column("total_tokens"),
            ceiling=_total_limit,
            less_is_better=True,
            missing=_NO_USAGE,
        ),
        Measure(
            name="cost",
            title="Cost",
            unit="US dollars per reply",
            compute=column("cost"),
            ceiling=_cost_limit,
            less_is_better=True,
            missing="the model's price or its usage is unknown; pass prices= to Lab",
        ),
        Measure(
            name="latency",
            title="Latency",
            unit="seconds per request",
            compute=column("latency_s"),
            less_is_better=True,
        ),
    )
}
