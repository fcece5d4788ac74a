import gc
import weakref

import numpy as np
import onnx
import pytest

import passlens
from passlens import GraphBuilder, InferenceSession, PasslensError
from passlens.runtime.formats.text import print_model
from passlens.runtime.graph.type_text import parse_type
from tests.oracle import run_onnxruntime

X = np.arange(1, 7, dtype=np.float32).reshape(3, 2)
PRODUCT = [[18, 24, 30], [38, 52, 66], [58, 80, 102]]


def gemm(shape=(3, 2), weights=None):
    graph = GraphBuilder(opset=18)
    x = graph.input("X", "float32", shape)
    y = graph.initializer("Y", X.reshape(2, 3) if weights is None else weights)
    return graph, graph.node("Gemm", x, y, alpha=2)


def run(model, **feeds):
    onnx.checker.check_model(model.to_proto(), full_check=True)
    results = InferenceSession(model).run(None, feeds)
    for ours, theirs in zip(results, run_onnxruntime(model, feeds), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    return results[0].tolist()


def test_gemm():
    graph, product = gemm()
    graph.output(product)
    model = graph.build()
    assert model.opset == 18
    assert str(model.graph.outputs[0].type) == "float32[3,3]"
    assert run(model, X=X) == PRODUCT


def test_clip_omits_its_minimum_and_the_constant_becomes_an_initializer():
    graph, product = gemm()
    cap = graph.node("Constant", value=np.array(60, np.float32), outputs="max")
    graph.output(graph.node("Clip", product, None, cap))
    model = graph.build()
    clipped = [[18, 24, 30], [38, 52, 60], [58, 60, 60]]
    assert run(model, X=X) == clipped

    optimized = passlens.optimize(model, level="basic").model
    assert optimized.op_counts() == {"Gemm": 1, "Clip": 1}
    assert optimized.graph.initializers["max"].array == 60
    assert run(optimized, X=X) == clipped


def test_a_symbolic_name_survives_saving(tmp_path):
    graph, product = gemm(["multiple_of_3", 2])
    graph.output(product)
    graph.build().save(tmp_path / "gemm.onnx")
    model = passlens.load(tmp_path / "gemm.onnx")
    assert model.graph.inputs[0].type.shape == ("multiple_of_3", 2)
    assert run(model, X=X) == PRODUCT


def test_the_callers_array_is_shared_and_then_released():
    weights = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
    alive = weakref.ref(weights)
    graph, product = gemm(weights=weights)
    graph.output(product)
    model = graph.build()
    session = InferenceSession(model)
    assert np.shares_memory(model.graph.initializers["Y"].array, weights)

    del weights, graph
    assert session.run(None, {"X": X})[0].tolist() == PRODUCT
    assert alive() is not None
    del model, session
    gc.collect()
    assert alive() is None


def test_dimensions():
    with pytest.raises(PasslensError, match=r"dimension is -1 \(symbolic\) or larger"):
        GraphBuilder().input("X", "float32", [-2, 2])
    graph = GraphBuilder()
    graph.output(graph.input("X", np.float32, [-1, None, "n", np.int64(2)]))
    assert graph.build().graph.inputs[0].type.shape == (None, None, "n", 2)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([("Relu", ["b"], "a"), ("Neg", ["a"], "b")], '"[ab]".*cycle'),
        ([("Relu", ["nowhere"], "a")], 'Relu "a" reads "nowhere"'),
        ([("Relu", ["x"], "a"), ("Neg", ["x"], "a")], 'Neg "a".*twice'),
        ([("Not", ["x"], "a")], 'Not "a".*float'),
        ([("Add", ["x", np.int64([1])], "a")], 'Add "a".*int64'),
        ([("Gelu", ["x"], "a")], 'Gelu "a" needs opset 20'),
        ([("Rleu", ["x"], "a")], 'Did you mean "Relu"'),
        ([("my.Op", ["x"], "a")], 'my.Op "a" needs the domain "my"'),
        ([("Relu", ["x"], "b")], 'output "a"'),
    ],
)
def test_a_broken_model_is_refused(nodes, message):
    def build():
        graph = GraphBuilder(opset=18)
        graph.input("x", "float32", [2])
        for op, inputs, output in nodes:
            graph.node(op, *inputs, outputs=output)
        graph.output("a")
        return graph.build()

    with pytest.raises(PasslensError, match=message):
        build()


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda g: g.node("Concat", ["X", "X"], axis=0), "list of names"),
        (lambda g: g.node("Softmax", "X", axis=2**70), "64 bits"),
        (lambda g: g.node("Relu", "X", name=3), "needs a name"),
        (lambda g: g.output(g.node("Split", "X", num_outputs=2, outputs=2)), "needs a name"),
        (lambda g: g.output("X", shape=[3, 2]), "element type is missing"),
        (lambda g: g.input("z", None, [2]), "element type is missing"),
        (lambda g: g.initializer("w", [1, None]), "all numbers or all text"),
        (lambda g: g.initializer("w", [1, [2]]), "rows differ"),
    ],
)
def test_a_slip_is_refused_where_it_is_made(slip, message):
    with pytest.raises(PasslensError, match=message):
        slip(gemm()[0])


def test_a_refused_node_leaves_the_builder_as_it_was():
    graph, product = gemm()
    with pytest.raises(PasslensError, match="alpah"):
        graph.node("Elu", product, alpah=1, outputs="Z")
    graph.output(graph.node("Relu", product, outputs="Z"))
    assert graph.build().op_counts() == {"Gemm": 1, "Relu": 1}


def test_other_domains():
    graph = GraphBuilder(domains={"ai.onnx.ml": 3, "my": 1})
    scaled = graph.node(
        "ai.onnx.ml.Scaler", graph.input("x", "float32[1,2]"), offset=[1], scale=[2]
    )
    graph.output(scaled, "float32[1,2]")
    assert run_onnxruntime(graph.build(), {"x": X[:1]})[0].tolist() == [[0, 2]]
    graph.output(graph.node("my.Op", scaled, outputs="y"))
    with pytest.raises(PasslensError, match='output "y" cannot be inferred'):
        graph.build()


def test_subgraphs_and_several_outputs():
    graph = GraphBuilder()
    x, flag = graph.input("x", "float32[4]"), graph.input("flag", bool, [])
    low, high = graph.node("Split", x, num_outputs=2, outputs=2)
    then, otherwise = graph.subgraph(name="then"), graph.subgraph(name="else")
    then.output(then.node("Mul", low, np.float32(10)))
    otherwise.output(otherwise.node("Neg", high))
    first = graph.node("If", flag, then_branch=then, else_branch=otherwise)
    second = graph.node("If", flag, then_branch=otherwise, else_branch=then)
    graph.output(graph.node("Concat", first, second, axis=0))
    model = graph.build()
    assert len({node.id for node in model.graph.walk()}) == 8
    assert run(model, x=X.ravel()[:4], flag=np.array(True)) == [10, 20, -3, -4]


@pytest.mark.parametrize(
    "declared",
    [
        "sequence(float32[n,2])",
        "optional(sequence(int64[?]))",
        "map(string, float32[])",
        "sparse(float32[9,9])",
    ],
)
def test_types_other_than_tensors(declared, tmp_path):
    graph = GraphBuilder()
    graph.output(graph.input("x", declared))
    graph.build().save(tmp_path / "model.onnx")
    model = passlens.load(tmp_path / "model.onnx")
    assert [str(v.type) for v in (*model.graph.inputs, *model.graph.outputs)] == [declared] * 2
    assert declared[:3] in print_model(model)


@pytest.mark.parametrize(
    "text",
    ["", "float33", "float32[1.5]", "bool[3x4]", "bool[(n, 3)]", "map(x)", "sparse(seq(bool))"],
)
def test_text_that_is_no_type(text):
    with pytest.raises(PasslensError):
        parse_type(text)


def test_a_dimension_may_be_named_by_a_formula():
    shape = ("2*n", "((h - 1)//2) + 1", "Min(512, n)", 3)
    assert parse_type(f"float32[{','.join(map(str, shape))}]").shape == shape


@pytest.mark.parametrize("values", [["é"], np.array(["é".encode()]), np.array(["é"], "T")])
def test_strings_of_any_numpy_kind(values):
    graph = GraphBuilder()
    graph.output(graph.initializer("w", values))
    assert graph.build().graph.initializers["w"].array.tolist() == ["é"]
