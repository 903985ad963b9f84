"""What the commands print and write."""

import contextlib
import itertools
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from llmlab.errors import InputError
from llmlab.protocol.notes import worded
from llmlab.views.console import printable
from llmlab.writing import drafting

if TYPE_CHECKING:
    from llmlab.sweeps.run import Run

DEFAULT_PARENT = Path("llmlab-out")
ROWS, PLOT, REPORT = "rows.jsonl", "plot.png", "report.html"
# By a note's kind, its fix as an option.
FIXES = {
    "cold": "Try --temperature 1.",
    "cut off": "Raise --max-tokens for whole ones.",
    "model changed": "Run it again with --fresh.",
    "no effect": "`llmlab probe` tells which.",
    "unfinished": "Run it again, or with fewer --samples.",
    "one sample": "Raise --samples.",
    "several labels": "--match label fails them.",
    "stopping": "Press Ctrl-C again to stop at once.",
    "stored": "--fresh asks again.",
}


def say(thing: object, file: TextIO | None = None) -> None:
    print(printable(str(thing)), file=file or sys.stdout)


def show_run(run: "Run", over: Any) -> None:
    from llmlab.analysis.samples import Samples
    from llmlab.sweeps.display.captions import scope
    from llmlab.sweeps.display.overview import overview_table
    from llmlab.sweeps.display.provenance import variants_in_full

    samples = Samples(run.frame, run.info, over)
    say(f"{run.name}, {len(run):,} rows. {scope(samples)}")
    say(overview_table(samples))
    for variant, traits in ({} if run.info.factor else variants_in_full(run.info)).items():
        say(f"{variant}: {'; '.join(traits)}")
    for note in run.notes:
        say(f"Note: {worded(note, FIXES)}")
    for score in run.info.scores:
        with contextlib.suppress(InputError):  # too few rows have it, as a note has said
            best = run.best(score, over=over)
            say(" ".join([f"{best.headline}.", *best.reasons]))


def prepare_folder(out: Path | None) -> None:
    folder = out or DEFAULT_PARENT
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Can't write to {folder}: {error}. Name another folder with --out.") from None


def write_run(run: "Run", out: Path | None, over: Any = None, *, rows_only: bool = False) -> None:
    """Write the rows, the plot and the report, in a numbered folder if they would replace earlier ones."""
    from llmlab.analysis.samples import Samples
    from llmlab.sweeps.display.plots import Look, plot_overview
    from llmlab.views.figures import png

    numbered = (
        (out or DEFAULT_PARENT) / f"{run.info.parameter or 'compare'}-{number}" for number in itertools.count(1)
    )
    candidates = itertools.chain([out] if out else [], numbered)
    folder = next(place for place in candidates if not any((place / name).exists() for name in (ROWS, PLOT, REPORT)))
    prepare_folder(folder)
    say(f"Wrote {run.save(folder / ROWS)}")
    if not rows_only:
        with drafting(folder / PLOT, "write the plot") as draft:
            draft.write_bytes(png(plot_overview(Samples(run.frame, run.info, over), Look())))
        say(f"Wrote {folder / PLOT}")
        say(f"Wrote {run.report(folder / REPORT, over=over)}")
