import random
from dataclasses import replace

import numpy as np
import pytest

from passlens import find_blocks
from passlens.runtime.graph.model import Graph, Node
from passlens.viz.model_summary import block_rows, summarize
from tests.stacks import Stack, anonymous, transformer


def ids(block):
    return [{node.id for node in nodes} for nodes in block.instances]


@pytest.mark.parametrize("layers", [2, 3, 6, 31])
def test_the_layers_are_found_whole_without_names_or_order(layers):
    model = transformer(layers)
    expected = [
        {node.id for node in model.graph.nodes if f"/layer.{at}/" in node.name}
        for at in range(layers)
    ]
    for seed in range(3):
        (block,) = find_blocks(anonymous(model, seed))
        assert ids(block) == expected
        assert block.differences == [""] * layers


@pytest.mark.parametrize("at", [0, 3, 5])
@pytest.mark.parametrize(
    ("activation", "how"),
    [
        (lambda s, x: s("Gelu", x), "has 1 Gelu in place of 2 Mul, 1 Add, 1 Div and 1 Erf"),
        (lambda s, x: s("Relu", s.gelu(x)), "adds 1 Relu"),
        (lambda s, x: s.gelu(x, np.ones(4)), "has Div weight float32[4], not float32[]"),
    ],
)
def test_an_instance_that_differs_is_marked_with_how(at, activation, how):
    (block,) = find_blocks(anonymous(transformer(6, {at: activation})))
    assert block.differences == [how if layer == at else "" for layer in range(6)]


def test_blocks_within_blocks():
    stack, x = Stack(), "x"
    for _ in range(3):
        x = stack("MaxPool", stack("Pad", stack("Abs", stack("Cast", stack("Neg", x)))))
        for _ in range(4):
            x = stack("Add", x, stack.linear(stack("Relu", stack.linear(x))))
    (block,) = summarize(anonymous(stack.model(["x"], x)))["blocks"]
    assert (block["count"], block["nodes"], block["covers"]) == (3, 21, 63)
    assert [row[0] for row in block_rows([block])] == ["3 × 21 nodes", "· 4 × 4 nodes"]


def test_both_towers_are_found_and_the_larger_comes_first():
    stack, left, right = Stack(), "a", "b"
    for _ in range(3):
        left = stack.layer(left, "mask")
    for _ in range(5):
        right = stack.layer(right, "mask")
    model = stack.model(["a", "b", "mask"], stack("Mul", left, right))
    assert [block.count for block in find_blocks(anonymous(model))] == [5, 3]


def test_a_subgraph_is_searched():
    model = transformer(4)
    branch = Graph(nodes=model.graph.nodes, outputs=model.graph.outputs)
    choice = Node("If", ("c",), ("y",), {"then_branch": branch})
    (block,) = find_blocks(replace(model, graph=replace(model.graph, nodes=(choice,))))
    assert (block.count, block.scope) == (4, ((choice.id, "then_branch"),))


def test_a_graph_without_repeats_has_no_blocks():
    stack, x = Stack(), "x"
    for at in range(60):
        x = stack(f"Op{at}", x)
    assert find_blocks(stack.model(["x"], x)) == []
    assert find_blocks(Stack().model(["x"], "x")) == []


def test_in_any_graph_even_with_cycles_no_node_is_in_two_instances():
    found = 0
    for seed in range(150):
        rng, stack, values = random.Random(seed), Stack(), ["x"]
        ops = rng.choices("ABCD", k=rng.randint(1, 7))
        for at in range(rng.randint(1, 70)):
            op = ops[at % len(ops)] if rng.random() < 0.9 else rng.choice(["Shape", "E"])
            others = rng.choices([*values[-6:], "undefined", "/A_9_out"], k=rng.random() < 0.2)
            values.append(stack(op, values[-1], *others))
        blocks = find_blocks(stack.model(["x"], values[-1]))
        members = [node.id for block in blocks for nodes in block.instances for node in nodes]
        assert len(members) == len(set(members))
        assert all(block.count > 1 and all(block.instances) for block in blocks)
        found += len(blocks)
    assert found > 50


def residual_blocks(*sizes):
    """A negative size stands for a block that opens a stage, with a product on its shortcut."""
    stack, x = Stack(), "x"
    for size in sizes:
        y = x
        for _ in range(3):
            y = stack("Relu", stack("MatMul", y, stack.weight(np.eye(abs(size)))))
        x = stack("Add", y, stack.linear(x) if size < 0 else x)
    return anonymous(stack.model(["x"], x))


@pytest.mark.parametrize(
    ("sizes", "stages", "marked"),
    [
        ((5, 5, -6, 6, -7, 7, 7), [(2, "5,5"), (2, "6,6"), (3, "7,7")], [2, 4]),
        ((5, 5, 5, 6, 6), [(3, "5,5"), (2, "6,6")], []),
        ((5, 5, 5, 5, 6), [(5, "5,5")], [4]),
        ((6, 5, 5, 6, 5), [(5, "5,5")], [0, 3]),
        ((5, 5, 6, 6, 5), [(5, "5,5")], [2, 3]),
        ((5, 6, 7, 8), [(4, "5,5")], [1, 2, 3]),
    ],
)
def test_a_lasting_change_of_size_is_a_stage_and_any_other_a_difference(sizes, stages, marked):
    (block,) = find_blocks(residual_blocks(*sizes))
    found = [(len(stage.numbers), stage.largest_weight) for stage in block.stages]
    assert found == [(count, f"MatMul weight float32[{shape}]") for count, shape in stages]
    assert [at for at, how in enumerate(block.differences) if how] == marked


def test_a_layer_starts_where_all_copies_are_whole_even_if_a_longer_residual_starts_elsewhere():
    def deep(stack, x):
        for op in random.Random(0).choices(["Sin", "Cos", "Tanh", "Erf", "Relu"], k=45):
            x = stack("Add", x, stack.linear(stack(op, stack.linear(x))))
        return x

    model = transformer(4, dict.fromkeys(range(4), deep))
    (block,) = find_blocks(model)
    assert ids(block)[0] == {node.id for node in model.graph.nodes if "/layer.0/" in node.name}
