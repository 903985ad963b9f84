"""What would mislead a reader of a run's figures, as far as its rows show it."""

from collections.abc import Iterator

import numpy as np

from llmlab.analysis.intervals import FEWEST_PROMPTS
from llmlab.analysis.samples import Samples
from llmlab.analysis.words import Flags
from llmlab.protocol import Note
from llmlab.protocol.notes import counted
from llmlab.tools.tools import forces_a_call


def notes_on(samples: Samples) -> list[Note]:
    """The run's own notes, then what its rows show."""
    return [*samples.info.notes, *_gaps(samples), *_replies(samples), *_sources(samples)]


def notes_about(samples: Samples, metric: str) -> list[Note]:
    """Those that bear on a verdict about one metric."""
    return [note for note in notes_on(samples) if note.score == metric or (note.brief and not note.score)]


def where(samples: Samples, flags: Flags) -> str:
    """Such as `3 of 16 rows (1 at temperature 0.5, 2 at 1)`."""
    info = samples.info
    counts = {label: n for label, n in zip(info.labels, samples.count(flags), strict=True) if n}
    rows = f"{flags.sum():,} of {counted(len(samples), 'row')}"
    if flags.all() or len(counts) > 8:
        return rows
    if len(counts) == samples.groups > 1 and len(set(counts.values())) == 1:
        return f"{rows} ({max(counts.values()):,} {'at each value' if info.is_plain else 'under each condition'})"
    if not info.is_plain:
        return f"{rows} ({'; '.join(f'{n:,} under {label}' for label, n in counts.items())})"
    places = ", ".join(f"{n:,} at {label}" for label, n in counts.items())
    return f"{rows} ({places.replace(' at ', f' at {info.parameter} ', 1)})"


def _gaps(samples: Samples) -> Iterator[Note]:
    info = samples.info
    if len(samples) < info.planned:
        done = f"{len(samples):,} of {counted(info.planned, 'row')}"
        fact = f"The run is unfinished: it has {done}. Short replies finish first, so run it again for the rest."
        yield Note("unfinished", fact, brief=f"unfinished: {done}")
    if (failed := ~samples.answered).any():
        fact = f"Failed: {where(samples, failed)}. Failed rows count in no metric or score."
        commonest = str(samples.frame["error"].mode().iloc[0])
        yield Note("failed", fact, brief=f"{failed.sum():,} failed", quote=f"The commonest error: {commonest[:300]}")
    if (unshared := samples.answered & ~samples.shared(samples.answered)).any():
        fact = (
            f"Left out of the means, so that every value is measured on the same prompts: {where(samples, unshared)}."
        )
        yield Note("unshared", fact)
    for score in info.scores:
        if (unscored := samples.answered & np.isnan(samples.numbers(score))).any():
            fact = f"Answered, but with no {score} score: {where(samples, unscored)}. Its means leave them out."
            yield Note("unscored", fact, score=score)
    if info.samples == 1:
        other = ", or over='prompts'" if samples.prompts >= FEWEST_PROMPTS else ""
        yield Note(
            "one sample", "One sample per prompt gives no interval and no diversity.", fix=f"Use more samples{other}."
        )


def _replies(samples: Samples) -> Iterator[Note]:
    if samples.cut.any():
        fact = (
            f"Cut off by the token limit: {where(samples, samples.cut)}. "
            "Cut-off replies count in every score, and understate length."
        )
        brief = f"{samples.cut.sum():,} of {len(samples):,} cut off"
        yield Note("cut off", fact, fix="Raise max_tokens for whole ones.", brief=brief)
    if samples.empty.any():
        fact = f"Empty: {where(samples, samples.empty)}. Empty replies count in scores, but not in diversity."
        thought = (samples.numbers("reasoning_tokens") > 0) | samples.frame["reasoning"].notna().to_numpy()
        if spent := (samples.empty & samples.cut & thought).sum():
            fact += f" In {spent:,} of them reasoning used up the limit: raise max_tokens."
        yield Note("empty", fact, brief=f"{samples.empty.sum():,} empty")
    if (filtered := samples.answered & samples.frame["finish_reason"].isin(["content_filter"]).to_numpy()).any():
        fact = f"Stopped by the provider's content filter: {where(samples, filtered)}."
        yield Note("filtered", fact, brief=f"{filtered.sum():,} filtered")
    forced = np.array([forces_a_call(one.options.get("tool_choice")) for one in samples.info.conditions])
    if forced.any():
        called = np.array(
            [isinstance(made, list | tuple) and len(made) > 0 for made in samples.frame["tool_calls"]], bool
        )
        if (uncalled := samples.answered & forced[samples.group] & ~called).any():
            fact = f"A tool call was required, but {where(samples, uncalled)} made none."
            yield Note("no tool call", fact, brief=f"{uncalled.sum():,} without the required tool call")


def _sources(samples: Samples) -> Iterator[Note]:
    frame, info = samples.frame, samples.info
    for _, names in frame[samples.answered].groupby(["provider", "model"])["served_model"]:
        if len(served := names.dropna().value_counts()) > 1:
            models = ", ".join(f"{model} ({counted(n, 'row')})" for model, n in served.head(5).items())
            fact, brief = (
                f"The served model changed during the run: {models}.",
                f"served by {len(served)} different models",
            )
            yield Note("model changed", fact, fix="Run it again with fresh=True.", brief=brief)
    for preferred, model in {one.fallback_for: one.model for one in info.conditions if one.fallback_for}.items():
        fact = f"{preferred} was not available, so its fallback {model} answered."
        yield Note("fallback", fact, brief="answered by the fallback model")
    if stored := int(frame["cached"].sum()):
        fact = f"{stored:,} of {counted(len(frame), 'row')} came from the store."
        yield Note("stored", fact, fix="fresh=True asks again.")
    for score, scoring in info.scorings.items():
        if scoring.model_labelled:
            fact = f"{score} is model-labelled: a judge model gave it, and can be wrong."
            yield Note("model-labelled", fact, score=score)
