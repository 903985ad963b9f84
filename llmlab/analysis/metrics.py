"""Each metric, declared once. Its summary columns, interval, verdicts and plot follow from its entry."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from llmlab.analysis import variety
from llmlab.analysis.intervals import AMOUNT, RATE, SHARE, Scale, combined
from llmlab.analysis.samples import Samples
from llmlab.analysis.words import Floats
from llmlab.errors import InputError
from llmlab.protocol import COLUMNS, ScoreInfo
from llmlab.protocol.completion import PLACEHOLDER_LOGPROB
from llmlab.settings.catalogue import suggest

_DEAREST_OUTPUT = 8  # times the price of a prompt token
_NO_USAGE = "the provider reported no token counts"
_NOT_INSPECTED = "it has to be computed first, with run.inspect() on the embedded model"
_ONE_REPLY = "it needs two or more non-empty replies to a prompt"


@dataclass(frozen=True, kw_only=True)
class Metric:
    """Something that is measured of each reply, and averaged for each condition.

    `METRICS` has the built-in ones by name, and every score is one too.

    Example:
        Metric(name="marks", title="Exclamation marks", measure=lambda samples: samples.content.str.count("!"))
    """

    name: str
    title: str
    unit: str = ""  # the axis label
    measure: Callable[[Samples], Floats]  # a number per row, or NaN; their mean over a value is the metric
    scale: Scale | None = AMOUNT  # None where it depends on the number of samples, and so has no interval
    ceiling: Callable[[Samples], Floats] | None = None  # the most that each row could have been, or NaN
    needs_text: bool = False  # an empty reply has no figure, and is not missing one
    in_logs: bool = False  # `measure` gives its logarithm, so values are compared by their ratio
    log_axis: bool = False
    less_is_better: bool = False
    in_tokens: bool = False  # so that two models' figures are in different units
    missing: str = "no row has a reply"  # why a run may have no figure for it

    def of(self, samples: Samples) -> Floats:
        if self.name not in samples.measured:
            samples.measured[self.name] = self.measure(samples) if len(samples) else np.empty(0)
        return samples.measured[self.name]


def _column(name: str) -> Callable[[Samples], Floats]:
    return lambda samples: samples.numbers(name)


def _total_limit(samples: Samples) -> Floats:
    return samples.numbers("prompt_tokens") + samples.limit


def _cost_limit(samples: Samples) -> Floats:
    prompt, reply = samples.numbers("prompt_tokens"), samples.numbers("completion_tokens")
    paid_for = np.maximum(prompt + _DEAREST_OUTPUT * reply, 1)
    return np.asarray(samples.numbers("cost") * (prompt + _DEAREST_OUTPUT * samples.limit) / paid_for)


def _kept_limit(samples: Samples) -> Floats:
    """top_k, or where nothing cuts, the whole vocabulary, which is then what was kept."""
    sent = pd.DataFrame(list(samples.frame["sent"]), columns=["top_k", "top_p", "min_p"], dtype=float)
    by_mass = (sent["top_p"] < 1) | (sent["min_p"] > 0)
    return np.where(sent["top_k"] > 0, sent["top_k"], np.where(by_mass, np.nan, samples.numbers("kept")))


def _diversity(samples: Samples) -> Floats:
    return samples.over_texts(variety.pairwise_distance, samples.corpus, samples.has_text)


def _repetition(samples: Samples) -> Floats:
    each_alone = np.arange(len(samples))
    return samples.over_texts(variety.repetition, samples.corpus, samples.has_text, each_alone)


def _end_loop(samples: Samples) -> Floats:
    # The last word of a cut-off reply may be half a word, which would hide the loop.
    whole_words = samples.corpus.first(samples.corpus.lengths - samples.cut)
    return samples.over_texts(variety.ends_in_loop, whole_words, samples.has_text)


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


METRICS = {
    metric.name: metric
    for metric in (
        Metric(
            name="diversity",
            title="Diversity",
            unit="distance between replies",
            measure=_diversity,
            # One unseen odd reply is in many pairs, so it can raise the mean far more than an unseen twin lowers it.
            scale=Scale(0, 1, reach=(1, 1.5), rows_for_spread=3),
            needs_text=True,
            missing=_ONE_REPLY,
        ),
        Metric(
            name="repetition",
            title="Repetition",
            unit="share of word triples reused",
            measure=_repetition,
            scale=SHARE,
            less_is_better=True,
            needs_text=True,
        ),
        Metric(
            name="length",
            in_tokens=True,
            title="Length",
            unit="tokens per reply",
            measure=_column("completion_tokens"),
            ceiling=lambda samples: samples.limit,
            missing=f"{_NO_USAGE}; 'words' works without them",
        ),
        Metric(
            name="words",
            title="Length in words",
            unit="words and marks per reply",
            measure=lambda samples: np.where(samples.answered, samples.corpus.lengths, np.nan),
            ceiling=lambda samples: samples.limit,
        ),
        Metric(
            name="cut_off",
            title="Cut off by the token limit",
            unit="share of replies",
            measure=lambda samples: np.where(samples.answered, samples.cut, np.nan),
            scale=RATE,
            less_is_better=True,
        ),
        Metric(
            name="end_loop",
            title="Ends in a loop",
            unit="share of replies",
            measure=_end_loop,
            needs_text=True,
            scale=RATE,
            less_is_better=True,
        ),
        Metric(
            name="unique_share",
            title="Unique replies",
            unit="share of replies",
            measure=_unique_share,
            scale=None,
            missing=_ONE_REPLY,
        ),
        *(
            Metric(
                name=f"distinct_{n}",
                title=f"Distinct-{n}",
                unit=f"different {n}-grams per word",
                measure=partial(_distinct, n=n),
                scale=None,
            )
            for n in (1, 2, 3)
        ),
        Metric(
            name="self_bleu",
            title="Self-BLEU",
            unit="BLEU-4 against the other replies",
            measure=_self_bleu,
            scale=None,
            missing=_ONE_REPLY,
        ),
        Metric(
            name="vendi",
            title="Vendi score",
            unit="effective number of replies",
            measure=_vendi,
            scale=None,
            missing=_ONE_REPLY,
        ),
        Metric(
            name="zipf", title="Zipf coefficient", unit="fall of log count with log rank", measure=_zipf, scale=None
        ),
        Metric(
            name="perplexity",
            in_tokens=True,
            title="Perplexity",
            unit="perplexity under the raw model",
            measure=_log_perplexity,
            scale=Scale(reach=(0.5, 0.35)),
            in_logs=True,
            less_is_better=True,
            log_axis=True,
            missing="it needs logprobs from before temperature and truncation, such as the embedded model gives",
        ),
        Metric(
            name="entropy",
            in_tokens=True,
            title="Entropy",
            unit="bits per token",
            measure=_column("entropy"),
            missing=_NOT_INSPECTED,
        ),
        Metric(
            name="kept",
            in_tokens=True,
            title="Kept set",
            unit="tokens left to draw from",
            measure=_column("kept"),
            scale=Scale(1),
            ceiling=_kept_limit,
            log_axis=True,
            missing=_NOT_INSPECTED,
        ),
        Metric(
            name="tokens",
            in_tokens=True,
            title="Token usage",
            unit="tokens per request",
            measure=_column("total_tokens"),
            ceiling=_total_limit,
            less_is_better=True,
            missing=_NO_USAGE,
        ),
        Metric(
            name="cost",
            title="Cost",
            unit="US dollars per reply",
            measure=_column("cost"),
            ceiling=_cost_limit,
            less_is_better=True,
            missing="the model's price or its usage is unknown; pass prices= to Lab",
        ),
        Metric(
            name="latency",
            title="Latency",
            unit="seconds per request",
            measure=_column("latency_s"),
            less_is_better=True,
        ),
    )
}


def metric_named(name: str, samples: Samples, also: Sequence[str] = ()) -> Metric:
    """A built-in metric, or one for a score or any other numeric column. An error suggests `also` too."""
    if isinstance(name, str) and name in METRICS:
        return METRICS[name]
    frame = samples.frame
    numeric = [column for column in frame if pd.api.types.is_numeric_dtype(frame[column])]
    if name not in numeric:
        if why := [note for note in samples.info.notes if note.kind == "score left out" and note.score == name]:
            raise InputError(why[0])
        known = dict.fromkeys([*(str(column) for column in numeric if column not in COLUMNS), *METRICS, *also])
        raise InputError(f"There is no metric or score {name!r}. {suggest(name, known)}")
    scale = _scale_of(frame[name], samples.info.scorings.get(name))
    unit = "share of replies" if scale.rate else "mean score"
    return Metric(name=name, title=name, unit=unit, measure=_column(name), scale=scale, missing="no row has a score")


def _scale_of(column: "pd.Series[Any]", scoring: ScoreInfo | None) -> Scale:
    if scoring is None:
        return RATE if column.dtype.kind == "b" else Scale(-math.inf)
    # A file from before scorers declared their scale has nothing to go by but its numbers.
    if scoring.pass_or_fail or (scoring.pass_or_fail is None and column.dropna().isin([0, 1]).all()):
        return RATE
    return Scale(-math.inf if scoring.low is None else scoring.low, math.inf if scoring.high is None else scoring.high)
