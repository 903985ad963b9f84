"""The embedded engine: ONNX Runtime on the CPU, in float32."""

import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import psutil
from filelock import FileLock

from llmlab.backends.local.architecture import Architecture
from llmlab.backends.local.attention import Integers, Queries, attention_inputs
from llmlab.backends.local.checkpoint import Checkpoint, check_memory
from llmlab.backends.local.engine import OnPass, Tokens
from llmlab.backends.local.pool import Held, Pool, distinct_tokens
from llmlab.errors import ModelError
from llmlab.protocol import Emit, Notice
from llmlab.sampling import Scores
from llmlab.writing import DRAFT_PREFIX, drafting_folder

GRAPH_VERSION = 4  # raise it with any change to graph.py or the blocks, so that no old graph or row is reused
MAX_THREADS = 8  # a small model's matrices don't split any finer with profit
PASS_TOKENS = 256  # this bounds memory and the wait for a cancellation
PASS_PAIRS = 2**18  # of a token and a key: in a long sequence, passes shrink by up to three quarters


class OnnxEngine:
    """A pass takes any tokens of any sequences, and gives each the logits that it would have alone."""

    def __init__(self, checkpoint: Checkpoint, emit: Emit) -> None:
        self._model = model = self.check(checkpoint)
        self.context, self.vocabulary = model.context, model.vocabulary
        self.weight_bytes, self.token_bytes = model.weight_bytes, model.token_bytes
        self.version = f"onnxruntime {_runtime().__version__}, graph {GRAPH_VERSION}"
        self._session = open_session(cached_graph(checkpoint, emit))
        self.free_bytes: int = psutil.virtual_memory().available
        self._pool = Pool(model)
        self._latest: Held | None = None  # kept, since the next prompt often opens the same way

    @staticmethod
    def check(checkpoint: Checkpoint) -> Architecture:
        """Refuse a model from its config alone."""
        _runtime()
        model = Architecture.read(checkpoint.read("config.json"))
        check_memory("This model", 1.5 * model.weight_bytes)
        return model

    def read(self, prompts: Sequence[Tokens], last: Sequence[int], on_pass: OnPass) -> list[tuple[Held, Scores]]:
        sequences, unread = self._pool.place(prompts, last)
        new = [prompt[-count:] for prompt, count in zip(prompts, unread, strict=True)]
        logits = self._run(sequences, new, np.array(last), on_pass)
        self._latest = sequences[-1]
        return list(zip(sequences, np.split(logits, np.cumsum(last)[:-1]), strict=True))

    def step(self, sequences: Sequence[Held], tokens: Sequence[int]) -> list[tuple[Held, Scores]]:
        longer = self._pool.extend(sequences)
        logits = self._run(longer, [(token,) for token in tokens], np.ones(len(tokens), int))
        return list(zip(longer, logits, strict=True))

    def footprint(self, rows: Sequence[tuple[Tokens, int]]) -> int:
        return distinct_tokens(prompt for prompt, _ in rows) + sum(length for _, length in rows)

    def rest(self) -> None:
        self._pool.shrink()

    def _run(self, sequences: list[Held], new: list[Tokens], last: Integers, on_pass: OnPass | None = None) -> Scores:
        """Compute the `new` tokens that end each sequence, and keep the sequences once they are whole."""
        counts = np.array([len(tokens) for tokens in new])
        lengths = np.array([len(sequence.slots) for sequence in sequences])
        slots = np.concatenate([sequence.slots for sequence in sequences])
        tokens, owner = np.concatenate(new), np.arange(len(new)).repeat(counts)
        from_end = counts.cumsum()[owner] - np.arange(len(tokens))
        prompt_lengths = np.array([len(sequence.prompt) for sequence in sequences])
        columns = np.stack([lengths.cumsum() - lengths, lengths, prompt_lengths, lengths])[:, owner]
        columns[-1] -= from_end
        logits = np.empty((last.sum(), self.vocabulary), dtype=np.float32)
        # A token comes after all that it attends to, so passes may end anywhere.
        size, filled = min(PASS_TOKENS, max(PASS_PAIRS // lengths.max(), PASS_TOKENS // 4)), 0
        for part in np.array_split(np.arange(len(tokens)), math.ceil(len(tokens) / size)):
            wanted = np.flatnonzero(from_end[part] <= last[owner[part]])
            self._pass(tokens[part], Queries(slots, *columns[:, part]), wanted, logits[filled : filled + len(wanted)])
            filled += len(wanted)
            if on_pass:
                on_pass(len(part), len(tokens))
        self._pool.keep(sequences)
        return logits

    def _pass(self, tokens: Integers, queries: Queries, wanted: Integers, logits: Scores) -> None:
        kv_heads = self._model.kv_heads
        homes = queries.slots[queries.offset + queries.position, None] * kv_heads + np.arange(kv_heads)
        inputs = {"tokens": tokens, "positions": queries.position[:, None], "homes": homes.reshape(-1, 1)}
        inputs |= {"wanted": wanted} | attention_inputs(queries, self._model)
        binding = self._session.io_binding()
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        for n, buffer in enumerate(self._pool.buffers):
            where = ("cpu", 0, np.float32, (len(buffer) * kv_heads, self._model.head_size), buffer.ctypes.data)
            binding.bind_input(f"past.{n}", *where)
            binding.bind_output(f"present.{n}", *where)
        self._session.run_with_iobinding(binding)


def cached_graph(checkpoint: Checkpoint, emit: Emit) -> Path:
    """Built on first use, away from the model's own folder, which may be read-only."""
    root = Path(os.environ.get("LLMLAB_CACHE") or platformdirs.user_cache_dir("llmlab", appauthor=False)) / "graphs"
    graph = root / f"{checkpoint.revision()}-{GRAPH_VERSION}" / "model.onnx"
    if graph.exists():
        return graph
    from llmlab.backends.local.graph import write_graph

    model, weights = Architecture.read(checkpoint.read("config.json")), checkpoint.weight_files()
    if weights[0].suffix != ".safetensors":
        raise ModelError("The embedded engine reads safetensors weights only. Use Lab('transformers/<model>').")
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / "building.lock"):
            if not graph.exists():
                emit(Notice("Preparing the model for this machine. This happens once."))
                # Whoever holds the lock is the only builder, so anything half-made was left by a killed one.
                for leftover in [*root.glob(f"{DRAFT_PREFIX}*"), graph.parent]:
                    shutil.rmtree(leftover, ignore_errors=True)
                with drafting_folder(graph.parent) as draft:
                    write_graph(model, weights, draft / graph.name)
    except OSError as error:
        raise ModelError(f"Can't prepare the model in {root} ({error}). Set LLMLAB_CACHE to another folder.") from None
    return graph


def _runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read on import
    try:
        import onnxruntime
    except ImportError as error:
        raise ModelError(
            f"The embedded model needs onnxruntime, which can't be imported ({error}). Run `pip install onnxruntime`; "
            "an Intel Mac needs Python 3.13 or older for that. The other providers work without it."
        ) from None
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def open_session(graph: Path) -> Any:
    runtime = _runtime()
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # errors arrive as exceptions
    options.enable_mem_pattern = False  # it plans for one shape, and ours change at every step
    # Naming a count also keeps the threads from being pinned to cores that others may be using.
    options.intra_op_num_threads = _threads()
    # A thread that spins for long while it waits takes the core from the one that it waits for.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "100")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no other base
        raise ModelError(f"Can't load the prepared model ({error}). Delete {graph.parent} to rebuild it.") from None


def _threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else MAX_THREADS
    return min(psutil.cpu_count(logical=False) or 1, allowed, MAX_THREADS)
