"""A command's arguments as what a Lab takes. `lab` comes first, since it declares the user's own stages."""

import json
import runpy
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import llmlab
from llmlab.bodies import merged
from llmlab.cli.output import say
from llmlab.client.budget import Budget
from llmlab.client.keywords import require_known
from llmlab.client.prices import Price
from llmlab.errors import InputError
from llmlab.lab import Lab
from llmlab.protocol import Prompt, raw
from llmlab.sampling import Stage
from llmlab.settings import Settings
from llmlab.settings.catalogue import LISTINGS, PARAMETERS, PLAIN
from llmlab.settings.extra import Extra, as_named, as_typed
from llmlab.settings.model import setting_names
from llmlab.settings.stored import read_count
from llmlab.settings.typed import split_values, stop_strings

if TYPE_CHECKING:
    from llmlab.sweeps.prompts import Prompts


def lab(arguments: Namespace) -> Lab:
    given = vars(arguments)
    limits = given.get("budget"), given.get("budget_tokens")
    stages = _stages(given["stages"]) if given.get("stages") else []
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
        stages=stages,
        extra_body=extra_body(arguments),
    )


def extra_body(arguments: Namespace) -> dict[str, Any] | None:
    given = _assignments("--set", vars(arguments).get("set", ()))
    bodies = [name.body(as_typed(text)) for name, text in given if isinstance(name, Extra)]
    return reduce(merged, bodies) if bodies else None


def _stages(path: Path) -> list[Stage]:
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        raise InputError(f"Can't read stages from {path}: {type(error).__name__}: {error}") from None
    if not (stages := {thing.name: thing for thing in names.values() if isinstance(thing, Stage)}):
        raise InputError(f"{path} has no function under @stage.")
    return list(stages.values())


def _settings(name: str | None) -> Settings | None:
    if name is None:
        return None
    return Settings.preset(name) if name in Settings.presets() and not Path(name).exists() else Settings.load(name)


def keywords(arguments: Namespace) -> dict[str, Any]:
    # A user's stage has no option of its own, and may well have the name of one.
    options = {name: vars(arguments)[name] for name in (*PARAMETERS, *LISTINGS, *PLAIN, "system")}
    typed = {name: text for name, text in _assignments("--set", arguments.set) if not isinstance(name, Extra)}
    require_known(typed, setting_names(), "--set takes no setting")
    stops = [*(arguments.stop or ()), *([typed["stop"]] if "stop" in typed else ())]
    stop = [string for text in stops for string in stop_strings(text)] or None
    return {name: value for name, value in (options | typed | {"stop": stop}).items() if value is not None}


def swept(arguments: Namespace) -> dict[str, Any]:
    parameter = _name(arguments.param or "temperature")
    return {
        "parameter": parameter,
        "values": None if arguments.values is None else _values(parameter, arguments.values),
    }


def _name(typed: str) -> str:
    """A setting may be spelled as its option is. A field of the body is the provider's to spell."""
    name: str = as_named(typed.strip())
    return name if isinstance(name, Extra) else name.replace("-", "_")


def _values(name: str, text: str) -> list[Any]:
    return [stop_strings(text)] if name == "stop" and not isinstance(name, Extra) else split_values(name, text)


def _assignments(option: str, given: Iterable[str]) -> Iterator[tuple[str, str]]:
    for assignment in given:
        name, equals, text = assignment.partition("=")
        if not equals:
            example = "top_p=0.9,1" if option == "--by" else "top_p=0.9"
            raise InputError(f"{option} can't be {assignment!r}: give a name and its values, as in {option} {example}.")
        yield _name(name), text


def scorers(arguments: Namespace, prompts: Any) -> dict[str, Any]:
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


def metrics(arguments: Namespace, score: str | None) -> dict[str, Any]:
    """Those that were asked for beside the score."""
    from llmlab.analysis.scoring import majority, pass_at
    from llmlab.sweeps.meaning import semantic_diversity

    if arguments.majority and arguments.match in ("contains", "regex") and not arguments.field:
        raise InputError(
            f"--majority votes on the replies' answers, and --match {arguments.match} picks none out. "
            "Use --match number, choice, label or exact, or --field."
        )
    asked = [semantic_diversity()] if arguments.semantic_diversity else []
    for option, counts, counting in (
        ("--pass-at", arguments.pass_at, pass_at),
        ("--majority", arguments.majority, majority),
    ):
        for k in counts:
            if score is None:
                raise InputError(f"{option} counts right answers, so it needs --match.")
            if k > read_count("samples", arguments.samples):
                raise InputError(f"{option} {k} needs --samples {k} or more.")
            asked.append(counting(k, score))
    return {metric.name: metric for metric in asked}


def variants(arguments: Namespace) -> Any:
    if arguments.variants:
        try:
            return json.loads(Path(arguments.variants).expanduser().read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"Can't read variants from {arguments.variants}: {error}") from None
    factors: dict[str, list[Any]] = {}
    for name, text in _assignments("--by", arguments.by or ()):
        factors.setdefault(name, []).extend(_values(name, text))
    return factors or None


def prompt(arguments: Namespace) -> Prompt:
    return raw(arguments.prompt) if arguments.raw else str(arguments.prompt)


def prompts(arguments: Namespace) -> "Prompts":
    from llmlab.analysis.samples import scope_of

    names = ("column", "sheet", "template", "expected", "encoding")
    reading = {name: value for name in names if (value := vars(arguments)[name])}
    if arguments.prompts is None and reading:
        raise InputError(f"--{next(iter(reading))} describes a file, so it needs --prompts FILE.")
    read = None if arguments.prompts is None else llmlab.read_prompts(arguments.prompts, raw=arguments.raw, **reading)
    scope_of(arguments.over, 1 if read is None else len(read))
    return prompt(arguments) if read is None else read
