"""What a run shows in a notebook and in a terminal."""

import pandas as pd

from llmlab.analysis.notes import counted, notes_on
from llmlab.analysis.samples import Samples
from llmlab.analysis.summary import summary_of
from llmlab.protocol import RunInfo
from llmlab.sweeps.display.captions import held_fixed, joined, window_note
from llmlab.sweeps.display.tables import Table, summary_table
from llmlab.views.html import render


def overview_html(frame: pd.DataFrame, info: RunInfo) -> str:
    """The run's summary table and its notes."""
    samples = Samples(frame)
    return render(
        "sweeps/result",
        title=f"{info.parameter} sweep of {info.provider}/{info.model}",
        lines=[joined(counted(len(frame), "row"), counted(samples.prompts, "prompt"), held_fixed(info))],
        table=_table(samples, info),
        small_print=window_note(samples),
        notes=notes_on(frame, info),
    )


def overview_table(frame: pd.DataFrame, info: RunInfo) -> Table:
    """`str()` of it suits a terminal."""
    return _table(Samples(frame), info)


def _table(samples: Samples, info: RunInfo) -> Table:
    return summary_table(summary_of(samples, scores=info.scores), info.parameter, info.model_labelled)
