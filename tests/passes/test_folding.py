"""What folding does to the size of the file and to memory, which needs real weights."""

import numpy as np

import passlens
from passlens import Node
from passlens.runtime.graph.model import Graph, Model, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import TensorType

WEIGHT = np.random.default_rng(0).normal(size=(400, 300)).astype(np.float32)


def fold(nodes, level=None, **weights):
    """Each node's result goes into a Sum with an input."""
    total = Node("Sum", ("x", *(node.outputs[0] for node in nodes)), ("y",))
    tensors = {name: w if isinstance(w, Tensor) else Tensor.of(w) for name, w in weights.items()}
    values = (Value("x", TensorType(1)),), (Value("y", TensorType(1)),)
    model = Model(Graph("g", (*nodes, total), *values, tensors), {"": 18}, 10)
    return (
        passlens.optimize(model, level)
        if level
        else passlens.optimize(model, passes=["fold_constants"])
    )


def reasons(trace):
    return " ".join(miss.reason for step in trace.steps for miss in step.refusals)


def test_a_folded_transpose_is_a_view():
    folded = fold([Node("Transpose", ("w",), ("t",))], w=WEIGHT).model.graph.initializers
    assert list(folded) == ["t"]
    assert np.shares_memory(folded["t"].array, WEIGHT)
    np.testing.assert_array_equal(folded["t"].array, WEIGHT.T)


def test_a_tied_weight_stays_tied():
    trace = fold([Node("Transpose", ("w",), ("t",)), Node("Add", ("x", "w"), ("u",))], w=WEIGHT[:9])
    assert trace.model is trace.original
    assert "store its 10.5 KB twice" in reasons(trace)


def test_a_weight_that_is_only_cut_up_is_folded():
    nodes = [Node("Slice", ("w", "a", "b"), ("p",)), Node("Slice", ("w", "b", "c"), ("q",))]
    bounds = {"a": np.array([0]), "b": np.array([200]), "c": np.array([400])}
    weight = np.tile(WEIGHT, 8)
    assert set(fold(nodes, w=weight, **bounds).model.graph.initializers) == {"p", "q"}


def test_narrow_weights_stay_narrow():
    cast = [Node("Cast", ("w",), ("f",), {"to": 1})]
    assert "undo the quantization" in reasons(fold(cast, w=WEIGHT[0].astype(np.int8)))
    assert "would add" in reasons(fold(cast, w=np.tile(WEIGHT, 2).astype(np.float16)))


def test_many_modest_folds_do_not_add_up():
    fills = [
        Node("ConstantOfShape", ("s",), (f"f{at}",), {"value": Tensor.of([at], np.float32)})
        for at in range(100)
    ]
    result = fold(fills, "all", s=np.array([128, 128])).model
    assert 2**19 < result.to_proto().ByteSize() < 2**20 + 2**14


def test_missing_weights_are_neither_folded_nor_merged():
    missing = Tensor(1, (2, 2), bytes, unavailable="The weights file is missing.")
    trace = fold(
        [Node("Neg", ("v",), ("p",)), Node("Neg", ("w",), ("q",))], "all", v=missing, w=missing
    )
    assert trace.model is trace.original
    assert "is missing" in reasons(trace)


def test_weights_that_differ_only_at_the_end_stay_apart():
    other = WEIGHT.copy()
    other[-1, -1] += 1
    nodes = [Node("Add", ("x", name), (f"{name}x",)) for name in "abc"]
    result = fold(nodes, "basic", a=WEIGHT, b=other, c=WEIGHT.copy()).model
    assert set(result.graph.initializers) == {"a", "b"}
