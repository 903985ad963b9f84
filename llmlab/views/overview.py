"""What a run shows in a notebook and in a terminal."""

import pandas as pd

from llmlab.analysis.notes import counted, notes_on
from llmlab.analysis.summary import summarize
from llmlab.protocol import RunInfo
from llmlab.views.captions import held_fixed, joined
from llmlab.views.html import render
from llmlab.views.tables import Table, summary_table


def overview_html(frame: pd.DataFrame, info: RunInfo) -> str:
    """The run's summary table and its notes."""
    return render(
        "analysis/result",
        title=f"{info.parameter} sweep of {info.provider}/{info.model}",
        lines=[joined(counted(len(frame), "row"), counted(frame["prompt_id"].nunique(), "prompt"), held_fixed(info))],
        table=overview_table(frame, info),
        notes=notes_on(frame, info),
    )


def overview_table(frame: pd.DataFrame, info: RunInfo) -> Table:
    """`str()` of it suits a terminal."""
    return summary_table(summarize(frame, scores=info.scores), info.parameter, info.model_labelled)
