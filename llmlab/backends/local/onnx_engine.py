"""The embedded engine: ONNX Runtime on the CPU, in float32."""

import math
import mmap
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
from llmlab.backends.local.checkpoint import Checkpoint, check_memory
from llmlab.errors import ModelError
from llmlab.protocol import Emit, Notice
from llmlab.sampling import Scores
from llmlab.writing import DRAFT_PREFIX, drafting_folder

GRAPH_VERSION = 1  # raise it with any change to graph.py, so that cached graphs are rebuilt
MAX_THREADS = 8  # a small model's matrices don't split any finer with profit

Cache = list[Scores]  # keys and values, layer by layer: [slots, kv_heads, room, head_size] each


class OnnxEngine:
    """Each sequence has a slot in buffers that attention writes in place, so only a fork copies anything."""

    reads_in_chunks = True

    def __init__(self, checkpoint: Checkpoint, emit: Emit) -> None:
        self._model = model = self.check(checkpoint)
        self.context, self.vocabulary = model.context, model.vocabulary
        self.weight_bytes, self.token_bytes = model.weight_bytes, model.token_bytes
        self.version = f"onnxruntime {_runtime().__version__}, graph {GRAPH_VERSION}"
        self._session = _open(cached_graph(checkpoint, emit))
        self.free_bytes: int = psutil.virtual_memory().available
        self._prompt, self._prompt_length = self._allocate(1, 0), 0
        self._batch = self._allocate(0, 0)
        self._slots: list[int] = []  # of each sequence; together they are always the first slots
        self._lengths: list[int] = []

    @staticmethod
    def check(checkpoint: Checkpoint) -> Architecture:
        """Refuse a model from its config alone."""
        _runtime()
        model = Architecture.read(checkpoint.read("config.json"))
        check_memory("This model", 1.5 * model.weight_bytes)
        return model

    def rewind(self, length: int) -> int:
        self._prompt_length = min(length, self._prompt_length)
        return self._prompt_length

    def read(self, tokens: Sequence[int], last: int) -> Scores:
        length = self._prompt_length + len(tokens)
        if length > self._prompt[0].shape[2]:
            self._resize(self._prompt, 1, min(2 * length, self.context), {0: self._prompt_length})
        logits: Scores = self._run(self._prompt, np.array([tokens]), [length], last)[0]
        self._prompt_length = length
        return logits

    def reserve(self, sequences: int, length: int) -> None:
        self._resize(self._batch, sequences, length, dict(zip(self._slots, self._lengths, strict=True)))

    def adopt(self) -> None:
        _copy(self._prompt, 0, self._batch, len(self._slots), self._prompt_length)
        self._slots.append(len(self._slots))
        self._lengths.append(self._prompt_length)

    def select(self, parents: Sequence[int]) -> None:
        sources = [self._slots[parent] for parent in parents]
        self._lengths = [self._lengths[parent] for parent in parents]
        # A parent's first child stays where it is, if that is among the first slots. The others fill the gaps.
        inheritable = {slot for slot in sources if slot < len(parents)}
        gaps = [slot for slot in range(len(parents)) if slot not in inheritable]
        self._slots = []
        for source, length in zip(sources, self._lengths, strict=True):
            if source in inheritable:
                inheritable.remove(source)
                self._slots.append(source)
            else:
                self._slots.append(gaps.pop())
                _copy(self._batch, source, self._batch, self._slots[-1], length)

    def step(self, tokens: Sequence[int]) -> Sequence[Scores]:
        self._lengths = [length + 1 for length in self._lengths]
        by_slot = np.argsort(self._slots)
        logits = self._run(self._batch, np.array(tokens)[by_slot, None], np.array(self._lengths)[by_slot].tolist(), 1)
        return [logits[slot, 0] for slot in self._slots]

    def _run(self, cache: Cache, tokens: Any, lengths: list[int], last: int) -> Scores:
        """Attention takes one row of many tokens, or many rows of one. Many of each would be silently wrong."""
        logits = np.empty((len(tokens), last, self.vocabulary), dtype=np.float32)
        inputs = {
            "tokens": tokens.astype(np.int64),
            "last_positions": np.array(lengths, dtype=np.int32) - 1,
            "longest": np.array(max(lengths), dtype=np.int32),
            "first_wanted": np.array([-last], dtype=np.int64),
        }
        binding = self._session.io_binding()
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        shape = (len(tokens), *cache[0].shape[1:])
        for n, buffer in enumerate(cache):
            where = ("cpu", 0, np.float32, shape, buffer.ctypes.data)
            binding.bind_input(f"past.{n}", *where)
            binding.bind_output(f"present.{n}", *where)
        self._session.run_with_iobinding(binding)
        return logits

    def _allocate(self, slots: int, room: int) -> Cache:
        shape = (slots, self._model.kv_heads, room, self._model.head_size)
        # A mapping takes memory only where it is written, and gives it back at once. np.zeros promises neither.
        size = max(4 * math.prod(shape), 1)
        pages = (mmap.mmap(-1, size, access=mmap.ACCESS_COPY) for _ in range(2 * self._model.layers))
        return [np.ndarray(shape, np.float32, buffer) for buffer in pages]

    def _resize(self, cache: Cache, slots: int, room: int, lengths: dict[int, int]) -> None:
        # Each old buffer is freed before the next is copied, so the cache is never held twice.
        for n, buffer in enumerate(self._allocate(slots, room)):
            for slot, length in lengths.items():
                buffer[slot, :, :length] = cache[n][slot, :, :length]
            cache[n] = buffer


def _copy(source: Cache, source_slot: int, target: Cache, target_slot: int, length: int) -> None:
    for old, new in zip(source, target, strict=True):
        new[target_slot, :, :length] = old[source_slot, :, :length]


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


def _open(graph: Path) -> Any:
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
