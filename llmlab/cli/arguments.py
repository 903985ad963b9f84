"""What the command line takes."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llmlab.analysis.answers import RULE_NAMES


class Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False)
        # argparse would take the list in `--values -0.5,0,0.5` for an option.
        self._negative_number_matcher = re.compile(r"-\.?\d")


def parser(chosen: str | None) -> ArgumentParser:
    """Only the `chosen` command gets its groups of options, since the settings' bring NumPy."""
    root = Parser(prog="llmlab", description="See what LLM sampling parameters do.")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *groups: Callable[[ArgumentParser], None]) -> ArgumentParser:
        added: ArgumentParser = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        for group in groups if name == chosen else ():
            group(added)
        return added

    of_a_run = _run, _scope, _call, _model, _store, _money
    command("sweep", "vary one parameter: a table, a plot and the rows on disk", _swept, _grid, *of_a_run, _check)
    command("compare", "rank models, wordings or settings on the same prompts", _grid, *of_a_run, _check)
    command("tune", "find the value or the variant to use, from few rows", _swept, _rounds, *of_a_run)

    ask = command("ask", "stream one reply", _prompt, _call, _model, _store, _money)
    ask.add_argument("--auto-continue", default=0, metavar="N", help="continue a cut-off reply up to N times")

    preview = command("preview", "show what would be sent, and why", _prompt, _call, _model)
    preview.add_argument("--curl", action="store_true", help="print only a curl command")

    probe = command("probe", "find which parameters a server really honours", _model, _money)
    probe.add_argument("parameters", nargs="*", metavar="PARAMETER", help="default: all")

    command("models", "list a provider's models", _model)

    runs = command("runs", "list, show or delete stored sweeps", _scope, _store)
    runs.add_argument("action", nargs="?", default="list", choices=["list", "show", "delete", "clear-history"])
    runs.add_argument("id", nargs="?", type=int, help="the run to show or delete")
    runs.add_argument("--out", type=_path, metavar="DIR", help="with show: also write its rows, plot and report there")

    lessons = command("lessons", "copy the course to a folder and open it")
    lessons.add_argument("folder", nargs="?", type=_path, default="llmlab-lessons", help="default: %(default)s")
    lessons.add_argument("--run", action="store_true", help="execute the lessons headless, to check them")
    lessons.add_argument("--no-open", action="store_true", help="only copy them")

    download = command("download", "fetch and prepare a local model ahead of time")
    download.add_argument("folder", nargs="?", type=_path, help="a folder to share; default: this user's cache")
    download.add_argument("--model", help="local/MODEL; default: $LLMLAB_MODEL or the embedded model")
    return root


def is_check(arguments: Namespace) -> bool:
    return any(vars(arguments).get(name) is not None for name in ("baseline", "fail_under"))


def _path(name: str) -> Path:
    """Windows shells leave ~ as it is."""
    try:
        return Path(name).expanduser()
    except RuntimeError:
        raise ArgumentTypeError(f"{name!r} starts with the home folder of an unknown user") from None


def _prompt(command: ArgumentParser) -> None:
    command.add_argument("prompt")


def _swept(command: ArgumentParser) -> None:
    command.add_argument(
        "--param", help="the parameter to vary, or extra:NAME for any other field of the body; default: temperature"
    )
    command.add_argument("--values", help="such as 0,0.5,1 or off,10,50 or low,high; default: the parameter's grid")


def _grid(command: ArgumentParser) -> None:
    command.add_argument("--samples", default=8, help="per prompt and condition; default: %(default)s")
    group = command.add_argument_group("more metrics")
    tries: dict[str, Any] = {"type": int, "action": "append", "default": [], "metavar": "K"}
    group.add_argument("--pass-at", **tries, help="with --match: the chance that one of K replies is right")
    group.add_argument("--majority", **tries, help="with --match: the chance that the commonest of K answers is right")
    group.add_argument(
        "--semantic-diversity", action="store_true", help="how far apart replies are in meaning; downloads a model"
    )


def _rounds(command: ArgumentParser) -> None:
    from llmlab.protocol.tunings import DEFAULT_MARGIN, DEFAULT_MAX_ROWS

    command.add_argument("--margin", default=DEFAULT_MARGIN, help="how near the best will do; default: %(default)s")
    command.add_argument("--max-rows", default=DEFAULT_MAX_ROWS, metavar="N", help="default: %(default)s")


def _check(command: ArgumentParser) -> None:
    group = command.add_argument_group(
        "a check", "It needs --match, and draws afresh. The status is 3 if it fails, and 4 if it can't be made."
    )
    group.add_argument("--baseline", type=_path, metavar="FILE", help="fail on a drop from these saved rows")
    group.add_argument("--pair-by", metavar="COLUMN", help="what identifies a prompt there; default: its text")
    group.add_argument("--fail-under", type=float, metavar="SHARE", help="fail if any value scores less, such as 0.9")


def _run(command: ArgumentParser) -> None:
    source = command.add_mutually_exclusive_group(required=True)
    source.add_argument("prompt", nargs="?")
    source.add_argument("--prompts", metavar="FILE", help="txt, CSV, TSV, JSON, JSON Lines, Parquet or xlsx")
    command.add_argument("--column", help="the file's column of prompts")
    command.add_argument("--sheet", help="the workbook's sheet")
    command.add_argument("--template", help="make each prompt from columns, as in 'Answer: {Body}'")
    command.add_argument("--encoding", help="of the file; default: UTF-8, or what its byte-order mark says")
    variants = command.add_mutually_exclusive_group()
    variants.add_argument(
        "--by",
        action="append",
        metavar="NAME=VALUES",
        help="a variant for each value, as in top_p=0.9,1 or model=local,groq/MODEL; repeat it for each text, "
        "as in --by 'system=Be brief.' --by 'system=Be kind.'",
    )
    variants.add_argument(
        "--variants", metavar="FILE", help='JSON, such as {"terse": {"system": "Be brief."}, "plain": {}}'
    )
    command.add_argument("--name", help="for the plot, the report and the list of runs")
    command.add_argument(
        "--expected", metavar="COLUMN", help="the file's column of right answers, if it has no usual name"
    )
    command.add_argument("--match", choices=RULE_NAMES, help="score each reply against the right answer by this rule")
    command.add_argument("--field", metavar="KEY", help="with --match: score this key of a JSON reply")
    command.add_argument(
        "--read", action="store_true", help="have the embedded model tell nonsense in replies that have no logprobs"
    )
    command.add_argument("--out", type=_path, metavar="DIR", help="default: a new folder under llmlab-out")
    command.add_argument("--fresh", action="store_true", help="ask again for samples that the store has")
    command.add_argument("--dry-run", action="store_true", help="print the requests and the cost, and stop")
    command.add_argument("--no-check", action="store_true", help="don't probe a field that the server may ignore")


def _scope(command: ArgumentParser) -> None:
    command.add_argument(
        "--over",
        choices=["samples", "prompts"],
        help="whether intervals are about these prompts alone (samples) or about others like them (prompts); "
        "default: prompts, from 20 of them up",
    )


def _call(command: ArgumentParser) -> None:
    from llmlab.settings.catalogue import LISTINGS, MAX_TOKENS, PARAMETERS

    command.add_argument("--system", help="the system prompt")
    command.add_argument("--raw", action="store_true", help="continue the text, with no chat template")
    group = command.add_argument_group("settings", "A number is sent as written; `off` and `default` work too.")
    group.add_argument("--settings", metavar="FILE", help="a settings file, or a preset: cold, neutral, creative")
    more = command.add_argument_group("more samplers")
    for parameter in (*PARAMETERS.values(), MAX_TOKENS):
        option = f"--{parameter.name.replace('_', '-')}"
        (more if parameter.folded else group).add_argument(option, metavar="N", help=parameter.help)
    for name, listing in LISTINGS.items():
        more.add_argument(
            f"--{name.replace('_', '-')}", metavar="JSON", help=f"{listing.help} As in '{listing.example}'."
        )
    more.add_argument("--stages", type=_path, metavar="FILE", help="A Python file of your own @stage functions.")
    more.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="A setting of your own stage, or extra:NAME for any other field of the body. May be repeated.",
    )
    group.add_argument(
        "--stop",
        action="append",
        metavar="TEXT",
        help="End the reply at this text; \\n is a line break. May be repeated.",
    )
    group.add_argument("--seed", metavar="N", help="Default: 0 for a sweep, and a fresh one for an ask.")


def _model(command: ArgumentParser) -> None:
    group = command.add_argument_group("model", "A key is read from the provider's usual variable.")
    group.add_argument("--model", metavar="PROVIDER/MODEL", help="default: $LLMLAB_MODEL or the embedded model")
    group.add_argument("--base-url", metavar="URL")
    group.add_argument("--profile", metavar="FILE", help="a provider profile of your own")
    group.add_argument("--fallback", metavar="MODEL", help="used if the server doesn't list the model")
    group.add_argument("--concurrency", metavar="N", help="the most requests in flight")


def _store(command: ArgumentParser) -> None:
    choice = command.add_mutually_exclusive_group()
    choice.add_argument("--store", metavar="FILE", default=True, help="default: $LLMLAB_STORE or your data folder")
    choice.add_argument("--no-store", dest="store", action="store_false", help="keep nothing")


def _money(command: ArgumentParser) -> None:
    group = command.add_argument_group("money")
    group.add_argument("--budget", type=float, metavar="DOLLARS")
    group.add_argument("--budget-tokens", type=int, metavar="N")
    group.add_argument("--price", type=float, nargs=2, metavar=("INPUT", "OUTPUT"), help="dollars per million tokens")
