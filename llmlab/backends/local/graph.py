"""Write a decoder as an ONNX graph, straight from its safetensors.

One pass takes any tokens of any sequences. Inputs: `tokens`, `positions` and `homes` (the rows that their keys and
values go to), the indices of the `wanted` tokens, `past.N` for each layer's keys and values, and the layout from
attention.py. Outputs: `logits` [wanted, vocabulary], and `present.N`, which is `past.N` written in place.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes  # noqa: F401, it teaches NumPy bfloat16
import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from safetensors import SafetensorError, safe_open

from llmlab.backends.local.architecture import Architecture
from llmlab.backends.local.attention import KINDS
from llmlab.errors import ModelError

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
CONTRIB = "com.microsoft"
WEIGHTS = "weights.bin"
ALIGNMENT = 2**16  # so that every system can map a tensor from the file; smaller ones stay in the graph


def write_graph(architecture: Architecture, weight_files: Sequence[Path], path: Path) -> None:
    """Tensors are converted and written one at a time, so this takes far less memory than the model."""
    try:
        with path.with_name(WEIGHTS).open("wb") as weights:
            path.write_bytes(_Builder(architecture, weight_files, weights).build())
    except SafetensorError as error:
        raise ModelError(f"The weights in {weight_files[0].parent} are damaged ({error}). Fetch them again.") from None


class _Builder:
    """A value in the graph is known by its name."""

    def __init__(self, architecture: Architecture, weight_files: Sequence[Path], weights: BinaryIO) -> None:
        self.model, self.weights = architecture, weights
        self.stored: dict[str, tuple[Path, tuple[int, ...]]] = {}
        for path in weight_files:
            with safe_open(path, framework="np") as file:
                for name in file.keys():  # noqa: SIM118, it is no dict
                    self.stored[name] = path, tuple(file.get_slice(name).get_shape())
        self.unused = {name for name in self.stored if not name.endswith("rotary_emb.inv_freq")}
        self.nodes: list[NodeProto] = []
        self.inputs: dict[str, ValueInfoProto] = {}
        self.outputs: list[ValueInfoProto] = []
        self.tensors: dict[str, TensorProto] = {}

    def build(self) -> bytes:
        model, op = self.model, self.op
        self.tensor("cos", np.cos(model.rotary_angles()))
        self.tensor("sin", np.sin(model.rotary_angles()))
        # The embedding is only looked up, so it stays as small as it was stored.
        embedding = "model.embed_tokens"
        table = self.tensor(embedding, self.read(f"{embedding}.weight", model.vocabulary, model.hidden))
        x = op("Cast", op("Gather", table, self.input("tokens", 1)), to=FLOAT)
        for n in range(model.layers):
            layer = f"model.layers.{n}"
            normed = self.norm(x, f"{layer}.input_layernorm", model.hidden)
            x = op("Add", x, self.attention(normed, f"{layer}.self_attn"))
            if n == model.layers - 1:  # no position looks at another from here on
                x = op("Gather", x, self.input("wanted", 1))
            normed = self.norm(x, f"{layer}.post_attention_layernorm", model.hidden)
            x = op("Add", x, self.feed_forward(normed, f"{layer}.mlp"))
        head = embedding if model.tied and "lm_head.weight" not in self.stored else "lm_head"
        self.linear(self.norm(x, "model.norm", model.hidden), model.hidden, head, model.vocabulary)
        self.output("logits")
        if self.unused:
            raise ModelError(f"The model has a weight that its config.json doesn't explain: {min(self.unused)}.")
        graph = helper.make_graph(
            self.nodes, "decoder", [*self.inputs.values()], self.outputs, [*self.tensors.values()]
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB, 1)]
        return bytes(helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString())

    def attention(self, x: str, name: str) -> str:
        model = self.model
        queries = self.rotated(x, name, "q", model.heads)
        keys = self.cached(self.rotated(x, name, "k", model.kv_heads))
        values = self.linear(x, model.hidden, f"{name}.v_proj", model.kv_heads * model.head_size)
        values = self.cached(self.reshape(values, -1, model.head_size))
        products = [self.product(kind, queries, keys, values) for kind in KINDS]
        width = model.heads * model.head_size
        return self.linear(self.reshape(self.joined(products), -1, width), width, f"{name}.o_proj", model.hidden)

    def rotated(self, x: str, name: str, part: str, heads: int) -> str:
        """Queries or keys, with a row for each token and head."""
        size = self.model.head_size
        y = self.linear(x, self.model.hidden, f"{name}.{part}_proj", heads * size)
        if self.model.normed_heads:
            y = self.norm(self.reshape(y, -1, size), f"{name}.{part}_norm", size)
        y = self.reshape(y, -1, 1, heads * size)
        y = self.op("RotaryEmbedding", y, self.input("positions", 2), "cos", "sin", domain=CONTRIB)
        return self.reshape(y, -1, size)

    def cached(self, rows: str) -> str:
        """All the keys or values of a layer, with these added."""
        number = len(self.outputs)
        self.op("ScatterND", self.input(f"past.{number}", 2, FLOAT), self.input("homes", 2), rows)
        return self.output(f"present.{number}")

    def product(self, kind: str, queries: str, keys: str, values: str) -> list[str]:
        """Attention within each tile of one kind. Gives rows of mixed values, with their top scores and top shares."""
        op, size, slots = self.op, self.model.head_size, self.input(f"{kind}.keys", 3)
        factors = op("Gather", queries, self.input(f"{kind}.queries", 3)), op("Gather", keys, slots)
        scores = op("FusedMatMul", *factors, transB=1, alpha=size**-0.5, domain=CONTRIB)
        if kind != "whole":
            scores = op("Add", scores, self.input(f"{kind}.mask", 4, FLOAT))
        shares = op("Softmax", scores)
        mixed = self.reshape(op("MatMul", shares, op("Gather", values, slots)), -1, size)
        top_scores, top_shares = (op("ReduceMax", x, self.integers(-1)) for x in (scores, shares))
        return [mixed, self.reshape(top_scores, -1), self.reshape(top_shares, -1, 1)]

    def joined(self, products: list[list[str]]) -> str:
        """A block weighs the sum of exp(score) over its keys, which is exp(top score) / top share.

        Log and ReduceSum would be shorter, but their rounding may depend on a tensor's shape.
        """
        op, results, first, last = self.op, self.input("results", 2), self.integers(0), self.integers(-1)
        mixed, top_scores, top_shares = zip(*products, strict=True)
        # A block that a token lacks points at the last result, and this score gives it no weight.
        top_scores += (self.tensor("no score", np.array([-np.inf], np.float32)),)
        values, scores, shares = (op("Concat", *parts, axis=0) for parts in (mixed, top_scores, top_shares))
        weights = op("Softmax", op("Gather", scores, self.input("padded_results", 3)))
        weights = op("Slice", weights, first, self.input("blocks", 1), last)
        weights = op("Div", op("Transpose", weights, perm=[2, 1, 0]), op("Gather", shares, results))

        def summed(by_block: str) -> str:
            return op("Gather", op("CumSum", by_block, first), last)

        return summed(op("Mul", op("Gather", values, results), op("Div", weights, summed(weights))))

    def feed_forward(self, x: str, name: str) -> str:
        hidden, wide = self.model.hidden, self.model.intermediate
        silu = self.op("QuickGelu", self.linear(x, hidden, f"{name}.gate_proj", wide), alpha=1.0, domain=CONTRIB)
        gated = self.op("Mul", silu, self.linear(x, hidden, f"{name}.up_proj", wide))
        return self.linear(gated, wide, f"{name}.down_proj", hidden)

    def linear(self, x: str, width: int, name: str, size: int) -> str:
        matrix = np.ascontiguousarray(self.read(f"{name}.weight", size, width).T, np.float32)
        y = self.op("MatMul", x, self.tensor(f"{name}.matrix", matrix))
        if name.rpartition(".")[2].removesuffix("_proj") not in self.model.biased:
            return y
        return self.op("Add", y, self.vector(f"{name}.bias", size))

    def norm(self, x: str, name: str, size: int) -> str:
        scale = self.vector(f"{name}.weight", size)
        return self.op("SimplifiedLayerNormalization", x, scale, axis=-1, epsilon=self.model.epsilon)

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.integers(*shape))

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}.{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def input(self, name: str, rank: int, kind: int = INT64) -> str:
        self.inputs[name] = helper.make_tensor_value_info(name, kind, [None] * rank)
        return name

    def output(self, name: str) -> str:
        """Makes the last node's result one of the graph's."""
        self.nodes[-1].output[0] = name
        self.outputs.append(helper.make_tensor_value_info(name, FLOAT, [None, None]))
        return name

    def read(self, name: str, *shape: int) -> NDArray[Any]:
        path, found = self.stored.get(name, (Path(), None))
        if found != shape:
            raise ModelError(f"config.json calls for {name} with shape {shape}, but the weights have {found}.")
        self.unused.discard(name)
        with safe_open(path, framework="np") as file:
            tensor: NDArray[Any] = file.get_tensor(name)
        return tensor

    def vector(self, name: str, size: int) -> str:
        return self.tensor(name, self.read(name, size).astype(np.float32))

    def integers(self, *values: int) -> str:
        return self.tensor(str(values), np.array(values, np.int64))

    def tensor(self, name: str, array: NDArray[Any]) -> str:
        if array.nbytes < ALIGNMENT:
            self.tensors[name] = numpy_helper.from_array(array, name)
            return name
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.tensors[name] = TensorProto(name=name, dims=array.shape, data_type=kind, data_location="EXTERNAL")
        for key, value in {"location": WEIGHTS, "offset": self.weights.tell(), "length": array.nbytes}.items():
            self.tensors[name].external_data.add(key=key, value=str(value))
        self.weights.writelines([array.view(np.uint8).data, bytes(-array.nbytes % ALIGNMENT)])
        return name
