from dataclasses import replace

import numpy as np
import onnx
import pytest

import passlens
from passlens import Editor, PasslensError
from passlens.runtime.editing.attributes import attribute_fields, input_slots, operator_names
from passlens.runtime.editing.checking import faults
from passlens.runtime.editing.operands import read_operands
from passlens.runtime.editing.text import editable_text
from passlens.runtime.formats.text import print_model
from passlens.runtime.graph.tensor import SparseTensor, Tensor
from tests.editing.models import BRANCHES, CHAIN, LOOP, OLD, editor, model, result

X = [[-2, 4]]
MNIST_RESULT = [
    *(-48.5088, -1040.2948, -347.0959, 101.7392, 421.3352),
    *(750.92145, 231.5060, -1694.4152, 681.5623, 378.1689),
]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda e: e.set_attributes("leak", alpha=2), [-6, -24]),
        (lambda e: e.set_op("shift", "Mul"), [10, -80]),
        (lambda e: e.set_op("leak", "Relu"), [-10, -24]),
        (lambda e: e.set_op("y", "Clip"), [9, 24]),
        (lambda e: e.rewire("shift", 1, "x"), [-8, -24]),
        (lambda e: e.insert_node("a", "Abs"), [-11, -24]),
        (lambda e: e.insert_node("y", "Mul", np.float32(2)), [-18, -48]),
        (lambda e: e.insert_node("w", "Neg", before="shift"), [11, 16]),
        (lambda e: e.insert_node("x", "Clip", None, np.float32(1)), [-9, -21]),
        (lambda e: e.delete_node("shift"), [1, -4]),
        (lambda e: e.delete_node("y"), [9, 24]),
        (lambda e: e.delete_dependents("shift"), [-1, 4]),
        (lambda e: e.set_weight("w", [1, 2]), [0, -6]),
        (lambda e: e.rename_value("a", "b/c:0"), [-9, -24]),
        (lambda e: e.set_element_type("x", "int8"), [-9, -24]),
        (lambda e: e.set_element_type("y", np.int64), [-9, -24]),
    ],
)
def test_an_edit_does_what_it_says_and_can_be_undone(edit, expected):
    editing = editor(CHAIN)
    original = editing.model
    edit(editing)
    edited = editing.model
    assert result(editing, x=X) == [expected]
    assert editing.undo()
    assert editing.model is original
    assert not editing.undo()
    assert editing.redo()
    assert editing.model is edited
    assert not editing.redo()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda e: e.rewire("leak", 0, "b"), '"(leak|shift)".*cycle'),
        (lambda e: e.rewire("leak", 0, "nowhere"), '"leak" reads "nowhere"'),
        (lambda e: e.rewire("leak", 5, "x"), "no input 5"),
        (lambda e: e.rewire("shift", 0, None), '"shift"'),
        (lambda e: e.add_node("Abs", "x", outputs="a"), 'twice: LeakyRelu "leak"'),
        (lambda e: e.rename_value("b", "a"), 'twice: LeakyRelu "leak"'),
        (lambda e: e.set_op("shift", "And"), 'And "shift".*float'),
        (lambda e: e.insert_node("a", "Cast", to=7), 'Add "shift".*int64'),
        (lambda e: e.set_op("leak", "Gelu"), 'Gelu "leak" needs opset 20'),
        (lambda e: e.set_op("leak", "Add"), 'Add "leak" has 1 input,'),
        (lambda e: e.set_op("leak", "my.Op"), 'domain "my"'),
        (lambda e: e.set_attributes("leak", alpah=1), 'Did you mean "alpha"'),
        (lambda e: e.set_attributes("leak", alpha="big"), "takes float"),
        (lambda e: e.set_attributes("laek", alpha=1), 'Did you mean "leak"'),
        (lambda e: e.set_weight("w", [1, 2, 3]), 'Add "shift"'),
        (lambda e: e.set_weight("w", [1e300, 0]), "range of float32"),
        (lambda e: e.set_weight("a", [1, 2]), "not a weight"),
        (lambda e: e.insert_node("x", "Reshape", [1, 3], before="y"), "no such edge"),
        (lambda e: e.insert_node("w", "Reshape", [1, 1]), "Reshape.*2.*1"),
        (lambda e: e.rename_node("y", "leak"), "Another node"),
        (lambda e: e.remove_input("x"), '"leak" reads "x"'),
        (lambda e: e.remove_output("y"), "no output"),
        (lambda e: e.add_input("z", "float32", [-2]), r"-1 \(symbolic\) or larger"),
        (lambda e: e.add_input("z", "float32"), "needs a shape"),
        (lambda e: e.add_input("z", "float32", ["a,b"]), "comma"),
        (lambda e: e.add_output("a", shape=[1, 2]), "element type is missing"),
        (lambda e: e.add_node("Split", "x", outputs=2), '"outputs" of add_node cannot be 2'),
        (lambda e: e.set_shapes([1, 2]), "by input"),
        (lambda e: e.set_text(editable_text(e.model).replace(": 18", ": 99")), "Opset 99"),
        (lambda e: e.add_domain("", 20), "already"),
        (lambda e: e.input_to_weight("x"), "never been a weight"),
        (lambda e: e.input_to_weight("x", [1, 2, 3]), r"float32\[n,2\]"),
    ],
)
def test_a_refusal_names_the_cause_and_changes_nothing(edit, message):
    editing = editor(CHAIN)
    original = editing.model
    with pytest.raises(PasslensError, match=message):
        edit(editing)
    assert editing.model is original
    assert editing.steps == ()


def test_mnist_takes_int64(shared):
    path = shared / "onnxruntime-tests" / "mnist.onnx"
    original = passlens.load(path)
    editing = Editor(original)
    editing.set_element_type("Input3", "int64")
    editing.rename_value("Input3", "Int64Input")
    pixels = np.arange(1, 785).reshape(1, 1, 28, 28)

    assert (editing.model.opset, editing.model.to_proto().ir_version) == (8, 3)
    assert editing.model.op_counts() - original.op_counts() == {"Cast": 1}
    (builtin,) = passlens.InferenceSession(editing.model).run(None, {"Int64Input": pixels})
    for actual in (
        builtin,
        result(editing, Int64Input=pixels),
        result(Editor(path), Input3=pixels),
    ):
        np.testing.assert_allclose(actual, [MNIST_RESULT], rtol=1e-5)
    assert original.to_proto() == onnx.load(path)


def test_a_step_lists_its_nodes_like_a_pass():
    editing = editor(CHAIN)
    editing.delete_node("shift")
    (rewrite,) = editing.steps[0].rewrites
    assert [node.op for node in rewrite.removed] == ["Add"]
    assert [node.op for node in rewrite.changed] == ["Neg"]
    assert not rewrite.added
    assert rewrite.reason == 'Deleted Add "shift". Its readers get "a" instead.'
    assert not editing.model.graph.initializers


def test_declared_types_follow_the_edit():
    editing = editor(CHAIN)
    editing.insert_node("b", "Transpose")
    assert str(editing.model.graph.outputs[0].type) == "float32[2,n]"
    assert editing.steps[0].rewrites[0].reason.endswith('The output "y" is now float32[2,n].')
    editing.insert_node("a", "Unsqueeze", [0])
    assert [value.name for value in editing.model.graph.value_info] == ["a"]
    assert result(editing, x=X) == [[[-9]], [[-24]]]


def test_staged_edits_are_checked_together():
    editing = editor(CHAIN)
    with editing.stage():
        editing.set_op("y", "Mul")
        editing.rewire("y", 1, "twice")
        editing.add_node("Add", "x", "x", outputs="twice")
        assert editing.steps == ()
    assert [len(step.rewrites) for step in editing.steps] == [3]
    assert result(editing, x=X) == [[-36, 192]]

    good = editing.model
    with pytest.raises(PasslensError, match="nowhere"), editing.stage():
        editing.rewire("y", 1, "nowhere")
    assert (editing.model, editing.staged) == (good, None)

    editing.stage()
    editing.rewire("y", 1, "later")
    with pytest.raises(PasslensError, match="later"):
        editing.commit()
    editing.add_weight("later", np.float32(0))
    editing.commit()
    assert result(editing, x=X) == [[0, 0]]


def test_a_staged_output_is_typed_at_the_end():
    editing = editor(CHAIN)
    editing.stage()
    editing.add_output(editing.add_node("Mul", "x", "later"))
    with pytest.raises(PasslensError, match=r'^Mul "mul" reads "later"'):
        editing.commit()
    editing.add_weight("later", np.ones((3, 1, 1), np.float32))
    editing.commit()
    assert str(editing.model.graph.outputs[1].type) == "float32[3,n,2]"


def test_an_insertion_that_an_output_would_bypass_is_refused():
    editing = editor(CHAIN)
    editing.add_output("w")
    with pytest.raises(PasslensError, match="no node makes"):
        editing.insert_node("w", "Neg")


def test_a_new_edit_ends_redo():
    editing = editor(CHAIN)
    editing.rename_node("leak", "first")
    editing.undo()
    assert [step.name for step in editing.undone] == ["rename_node"]
    editing.rename_node("leak", "second")
    assert not editing.redo()


def test_a_broken_model_is_repaired_step_by_step():
    editing = editor("""
        broken (float[2] x, int64[2] k) => (float[2] y, float[2] z) {
          a = Relu (nowhere)
          y = Add (a, k)
          z = Elu <wrong = 1> (x)
        }""")
    editing.rename_value("x", "input")
    with pytest.raises(PasslensError, match='Not "not"'):
        editing.add_node("Not", "input")
    editing.rewire("a", 0, "input")  # This lets the check see the Add's problem, which is not new.
    assert [problem.node.op for problem in faults(editing.model)] == ["Elu", "Add"]
    editing.insert_node("k", "Cast", to=1)
    editing.set_attributes("z", wrong=None)
    assert result(editing, input=[-1, 1], k=[5, 5]) == [5, 6]


def test_weights_become_inputs_and_back():
    editing = editor(OLD, opset=8, ir_version=3)
    editing.weight_to_input("w")
    assert result(editing, x=np.ones((1, 2, 2)), w=np.ones((4, 2))) == [[4, 4]]
    editing.input_to_weight("w")
    assert result(editing, x=np.ones((1, 2, 2))) == [[2, 2]]
    editing.insert_node("y", "Add", np.float32(1))
    editing.rename_value("w", "weights")
    assert result(editing, x=np.ones((1, 2, 2))) == [[3, 3]]
    assert editing.model.to_proto().ir_version == 3


def test_the_history_keeps_its_own_copy_of_a_weight():
    editing, values = editor(CHAIN), np.float32([1, 2])
    editing.set_weight("w", values)
    values[:] = 0
    assert result(editing, x=X) == [[0, -6]]


def test_edits_inside_subgraphs():
    editing = editor(BRANCHES)
    with pytest.raises(PasslensError, match="Several nodes"):
        editing.delete_node("t")
    editing.set_op(["choice", "then_branch", "t"], "Sub")
    leak = next(node for node in editing.model.graph.walk() if node.op == "LeakyRelu")
    editing.set_attributes(leak, alpha=3)
    editing.insert_node("outer", "Neg")
    editing.rename_value("x", "input")
    assert result(editing, input=[1, 1], flag=True) == [-6, -9]
    editing.delete_node(["choice", "else_branch", "r"])
    assert result(editing, input=[1, 1], flag=False) == [-1, -1]
    with pytest.raises(PasslensError, match="twice"):
        editing.rename_value("outer", "r")
    with pytest.raises(PasslensError, match="cycle"):
        editing.rewire(leak, 0, "y")
    with pytest.raises(PasslensError, match='If "choice"'):
        editing.insert_node(["choice", "else_branch", "r"], "Cast", to=7)
    editing.delete_node(["choice", "then_branch", "t"])
    assert not editing.model.graph.initializers


def test_edits_inside_a_loop():
    editing = editor(LOOP)
    editing.set_weight("two", 3)
    assert result(editing, x=[1, 2], count=2) == [9, 18]
    editing.add_node("Neg", "two", outputs="minus", inside=["y", "body"])
    editing.rewire("next", 1, "minus")
    editing.set_dim(0, "n")
    assert result(editing, x=[1, 2, 3], count=1) == [-3, -6, -9]
    editing.weight_to_input("two")
    assert result(editing, x=[1], count=1, two=5) == [-5]


def test_types_are_checked_around_an_unknown_operator():
    editing = editor(
        "g (float[2] x) => (float[2] y) <float[2] a> { a = my.Op <k = 1> (x) y = Relu (a) }",
        domains=["my"],
    )
    editing.set_attributes("a", k=2, mode="fast")
    editing.add_output("a")
    with pytest.raises(PasslensError, match='Not "y"'):
        editing.set_op("y", "Not")
    editing.set_dim(0, 5)
    assert "Not proved" in editing.steps[-1].rewrites[0].reason
    assert [str(value.type) for value in editing.model.graph.outputs] == ["float32[?]"] * 2


def test_a_new_domain():
    editing = editor(CHAIN)
    editing.add_domain("ai.onnx.ml", 3)
    editing.insert_node("y", "ai.onnx.ml.Binarizer", threshold=-10)
    assert result(editing, x=X) == [[1, 0]]


def test_nodes_with_one_name_are_told_apart():
    twins = model("g (float[1] x) => (float[1] y) { [n] a = Neg (x) [n] y = Relu (a) }")
    editing = Editor(twins)
    with pytest.raises(PasslensError, match="Several nodes"):
        editing.delete_node("n")
    editing.rename_node(twins.graph.nodes[1], "m")
    assert [node.name for node in editing.model.graph.nodes] == ["n", "m"]


def test_outputs_and_extraction():
    editing = editor(CHAIN)
    editing.add_output("a")
    editing.remove_output("y")
    assert result(editing, x=X) == [[-1, 4]]
    editing.extract(inputs=["a"], outputs=["b"])
    assert editing.model.op_counts() == {"Add": 1}
    assert [str(value.type) for value in editing.model.graph.inputs] == ["float32[n,2]"]
    assert result(editing, a=X) == [[8, 24]]


def test_a_rank_that_cannot_be_inferred_is_found_by_runs_that_agree():
    editing = editor("""
        g (float[1,n] x) => (int64 y) { b = Concat <axis = 1> (x, x) a = Squeeze (b) y = Size (a) }
        """)
    editing.add_output("a")
    assert str(editing.model.graph.outputs[1].type) == "float32[?]"


def test_a_model_from_nothing():
    editing = Editor()
    editing.add_input("x", "float32", ["n", 2])
    editing.add_weight("w", np.float32([1, 2]))
    product = editing.add_node("Mul", "x", "w")
    editing.delete_node(editing.add_node("Abs", product))
    editing.add_output(product)
    assert result(editing, x=X) == [[-2, 8]]


def test_text_keeps_what_it_cannot_show():
    chain = model(CHAIN)
    nodes = tuple(replace(node, doc="why") for node in chain.graph.nodes)
    editing = Editor(replace(chain, graph=replace(chain.graph, nodes=nodes)))
    editing.set_text(editable_text(editing.model).replace("0.5", "2"))
    assert result(editing, x=X) == [[-6, -24]]
    assert [(n.id, n.doc) for n in editing.model.graph.nodes] == [(n.id, "why") for n in nodes]
    assert [node.op for node in editing.steps[0].rewrites[0].changed] == ["LeakyRelu"]


def test_text_brings_its_sparse_weights_and_can_replace_them():
    values, indices = Tensor.of(np.float32([7])), Tensor.of(np.int64([1]))
    chain = model(CHAIN)
    sparse = {"thin": SparseTensor(values, indices, (2,))}
    editing = Editor(chain)
    editing.set_text(
        print_model(replace(chain, graph=replace(chain.graph, sparse_initializers=sparse)))
    )
    assert editing.model.graph.sparse_initializers["thin"].dense.array.tolist() == [0, 7]
    editing.set_text(editable_text(editing.model).replace("Neg", "Abs"))
    assert list(editing.model.graph.sparse_initializers) == ["thin"]
    editing.set_text(
        editable_text(editing.model).replace("y = Abs (b)", "thin = Abs (b) y = Neg (thin)")
    )
    assert not editing.model.graph.sparse_initializers


def test_text_leaves_out_large_weights_and_inferred_types():
    editing = Editor("sample:digits_cnn")
    weight, text = editing.model.graph.initializers["dense.weight"], editable_text(editing.model)
    assert len(text) < 5000
    editing.set_text(text.replace('"dense.weight" =', "w =").replace(', "dense.weight")', ", w)"))
    assert editing.model.graph.initializers["w"] is weight
    with pytest.raises(PasslensError, match=r"^Line \d+: .*lacks"):
        editing.set_text(text)

    editing = editor(CHAIN)
    editing.set_text(editable_text(editing.model).replace("Neg", "Abs"))
    assert [value.name for value in editing.model.graph.value_info] == ["a", "b"]
    editing.set_text(editable_text(editing.model).replace("[n,2]", "[n,1,2]"))
    assert result(editing, x=[X]) == [[[9, 24]]]


@pytest.mark.parametrize(
    ("old", "new"), [("Neg (b)", "Neg b)"), ("Add (w, a)", "Add (w, q)"), ("Add (", "And (")]
)
def test_an_error_in_text_has_its_line(old, new):
    editing = editor(CHAIN)
    text = editable_text(editing.model)
    line = text[: text.index(old)].count("\n") + 1
    with pytest.raises(PasslensError, match=f"^Line {line}: "):
        editing.set_text(text.replace(old, new))
    assert editing.steps == ()


def test_forms_come_from_the_schema_at_the_models_opset():
    def defaults(opset):
        return {field.name: field.default for field in attribute_fields("Softmax", {"": opset})}

    assert (defaults(11), defaults(13)) == ({"axis": "1"}, {"axis": "-1"})
    kernel = attribute_fields("MaxPool", {"": 18})[0]
    assert (kernel.name, kernel.required, kernel.parse("[3, 3]")) == ("kernel_shape", True, [3, 3])
    with pytest.raises(PasslensError, match="whole numbers"):
        kernel.parse("3.5")
    assert input_slots("Clip", {"": 18}) == [("input", True), ("min", False), ("max", False)]
    assert "Gelu" not in operator_names(model(CHAIN))
    assert "Gelu" in operator_names(model(CHAIN, opset=20))


def test_typed_numbers_get_the_type_that_the_operator_needs():
    def operands(op, *texts):
        return read_operands(model(CHAIN.replace("float", "double")), (), op, texts)

    _, omitted, cap = operands("Clip", "x", "", "6")
    assert (omitted, cap.dtype, cap.shape, cap) == ("", np.float64, (), 6)
    _, target = operands("Reshape", "x", "[-1]")
    assert (target.dtype, target.tolist()) == (np.int64, [-1])
    with pytest.raises(PasslensError, match="whole numbers"):
        operands("Reshape", "x", "1.5, 2")


@pytest.mark.parametrize(
    "edit",
    [
        lambda e: e.set_attributes("leak", alpha=0.5),
        lambda e: e.set_op("y", "Neg"),
        lambda e: e.rename_node("leak", "leak"),
        lambda e: e.rewire("y", 0, "b"),
        lambda e: e.set_weight("w", [10, 20]),
        lambda e: e.set_dim("n", "n"),
        lambda e: e.set_element_type("x", "float32"),
        lambda e: e.set_text(editable_text(e.model) + "\n# A comment.\n"),
    ],
)
def test_an_edit_that_changes_nothing_is_not_recorded(edit):
    editing = Editor(model(CHAIN), verify=False)
    editing.set_op("y", "Abs")
    editing.undo()
    edit(editing)
    assert (editing.steps, len(editing.undone)) == ((), 1)


def test_staged_edits_that_cancel_out_are_not_recorded():
    editing = editor(CHAIN)
    with editing.stage():
        editing.rewire("y", 0, "a")
        editing.rewire("y", 0, "b")
    assert editing.steps == ()


@pytest.mark.parametrize("name", ["int64", "INT64", np.int64, np.dtype("int64"), 7])
def test_an_element_type_is_given_by_name(name):
    editing = Editor(model(CHAIN), verify=False)
    editing.insert_node("y", "Cast", to=name)
    assert editing.model.graph.nodes[-1].attributes == {"to": 7}
    assert '"to"' in editing.recipe()
    with pytest.raises(PasslensError, match='Did you mean "float'):
        editing.set_attributes("y", to="flaot")


def test_a_form_offers_the_names_of_an_enumeration():
    (to,) = attribute_fields("Cast", {"": 13}, passlens.Node("Cast", ("x",), ("y",), {"to": 1}))
    assert (to.text, to.parse("int8"), to.parse("3")) == ("float32", "int8", 3)
    assert "reflect" in attribute_fields("Pad", {"": 18})[0].choices
