"""A function per command, wiring its arguments to a Lab. It may return an exit status."""

import asyncio
import json
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from llmlab.chat.display import reply_facts
from llmlab.cli import given
from llmlab.cli.arguments import is_check
from llmlab.cli.lessons import copy_lessons, open_lessons, run_lessons
from llmlab.cli.output import FIXES, UNDECIDED, prepare_folder, say, show_run, write_run
from llmlab.client.jobs import Job
from llmlab.errors import InputError, LabError, RequestFailed
from llmlab.lab import Lab
from llmlab.protocol.notes import worded
from llmlab.views.console import watch

if TYPE_CHECKING:
    from llmlab.sweeps.run import Run


def sweep(arguments: Namespace) -> int:
    lab = given.lab(arguments)
    return _grid(arguments, lab, partial(lab.start_sweep, **given.swept(arguments), by=given.variants(arguments)))


def compare(arguments: Namespace) -> int:
    lab = given.lab(arguments)
    if (variants := given.variants(arguments)) is None:
        raise InputError("Say what to compare, with --by or --variants.")
    return _grid(arguments, lab, partial(lab.start_compare, variants=variants))


def tune(arguments: Namespace) -> int:
    lab, prompts, variants = given.lab(arguments), given.prompts(arguments), given.variants(arguments)
    if not (score := given.scorers(arguments, prompts)):
        raise InputError("tune needs a score. Give --prompts with the right answers, and --match.")
    swept = {} if variants and arguments.param is None and arguments.values is None else given.swept(arguments)
    aim = {"score": score, "margin": arguments.margin, "max_rows": arguments.max_rows}
    if (best := _drawn(arguments, lab, partial(lab.start_tune, prompts, **swept, by=variants, **aim))) is None:
        return 0
    _finish(arguments, best.run)
    return 0 if best.settled else UNDECIDED


def _grid(arguments: Namespace, lab: Lab, start: Callable[..., Job[Any]]) -> int:
    from llmlab.cli.checking import Check

    prompts, check = given.prompts(arguments), None
    scorers = given.scorers(arguments, prompts)
    if is_check(arguments):
        name, scorer = next(iter(scorers.items()), (None, None))
        check, arguments.fresh = Check(arguments, name, repr(scorer)), True
        scorers = {check.score: scorer}
    scorers |= given.metrics(arguments, next(iter(scorers), None))
    if (run := _drawn(arguments, lab, partial(start, prompts, samples=arguments.samples))) is None:
        if check:
            say("Could not check: this is a dry run.")
        return UNDECIDED if check else 0
    run = _finish(arguments, run, scorers)
    return check.status(run) if check else 0


def _drawn(arguments: Namespace, lab: Lab, start: Callable[..., Job[Any]]) -> Any:
    """The work's result, or None after a dry run."""
    keywords = {"name": arguments.name, "fresh": arguments.fresh, "check": not arguments.no_check}
    keywords |= given.keywords(arguments) | {"extra_body": given.extra_body(arguments)}  # for every model
    if arguments.dry_run:
        estimate = watch(start(dry_run=True, **keywords), fixes=FIXES)
        say("\n".join([estimate.headline, *(worded(note, FIXES) for note in estimate.notes)]))
        return None
    prepare_folder(arguments.out)  # before anything is paid for
    try:
        return watch(start(**keywords), fixes=FIXES)
    except (LabError, KeyboardInterrupt):
        if lab.last_run:
            write_run(lab.last_run, arguments.out, rows_only=True)
        raise


def _finish(arguments: Namespace, run: "Run", scorers: dict[str, Any] | None = None) -> "Run":
    try:
        for name, scorer in (scorers or {}).items():
            run = run.score(**{name: scorer})
        run = run.read() if arguments.read else run
    except (LabError, KeyboardInterrupt):
        write_run(run, arguments.out, rows_only=True)
        raise
    show_run(run, arguments.over)
    write_run(run, arguments.out, arguments.over)
    if run.frame["error"].notna().all():
        raise RequestFailed(f"Every request failed. The first: {run.frame['error'].iloc[0]}")
    return run


def ask(arguments: Namespace) -> None:
    lab, keywords = given.lab(arguments), given.keywords(arguments)
    job = lab.start_ask(given.prompt(arguments), auto_continue=arguments.auto_continue, **keywords)
    reply = watch(job, fixes=FIXES)
    cut = ["cut off at the token limit"] if reply.finish_reason == "length" else []
    dropped = [f"{name} was not sent as set: {reason}" for name, reason in reply.request.dropped.items()]
    say(f"[{'; '.join([*cut, *reply_facts(reply.completion, reply.seed), *dropped])}]", file=sys.stderr)


def preview(arguments: Namespace) -> None:
    request = given.lab(arguments).preview(given.prompt(arguments), **given.keywords(arguments))
    if arguments.curl:
        say(request.curl())
        return
    say(f"POST {request.url}" if request.url else f"{request.provider}/{request.model}, in this process")
    say(json.dumps(request.body, indent=2, ensure_ascii=False))
    say(request.trace.map(lambda cell: "-" if cell is None else str(cell)).rename_axis(None).to_string())


def probe(arguments: Namespace) -> None:
    say(given.lab(arguments).probe(arguments.parameters or None))


def models(arguments: Namespace) -> None:
    say("\n".join(given.lab(arguments).models()))


def runs(arguments: Namespace) -> None:
    lab = Lab("local", store=arguments.store)
    if arguments.action in ("show", "delete") and arguments.id is None:
        raise InputError(f"Name the run, as in `llmlab runs {arguments.action} 3`. `llmlab runs` lists them.")
    if arguments.action == "list":
        listed = lab.runs().drop(columns=["provider", "values"]).fillna({"name": ""})
        listed["variants"] = listed["variants"].str.join(", ") if len(listed) else ""
        say("The store has no runs." if listed.empty else listed.reset_index().to_string(index=False, max_colwidth=40))
    elif arguments.action == "show":
        run = lab.open_run(arguments.id)
        show_run(run, arguments.over)
        if arguments.out:
            prepare_folder(arguments.out)
            write_run(run, arguments.out, arguments.over)
    elif arguments.action == "delete":
        lab.delete_run(arguments.id)
        say(f"Deleted run {arguments.id}.")
    else:
        lab.clear_history()
        say("Cleared the history of single requests.")


def lessons(arguments: Namespace) -> None:
    if arguments.run:
        run_lessons(arguments.folder)
        return
    say(f"Copied {len(copy_lessons(arguments.folder))} notebooks to {arguments.folder}. None was overwritten.")
    if not arguments.no_open:
        open_lessons(arguments.folder)


def download(arguments: Namespace) -> None:
    from llmlab.backends import local

    lab = Lab(arguments.model, store=False)
    if lab.provider != "local":
        raise InputError(f"Only a local/ model can be downloaded, and {lab.name} is not one. Name it with --model.")
    folder = watch(Job(lambda emit: asyncio.to_thread(local.download, lab.model, arguments.folder, emit)))
    name = f"local/{folder}" if arguments.folder else lab.name
    say(f"Ready, and it needs no network now. Use it as Lab({name!r}), --model or $LLMLAB_MODEL.")
