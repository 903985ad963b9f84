"""Sweep frames written by hand or drawn at random, for testing what reads them."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

from llmlab.analysis.labels import numbers_of
from llmlab.protocol import COLUMNS, RunInfo


def sweep(reply, labels=("0.5", "1"), *, prompts=1, samples=4, parameter="temperature", **about):
    """A run whose row for a label, prompt number and sample is `reply(...)`: its text, a dict of columns, or None."""
    about = {"provider": "http", "model": "m", "seed": 0, "settings": {}, "held": {"max_tokens": 48}} | about
    info = RunInfo(
        parameter=parameter, labels=list(labels), samples=samples, planned=len(labels) * prompts * samples, **about
    )
    rows = []
    for label, value in zip(labels, numbers_of(labels), strict=True):
        for prompt in range(prompts):
            for sample in range(samples):
                if (given := reply(label, prompt, sample)) is None:
                    continue
                row = {"text": given} if isinstance(given, str) else {"text": "some words"} | given
                if "error" not in row:
                    n = len(row["text"].split())
                    usual = {"finish_reason": "stop", "prompt_tokens": 9, "completion_tokens": n, "total_tokens": n + 9}
                    row = usual | row
                place = {"prompt_id": f"p{prompt}", "prompt": f"Prompt {prompt}", "sample_id": sample, "cached": False}
                axis = {"parameter": parameter, "label": label, "value": value, "sent": {parameter: value}}
                rows.append({"provider": info.provider, "model": info.model} | place | axis | row)
    frame = pd.DataFrame(rows)
    frame = frame.reindex(columns=list(dict.fromkeys([*COLUMNS, *frame.columns]))).astype(COLUMNS)
    return SimpleNamespace(frame=frame, info=info)


def story(label, prompt, sample, *, words=30):
    """Replies that part from a fixed one sooner, and score worse, as the value grows."""
    value = 2.0 if label == "off" else float(numbers_of([label])[0]) if "(" in label else float(label)
    heat = value / (1 + value)
    random = np.random.default_rng([prompt, sample])
    length = int(random.integers(words * 2 // 3, words + 6))
    drawn = np.where(random.random(length) < heat**2 * 1.6, random.integers(0, 400, length), np.arange(length))[:words]
    return {
        "text": " ".join(f"w{word}" for word in drawn),
        "finish_reason": "length" if length > words else "stop",
        "good": float(random.random() > heat**2 * 2),
    }


def words_on(ax):
    """The title, subtitle and other writing on a plot, as one line."""
    return " ".join(" ".join([ax.get_title(), *(text.get_text() for text in ax.texts)]).split())
