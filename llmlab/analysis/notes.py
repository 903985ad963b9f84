"""What would mislead a reader of a run's figures, as far as its rows show it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from llmlab.analysis.answerers import SIGNS, meant_models, signs_that_vary
from llmlab.analysis.breakdowns import UNCHECKED, breakdown_notes
from llmlab.analysis.conditions import curves_of
from llmlab.analysis.differences import NEARLY_ALL
from llmlab.analysis.intervals import combined
from llmlab.analysis.lookup import metric_named
from llmlab.analysis.metrics import METRICS
from llmlab.analysis.preference import preference_notes
from llmlab.analysis.samples import Samples
from llmlab.analysis.words import Flags
from llmlab.protocol import Note
from llmlab.protocol.completion import LOOPED
from llmlab.protocol.contradictions import CONTRADICTIONS
from llmlab.protocol.notes import counted
from llmlab.protocol.rows import CAUSED_BY_REPLY
from llmlab.tools.tools import forces_a_call

_BRIEFLY = {"prompt cut": "with a cut prompt", "over max_tokens": "over max_tokens", "uncounted": "miscounted"}
_TELLING_WORDS = 20  # shorter replies share few words by chance


def notes_on(samples: Samples) -> list[Note]:
    """The run's own notes, then what its rows show."""
    return [
        *samples.info.notes,
        *breakdown_notes(samples),
        *_gaps(samples),
        *_replies(samples),
        *_idle(samples),
        *_sources(samples),
    ]


def notes_about(samples: Samples, metric: str) -> list[Note]:
    """Those that bear on a verdict about one metric."""
    measure = metric_named(metric, samples) if metric in METRICS or metric in samples.info.scorings else None
    names = {metric, measure.tries.score} if measure and measure.tries else {metric}
    fooled = measure is not None and measure.fooled
    return [
        note
        for note in notes_on(samples)
        if (note.score in names if note.score else note.brief or (fooled and note.kind == UNCHECKED))
    ]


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
        fact = f"The run is unfinished: it has {done}. The intervals allow for any outcome of the rest."
        yield Note("unfinished", fact, fix="Run it again, or with fewer samples.", brief=f"unfinished: {done}")
    if info.tuning:
        fact = (
            "These rows were drawn in rounds, and a condition was dropped once it could not beat the leader by the "
            "margin. Verdicts allow for that, but a condition's own interval does not."
        )
        if len(samples) and np.ptp(samples.count(samples.sample == 0)):
            fact += " One that saw fewer prompts has its means adjusted for how hard those were."
        yield Note("tuned", fact, brief="tuned, so the counts differ")
    own_fault = samples.frame["error_kind"].isin(CAUSED_BY_REPLY).to_numpy()
    for kind, failed, fate in (
        (
            "failed reply",
            ~samples.answered & own_fault,
            "These were invalid, filtered or too slow, so they fail any pass-or-fail score.",
        ),
        (
            "failed",
            ~samples.answered & ~own_fault,
            "These count in no mean, and the intervals allow for any outcome of them.",
        ),
    ):
        if failed.any():
            quote = f"The commonest error: {str(samples.frame['error'][failed].mode().iloc[0])[:300]}"
            yield Note(
                kind,
                f"Failed: {where(samples, failed)}. {fate}",
                brief=f"{(~samples.answered).sum():,} failed",
                quote=quote,
            )
    for score in info.scores:
        unscored = samples.answered & np.isnan(samples.numbers(score))
        if unscored.any() and not metric_named(score, samples).estimator:
            fact = f"Answered, but with no {score} score: {where(samples, unscored)}. Its means leave them out."
            yield Note("unscored", fact, score=score)
    if info.samples == 1 and not info.tuning:
        lacks = "no diversity" if samples.over == "prompts" else "no interval and no diversity"
        yield Note("one sample", f"One sample per prompt gives {lacks}.", fix="Use more samples.")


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
    if (looped := samples.answered & samples.frame["finish_reason"].isin([LOOPED]).to_numpy()).any():
        fact = (
            f"Ended by the server for repeating one token: {where(samples, looped)}. "
            "It counted no tokens for them, so length leaves them out; words doesn't."
        )
        yield Note("looped", fact, brief=f"{looped.sum():,} ended in a loop")
    for key, meaning in CONTRADICTIONS.items():
        if (flagged := samples.contradicted(key)).any():
            yield Note(key, f"{meaning}: {where(samples, flagged)}.", brief=f"{flagged.sum():,} {_BRIEFLY[key]}")
    words = pd.Series(samples.corpus.lengths[samples.has_text]).groupby(samples.group[samples.has_text]).mean()
    if samples.info.samples > 1 and words.max() > max(2 * words.min(), _TELLING_WORDS):
        fact = (
            f"Replies average from {words.min():,.0f} to {words.max():,.0f} words, and longer ones share and reuse "
            "more words, so length accounts for some of any change in diversity or repetition."
        )
        yield Note("lengths differ", fact)
    forced = np.array([forces_a_call(one.options.get("tool_choice")) for one in samples.info.conditions])
    if forced.any():
        called = np.array(
            [isinstance(made, list | tuple) and len(made) > 0 for made in samples.frame["tool_calls"]], bool
        )
        if (uncalled := samples.answered & forced[samples.group] & ~called).any():
            fact = f"A tool call was required, but {where(samples, uncalled)} made none."
            yield Note("no tool call", fact, brief=f"{uncalled.sum():,} without the required tool call")


def _idle(samples: Samples) -> Iterator[Note]:
    """A parameter whose values all gave the same replies to the same seeds."""
    info = samples.info
    for variant, numbers in curves_of(info).items():
        rows = np.isin(samples.group, numbers) & (samples.answered | samples.frame["error_kind"].notna().to_numpy())
        draws = pd.Series(samples.reply[rows]).groupby(combined(samples.prompt[rows], samples.sample[rows]))
        alike = (draws.nunique() == 1)[draws.size() > 1]
        if len(alike) and samples.has_text[rows].mean() > 0.5 and alike.mean() >= NEARLY_ALL:
            what, under = info.parameter or "What was varied", f" under {variant}" if variant else ""
            did, how = ("did nothing", "the same") if alike.all() else ("did next to nothing", "almost the same")
            fact = f"{what} {did}{under}: the replies are {how} throughout."
            if any(info.conditions[number].order is None for number in numbers):
                fact += " Either the server ignores it, or the model is sure of these replies."
                yield Note("no effect", fact, fix="lab.probe() tells which.", brief=f"{what} {did}{under}")
            else:
                yield Note("no effect", fact, brief=f"{what} {did}{under}")


def _sources(samples: Samples) -> Iterator[Note]:
    frame, info = samples.frame, samples.info
    for column, values, lines_up in signs_that_vary(samples):
        counts, sign = values.value_counts(), SIGNS[column]
        seen = ", ".join(f"{value} ({counted(n, 'row')})" for value, n in counts.head(5).items())
        if lines_up:
            fact = f"The {sign} changed along with the conditions: {seen}. A difference may be the model's."
            yield Note(
                "model changed",
                fact,
                fix="Run it again with fresh=True.",
                brief=f"the {sign} changed along with the conditions",
            )
        else:
            fact = f"The {sign} varied, about evenly across the conditions: {seen}."
            yield Note(
                "model varied",
                fact,
                brief=f"served by {len(counts)} different models" if column == "served_model" else "",
            )
    unsigned = samples.answered & frame["cached"].to_numpy(bool) & frame["reply_id"].isna().to_numpy()
    signed = frame[["system_fingerprint", "upstream"]].notna().any(axis=1).to_numpy()
    meant = meant_models(samples)
    if (unknown := unsigned & ~signed & np.isin(meant, meant[signed])).any():
        fact = (
            f"The server now names the model that answers, but that was not recorded for {where(samples, unknown)}. "
            "If it has changed since, a difference may be the model's."
        )
        yield Note(
            "model changed", fact, fix="Run it again with fresh=True.", brief="older rows may be another model's"
        )
    for preferred, model in {one.fallback_for: one.model for one in info.conditions if one.fallback_for}.items():
        fact = f"{preferred} was not available, so its fallback {model} answered."
        yield Note("fallback", fact, brief="answered by the fallback model")
    if stored := int(frame["cached"].sum()):
        fact = f"{stored:,} of {counted(len(frame), 'row')} came from the store{_age(frame)}."
        yield Note("stored", fact, fix="fresh=True asks again.")
    for score, scoring in info.scorings.items():
        if scoring.model_labelled:
            fact = f"{score} is model-labelled: a judge model gave it, and can be wrong."
            yield Note("model-labelled", fact, score=score)
        yield from preference_notes(samples, score) if scoring.pairs_column else ()


def _age(frame: pd.DataFrame) -> str:
    oldest = frame["created"][frame["cached"]].min()
    if pd.isna(oldest):
        return ""
    minutes = max(int((pd.Timestamp.now("UTC") - oldest).total_seconds()) // 60, 0)
    unit, size = next(
        (unit, size) for unit, size in (("day", 1440), ("hour", 60), ("minute", 1)) if minutes >= size or size == 1
    )
    return f", the oldest drawn on {oldest:%Y-%m-%d} ({counted(minutes // size, unit)} ago)"
