"""The tables in docs/details/providers.md follow from the profiles. Run this file as a module to write them anew."""

import re
from pathlib import Path

from llmlab.providers import Target, get_profile, profile_names
from llmlab.providers.profile import OPTIONS
from llmlab.sampling.orders import SHIPPED
from llmlab.settings import PARAMETERS
from llmlab.settings.catalogue import is_folded

PAGE = Path(__file__).parents[2] / "docs" / "details" / "providers.md"


def table(head, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


def code(text):
    return f"`{text}`" if text else ""


def cell(profile, name):
    rule = Target(profile, "").rule(name)
    if rule.drop:
        return "–"
    notes = [
        code(rule.wire),
        rule.also and f"also `{rule.also}`",
        rule.as_map and "by id",
        rule.allowed,
        rule.cap and f"capped at {rule.cap}",
        ", ".join(rule.forms or ()),
        rule.null and "null if unset",
        not rule.drawn and "only if you set one",
        name in profile.unverified and "probed",
    ]
    return "; ".join(filter(None, notes)) or "✓"


def support(profiles, names):
    rows = [[code(profile.name), *(cell(profile, name) for name in names)] for profile in profiles]
    return table(["Profile", *names], rows)


def tables():
    profiles = [get_profile(name) for name in profile_names()]
    live = [profile for profile in profiles if not profile.name.startswith("reference-")]
    reference = [profile for profile in profiles if profile not in live]
    folded = [stage.name for stage in SHIPPED if is_folded(stage.name)]
    addresses = [
        [code(p.name), p.summary, code(p.base_url), code(p.key_variable), "✓" if p.completions else "–"] for p in live
    ]
    return {
        "addresses": table(["Profile", "What it is", "Default address", "Key", "Raw prompts"], addresses),
        "parameters": support(live, [name for name in PARAMETERS if not is_folded(name)]),
        "folded": support([p for p in live if any(not Target(p, "").rule(name).drop for name in folded)], folded),
        "options": support(live, ["max_tokens", "stop", "seed", *OPTIONS]),
        "reference": support(reference, ["top_p", "top_k", "frequency_penalty", "presence_penalty", "max_tokens"]),
    }


def refreshed(page):
    for name, text in tables().items():
        page, count = re.subn(rf"(<!-- generated: {name} -->\n\n)(\|.*\n)*", rf"\g<1>{text}", page)
        assert count == 1, name
    return page


def test_the_tables_are_fresh():
    page = PAGE.read_text(encoding="utf-8")
    assert page == refreshed(page), "Run: python -m tests.providers.test_support_tables"


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text(encoding="utf-8")), encoding="utf-8", newline="\n")
