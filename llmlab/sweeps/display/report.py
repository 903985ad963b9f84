"""One self-contained page about a run: which value to use, how sure that is, and the evidence."""

import base64
from typing import Any

import pandas as pd

from llmlab.analysis.differences import DIFFERS, against, baseline_group
from llmlab.analysis.labels import settings_at
from llmlab.analysis.metrics import Metric, metric_named
from llmlab.analysis.notes import caveats, counted
from llmlab.analysis.samples import Samples
from llmlab.analysis.selection import choose
from llmlab.analysis.summary import curve, has_figures, require, summary_of, usual_metrics
from llmlab.protocol import RunInfo
from llmlab.sweeps.display import captions
from llmlab.sweeps.display.advice import advice
from llmlab.sweeps.display.grid import grid_of
from llmlab.sweeps.display.plots import plot_one, plot_overview, tradeoff_of
from llmlab.sweeps.display.tables import differences_table, summary_table
from llmlab.views.figures import png
from llmlab.views.html import templates


def report_page(
    frame: pd.DataFrame,
    info: RunInfo,
    *,
    metric: str | None = None,
    minimize: bool | None = None,
    texts: bool = True,
    over: str = "samples",
) -> str:
    """The page judges by `metric`, or else by the run's first score.

    With `texts=False` it holds no prompt, reply, error message, stop string, tool or schema.
    """
    samples = Samples(frame, info.labels)
    if metric is not None and samples.answered.any():
        require(samples, metric, over)
    name = metric or next(iter(info.scores), None)
    judged = metric_named(name, frame) if name else None
    if judged and _has_curve(samples, judged):
        verdict = _recommendation(samples, info, judged, minimize, texts, over)
    else:
        judged, verdict = None, _description(samples, info, name, over)
    wanted = (name, "perplexity", "cost" if frame["cost"].sum() else None)
    extra = [other for other in wanted if other and has_figures(samples, other)]
    shown = list(dict.fromkeys([*info.scores, *usual_metrics(samples), *extra]))
    page = templates().get_template("sweeps/report.html")
    return page.render(
        title=f"{info.parameter} sweep of {info.provider}/{info.model}",
        **verdict,
        notes=_notes(samples, info, texts),
        figures=_figures(samples, info, judged, over),
        summary=summary_table(summary_of(samples, shown, over=over), info.parameter, info.model_labelled),
        grid=grid_of(frame, info, prompts=4, samples=2, characters=500) if texts and len(frame) else None,
        texts=texts,
        window_note=captions.window_note(samples),
        facts=_facts(samples, info),
    )


def _has_curve(samples: Samples, metric: Metric) -> bool:
    return bool(curve(samples, metric)["n"].any())


def _recommendation(
    samples: Samples, info: RunInfo, metric: Metric, minimize: bool | None, texts: bool, over: str
) -> dict[str, Any]:
    choice = choose(samples, metric, minimize=minimize, over=over)
    headline, lines = advice(choice, metric, info, over=over)
    settings = settings_at(info, choice.label)
    hidden = bool(settings.stop) and not texts
    return {
        "headline": headline,
        "lines": lines,
        "settings": f"{settings.overridden(stop=None)!r}  # and the stop strings" if hidden else repr(settings),
        "gaps": differences_table(choice.gaps, info.parameter),
        "gaps_title": f"{captions.title_of(metric, info.model_labelled)}: each value against {choice.label}",
    }


def _description(samples: Samples, info: RunInfo, wanted: str | None, over: str) -> dict[str, Any]:
    """With nothing to say what a good reply is, the page says what changed and recommends nothing."""
    why = (
        f"Too few rows have a {wanted} to compare the values."
        if wanted
        else "The run has no score, so nothing says which replies are better. Add one with run.score(), or name a "
        "metric with run.report(path, metric=...)."
    )
    verdict = {"headline": "No value is recommended", "lines": [why], "settings": None, "gaps": None}
    diversity = metric_named("diversity", samples.frame)
    if not _has_curve(samples, diversity) or len(samples.labels) < 2:
        return verdict
    baseline = baseline_group(samples, None)
    gaps = against(samples, diversity, baseline, over)
    differing = captions.listed(gaps["label"][gaps["verdict"] == DIFFERS].tolist())
    start = f"{info.parameter} = {samples.labels[baseline]}"
    finding = f"Diversity differs from that of {start} at {differing}." if differing else ""
    return verdict | {
        "headline": f"{info.parameter} changes how varied the replies are" if differing else verdict["headline"],
        "lines": [finding or f"These samples show no change in diversity from {start}.", why],
        "gaps": differences_table(gaps, info.parameter),
        "gaps_title": f"Diversity: each value against {samples.labels[baseline]}",
    }


def _notes(samples: Samples, info: RunInfo, texts: bool) -> list[str]:
    found = caveats(samples, info)
    if texts:
        return [*info.notes, *map(str, found)]
    # The run's own notes may quote a stop string, a server or a scorer's error.
    notes = [caveat.sentence for caveat in found]
    if dropped := sorted({name for row in samples.frame["dropped"].dropna() for name in row}):
        notes.insert(0, f"Set but not sent as asked: {', '.join(dropped)}.")
    if info.notes:
        notes.append(f"Left out because they may quote private text: {counted(len(info.notes), 'more note')}.")
    return notes


def _figures(samples: Samples, info: RunInfo, judged: Metric | None, over: str) -> dict[str, Any]:
    def picture(drawn: Any, description: str) -> dict[str, str]:
        return {"png": base64.b64encode(png(drawn, dpi=130)).decode("ascii"), "description": description}

    main = []
    if judged:
        main.append(picture(plot_one(samples, info, judged.name, over=over), f"{judged.title} by {info.parameter}"))
        if judged.name != "diversity" and has_figures(samples, "diversity"):
            main.append(picture(tradeoff_of(samples, info, judged.name, over=over), f"{judged.title} by diversity"))
    overview = plot_overview(samples, info, over=over, without=judged.name if judged else None)
    return {"main": main, "overview": picture(overview, "The summary table as plots")}


def _facts(samples: Samples, info: RunInfo) -> dict[str, str]:
    frame = samples.frame
    tokens, cost, created = frame["total_tokens"], frame["cost"], frame["created"].dropna()
    partly = " (some rows unknown)"
    facts = {
        "Model": f"{info.provider}/{info.model}",
        "Served as": ", ".join(frame["served_model"].dropna().unique()[:5]),
        "Rows": f"{len(frame):,} of {info.planned:,} planned: {counted(samples.prompts, 'prompt')}, "
        f"{counted(len(info.labels), 'value')}, {counted(info.samples, 'sample')}",
        "Held fixed": captions.held_fixed(info).removeprefix("held fixed: ") or "nothing else was sent",
        "Seed": str(info.seed),
        "Sampler order": info.order or "",
        "Tokens": f"{tokens.sum():,}{partly * bool(tokens[samples.answered].isna().any())}"
        if tokens.count()
        else "unknown",
        "Cost": f"${captions.number(cost.sum())}{partly * bool(cost[samples.answered].isna().any())}"
        if cost.count()
        else "unknown",
        "Drawn": " to ".join(dict.fromkeys(f"{time:%Y-%m-%d %H:%M} UTC" for time in (created.min(), created.max())))
        if len(created)
        else "",
    }
    return {name: fact for name, fact in facts.items() if fact}
