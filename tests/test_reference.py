"""docs/reference.md follows from the docstrings. Run this file as a module to write it anew."""

import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path
from types import FunctionType

import llmlab
from llmlab.settings import PARAMETERS
from llmlab.sweeps.sensitivity import Sensitivity
from llmlab.sweeps.tuning import Tuned
from llmlab.widgets.explorer import Explorer
from llmlab.widgets.tree import Tree
from llmlab.widgets.workbench import Workbench

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
EXPORTED = {name: getattr(llmlab, name) for name in llmlab.__all__ if callable(getattr(llmlab, name))}
NAMES = EXPORTED | {result.__name__: result for result in (Explorer, Sensitivity, Tree, Tuned, Workbench)}
ERRORS = [name for name, thing in NAMES.items() if inspect.isclass(thing) and issubclass(thing, Exception)]
SECTIONS = {
    "The lab": "Lab Job Budget Price Profile",
    "Settings and prompts": "Settings exact normalize extra stage softmax raw read_prompts prompt_set",
    "Results": "Run Best Tuned Sensitivity Estimate Note compare Reply Chat",
    "Scorers and metrics": "matches valid_json valid_tool_call bounded judge prefer pass_at majority "
    "semantic_diversity Metric Scorer",
    "Widgets": "Workbench Explorer Tree",
    "Errors": " ".join(sorted(ERRORS, key=lambda name: len(NAMES[name].__mro__))),
}
MADE_BY_USERS = ("Lab", "Budget", "Price", "Metric")  # other classes are shown without their constructors
PLUMBING = """
    Budget.has_room_for Budget.release Estimate.of Job.drain Metric.score Profile.taking Scorer.check Scorer.score
""".split()  # noqa: SIM905


def call(function):
    """Its parameters without their types. The settings that Tab completes are left as `**keywords`."""
    parameters = inspect.signature(inspect.unwrap(function)).parameters.values()
    plain = [one.replace(annotation=one.empty) for one in parameters if one.name not in ("self", "cls")]
    return str(inspect.Signature(plain))


def markdown(docstring):
    def listed(match):
        entries = re.split(r"\n(?=\S)", textwrap.dedent(match[1]).strip())
        return "".join(re.sub(r"^([\w, ]+):", r"- `\1`:", entry).replace("\n    ", "\n  ") + "\n" for entry in entries)

    text = re.sub(r"^(?:Args|Attributes):\n((?: +.*\n)+)", listed, docstring + "\n", flags=re.MULTILINE)
    prose, _, example = text.partition("\nExample:\n")
    return prose + (f"\n```py\n{textwrap.dedent(example)}```\n" if example else "")


def entry(name):
    thing = NAMES[name]
    yield f"### {name}\n"
    if inspect.isfunction(thing) or name in MADE_BY_USERS:
        yield f"`{name}{call(thing)}`\n"
    yield markdown(inspect.getdoc(thing))
    for attribute, member in vars(thing).items() if inspect.isclass(thing) else ():
        path, is_method = f"{name}.{attribute}", isinstance(member, FunctionType | classmethod)
        is_public = not attribute.startswith("_") and path not in PLUMBING
        if is_public and (is_method or isinstance(member, property | cached_property)) and member.__doc__:
            yield f"#### {path}\n"
            if is_method:
                yield f"`{attribute}{call(getattr(thing, attribute))}`\n"
            yield markdown(inspect.getdoc(member))


def parameter_table():
    def shown(number):
        return "none" if number is None else f"{number:g}"

    rows = [
        f"| `{p.name}` | {p.help} | {p.allowed} | {shown(p.initial)} | {shown(p.default)} | {shown(p.neutral)} "
        f"| {', '.join(map(shown, p.grid))} |\n"
        for p in PARAMETERS.values()
    ]
    head = "| Name | What it does | Allowed | New | System default | Neutral | Default grid |\n"
    return "".join([head, "|---" * 7 + "|\n", *rows])


def page():
    parts = [
        "# Reference\n",
        "<!-- generated: python -m tests.test_reference -->\n<!-- fmt:off -->\n",
        "This page is made from the docstrings, so `help(...)` in Python and `?` in a notebook show the same text.\n",
        "- [Parameters](#parameters)",
        *(
            f"- {title}: " + ", ".join(f"[{n}](#{n.lower()})" for n in names.split())
            for title, names in SECTIONS.items()
        ),
        "\n## Parameters\n",
        parameter_table(),
    ]
    for title, names in SECTIONS.items():
        parts += [f"## {title}\n", *(part for name in names.split() for part in entry(name))]
    return "\n".join(parts)


def test_every_exported_name_has_its_place():
    assert sorted(" ".join(SECTIONS.values()).split()) == sorted(NAMES)


def test_the_page_is_fresh():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run: python -m tests.test_reference"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
