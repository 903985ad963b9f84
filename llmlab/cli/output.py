"""What the commands print and write."""

import contextlib
import itertools
import re
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from llmlab.errors import InputError
from llmlab.protocol.notes import worded
from llmlab.views.console import printable
from llmlab.writing import drafting

if TYPE_CHECKING:
    from llmlab.analysis.samples import Samples
    from llmlab.sweeps.run import Run

DEFAULT_PARENT = Path("llmlab-out")
ROWS, PLOT, REPORT = "rows.jsonl", "plot.png", "report.html"
FAILED, UNDECIDED = 3, 4  # exit statuses
_WORST_PROMPTS = 3
# By a note's kind, its fix as an option.
FIXES = {
    "cold": "Try --temperature 1.",
    "cut off": "Raise --max-tokens for whole ones.",
    "model changed": "Run it again with --fresh.",
    "new store": "--no-store keeps nothing.",
    "no effect": "`llmlab probe` tells which.",
    "unfinished": "Run it again, or with fewer --samples.",
    "one sample": "Raise --samples.",
    "several labels": "--match label fails them.",
    "coherence unknown": "--read has the embedded model read them.",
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
    from llmlab.sweeps.display.replies import typical_replies

    samples = Samples(run.frame, run.info, over)
    say(f"{run.name}, {len(run):,} rows. {scope(samples)}")
    say(overview_table(samples))
    for variant, traits in ({} if run.info.factor else variants_in_full(run.info)).items():
        say(f"{variant}: {'; '.join(traits)}")
    if replies := typical_replies(samples, characters=120):
        say("A reply for each:")
        width = max(len(label) for label, _, _ in replies)
        for label, trouble, reply in replies:
            say(f"  {label:{width}}  {f'[{trouble}] ' if trouble else ''}{reply}")
    for note in run.notes:
        say(f"Note: {worded(note, FIXES)}")
    for score in run.info.scores:
        with contextlib.suppress(InputError):  # too few rows have it, as a note has said
            best = run.best(score, over=over)
            say(" ".join([f"{best.headline}.", *best.reasons]))
    if run.info.scores:
        with contextlib.suppress(InputError):  # the score may not be one of single replies
            _show_failures(samples)


def _show_failures(samples: "Samples") -> None:
    from llmlab.analysis.failures import failures

    worst = failures(samples, most=_WORST_PROMPTS)
    if named := [f"{row['prompt_id']} ({row['failing']:,} of {row['n']:,})" for row in worst.to_dict("records")]:
        say(f"The prompts that fail {worst.attrs['score']} most: {', '.join(named)}. The report has their replies.")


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

    stem = re.sub(r"\W", "_", run.info.parameter or "compare")  # a field of the body may have any name
    numbered = ((out or DEFAULT_PARENT) / f"{stem}-{number}" for number in itertools.count(1))
    candidates = itertools.chain([out] if out else [], numbered)
    folder = next(place for place in candidates if not any((place / name).exists() for name in (ROWS, PLOT, REPORT)))
    prepare_folder(folder)
    say(f"Wrote {run.save(folder / ROWS)}")
    if not rows_only:
        with drafting(folder / PLOT, "write the plot") as draft:
            draft.write_bytes(png(plot_overview(Samples(run.frame, run.info, over), Look())))
        say(f"Wrote {folder / PLOT}")
        say(f"Wrote {run.report(folder / REPORT, over=over)}")
