"""What a run shows in a notebook and in a terminal."""

from collections.abc import Mapping

from llmlab.analysis.notes import notes_on
from llmlab.analysis.samples import Samples
from llmlab.analysis.summary import summary_of
from llmlab.protocol.notes import counted, worded
from llmlab.sweeps.display.captions import chosen_rows, joined, scope
from llmlab.sweeps.display.provenance import held_fixed, title_of_run, variants_in_full
from llmlab.sweeps.display.replies import typical_replies
from llmlab.sweeps.display.tables import Table, summary_table
from llmlab.views.html import render


def overview_html(samples: Samples, fixes: Mapping[str, str] | None = None) -> str:
    """The run's summary table and its notes. `fixes` words those for an interface other than Python."""
    info = samples.info
    extent = joined(
        counted(len(samples), "row"), counted(samples.prompts, "prompt"), chosen_rows(info), held_fixed(info)
    )
    return render(
        "sweeps/result",
        title=title_of_run(info),
        lines=[extent],
        table=overview_table(samples),
        replies=typical_replies(samples),
        replies_by=info.parameter if info.is_plain else "condition",
        small_print=scope(samples),
        variants={} if info.factor else variants_in_full(info),
        notes=[worded(note, fixes or {}) for note in notes_on(samples)],
    )


def overview_table(samples: Samples) -> Table:
    """`str()` of it suits a terminal."""
    return summary_table(summary_of(samples, None), samples.info)
