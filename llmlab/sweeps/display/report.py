"""One self-contained page about a run: what to use, how sure that is, and the evidence."""

import base64
from dataclasses import replace
from typing import Any

from llmlab.analysis.breakdowns import breakdown_notes
from llmlab.analysis.differences import DIFFERS, differences
from llmlab.analysis.failures import has_failures
from llmlab.analysis.lookup import metric_named
from llmlab.analysis.measure import Measure
from llmlab.analysis.notes import notes_on
from llmlab.analysis.samples import Samples
from llmlab.analysis.selection import choose
from llmlab.analysis.summary import curve, has_figures, require, summary_of, usual_metrics
from llmlab.protocol.notes import counted, listed
from llmlab.sweeps.display import captions
from llmlab.sweeps.display.advice import advice, as_code
from llmlab.sweeps.display.grid import grid_of
from llmlab.sweeps.display.plots import Look, plot_heatmap, plot_one, plot_overview, plot_tradeoff
from llmlab.sweeps.display.provenance import HIDDEN, in_words, shared_traits, title_of_run, variants_in_full
from llmlab.sweeps.display.replies import failures_of, typical_replies
from llmlab.sweeps.display.tables import differences_table, summary_table
from llmlab.sweeps.display.tries import plot_tries
from llmlab.views.figures import png
from llmlab.views.html import templates


def report_page(
    samples: Samples,
    *,
    metric: str | None = None,
    minimize: bool | None = None,
    texts: bool = True,
) -> str:
    """The page judges by `metric`, or else by the run's first score.

    With `texts=False` it holds no prompt, reply, error message or other text of the user's but names.
    """
    if not texts and samples.info.queries:
        samples = Samples(samples.frame, replace(samples.info, queries=["a query holds"]), samples.over)
    frame, info = samples.frame, samples.info
    if metric is not None and samples.answered.any():
        require(samples, metric)
    name = metric or next((score for score in info.scores if info.scorings[score].kind != "distance"), None)
    judged = metric_named(name, samples) if name else None
    if judged and _has_curve(samples, judged):
        verdict = _recommendation(samples, judged, minimize, texts)
    else:
        judged, verdict = None, _description(samples, name)
    wanted = (name, "cost" if frame["cost"].sum() else None)
    extra = [other for other in wanted if other and has_figures(samples, other)]
    shown = list(dict.fromkeys([*info.scores, *usual_metrics(samples), *extra]))
    page = templates().get_template("sweeps/report.html")
    return page.render(
        title=title_of_run(info),
        is_plain=info.is_plain,
        **verdict,
        variants={} if info.factor else variants_in_full(info, texts=texts),
        notes=_notes(samples, texts),
        figures=_figures(samples, judged),
        summary=summary_table(summary_of(samples, shown), info),
        grid=grid_of(frame, info, prompts=4, samples=2, characters=500) if texts and len(frame) else None,
        typical=typical_replies(samples) if texts else [],
        typical_by=info.parameter if info.is_plain else "condition",
        failed=failures_of(samples, judged.name) if texts and judged and has_failures(samples, judged.name) else None,
        has_coherence="coherence" in shown,
        texts=texts,
        scope=captions.scope(samples),
        facts={name: fact for name, fact in (_origins(samples, texts) | _usage(samples)).items() if fact},
    )


def _has_curve(samples: Samples, metric: Measure) -> bool:
    return bool(curve(samples, metric)["n"].any())


def _recommendation(samples: Samples, metric: Measure, minimize: bool | None, texts: bool) -> dict[str, Any]:
    info, selection = samples.info, choose(samples, metric, minimize=minimize)
    headline, lines = advice(selection, metric, samples)
    return {
        "headline": headline,
        "lines": lines,
        "settings": None if selection.withheld else as_code(info.conditions[selection.winner], texts=texts),
        "gaps": differences_table(selection.gaps, info.parameter),
        "gaps_title": f"{info.marked(metric.name, metric.title)}: each against {info.labels[selection.winner]}",
    }


def _description(samples: Samples, wanted: str | None) -> dict[str, Any]:
    """With nothing to say what a good reply is, the page says what changed and recommends nothing."""
    why = (
        f"Too few rows have a {wanted} to compare the values."
        if wanted
        else "The run has no score, so nothing says which replies are better. Add one with run.score(), or name a "
        "metric with run.report(path, metric=...)."
    )
    info = samples.info
    broken = [note for note in breakdown_notes(samples) if note.brief]
    lines = [*(note.fact for note in broken), why]
    verdict = {"headline": "No value is recommended", "lines": lines, "settings": None, "gaps": None}
    if not info.is_plain:
        return verdict | {"headline": "Nothing is recommended"}
    if not _has_curve(samples, metric_named("diversity", samples)) or samples.groups < 2:
        return verdict
    gaps = differences(samples, "diversity")
    differing, baseline = listed(gaps["label"][gaps["verdict"] == DIFFERS].tolist()), gaps["baseline"].iloc[0]
    start = f"{info.parameter} = {baseline}"
    finding = f"Diversity differs from that of {start} at {differing}." if differing else ""
    headline = f"{info.parameter} changes how varied the replies are" if differing else verdict["headline"]
    return verdict | {
        "headline": f"{headline}, and {broken[0].brief}" if broken else headline,
        "lines": [finding or f"These samples show no change in diversity from {start}.", *lines],
        "gaps": differences_table(gaps, info.parameter),
        "gaps_title": f"Diversity: each against {baseline}",
    }


def _notes(samples: Samples, texts: bool) -> list[str]:
    notes = notes_on(samples)
    if texts:
        return list(notes)
    shown = [f"{note.fact} {note.fix}".strip() for note in notes if note.fact]
    if hidden := len(notes) - len(shown):
        shown.append(f"Left out because they may quote private text: {counted(hidden, 'more note')}.")
    return shown


def _figures(samples: Samples, judged: Measure | None) -> dict[str, Any]:
    def picture(drawn: Any, description: str) -> dict[str, str]:
        return {"png": base64.b64encode(png(drawn, dpi=130)).decode("ascii"), "description": description}

    main, info = [], samples.info
    if judged:
        name, title = judged.name, judged.title
        main.append(picture(plot_one(samples, name, Look()), f"{title} by {info.parameter or 'variant'}"))
        if judged.tries:
            main.append(picture(plot_tries(samples, name, Look()), f"{title} by the number of tries"))
        elif info.factor and info.parameter:
            main.append(picture(plot_heatmap(samples, name, Look()), f"{title} by both factors"))
        elif name != "diversity" and has_figures(samples, "diversity"):
            main.append(picture(plot_tradeoff(samples, name, Look()), f"{title} by diversity"))
    overview = plot_overview(samples, Look(), without=judged.name if judged else None)
    return {"main": main, "overview": picture(overview, "The summary table as plots")}


def _origins(samples: Samples, texts: bool) -> dict[str, str]:
    """All that made the run and is the same for every condition."""
    info, frame = samples.info, samples.frame
    shared = {name: in_words(name, fact, texts=texts) for name, fact in shared_traits(info).items()}
    apart = {name.capitalize(): shared.pop(name, "") for name in ("system prompt", "template", "sampler order")}
    shared.pop("model", None)
    if not apart["System prompt"] and all(one.system is None for one in info.conditions) and frame["system"].count():
        apart["System prompt"] = "each prompt's own"
    own = {
        "Prompts from": ", ".join(f"{key} {fact}" for key, fact in info.source.items() if key != "template"),
        "Rows chosen by": " and ".join(info.queries),
        **{f"Score {score}": scoring.rule for score, scoring in info.scorings.items()},
    }
    return {
        "Name": info.name or "",
        "Date": (info.created or "")[:10],
        "Model": ", ".join(info.models),
        "Served as": ", ".join(frame["served_model"].dropna().unique()[:5]),
        "Held fixed": ", ".join(f"{name}={fact}" for name, fact in shared.items()),
        **apart,
        **{name: fact if texts or not fact else HIDDEN for name, fact in own.items()},
        "Seed": str(info.seed),
    }


def _usage(samples: Samples) -> dict[str, str]:
    frame, info = samples.frame, samples.info

    def total(column: str, words: str) -> str:
        if not frame[column].count():
            return "unknown"
        return f"{words} (some rows unknown)" if frame[column][samples.answered].isna().any() else words

    created = frame["created"].dropna()
    times = dict.fromkeys(f"{time:%Y-%m-%d %H:%M} UTC" for time in created.agg(["min", "max"]).dropna())
    conditions = counted(samples.groups, "value" if info.is_plain else "condition")
    return {
        "Rows": f"{len(frame):,} of {info.planned:,} planned: {counted(samples.prompts, 'prompt')}, {conditions}, "
        f"{'up to ' if info.tuning else ''}{counted(info.samples, 'sample')}",
        "Tokens": total("total_tokens", f"{frame['total_tokens'].sum():,}"),
        "Cost": total("cost", f"${captions.number(frame['cost'].sum())}"),
        "Drawn": " to ".join(times),
    }
