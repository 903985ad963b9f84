"""A function per command, wiring its arguments to a Lab."""

import asyncio
import json
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import llmlab
from llmlab.chat.display import reply_facts
from llmlab.cli.lessons import copy_lessons, open_lessons, run_lessons
from llmlab.cli.output import FIXES, prepare_folder, say, show_run, write_run
from llmlab.client.budget import Budget
from llmlab.client.jobs import Job
from llmlab.client.prices import Price
from llmlab.errors import InputError, LabError, RequestFailed
from llmlab.lab import Lab
from llmlab.protocol import Prompt, raw
from llmlab.protocol.notes import worded
from llmlab.settings import Settings
from llmlab.settings.model import setting_names
from llmlab.settings.typed import split_values
from llmlab.views.console import watch

if TYPE_CHECKING:
    from llmlab.sweeps.prompts import Prompts


def sweep(arguments: Namespace) -> None:
    parameter = arguments.param.replace("-", "_")
    values = None if arguments.values is None else split_values(parameter, arguments.values)
    _run(arguments, partial(Lab.start_sweep, parameter=parameter, values=values, by=_variants(arguments)))


def compare(arguments: Namespace) -> None:
    if (variants := _variants(arguments)) is None:
        raise InputError("Say what to compare, with --by or --variants.")
    _run(arguments, partial(Lab.start_compare, variants=variants))


def _run(arguments: Namespace, start: Callable[..., Job[Any]]) -> None:
    lab, prompts = _lab(arguments), _prompts(arguments)
    scorers = _scorers(arguments, prompts)
    if arguments.over == "prompts":
        from llmlab.analysis.samples import scope_of

        scope_of(arguments.over, len(prompts) if arguments.prompts else 1)  # type: ignore[arg-type]
    keywords = {"samples": arguments.samples, "name": arguments.name, "fresh": arguments.fresh}
    keywords |= _keywords(arguments) | {"check": not arguments.no_check}
    if arguments.dry_run:
        estimate = watch(start(lab, prompts, dry_run=True, **keywords), fixes=FIXES)
        say("\n".join([estimate.headline, *(worded(note, FIXES) for note in estimate.notes)]))
        return
    prepare_folder(arguments.out)  # before anything is paid for
    try:
        run = watch(start(lab, prompts, **keywords), fixes=FIXES)
    except (LabError, KeyboardInterrupt):
        if lab.last_run:
            write_run(lab.last_run, arguments.out, rows_only=True)
        raise
    run = run.score(**scorers)
    show_run(run, arguments.over)
    write_run(run, arguments.out, arguments.over)
    if run.frame["error"].notna().all():
        raise RequestFailed(f"Every request failed. The first: {run.frame['error'].iloc[0]}")


def ask(arguments: Namespace) -> None:
    keywords = _keywords(arguments)
    reply = _lab(arguments).ask(_prompt(arguments), stream=True, auto_continue=arguments.auto_continue, **keywords)
    cut = ["cut off at the token limit"] if reply.finish_reason == "length" else []
    dropped = [f"{name} was not sent as set: {reason}" for name, reason in reply.request.dropped.items()]
    say(f"[{'; '.join([*cut, *reply_facts(reply.completion, reply.seed), *dropped])}]", file=sys.stderr)


def preview(arguments: Namespace) -> None:
    request = _lab(arguments).preview(_prompt(arguments), **_keywords(arguments))
    if arguments.curl:
        say(request.curl())
        return
    say(f"POST {request.url}" if request.url else f"{request.provider}/{request.model}, in this process")
    say(json.dumps(request.body, indent=2, ensure_ascii=False))
    say(request.trace.map(lambda cell: "-" if cell is None else str(cell)).rename_axis(None).to_string())


def probe(arguments: Namespace) -> None:
    say(_lab(arguments).probe(arguments.parameters or None))


def models(arguments: Namespace) -> None:
    say("\n".join(_lab(arguments).models()))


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


def _lab(arguments: Namespace) -> Lab:
    given = vars(arguments)
    limits = given.get("budget"), given.get("budget_tokens")
    return Lab(
        arguments.model,
        base_url=arguments.base_url,
        profile=arguments.profile,
        fallback=arguments.fallback,
        concurrency=arguments.concurrency,
        settings=_settings(given.get("settings")),
        store=given.get("store", False),
        budget=None if limits == (None, None) else Budget(limits[0], tokens=limits[1]),
        prices=Price(*given["price"]) if given.get("price") else None,
    )


def _settings(name: str | None) -> Settings | None:
    if name is None:
        return None
    return Settings.preset(name) if name in Settings.presets() and not Path(name).exists() else Settings.load(name)


def _keywords(arguments: Namespace) -> dict[str, Any]:
    return {
        name: value for name in (*setting_names(), "system") if (value := getattr(arguments, name, None)) is not None
    }


def _scorers(arguments: Namespace, prompts: Any) -> dict[str, Any]:
    """The score that was asked for, checked against the expected answers before anything is sent."""
    from llmlab.analysis.scoring import check_scorer, free_score_name, matches, suggest_rule

    has_answers = "expected" in getattr(prompts, "columns", ())
    if arguments.match and not has_answers:
        raise InputError("--match needs a --prompts file with the right answers. Name their column with --expected.")
    if arguments.field and not arguments.match:
        raise InputError("--field says what to score, so it needs --match.")
    fitting = suggest_rule(prompts) if has_answers else None
    if fitting and fitting != arguments.match:
        say(f"The rule that fits these prompts' expected answers is --match {fitting}.", file=sys.stderr)
    if not arguments.match:
        return {}
    scorer = matches(arguments.match, field=arguments.field)
    check_scorer(scorer, prompts)
    return {free_score_name("correct", prompts.columns): scorer}


def _variants(arguments: Namespace) -> Any:
    if arguments.variants:
        try:
            return json.loads(Path(arguments.variants).expanduser().read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"Can't read variants from {arguments.variants}: {error}") from None
    factors: dict[str, list[str]] = {}
    for given in arguments.by or ():
        name, equals, text = given.partition("=")
        if not equals:
            raise InputError(f"--by can't be {given!r}: give a name and its values, as in --by top_p=0.9,1.")
        name = name.strip().replace("-", "_")
        factors.setdefault(name, []).extend(split_values(name, text))
    return factors or None


def _prompt(arguments: Namespace) -> Prompt:
    return raw(arguments.prompt) if arguments.raw else str(arguments.prompt)


def _prompts(arguments: Namespace) -> "Prompts":
    names = ("column", "sheet", "template", "expected", "encoding")
    reading = {name: value for name in names if (value := vars(arguments)[name])}
    if arguments.prompts is not None:
        return llmlab.read_prompts(arguments.prompts, raw=arguments.raw, **reading)
    if reading:
        raise InputError(f"--{next(iter(reading))} describes a file, so it needs --prompts FILE.")
    return _prompt(arguments)
