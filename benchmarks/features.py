"""Each feature through the API, the panel and the command line, on a small and a large file of prompts.

The server is a stub that answers at once, in a process of its own, though on the same cores. The store is new
each time. The command line also starts Python, and writes the rows, a plot and a report.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.dispatch import served
from benchmarks.metrics import timed
from benchmarks.tune import SUMS
from llmlab import Lab, Run, Settings, judge, majority, matches, pass_at, prefer, read_prompts
from llmlab.views.figures import png
from tests.stub import Stub

WORDS = [f"{start}{end}" for start in ("ba", "ko", "mi", "su", "te", "lo") for end in ("n", "rd", "st", "ll", "mp")]
VALUES = [0.2, 0.6, 1.0, 1.4]
SYSTEMS = ["Be brief.", "Be kind."]
FILE = "sums.csv"


def answer(body):
    """A few words and a sum, which is wrong more often with heat. A judge's question gets one of its choices."""
    chance, text = random.Random(str(body)), body["messages"][-1]["content"]
    if not (numbers := re.fullmatch(r"What is (\d+) \+ (\d+)\?", text)):
        return chance.choice(["yes", "no"] if "polite" in text else ["A", "B"])
    error = chance.randint(1, 3) * (chance.random() < 0.1 + body.get("temperature", 1) / 8)
    return f"{' '.join(chance.choices(WORDS, k=30))}. The answer is {sum(map(int, numbers.groups())) + error}."


def swept(lab, **keywords):
    run = lab.sweep(read_prompts(FILE), "temperature", VALUES, progress=False, **keywords)
    return run.score(right=matches("number"))


def shown(run):
    return run.summary(), png(run.plot())


@dataclass(frozen=True)
class Feature:
    """What to call, what to change in the Sweep tab, and the command. None where an interface lacks it."""

    api: object
    form: dict | None = None
    command: tuple | None = None


SWEEP = ("sweep", "--values", ",".join(map(str, VALUES)))
BY = tuple(f"--by=system={system}" for system in SYSTEMS)
BY_SYSTEM = {"factor": "system", "levels": "\n".join(SYSTEMS)}
FEATURES = {
    "sweep, scored": Feature(lambda lab: shown(swept(lab)), {}, SWEEP),
    "a second factor": Feature(lambda lab: shown(swept(lab, by={"system": SYSTEMS})), BY_SYSTEM, (*SWEEP, *BY)),
    "compare": Feature(
        lambda lab: shown(
            lab.compare(read_prompts(FILE), {"system": SYSTEMS}, progress=False).score(right=matches("number"))
        ),
        {"parameter": "", **BY_SYSTEM},
        ("compare", *BY),
    ),
    "tune": Feature(
        lambda lab: shown(
            lab.tune(read_prompts(FILE), "temperature", VALUES, score=matches("number"), progress=False).run
        ),
        {"tune": True},
        ("tune", *SWEEP[1:]),
    ),
    "pass@4 and a vote": Feature(
        lambda lab: shown(swept(lab).score(tries=pass_at(4, "right"), vote=majority(5, "right"))),
        {"pass_at": "4", "majority": "5"},
        (*SWEEP, "--pass-at=4", "--majority=5"),
    ),
    "a check against a baseline": Feature(None, command=(*SWEEP, "--baseline=rows.jsonl")),
}
# These start from the rows of the first feature.
AFTERWARDS = {
    "best": lambda lab, run: run.best("right")._repr_html_(),
    "failures": lambda lab, run: run.failures("right"),
    "summary by a column": lambda lab, run: run.summary("right", by="size"),
    "report": lambda lab, run: run.report("report.html"),
    "save and load": lambda lab, run: Run.load(run.save("again.jsonl")),
    "judge": lambda lab, run: run.score(polite=judge(lab, "Is the reply polite?")).summary("polite"),
    "prefer": lambda lab, run: run.score(liked=prefer(lab)).summary("liked"),
    "rate, and ten picks": lambda lab, run: [rating.left.click() for rating in [run.rate(store="picks.db")] * 10],
}


def new_lab(url):
    return Lab(
        "vllm/m", base_url=url, store=Path(tempfile.mkdtemp(dir=".")) / "runs.db", settings=Settings(max_tokens=64)
    )


def through_api(url, feature):
    return feature.api and seconds(feature.api, new_lab(url))


def through_panel(url, feature):
    if feature.form is None:
        return None
    tab = new_lab(url).panel().sweep
    typed = {"source": "from a file", "path": FILE, "values": SWEEP[-1], "match": "number"}
    for name, value in (typed | feature.form).items():
        getattr(tab.form, name).value = value

    def work():
        tab.run_button.click()
        tab.activity.wait()
        assert tab.run is not None, tab.activity.messages.value

    return seconds(work)


def through_cli(url, feature):
    folder = Path(tempfile.mkdtemp(dir="."))
    held = [f"--prompts={FILE}", "--match=number", "--model=vllm/m", f"--base-url={url}", f"--store={folder / 's.db'}"]
    command = [sys.executable, "-m", "llmlab", *feature.command, *held, "--max-tokens=64"]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def seconds(work, *arguments):
    return timed(partial(work, *arguments))[0]


def measure(url, prompts):
    sums = SUMS.sample(prompts, random_state=0)
    sums.assign(size=sums.expected // 10).to_csv(FILE, index=False)
    lab = new_lab(url)
    shown(run := swept(lab))
    run.save("rows.jsonl")
    print(f"\n{f'{prompts:,} prompts, {len(run):,} rows':28}{'API':>8}{'panel':>8}{'CLI':>8}")
    for name, feature in FEATURES.items():
        times = (through(url, feature) for through in (through_api, through_panel, through_cli))
        print(f"{name:28}" + "".join(f"{taken:6.2f} s" if taken else " " * 8 for taken in times), flush=True)
    for name, work in AFTERWARDS.items():
        print(f"{name:28}{seconds(work, lab, run):6.2f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, nargs="+", default=[20, 1000])
    parser.add_argument("--serve", action="store_true", help="only be the server")
    arguments = parser.parse_args()
    if arguments.serve:
        with Stub(record=False) as server:
            server.reply = answer
            print(server.url, flush=True)
            threading.Event().wait()
    with served("benchmarks.features", "--serve") as url, tempfile.TemporaryDirectory() as folder, chdir(folder):
        for prompts in arguments.prompts:
            measure(url, prompts)


if __name__ == "__main__":
    main()
