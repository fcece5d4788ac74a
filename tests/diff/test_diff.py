import random
from dataclasses import replace

import numpy as np
import onnx
import pytest

from passlens.runtime.diff.structure import diff_models
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.tensor import Tensor
from tests.disguise import disguised
from tests.models import text_model, twins_model


def parse(text, opset=17):
    return text_model(text, opset, domains=["local"])


BASE = """g (float[2,2] x, float[2,2] y) => (float[2,2] z) <float[2] w = {1, 2}> {
    a = Add(x, w)
    b = Relu(a)
    c = Softmax<axis = 0>(b)
    d = Sub(c, y)
    z = Tanh(d)
}"""

CONTROL = """g (float[2] x, bool flag, int64 n) => (float[2] z) {
    one = Constant<value = float {1}>()
    twin = Neg(x)
    other = Neg(x)
    unread = Abs(twin)
    unread_too = Abs(other)
    y = If(flag) <
        then_branch = t () => (float[2] out) { out = Mul(twin, one) },
        else_branch = e () => (float[2] out) { out = LeakyRelu<alpha = 0.5>(other) }>
    z = Loop(n, flag, y) <body = b (int64 i, bool c, float[2] v) => (bool go, float[2] next) {
        go = Identity(c)
        next = Sub(v, twin)
    }>
}"""


def described(a, b):
    return [(change.kind, str(change)) for change in diff_models(a, b).changes]


@pytest.mark.parametrize("text", [BASE, CONTROL])
@pytest.mark.parametrize("seed", range(4))
def test_names_and_node_order_do_not_count(text, seed):
    model = parse(text)
    diff = diff_models(model, disguised(model, seed))
    assert diff.same_structure
    assert {node.id for node in diff.aligned.graph.walk()} == {n.id for n in model.graph.walk()}
    assert 'Input "x" is called' in diff.notes[0]


def test_names_that_moved_to_other_nodes_do_not_mislead():
    text = "g (float[2] x) => (float[2] z) {{ {0} = Relu(x) {1} = Relu({0}) z = Sub({0}, {1}) }}"
    assert described(parse(text.format("p", "q")), parse(text.format("q", "p"))) == []


@pytest.mark.parametrize(
    ("old", "new", "kind", "message"),
    [
        ("axis = 0", "axis = 1", "attribute", 'Softmax "c": axis: 0 -> 1'),
        ("<axis = 0>", "", "attribute", 'Softmax "c": axis: 0 -> -1'),
        ("{1, 2}", "{1, 3}", "weights", 'Add "a": input 1 ("w"): [1.0, 2.0] -> [1.0, 3.0]'),
        ("Relu", "Sigmoid", "operator", 'Relu "b": becomes Sigmoid'),
        (
            "b = Relu(a)\n    c = Softmax<axis = 0>(b)",
            "c = Softmax<axis = 0>(a)",
            "operator",
            'Relu "b": removed',
        ),
        ("float[2,2] y", "float[N,2] y", "interface", 'Input "y": float32[2,2] -> float32[N,2]'),
        ("{1, 2}", "{1, 2}, float u = {3}", "weights", "Initializers that nothing reads: 1 added"),
    ],
)
@pytest.mark.parametrize("rename", [False, True])
def test_one_edit_is_one_change(old, new, kind, message, rename):
    other = parse(BASE.replace(old, new))
    assert described(parse(BASE), disguised(other) if rename else other) == [(kind, message)]


def test_the_trail_goes_on_behind_removed_nodes():
    def stack(layer):
        body = " ".join(layer.format(n=n, m=n + 1) for n in range(6))
        return parse(f"g (float[2] v0) => (float[2] z) {{ {body} z = Neg(v6) }}")

    padded = stack("a{n} = Identity(v{n}) b{n} = Elu(a{n}) c{n} = Abs(b{n}) v{m} = Tanh(c{n})")
    assert diff_models(padded, disguised(stack("v{m} = Elu(v{n})"))).counts == {"operator": 18}


def test_swapped_operands_are_wiring():
    assert described(parse(BASE), parse(BASE.replace("Sub(c, y)", "Sub(y, c)"))) == [
        ("wiring", 'Sub "d": input 0 comes from the input "y", not Softmax "c"'),
        ("wiring", 'Sub "d": input 1 comes from Softmax "c", not the input "y"'),
    ]


def test_opset_and_order_of_inputs():
    swapped = BASE.replace("float[2,2] x, float[2,2] y", "float[2,2] y, float[2,2] x")
    assert described(parse(BASE), parse(swapped, 18)) == [
        ("interface", "The inputs are in another order"),
        ("opset", "Opset: 17 -> 18"),
    ]


def test_a_default_that_is_spelled_out_is_no_change():
    implicit, explicit = BASE.replace("<axis = 0>", ""), BASE.replace("axis = 0", "axis = -1")
    assert described(parse(implicit), parse(explicit)) == []


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("alpha = 0.5", "alpha = 0.25", "attribute"),
        ("float {1}", "float {2}", "weights"),
        ("Sub(v, twin)", "Sub(v, x)", "wiring"),
    ],
)
def test_changes_inside_subgraphs(old, new, kind):
    changes = described(parse(CONTROL), disguised(parse(CONTROL.replace(old, new))))
    assert [found for found, _ in changes] == [kind]


def test_changes_inside_functions():
    text = """g (float[2] x) => (float[2] z) { z = local.F(x) }
    <domain: "local", opset_import: ["" : 17]> F (a) => (b) { b = Elu<alpha = 1.0>(a) }"""
    assert described(parse(text), parse(text.replace("1.0", "2.0"))) == [
        ("function", 'Function "F": Elu "b": alpha: 1.0 -> 2.0')
    ]


def with_weight(model, tensor):
    return replace(model, graph=replace(model.graph, initializers={"w": tensor}))


def test_large_weights_are_summed_up():
    values = np.arange(100, dtype=np.float32)
    values[0] = np.nan
    other = values.copy()
    other[[5, 7]] += [0.5, -2]
    base = parse(BASE)
    [(_, message)] = described(*(with_weight(base, Tensor.of(v)) for v in (values, other)))
    assert message.endswith("2 of 100 values differ, by up to 2")


def test_missing_weights_are_owned_up_to():
    model = parse(BASE)
    missing = replace(model.graph.initializers["w"], unavailable="The data file is missing.")
    diff = diff_models(model, with_weight(model, missing))
    assert diff.same_structure
    assert "missing" in diff.notes[0]


def test_aligned_shares_all_but_the_changed_node():
    model = parse(BASE)
    aligned = diff_models(model, disguised(parse(BASE.replace("axis = 0", "axis = 1")))).aligned
    assert [node.op for node in aligned.graph.nodes if node not in model.graph.nodes] == ["Softmax"]
    assert {node.id for node in aligned.graph.nodes} == {node.id for node in model.graph.nodes}
    assert aligned.graph.initializers["w"] is model.graph.initializers["w"]
    onnx.checker.check_model(aligned.to_proto(), full_check=True)


def test_random_graphs_equal_their_disguise():
    for seed in range(300):
        model = twins_model(random.Random(seed), 25)
        assert described(model, disguised(model, seed)) == [], seed


def test_a_long_chain_with_one_change():
    def chain(odd):
        nodes = tuple(
            Node("Elu", (f"v{at}",), (f"v{at + 1}",), {"alpha": 2.0 if at == odd else 1.0})
            for at in range(3000)
        )
        return Model(Graph("g", nodes, (Value("v0"),), (Value("v3000"),)), {"": 17}, 8)

    assert described(chain(None), disguised(chain(1500))) == [
        ("attribute", 'Elu "v1501": alpha: 1.0 -> 2.0')
    ]


def test_an_attribute_that_a_newer_opset_adds_is_no_change():
    text = "g (float[2] x) => (int64[2] z) { z = Cast<to = 7>(x) }"
    changes = diff_models(parse(text, 13), parse(text, 21)).changes
    assert [change.kind for change in changes] == ["opset"]
