"""What the commands print and write."""

import itertools
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from llmlab.errors import InputError
from llmlab.views.console import printable

if TYPE_CHECKING:
    from llmlab.sweeps.run import Run

DEFAULT_PARENT = Path("llmlab-out")
ROWS, PLOT, REPORT = "rows.jsonl", "plot.png", "report.html"


def say(thing: object, file: TextIO | None = None) -> None:
    print(printable(str(thing)), file=file or sys.stdout)


def show_run(run: "Run") -> None:
    from llmlab.sweeps.display.overview import overview_table

    say(f"{run.name}, {len(run.frame):,} rows, with 95% intervals")
    say(overview_table(run.frame, run.info))
    for note in run.notes:
        say(f"Note: {note}")


def prepare_folder(out: Path | None) -> None:
    folder = out or DEFAULT_PARENT
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Can't write to {folder}: {error}. Name another folder with --out.") from None


def write_run(run: "Run", out: Path | None, *, rows_only: bool = False) -> None:
    """Write the rows, the plot and the report, in a numbered folder if they would replace earlier ones."""
    from llmlab.views.figures import png

    numbered = ((out or DEFAULT_PARENT) / f"{run.info.parameter}-{number}" for number in itertools.count(1))
    candidates = itertools.chain([out] if out else [], numbered)
    folder = next(place for place in candidates if not any((place / name).exists() for name in (ROWS, PLOT, REPORT)))
    prepare_folder(folder)
    say(f"Wrote {run.save(folder / ROWS)}")
    if not rows_only:
        (folder / PLOT).write_bytes(png(run.plot()))
        say(f"Wrote {folder / PLOT}")
        say(f"Wrote {run.report(folder / REPORT)}")
