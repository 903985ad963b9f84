"""The shapes of work that the embedded model is timed on, and the least time that each could take on this machine."""

import itertools
import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from llmlab import prompt_set
from llmlab.backends.local.architecture import Architecture
from llmlab.backends.local.onnx_engine import open_session
from llmlab.settings.catalogue import PARAMETERS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STORY = "Write a short story about a lighthouse keeper."
ASKS = ("Describe", "Name one fact about", "Write a line about", "Ask a question about", "Make up a riddle about")
KINDS = ("old", "tiny", "northern", "noisy", "forgotten")
THINGS = ("harbours", "violins", "glaciers", "markets", "owls", "bridges", "libraries", "engines")
SHORT = tuple(f"{ask} {kind} {thing}." for thing, kind, ask in itertools.product(THINGS, KINDS, ASKS))


@dataclass(frozen=True)
class Shape:
    """A sweep of temperature, with no truncation and no penalty. A single row is streamed."""

    title: str
    prompts: tuple[str, ...]
    temperatures: tuple[float, ...]
    samples: int
    max_tokens: int
    system: str | None = None
    heat_prompts: int | None = None  # a long shape picks its fastest peer on this many
    target: float | None = None  # times the rate of the fastest peer in float32

    def chats(self):
        opening = [{"role": "system", "content": self.system}] if self.system else []
        return [[*opening, {"role": "user", "content": prompt}] for prompt in self.prompts]


def log(days, first=0):
    """About 15 tokens a day."""
    return " ".join(f"On day {day} the tide rose and the keeper lit the lamp." for day in range(first, first + days))


FACTS = tuple(prompt_set("facts").prompt)
LOGS = tuple(f"{log(20, first=100 * n)}\nSum this up." for n in range(1, 17))
SHAPES = {
    "standard": Shape("the standard sweep", (STORY,), (0.2, 0.4, 0.6, 0.8, 1.0, 1.2, 1.4, 1.6), 8, 48, target=1.25),
    "short": Shape("100 short prompts", SHORT[:100], (0.5, 1), 1, 12, target=1.8),
    "shared": Shape("a shared 1,200-token system prompt", SHORT[:12], (0.5, 1, 1.5), 4, 16, log(81), target=1.5),
    "stream": Shape("one streamed reply", (STORY,), (0.7,), 1, 64, target=1),
    "facts": Shape("the default sweep of facts", FACTS, PARAMETERS["temperature"].grid, 8, 32, heat_prompts=4),
    "crowded": Shape("128 rows on a 2,000-token prompt", (f"{log(132)}\nDescribe the keeper.",), (0.7, 1.2), 64, 48),
    "unshared": Shape("16 different 350-token prompts", LOGS, (0.5, 1), 2, 24),
    "long": Shape("8 replies of up to 400 tokens", ("Write a very long story in ten chapters.",), (0.7, 1), 4, 400),
}


@dataclass(frozen=True)
class Machine:
    flops: float  # a second, in float32
    bandwidth: float  # bytes a second, from memory

    @classmethod
    def measured(cls):
        """The best that NumPy or ONNX Runtime reaches, since either may lack this CPU's widest instructions."""
        square, tall = np.ones((1536, 1536), np.float32), np.ones((2**17, 1024), np.float32)
        seconds = min(_quickest(_onnx_product(square)), _quickest(lambda: square @ square))
        return cls(2 * len(square) ** 3 / seconds, tall.nbytes / _quickest(lambda: tall @ tall[0]))

    def least_seconds(self, folder, rows):
        """For rows of (prompt, reply) tokens: to do their products, or to fetch the weights once for each step.

        Whatever rows have in common at their start counts once, and all else but multiplying is free.
        """
        model = Architecture.read(json.loads((Path(folder) / "config.json").read_bytes()))
        head = model.hidden * model.vocabulary
        layers, per_key = model.weight_bytes // 4 - head, 2 * model.layers * model.heads * model.head_size
        nodes, drawn_from, products = {}, set(), 0
        for prompt, reply in rows:
            node = None
            for length, token in enumerate([*prompt, *reply[:-1]], 1):
                products += 0 if (node, token) in nodes else layers + per_key * length
                node = nodes.setdefault((node, token), len(nodes))
                if length >= len(prompt):
                    drawn_from.add(node)
        steps = max(len(reply) for _, reply in rows)
        return max(2 * (products + head * len(drawn_from)) / self.flops, steps * model.weight_bytes / self.bandwidth)


def own_peak_bytes():
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # getrusage would start from the size of the parent process
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _onnx_product(square):
    from onnx import TensorProto, helper, numpy_helper

    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, square.shape)] for name in "xy"]
    product = helper.make_node("MatMul", ["x", "weights"], ["y"])
    graph = helper.make_graph([product], "product", *ends, [numpy_helper.from_array(square, "weights")])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    session = open_session(model.SerializeToString())
    return lambda: session.run(None, {"x": square})


def _quickest(work):
    seconds = []
    for _ in range(20):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)
