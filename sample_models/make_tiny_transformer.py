"""Writes tiny_transformer.onnx: `python -m passlens.sample_models.make_tiny_transformer`.

It is a BERT-style encoder with random weights, in the form that a tracing exporter leaves at opset
14: every literal is a Constant node, every size is read from a Shape at run time, and
LayerNormalization, Gelu and attention are spelled out.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from passlens.sample_models import FOLDER

VOCABULARY, POSITIONS, WIDTH, HEADS, LAYERS = 100, 512, 32, 4, 2


class Exporter:
    """Collects nodes, named after the module that they belong to, as exporters name them."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.used: Counter[str] = Counter()
        self.rng = np.random.default_rng(0)

    def node(self, scope: str, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node and return its output. An input that is not a name becomes a Constant."""
        names = [x if isinstance(x, str) else self.constant(scope, x) for x in inputs]
        stem = f"{scope}/{op_type}"
        name = f"{stem}_{self.used[stem]}" if self.used[stem] else stem
        self.used[stem] += 1
        output = f"{name}_output_0"
        self.nodes.append(helper.make_node(op_type, names, [output], name, **attributes))
        return output

    def constant(self, scope: str, value: Any) -> str:
        array = np.asarray(value, np.float32 if isinstance(value, float) else np.int64)
        return self.node(scope, "Constant", value=numpy_helper.from_array(array))

    def weight(self, scope: str, name: str, *shape: int, mean: float = 0.0) -> str:
        name = f"{scope[1:].replace('/', '.')}.{name}"
        values = self.rng.normal(mean, 0.15, shape).astype(np.float32)
        self.weights.append(numpy_helper.from_array(values, name))
        return name

    def size(self, scope: str, x: str, axis: int) -> str:
        """The size of one axis, as a tensor of one element."""
        size = self.node(scope, "Gather", self.node(scope, "Shape", x), axis, axis=0)
        return self.node(scope, "Unsqueeze", size, [0])

    def view(self, scope: str, x: str, *tail: int) -> str:
        """`x.view(x.size(0), x.size(1), *tail)`"""
        sizes = [self.size(scope, x, 0), self.size(scope, x, 1), *([size] for size in tail)]
        return self.node(scope, "Reshape", x, self.node(scope, "Concat", *sizes, axis=0))

    def linear(self, scope: str, x: str, into: int = WIDTH, out: int = WIDTH) -> str:
        product = self.node(scope, "MatMul", x, self.weight(scope, "weight", into, out))
        return self.node(scope, "Add", self.weight(scope, "bias", out), product)

    def layer_norm(self, scope: str, x: str) -> str:
        centred = self.node(scope, "Sub", x, self.node(scope, "ReduceMean", x, axes=[-1]))
        variance = self.node(scope, "ReduceMean", self.node(scope, "Pow", centred, 2.0), axes=[-1])
        spread = self.node(scope, "Sqrt", self.node(scope, "Add", variance, 1e-5))
        normal = self.node(scope, "Div", centred, spread)
        scaled = self.node(scope, "Mul", normal, self.weight(scope, "weight", WIDTH, mean=1.0))
        return self.node(scope, "Add", scaled, self.weight(scope, "bias", WIDTH))

    def gelu(self, scope: str, x: str) -> str:
        erf = self.node(scope, "Erf", self.node(scope, "Div", x, 2**0.5))
        doubled = self.node(scope, "Mul", x, self.node(scope, "Add", erf, 1.0))
        return self.node(scope, "Mul", doubled, 0.5)

    def embeddings(self, scope: str, ids: str) -> str:
        words = self.node(scope, "Gather", self.weight(scope, "words", VOCABULARY, WIDTH), ids)
        table = self.weight(scope, "positions", POSITIONS, WIDTH)
        positions = self.node(scope, "Slice", table, [0], self.size(scope, ids, 1), [0], [1])
        return self.layer_norm(f"{scope}/norm", self.node(scope, "Add", words, positions))

    def additive_mask(self, scope: str, mask: str) -> str:
        """1 and 0 for each token -> 0 and a large negative number, to add to the scores."""
        mask = self.node(scope, "Unsqueeze", self.node(scope, "Unsqueeze", mask, [1]), [2])
        hidden = self.node(scope, "Sub", 1.0, self.node(scope, "Cast", mask, to=TensorProto.FLOAT))
        return self.node(scope, "Mul", hidden, float(np.finfo(np.float32).min))

    def attention(self, scope: str, x: str, mask: str) -> str:
        def heads(name: str, perm: list[int]) -> str:
            split = self.view(scope, self.linear(f"{scope}/{name}", x), HEADS, WIDTH // HEADS)
            return self.node(scope, "Transpose", split, perm=perm)

        query, key = heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1])
        value = heads("value", [0, 2, 1, 3])
        scores = self.node(scope, "MatMul", query, key)
        scores = self.node(scope, "Div", scores, (WIDTH / HEADS) ** 0.5)
        weights = self.node(scope, "Softmax", self.node(scope, "Add", scores, mask), axis=-1)
        mixed = self.node(scope, "MatMul", weights, value)
        merged = self.view(scope, self.node(scope, "Transpose", mixed, perm=[0, 2, 1, 3]), WIDTH)
        return self.linear(f"{scope}/output", merged)

    def feed_forward(self, scope: str, x: str) -> str:
        wide = self.gelu(f"{scope}/gelu", self.linear(f"{scope}/up", x, out=4 * WIDTH))
        return self.linear(f"{scope}/down", wide, into=4 * WIDTH)

    def layer(self, scope: str, x: str, mask: str) -> str:
        x = self.node(scope, "Add", self.attention(f"{scope}/attention", x, mask), x)
        x = self.layer_norm(f"{scope}/norm1", x)
        x = self.node(scope, "Add", self.feed_forward(f"{scope}/feed_forward", x), x)
        return self.layer_norm(f"{scope}/norm2", x)


def build() -> onnx.ModelProto:
    exporter = Exporter()
    x = exporter.embeddings("/embeddings", "input_ids")
    mask = exporter.additive_mask("/mask", "attention_mask")
    for index in range(LAYERS):
        x = exporter.layer(f"/layer.{index}", x, mask)
    exporter.nodes[-1].output[0] = "hidden_state"

    tokens = ["batch", "sequence"]
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, tokens)
        for name in ("input_ids", "attention_mask")
    ]
    output = helper.make_tensor_value_info("hidden_state", TensorProto.FLOAT, [*tokens, WIDTH])
    graph = helper.make_graph(
        exporter.nodes, "tiny_transformer", inputs, [output], exporter.weights
    )
    opsets = [helper.make_opsetid("", 14)]
    return helper.make_model(graph, ir_version=7, opset_imports=opsets, producer_name="passlens")


def main() -> None:
    model = build()
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, FOLDER / "tiny_transformer.onnx")


if __name__ == "__main__":
    main()
