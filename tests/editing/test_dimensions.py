import numpy as np
import onnx
import pytest

import passlens
from passlens import Editor, GraphBuilder, PasslensError
from passlens.runtime.inputs.generation import generate_inputs
from tests.editing.models import CHAIN, OLD, case, editor, result
from tests.oracle import assert_same_outputs, run_onnxruntime


def weights(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def attention(b, s, sequence_first=False):
    """Attention as an exporter writes it for a batch of `b` sequences of length `s`."""
    graph = GraphBuilder(opset=14)
    x = graph.input("x", "float32", [b, s, 8])

    def reshape(value, *target):
        return graph.node("Reshape", value, np.int64(target))

    def transpose(value, *perm):
        return graph.node("Transpose", value, perm=perm)

    if sequence_first:
        rows = graph.node("MatMul", reshape(transpose(x, 1, 0, 2), s * b, 8), weights(8, 8))
        heads = transpose(reshape(reshape(rows, s, b, 8), s, b * 2, 4), 1, 0, 2)
    else:
        rows = graph.node("MatMul", reshape(x, b * s, 8), weights(8, 8))
        heads = reshape(transpose(reshape(rows, b, s, 2, 4), 0, 2, 1, 3), b * 2, s, 4)
    scores = reshape(graph.node("MatMul", heads, transpose(heads, 0, 2, 1)), b, 2, s, s)
    mixed = graph.node("MatMul", reshape(graph.node("Softmax", scores), -1, s, s), heads)
    graph.output(reshape(transpose(reshape(mixed, b, 2, s, 4), 0, 2, 1, 3), b, -1, 8))
    return graph.build()


def vision(b):
    """A folded class token, a Resize with sizes, and a flattening that leaves -1 for the rest."""
    graph = GraphBuilder(opset=18)
    x = graph.input("x", "float32", [b, 2, 4, 4])
    larger = graph.node("Resize", x, None, None, np.int64([b, 2, 8, 8]))
    patches = graph.node("Reshape", larger, np.int64([b, 2, 64]), allowzero=1)
    tokens = graph.node("Concat", np.tile(weights(1, 1, 64), (b, 1, 1)), patches, axis=1)
    mean = graph.node("ReduceMean", tokens, np.int64([1]))
    tokens = graph.node("Sub", tokens, graph.node("Expand", mean, np.int64([b, 3, 64])))
    graph.output(graph.node("Reshape", tokens, np.int64([b, -1])))
    return graph.build()


def masking(b):
    """How transformers index their mask, with the range over the batch folded."""
    graph = GraphBuilder(opset=18)
    mask = graph.input("attention_mask", "int64", [b, 5])
    flat = graph.node("Reshape", mask, np.int64([-1]))
    first = graph.node("Gather", flat, np.arange(b * 5).reshape(b, 1, 5))
    pairs = np.indices((b, 5)).transpose(1, 2, 0).reshape(b, 1, 5, 2)
    graph.output(graph.node("Add", first, graph.node("GatherND", mask, pairs)))
    return graph.build()


def assert_same(exported, edited):
    onnx.checker.check_model(edited.to_proto(), full_check=True)
    feeds = generate_inputs(exported)
    assert_same_outputs(run_onnxruntime(exported, feeds), run_onnxruntime(edited, feeds))


@pytest.mark.parametrize("old", [1, 2, 4])
@pytest.mark.parametrize(
    "export",
    [vision, masking, lambda b: attention(b, 6), lambda b: attention(b, 6, sequence_first=True)],
)
def test_a_freed_batch_gives_what_an_export_at_that_batch_does(export, old):
    editing = Editor(export(old))
    editing.set_dim(0, "batch")
    assert "gives each sample the results" in editing.steps[0].rewrites[0].reason
    assert editing.model.graph.outputs[0].type.shape[0] == "batch"
    for batch in (1, 7):
        assert_same(export(batch), editing.model)


@pytest.mark.parametrize("sequence_first", [False, True])
def test_batch_and_sequence_are_freed_together(sequence_first):
    editing = Editor(attention(1, 10, sequence_first))
    editing.set_shapes({"x": ["batch", "length", 8]})
    assert str(editing.model.graph.outputs[0].type) == "float32[batch,length,8]"
    assert_same(attention(4, 7, sequence_first), editing.model)


def test_one_fixed_batch_becomes_another():
    editing = Editor(vision(1))
    editing.set_dim(0, 16)
    assert str(editing.model.graph.outputs[0].type) == "float32[16,192]"
    assert_same(vision(16), editing.model)


def test_a_target_that_is_partly_computed():
    editing = editor("""
        g (float[1,n,4] x) => (float[1,n,2,2] y) <int64[1] one = {1}, int64[2] rest = {2, 2}> {
          length = Shape <start = 1, end = 2> (x)
          target = Concat <axis = 0> (one, length, rest)
          y = Reshape (x, target)
        }""")
    editing.set_dim(0, "batch")
    assert np.shape(result(editing, x=np.ones((5, 3, 4)))) == (5, 3, 2, 2)


def test_a_shared_target_is_kept_for_the_reshape_of_a_weight():
    editing = editor("""
        g (float[1,2,1] x) => (float[1,2] y) <int64[2] shape = {1, 2}, float[2] w = {1, 2}> {
          a = Reshape (x, shape)
          b = Reshape (w, shape)
          y = Mul (a, b)
        }""")
    editing.set_dim(0, None)
    assert result(editing, x=[[[1], [1]], [[3], [3]]]) == [[1, 2], [3, 6]]


def test_an_ir3_model_with_missing_weights(tmp_path):
    proto = editor(OLD, opset=8, ir_version=3).model.to_proto()
    proto.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(weights(4, 20), "w"))
    for value in (proto.graph.input[2], proto.graph.output[0]):
        value.type.tensor_type.shape.dim[1].dim_value = 20
    path = tmp_path / "old.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=100)
    (tmp_path / "weights").rename(tmp_path / "away")

    editing = Editor(path)
    editing.set_dim(0, "batch")
    assert "zeros for the missing weights" in editing.steps[0].rewrites[0].reason
    editing.model.save(path)
    (tmp_path / "away").rename(tmp_path / "weights")
    expected = [weights(4, 20).sum(0)] * 5
    np.testing.assert_allclose(result(Editor(path), x=np.ones((5, 2, 2))), expected, atol=1e-5)


def test_mnist(shared):
    original = passlens.load(shared / "onnxruntime-tests" / "mnist.onnx")
    editing = Editor(original)
    editing.set_dim(0, "batch")
    images = weights(4, 1, 1, 28, 28)
    singly = [run_onnxruntime(original, {"Input3": image})[0][0] for image in images]
    np.testing.assert_allclose(result(editing, Input3=images[:, 0]), singly, atol=1e-4)


def test_fixing_a_symbolic_dimension():
    editing = editor(CHAIN)
    editing.set_dim("n", 4)
    graph = editing.model.graph
    assert [str(value.type) for value in (*graph.inputs, *graph.outputs)] == ["float32[4,2]"] * 2
    with pytest.raises(PasslensError, match="give its axis"):
        editing.set_dim("n", 5)


def test_other_dimensions_keep_their_odd_names():
    editing = editor('g (float[n,"2*m"] x) => (float[n,"2*m"] y) { y = Relu (x) }')
    editing.set_dim("n", 4)
    assert editing.model.graph.outputs[0].type.shape == (4, "2*m")
    editing.set_shapes({"x": ["n", "2*m"]})
    assert editing.model.graph.outputs[0].type.shape == ("n", "2*m")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add (x, table)", 'cannot be mended: Add "y"'),
        ("a = Reshape (x, shape) y = Softmax <axis = 0> (a)", "samples affect one another"),
        ("y = Slice (x, zeros, shape)", 'Make Slice "y" follow'),
        ("a = my.Op (x) y = Reshape (a, shape)", 'Reshape "y" has the fixed target'),
    ],
)
def test_what_cannot_be_mended_is_refused(body, message):
    constants = "<float[2,2] table = {1, 2, 3, 4}, int64[2] shape = {2, 2}, "
    constants += "int64[2] zeros = {0, 0}>"
    text = f"g (float[2,2] x) => (float[2,2] y) {constants} {{ {body} }}"
    editing = editor(text, domains=["my"])
    with pytest.raises(PasslensError, match=message):
        editing.set_dim(0, "batch")
    assert editing.steps == ()


@pytest.mark.parametrize(("size", "shape"), [(4, (4, 3)), (1, (1, 3))])
def test_a_branch_that_a_fixed_size_rules_out_goes(size, shape):
    editing = case("fix_dim_squeeze_if")
    editing.set_dim("N", size)
    x = weights(size, 3)
    assert result(editing, x=x) == np.maximum(x, 0).tolist()
    assert editing.model.graph.outputs[0].type.shape == shape


def test_a_range_still_loads_once_its_limit_is_known():
    editing = case("fix_dim_range_limit")
    editing.set_dim("N", 4)
    assert result(editing, x=np.ones((4, 5))) == [0, 1, 2, 3]


@pytest.mark.parametrize(("last", "fits"), [("total", 6), ("seq", 2)])
def test_sizes_that_contradict_each_other_are_refused(last, fits):
    editing = Editor(case("kv_cache_mask_total").model, verify=False)
    for name, size in {"B": 1, "past": 4, "seq": 2, "total": 6}.items():
        if name != last:
            editing.set_dim(name, size)
    with pytest.raises(PasslensError, match=f"contradict each other: {last} = 3 cannot be"):
        editing.set_dim(last, 3)
    editing.set_dim(last, fits)
    feeds = generate_inputs(editing.model)
    assert run_onnxruntime(editing.model, feeds)[0].shape == (1, 2, 2, 4)


def test_extraction_invents_no_rank():
    editing = case("extract_unknown_rank")
    with pytest.raises(PasslensError, match='"a" has rank 1 on some inputs and 2 on others'):
        editing.extract(inputs=["a"], outputs=["b"])
    editing.set_dim("N", 2)
    editing.extract(inputs=["a"], outputs=["b"])
    assert str(editing.model.graph.inputs[0].type) == "float32[2,3]"
