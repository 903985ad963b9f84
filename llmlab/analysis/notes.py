"""What would mislead a reader of a run's figures, in words."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from llmlab.analysis.intervals import FEWEST_PROMPTS
from llmlab.analysis.samples import Samples
from llmlab.analysis.words import Flags
from llmlab.protocol import RunInfo
from llmlab.tools.tools import forces_a_call


@dataclass(frozen=True)
class Caveat:
    """Neither `sentence` nor `brief` holds any text of a prompt, a reply or an error."""

    sentence: str
    brief: str = ""  # for a plot, if it belongs on one
    quote: str = ""
    score: str = ""  # the one score that it concerns

    def __str__(self) -> str:
        return f"{self.sentence} {self.quote}".strip()


def notes_on(frame: pd.DataFrame, info: RunInfo) -> list[str]:
    """The run's own notes, then what its rows show."""
    return [*info.notes, *map(str, caveats(Samples(frame, info.labels), info))]


def caveats(samples: Samples, info: RunInfo) -> list[Caveat]:
    return [*_gaps(samples, info), *_replies(samples, info), *_sources(samples, info)]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def _where(samples: Samples, flags: Flags, info: RunInfo) -> str:
    """Such as `3 of 16 rows (1 at 0.5, 2 at 1)`."""
    counts = {label: n for label, n in zip(samples.labels, samples.count(flags), strict=True) if n}
    rows = f"{flags.sum():,} of {counted(len(samples), 'row')}"
    if flags.all() or len(counts) > 8:
        return rows
    if len(counts) == len(samples.labels) > 1 and len(set(counts.values())) == 1:
        return f"{rows} ({max(counts.values()):,} at each value)"
    places = [
        f"{n:,} at {'' if place else info.parameter + ' '}{label}" for place, (label, n) in enumerate(counts.items())
    ]
    return f"{rows} ({', '.join(places)})"


def _gaps(samples: Samples, info: RunInfo) -> list[Caveat]:
    found = []
    if len(samples) < info.planned:
        done = f"{len(samples):,} of {counted(info.planned, 'row')}"
        sentence = f"The run is unfinished: it has {done}. Short replies finish first, so run it again for the rest."
        found.append(Caveat(sentence, f"unfinished: {done}"))
    if (failed := ~samples.answered).any():
        sentence = f"Failed: {_where(samples, failed, info)}. Failed rows count in no metric or score."
        commonest = str(samples.frame["error"].mode().iloc[0])
        found.append(Caveat(sentence, f"{failed.sum():,} failed", f"The commonest error: {commonest[:300]}"))
    if (unshared := samples.answered & ~samples.shared(samples.answered)).any():
        sentence = (
            "Left out of the means, so that every value is measured on the same prompts: "
            f"{_where(samples, unshared, info)}."
        )
        found.append(Caveat(sentence))
    for score in info.scores:
        if (unscored := samples.answered & np.isnan(samples.numbers(score))).any():
            sentence = (
                f"Answered, but with no {score} score: {_where(samples, unscored, info)}. Its means leave them out."
            )
            found.append(Caveat(sentence, score=score))
    if info.samples == 1:
        other = ", or over='prompts'" if samples.prompts >= FEWEST_PROMPTS else ""
        found.append(Caveat(f"One sample per prompt gives no interval and no diversity. Use more samples{other}."))
    return found


def _replies(samples: Samples, info: RunInfo) -> list[Caveat]:
    found = []
    if samples.cut.any():
        sentence = (
            f"Cut off by the token limit: {_where(samples, samples.cut, info)}. "
            "Cut-off replies count in every score, and understate length. Raise max_tokens for whole ones."
        )
        found.append(Caveat(sentence, f"{samples.cut.sum():,} of {len(samples):,} cut off"))
    if samples.empty.any():
        sentence = (
            f"Empty: {_where(samples, samples.empty, info)}. Empty replies count in scores, but not in diversity."
        )
        thought = (samples.numbers("reasoning_tokens") > 0) | samples.frame["reasoning"].notna().to_numpy()
        if spent := (samples.empty & samples.cut & thought).sum():
            sentence += f" In {spent:,} of them reasoning used up the limit: raise max_tokens."
        found.append(Caveat(sentence, f"{samples.empty.sum():,} empty"))
    if (filtered := samples.answered & samples.frame["finish_reason"].isin(["content_filter"]).to_numpy()).any():
        sentence = f"Stopped by the provider's content filter: {_where(samples, filtered, info)}."
        found.append(Caveat(sentence, f"{filtered.sum():,} filtered"))
    if forces_a_call(info.options.get("tool_choice")):
        called = np.array(
            [isinstance(calls, list | tuple) and len(calls) > 0 for calls in samples.frame["tool_calls"]], bool
        )
        if (uncalled := samples.answered & ~called).any():
            sentence = f"A tool call was required, but {_where(samples, uncalled, info)} made none."
            found.append(Caveat(sentence, f"{uncalled.sum():,} without the required tool call"))
    return found


def _sources(samples: Samples, info: RunInfo) -> list[Caveat]:
    found, frame = [], samples.frame
    if len(served := frame["served_model"][samples.answered].dropna().value_counts()) > 1:
        models = ", ".join(f"{model} ({counted(n, 'row')})" for model, n in served.head(5).items())
        sentence = f"The served model changed during the run: {models}. Run it again with fresh=True."
        found.append(Caveat(sentence, f"served by {len(served)} different models"))
    if len(preferred := frame["fallback_for"].dropna()):
        sentence = f"{preferred.iloc[0]} was not available, so its fallback {info.model} answered."
        found.append(Caveat(sentence, "answered by the fallback model"))
    if stored := int(frame["cached"].sum()):
        found.append(Caveat(f"{stored:,} of {counted(len(frame), 'row')} came from the store. fresh=True asks again."))
    found += [
        Caveat(f"{score} is model-labelled: a judge model gave it, and can be wrong.", score=score)
        for score in info.model_labelled
    ]
    return found
