"""Write a decoder as an ONNX graph, straight from its safetensors.

One pass takes any tokens of any sequences. Inputs: `tokens`, `positions` and `homes` (the rows that their keys and
values go to), the indices of the `wanted` tokens, `past.N` for each layer's keys and values, and the layout from
attention.py. Outputs: `logits` [wanted, vocabulary], and `present.N`, which is `past.N` written in place.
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
from llmlab.backends.local.attention import KINDS
from llmlab.errors import ModelError

FLOAT, INT64 = ir.DataType.FLOAT, ir.DataType.INT64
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
        self.inputs: dict[str, ir.Value] = {}
        self.constants: dict[str, ir.Value] = {}
        self.present: list[ir.Value] = []
        table = (architecture.context, architecture.head_size // 2)
        self.cos = self.lazy("cos", table, lambda: np.cos(architecture.rotary_angles()))
        self.sin = self.lazy("sin", table, lambda: np.sin(architecture.rotary_angles()))

    def graph(self) -> ir.Graph:
        model, op = self.model, self.tape.op
        embedding = "model.embed_tokens"
        x = op("Cast", [op("Gather", [self.table(f"{embedding}.weight"), self.input("tokens", 1)])], {"to": FLOAT})
        for n in range(model.layers):
            layer = f"model.layers.{n}"
            normed = self.norm(x, f"{layer}.input_layernorm", model.hidden)
            x = op("Add", [x, self.attention(normed, f"{layer}.self_attn")])
            if n == model.layers - 1:  # no position looks at another from here on
                x = op("Gather", [x, self.input("wanted", 1)])
            normed = self.norm(x, f"{layer}.post_attention_layernorm", model.hidden)
            x = op("Add", [x, self.feed_forward(normed, f"{layer}.mlp")])
        head = embedding if model.tied and "lm_head.weight" not in self.stored else "lm_head"
        logits = self.linear(self.norm(x, "model.norm", model.hidden), model.hidden, head, model.vocabulary)
        logits.name, logits.dtype = "logits", FLOAT
        if self.unused:
            raise ModelError(f"The model has a weight that its config.json doesn't explain: {min(self.unused)}.")
        return ir.Graph(
            list(self.inputs.values()),
            [logits, *self.present],
            nodes=self.tape.nodes,
            initializers=self.tape.initializers,
            opset_imports={"": 21, CONTRIB: 1},
            name="decoder",
        )

    def attention(self, x: ir.Value, name: str) -> ir.Value:
        model = self.model
        queries = self.rotated(x, name, "q", model.heads)
        keys = self.cached(self.rotated(x, name, "k", model.kv_heads))
        values = self.linear(x, model.hidden, f"{name}.v_proj", model.kv_heads * model.head_size)
        values = self.cached(self.reshape(values, -1, model.head_size))
        products = [self.product(kind, queries, keys, values) for kind in KINDS]
        width = model.heads * model.head_size
        return self.linear(self.reshape(self.joined(products), -1, width), width, f"{name}.o_proj", model.hidden)

    def rotated(self, x: ir.Value, name: str, part: str, heads: int) -> ir.Value:
        """Queries or keys, with a row for each token and head."""
        size = self.model.head_size
        y = self.linear(x, self.model.hidden, f"{name}.{part}_proj", heads * size)
        if self.model.normed_heads:
            y = self.norm(self.reshape(y, -1, size), f"{name}.{part}_norm", size)
        inputs = [self.reshape(y, -1, 1, heads * size), self.input("positions", 2), self.cos, self.sin]
        return self.reshape(self.tape.op("RotaryEmbedding", inputs, domain=CONTRIB), -1, size)

    def cached(self, rows: ir.Value) -> ir.Value:
        """All the keys or values of a layer, with these added."""
        number = len(self.present)
        present = self.tape.op("ScatterND", [self.input(f"past.{number}", 2, FLOAT), self.input("homes", 2), rows])
        present.name, present.dtype = f"present.{number}", FLOAT
        self.present.append(present)
        return present

    def product(self, kind: str, queries: ir.Value, keys: ir.Value, values: ir.Value) -> list[ir.Value]:
        """Attention within each tile of one kind. Gives rows of mixed values, with their top scores and top shares."""
        op, size, slots = self.tape.op, self.model.head_size, self.input(f"{kind}.keys", 3)
        factors = [op("Gather", [queries, self.input(f"{kind}.queries", 3)]), op("Gather", [keys, slots])]
        scores = op("FusedMatMul", factors, {"transB": 1, "alpha": size**-0.5}, domain=CONTRIB)
        if kind != "whole":
            scores = op("Add", [scores, self.input(f"{kind}.mask", 4, FLOAT)])
        shares = op("Softmax", [scores])
        mixed = self.reshape(op("MatMul", [shares, op("Gather", [values, slots])]), -1, size)
        return [mixed, *(self.reshape(op("ReduceMax", [x, self.constant([-1])]), -1) for x in (scores, shares))]

    def joined(self, products: list[list[ir.Value]]) -> ir.Value:
        """A block weighs the sum of exp(score) over its keys, which is exp(top score) / top share.

        Log, ReduceSum and a product of one row would be shorter, but their rounding depends on a tensor's shape.
        """
        op, results = self.tape.op, self.input("results", 4)
        mixed, top_scores, top_shares = zip(*products, strict=True)

        def pick(parts: Sequence[ir.Value], rows: ir.Value) -> ir.Value:
            return op("Gather", [op("Concat", parts, {"axis": 0}), rows])

        # A block that a token lacks points at the last entry.
        weights = op("Softmax", [pick([*top_scores, self.constant([-np.inf], FLOAT)], results)])
        weights = op("Div", [weights, pick([*top_shares, self.constant([1], FLOAT)], results)])
        weights = op("Slice", [weights, self.constant([0]), self.input("blocks", 1), self.constant([-1])])
        total = op("Gather", [op("CumSum", [weights, self.constant([-1])]), self.constant([-1])], {"axis": -1})
        twice = op("Concat", [op("Div", [weights, total])] * 2, {"axis": 2})
        both = op("MatMul", [twice, pick(mixed, self.input("values", 3))])
        return op("Gather", [both, self.constant([0])], {"axis": 2})

    def feed_forward(self, x: ir.Value, name: str) -> ir.Value:
        hidden, wide = self.model.hidden, self.model.intermediate
        gate = self.linear(x, hidden, f"{name}.gate_proj", wide)
        silu = self.tape.op("QuickGelu", [gate], {"alpha": 1.0}, domain=CONTRIB)
        gated = self.tape.op("Mul", [silu, self.linear(x, hidden, f"{name}.up_proj", wide)])
        return self.linear(gated, wide, f"{name}.down_proj", hidden)

    def linear(self, x: ir.Value, width: int, name: str, size: int) -> ir.Value:
        read = self.reader(f"{name}.weight", size, width)
        y = self.tape.op("MatMul", [x, self.lazy(f"{name}.matrix", (width, size), lambda: read().T)])
        if name.rpartition(".")[2].removesuffix("_proj") not in self.model.biased:
            return y
        return self.tape.op("Add", [y, self.weight(f"{name}.bias", size)])

    def norm(self, x: ir.Value, name: str, size: int) -> ir.Value:
        attributes = {"axis": -1, "epsilon": self.model.epsilon}
        return self.tape.op("SimplifiedLayerNormalization", [x, self.weight(f"{name}.weight", size)], attributes)

    def reshape(self, x: ir.Value, *shape: int) -> ir.Value:
        return self.tape.op("Reshape", [x, self.constant(shape)])

    def input(self, name: str, rank: int, dtype: ir.DataType = INT64) -> ir.Value:
        return self.inputs.setdefault(name, ir.val(name, dtype, [None] * rank))

    def weight(self, name: str, *shape: int) -> ir.Value:
        return self.lazy(name, shape, self.reader(name, *shape))

    def table(self, name: str) -> ir.Value:
        """The embedding is only looked up, so it can stay as small as it was stored."""
        shape = self.model.vocabulary, self.model.hidden
        read = self.reader(name, *shape)
        return self.lazy(name, shape, read, ir.DataType.from_numpy(read().dtype))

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

    def lazy(
        self, name: str, shape: tuple[int, ...], make: Callable[[], NDArray[Any]], dtype: ir.DataType = FLOAT
    ) -> ir.Value:
        def tensor() -> ir.Tensor[Any]:
            return ir.Tensor(np.ascontiguousarray(make(), dtype=dtype.numpy()))

        return self.tape.initializer(ir.LazyTensor(tensor, dtype, ir.Shape(shape), name=name))

    def constant(self, values: Sequence[float], dtype: ir.DataType = INT64) -> ir.Value:
        name = f"{dtype} {list(values)}"
        if name not in self.constants:
            self.constants[name] = self.tape.initializer(ir.tensor(list(values), dtype, name=name))
        return self.constants[name]
