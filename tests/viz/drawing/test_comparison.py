from dataclasses import replace

import numpy as np
import pytest

import passlens
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Tensor
from passlens.viz.drawing.comparison import Comparison
from passlens.viz.drawing.keys import KeyedGraph, node_key
from tests.viz.drawn_models import model_of, with_nodes


def changes(before, after):
    comparison = Comparison(KeyedGraph(before), KeyedGraph(after), ())
    return {
        node.label if (node := comparison.node(key)) else key: change
        for key, change in comparison.changes.items()
    }


@pytest.fixture
def model():
    nodes = [
        Node("Relu", ("x",), ("a",)),
        Node("Identity", ("a",), ("b",)),
        Node("Sub", ("b", "x"), ("c",)),
        Node("Mul", ("c", "w"), ("d",)),
        Node("LeakyRelu", ("d",), ("y",), {"alpha": float("nan")}),
    ]
    return model_of(nodes, weights={"w": [1, 2, 3, 4], "spare": [0]})


def edited(model, at, **fields):
    nodes = list(model.graph.nodes)
    nodes[at] = replace(nodes[at], **fields)
    return with_nodes(model, nodes)


def test_equal_copies_of_nodes_are_kept(model):
    assert changes(model, edited(model, 4, attributes={"alpha": float("nan")})) == {}


def test_the_reader_of_a_removed_node_is_not_itself_changed(model):
    relu, _, sub, *rest = model.graph.nodes
    after = with_nodes(model, [relu, replace(sub, inputs=("a", "x")), *rest])
    assert changes(model, after) == {"b": "removed"}


def test_swapped_operands_change_a_node_although_its_edges_stay(model):
    assert changes(model, edited(model, 2, inputs=("x", "b"))) == {"c": "changed"}


def test_an_attribute_changes_a_node(model):
    assert changes(model, edited(model, 4, attributes={"alpha": 0.5})) == {"y": "changed"}


def test_a_weight_changes_its_reader_and_an_unused_one_has_a_box(model):
    weights = {"w": Tensor.of([1, 2, 3, 5], np.float32)}
    after = replace(model, graph=replace(model.graph, initializers=weights))
    assert changes(model, after) == {"d": "changed", "w:spare": "removed"}


def test_a_change_in_a_branch_changes_its_owner():
    trace = passlens.optimize(passlens.load("sample:cse_subgraph"), passes=["cse"])
    assert changes(trace.original, trace.model) == {"choose": "changed"}


def test_a_constant_sits_in_its_reader():
    constant = Node("Constant", (), ("k",), {"value_float": 2.0})
    reader = Node("Mul", ("x", "k"), ("y",))
    index = KeyedGraph(model_of([constant, reader]))
    comparison = Comparison(index, index, ())
    assert comparison.hosts == {node_key(constant): node_key(reader)}
    assert comparison.keys == ["i:x", node_key(reader), "o:y"]
