"""The `llmlab` command."""

import io
import sys
from collections.abc import Sequence

from llmlab.cli.arguments import is_check, parser
from llmlab.errors import LabError


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    arguments = parser(words[0] if words else None).parse_args(words)
    # Imported only now, so that --help and a mistyped option answer at once.
    from llmlab.cli import commands
    from llmlab.cli.output import UNDECIDED
    from llmlab.views.console import printable

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Windows gives a pipe a code page that lacks most of Unicode
    try:
        status: int | None = getattr(commands, arguments.command)(arguments)
    except LabError as error:
        print(f"llmlab: {printable(str(error))}", file=sys.stderr)
        return UNDECIDED if is_check(arguments) else 1
    except KeyboardInterrupt:
        print("llmlab: interrupted", file=sys.stderr)
        return 130
    return status or 0
