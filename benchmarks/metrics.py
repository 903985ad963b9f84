"""Self-BLEU beside NLTK's, and how the summary, the plots and the report grow with the number of rows."""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from llmlab import Metric, Run, majority, matches, pass_at, semantic_diversity
from llmlab.analysis.variety import self_bleu
from llmlab.protocol import COLUMNS, ConditionInfo, RunInfo
from llmlab.views.figures import png

LABELS = ["0.25", "0.5", "0.75", "1", "1.25"]


def texts(count, words):
    """Texts over a vocabulary that follows Zipf's law, as a language's does."""
    random = np.random.default_rng(0)
    vocabulary = np.array([f"w{number}" for number in range(20_000)], dtype=object)
    lengths = random.integers(words // 2, words * 3 // 2, count)
    return [" ".join(vocabulary[random.zipf(1.3, length) % len(vocabulary)]) for length in lengths]


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def against_nltk():
    from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

    sample = texts(200, 48)
    words, smoothing = [text.split() for text in sample], SmoothingFunction().method1

    def nltk():
        others = (words[:place] + words[place + 1 :] for place in range(len(words)))
        return np.mean([sentence_bleu(*pair, smoothing_function=smoothing) for pair in zip(others, words, strict=True)])

    theirs, expected = timed(nltk)
    ours, found = min(timed(lambda: self_bleu(sample)) for _ in range(3))
    print(f"Self-BLEU of 200 texts: NLTK {theirs:.2f} s, llmlab {ours * 1000:.1f} ms, {theirs / ours:.0f}x faster.")
    print(f"The two differ by {abs(found - expected):.1e}.\n")


def made_up_run(rows, prompts):
    samples = rows // prompts // len(LABELS)
    place = pd.MultiIndex.from_product([LABELS, map(str, range(prompts)), range(samples)])
    frame = place.to_frame(index=False, name=["label", "prompt_id", "sample_id"])
    frame = frame.assign(text=texts(rows, 48), prompt=frame["prompt_id"], value=frame["label"], parameter="temperature")
    tokens = frame["text"].str.count(" ") + 1
    frame = frame.assign(completion_tokens=tokens, prompt_tokens=20, total_tokens=tokens + 20, finish_reason="stop")
    frame = frame.assign(provider="http", cached=False, condition_id=frame["label"].map(LABELS.index))
    frame = frame.reindex(columns=list(COLUMNS)).astype(COLUMNS)
    shared = {"provider": "http", "model": "made-up", "parameter": "temperature", "planned": prompts * samples}
    conditions = [ConditionInfo(label=label, value=float(label), **shared) for label in LABELS]
    return Run(frame, RunInfo(conditions=conditions, samples=samples))


def one_size(rows, prompts):
    """Print each step's seconds, then the process's peak megabytes."""
    peak, process = [0], psutil.Process()

    def watch():
        while True:
            peak[0] = max(peak[0], process.memory_info().rss)
            time.sleep(0.01)

    run = made_up_run(rows, prompts)
    threading.Thread(target=watch, daemon=True).start()
    png(made_up_run(20, 1).plot())  # loads matplotlib and its fonts
    scoring, run = timed(lambda: run.score(short=lambda row: len(row.text) < 200))
    with tempfile.TemporaryDirectory() as folder:
        steps = [
            run.summary,
            lambda: run.summary("all"),
            lambda: png(run.plot()),
            lambda: run.report(Path(folder, "r")),
        ]
        print(scoring, *(timed(step)[0] for step in steps), peak[0] / 1e6)


def growth():
    columns = ["score s", "summary s", "every metric s", "plots s", "report s", "peak MB"]
    table = {}
    for shape, rows_per_prompt in (("one prompt", 10**9), ("4 samples a prompt", 4 * len(LABELS))):
        for rows in (10_000, 100_000):
            command = [sys.executable, "-m", __spec__.name, "--size", str(rows), str(max(rows // rows_per_prompt, 1))]
            table[shape, f"{rows:,} rows"] = np.array(subprocess.check_output(command).split(), dtype=float)
        table[shape, "ratio"] = table[shape, "100,000 rows"] / table[shape, "10,000 rows"]
    print(pd.DataFrame(table, index=columns).T.round(2).to_string())


def each_metric(model_rows):
    """CPU seconds of the metrics that a plain summary of these rows lacks. Those that run a model get fewer rows."""
    table = {}
    for rows, prompts in ((100, 1), (100_000, 625)):
        run, random = made_up_run(rows, prompts), np.random.default_rng(0)
        logprobs = [list(-random.exponential(2, tokens)) for tokens in run.frame["completion_tokens"]]
        answers = pd.Series(random.zipf(1.5, rows) % 50, dtype="string")
        sums = Run(run.frame.assign(text=answers, expected=2), run.info).score(right=matches("number"))
        steps = {
            "coherence": partial(Run(run.frame.assign(logprobs=logprobs), run.info).summary, "coherence"),
            "pass@16": partial(sums.summary, pass_at(16, "right")),
            "vote of 5": partial(sums.summary, majority(5, "right")),
            "vote of 16": partial(sums.summary, majority(16, "right")),
            "failures": sums.failures,
            "Metric of a row": partial(run.summary, Metric("size", lambda row: len(row.text))),
            "Metric of a prompt": partial(run.summary, Metric("size", len, level="prompt")),
            "semantic_diversity, less the model": partial(
                run.summary, semantic_diversity(lambda batch: np.ones((len(batch), 384)))
            ),
        }
        table[rows] = {name: cpu_seconds(step) for name, step in steps.items()}
    for rows in sorted({100, model_rows}):
        run = made_up_run(rows, max(rows // 160, 1))
        with_models = {"semantic_diversity": partial(run.summary, "semantic_diversity"), "read": run.read}
        table[rows] = table.get(rows, {}) | {name: cpu_seconds(step) for name, step in with_models.items()}
    print(pd.DataFrame(table).rename_axis(columns="rows").round(2).to_string())


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, metavar=("ROWS", "PROMPTS"), help="measure only this size")
    parser.add_argument("--each", action="store_true", help="only time each metric")
    parser.add_argument("--model-rows", type=int, default=100, help="rows for the metrics that run a model")
    given = parser.parse_args()
    if given.size:
        one_size(*given.size)
    else:
        if not given.each:
            against_nltk()
            growth()
        each_metric(given.model_rows)
