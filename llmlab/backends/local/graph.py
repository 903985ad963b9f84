"""Write a decoder as an ONNX graph, straight from its safetensors.

Inputs: `tokens` [rows, new], `last_positions` [rows], `longest` [], `first_wanted` [1], and `past.N` for each
layer's keys and values. Outputs: `logits` [rows, wanted, vocabulary] and `present.N`.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401, it teaches NumPy bfloat16
import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from llmlab.backends.local.architecture import Architecture
from llmlab.errors import ModelError

FLOAT, INT32, INT64 = ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.INT64
CONTRIB = "com.microsoft"


def write_graph(architecture: Architecture, weight_files: Sequence[Path], path: Path) -> None:
    """Tensors are converted and written one at a time, so this takes far less memory than the model."""
    try:
        graph = _Builder(architecture, weight_files).graph()
        ir.save(ir.Model(graph, ir_version=10), path, external_data="weights.bin")
    except SafetensorError as error:
        raise ModelError(f"The weights in {weight_files[0].parent} are damaged ({error}). Fetch them again.") from None


class _Builder:
    def __init__(self, architecture: Architecture, weight_files: Sequence[Path]) -> None:
        self.model = architecture
        self.tape = ir.tape.Tape()
        self.stored: dict[str, tuple[Path, tuple[int, ...]]] = {}
        for path in weight_files:
            with safe_open(path, framework="np") as file:
                for name in file.keys():  # noqa: SIM118, it is no dict
                    self.stored[name] = path, tuple(file.get_slice(name).get_shape())
        self.unused = {name for name in self.stored if not name.endswith("rotary_emb.inv_freq")}

    def graph(self) -> ir.Graph:
        model, op = self.model, self.tape.op
        cache_shape: list[int | str] = ["rows", model.kv_heads, "room", model.head_size]
        tokens = ir.val("tokens", INT64, ["rows", "new"])
        lengths = [ir.val("last_positions", INT32, ["rows"]), ir.val("longest", INT32, [])]
        first_wanted = ir.val("first_wanted", INT64, [1])
        past = [ir.val(f"past.{n}", FLOAT, cache_shape) for n in range(2 * model.layers)]
        present = [ir.val(f"present.{n}", FLOAT, cache_shape) for n in range(2 * model.layers)]
        table = (model.context, model.head_size // 2)
        cos = self.lazy("cos", table, lambda: np.cos(model.rotary_angles()))
        sin = self.lazy("sin", table, lambda: np.sin(model.rotary_angles()))
        wanted = [first_wanted, self.integers("end", [2**62]), self.integers("position_axis", [1])]

        embedding = "model.embed_tokens"
        x = op("Gather", [self.weight(f"{embedding}.weight", model.vocabulary, model.hidden), tokens])
        for n in range(model.layers):
            layer, pair = f"model.layers.{n}", slice(2 * n, 2 * n + 2)
            normed = self.norm(x, f"{layer}.input_layernorm", model.hidden)
            state = [*past[pair], *lengths, cos, sin]
            x = op("Add", [x, self.attention(normed, f"{layer}.self_attn", state, present[pair])])
            if n == model.layers - 1:  # no position looks at another from here on
                x = op("Slice", [x, *wanted])
            normed = self.norm(x, f"{layer}.post_attention_layernorm", model.hidden)
            x = op("Add", [x, self.feed_forward(normed, f"{layer}.mlp")])
        head = embedding if model.tied and "lm_head.weight" not in self.stored else "lm_head"
        logits = self.linear(self.norm(x, "model.norm", model.hidden), model.hidden, {head: model.vocabulary})
        logits.name, logits.dtype = "logits", FLOAT
        if self.unused:
            raise ModelError(f"The model has a weight that its config.json doesn't explain: {min(self.unused)}.")
        return ir.Graph(
            [tokens, *lengths, first_wanted, *past],
            [logits, *present],
            nodes=self.tape.nodes,
            initializers=self.tape.initializers,
            opset_imports={"": 21, CONTRIB: 1},
            name="decoder",
        )

    def attention(self, x: ir.Value, name: str, state: list[ir.Value], present: list[ir.Value]) -> ir.Value:
        model = self.model
        queries, keys = model.heads * model.head_size, model.kv_heads * model.head_size
        sizes = {f"{name}.q_proj": queries, f"{name}.k_proj": keys, f"{name}.v_proj": keys}
        qkv: list[ir.Value | None]
        if model.normed_heads:
            q, k, v = (self.linear(x, model.hidden, {part: size}) for part, size in sizes.items())
            qkv = [self.norm_heads(q, f"{name}.q_norm"), self.norm_heads(k, f"{name}.k_norm"), v]
        else:
            qkv = [self.linear(x, model.hidden, sizes), None, None]
        mixed = ir.val(f"{name}.mixed")
        attributes = {"num_heads": model.heads, "kv_num_heads": model.kv_heads, "do_rotary": 1}
        self.tape.op_multi_out(
            "GroupQueryAttention", [*qkv, *state], attributes, outputs=[mixed, *present], domain=CONTRIB
        )
        return self.linear(mixed, queries, {f"{name}.o_proj": model.hidden})

    def feed_forward(self, x: ir.Value, name: str) -> ir.Value:
        hidden, wide = self.model.hidden, self.model.intermediate
        gate = self.linear(x, hidden, {f"{name}.gate_proj": wide})
        silu = self.tape.op("QuickGelu", [gate], {"alpha": 1.0}, domain=CONTRIB)
        gated = self.tape.op("Mul", [silu, self.linear(x, hidden, {f"{name}.up_proj": wide})])
        return self.linear(gated, wide, {f"{name}.down_proj": hidden})

    def linear(self, x: ir.Value, width: int, sizes: dict[str, int]) -> ir.Value:
        """One or more projections of `x`, side by side."""
        first, total = next(iter(sizes)), sum(sizes.values())
        matrices = [self.reader(f"{name}.weight", size, width) for name, size in sizes.items()]
        matrix = self.lazy(f"{first}.matrix", (width, total), lambda: np.concatenate([read() for read in matrices]).T)
        y = self.tape.op("MatMul", [x, matrix])
        if first.rpartition(".")[2].removesuffix("_proj") not in self.model.biased:
            return y
        biases = [self.reader(f"{name}.bias", size) for name, size in sizes.items()]
        bias = self.lazy(f"{first}.bias", (total,), lambda: np.concatenate([read() for read in biases]))
        return self.tape.op("Add", [y, bias])

    def norm(self, x: ir.Value, name: str, size: int) -> ir.Value:
        attributes = {"axis": -1, "epsilon": self.model.epsilon}
        return self.tape.op("SimplifiedLayerNormalization", [x, self.weight(f"{name}.weight", size)], attributes)

    def norm_heads(self, x: ir.Value, name: str) -> ir.Value:
        size = self.model.head_size
        heads = self.tape.op("Reshape", [x, self.integers(f"{name}.split", [0, 0, -1, size])])
        return self.tape.op("Reshape", [self.norm(heads, name, size), self.integers(f"{name}.join", [0, 0, -1])])

    def weight(self, name: str, *shape: int) -> ir.Value:
        return self.lazy(name, shape, self.reader(name, *shape))

    def reader(self, name: str, *shape: int) -> Callable[[], NDArray[Any]]:
        path, found = self.stored.get(name, (Path(), None))
        if found != shape:
            raise ModelError(f"config.json calls for {name} with shape {shape}, but the weights have {found}.")
        self.unused.discard(name)

        def read() -> NDArray[Any]:
            with safe_open(path, framework="np") as file:
                tensor: NDArray[Any] = file.get_tensor(name)
            return tensor

        return read

    def lazy(self, name: str, shape: tuple[int, ...], make: Callable[[], NDArray[Any]]) -> ir.Value:
        def tensor() -> ir.Tensor[Any]:
            return ir.Tensor(np.ascontiguousarray(make(), dtype=np.float32))

        return self.tape.initializer(ir.LazyTensor(tensor, FLOAT, ir.Shape(shape), name=name))

    def integers(self, name: str, values: list[int]) -> ir.Value:
        return self.tape.initializer(ir.tensor(values, INT64, name=name))
