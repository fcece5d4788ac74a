"""Whatever is thrown at the editor, it refuses or leaves a valid model that runs."""

import random

import numpy as np
import onnx
import pytest

import passlens
from passlens import Editor, PasslensError
from passlens.runtime.editing.attributes import attribute_fields
from passlens.runtime.editing.edit import KINDS
from passlens.runtime.editing.references import graph_path, value_ref
from passlens.runtime.editing.text import editable_text
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.inputs.sizes import size_relations
from tests.editing.models import BRANCHES, CHAIN, LOOP, OLD, model
from tests.oracle import run_onnxruntime

MODELS = [
    lambda: model(CHAIN),
    lambda: model(BRANCHES),
    lambda: model(LOOP),
    lambda: model(OLD, opset=8, ir_version=3),
    lambda: passlens.load("sample:cse_subgraph"),
    lambda: passlens.load("sample:digits_cnn"),
]
OPS = ["Relu", "Neg", "Add", "Mul", "Concat", "Transpose", "Flatten", "Softmax", "Cast", "Shape"]
OPS += ["Not", "Gelu", "Split", "Reshape", "PRelu", "Gather", "LpNormalization", "Erf"]
BINARY = ["Add", "Mul", "Concat", "Reshape", "PRelu", "Gather"]
TYPES = ["float32", "float64", "int64", "bool", "string"]
DIMS = [1, 2, 3, 0, -2, None, "n", "batch"]


def random_edit(editor, rng):
    current = editor.staged[-1].after if editor.staged else editor.model
    scope, graph = rng.choice(list(current.graph.scopes()))

    def pick(choices):
        return rng.choice(list(choices) or ["nothing"])

    def name():
        return pick(sorted(graph.defined | current.graph.defined))

    def new_name():
        return name() if rng.random() < 0.2 else f"new{rng.randrange(99)}"

    def array():
        shape = pick([(), (1,), (2,), (1, 2)])
        return np.full(shape, rng.randrange(-1, 4), pick([np.float32, np.int64]))

    def attributes(op):
        fields = [
            f for f in attribute_fields(op, current.opsets) if f.required or rng.random() < 0.3
        ]
        values = {"int": [-1, 0, 1, 7], "float": [0.5], "ints": [[1, 0], [2, 2], [0]]}
        return {field.name: pick(values.get(field.kind, [None, "x"])) for field in fields}

    node, op, value = pick(graph.nodes), pick(OPS), value_ref(current, scope, name())
    operands = [pick([name(), array()]) for _ in range(op in BINARY)]
    given, made = (pick(v.name for v in vs) for vs in (current.graph.inputs, current.graph.outputs))
    weight = pick(graph.initializers)
    shape = [pick(DIMS) for _ in range(rng.randrange(4))]
    edits = {
        "set_attributes": lambda: editor.set_attributes(
            node, **attributes(getattr(node, "op", op))
        ),
        "set_op": lambda: editor.set_op(node, op, **attributes(op)),
        "rename_node": lambda: editor.rename_node(node, new_name()),
        "rewire": lambda: editor.rewire(node, rng.randrange(2), pick([name(), name(), None])),
        "add_node": lambda: editor.add_node(
            op, name(), *operands, inside=graph_path(current, scope), **attributes(op)
        ),
        "insert_node": lambda: editor.insert_node(
            value, op, *operands, before=pick([None, node]), **attributes(op)
        ),
        "delete_node": lambda: editor.delete_node(node, reconnect=pick([None, None, 1])),
        "delete_dependents": lambda: editor.delete_dependents(node),
        "add_domain": lambda: editor.add_domain(pick(["ai.onnx.ml", "my", ""]), rng.randrange(3)),
        "add_weight": lambda: editor.add_weight(new_name(), array()),
        "set_weight": lambda: editor.set_weight(weight, array()),
        "weight_to_input": lambda: editor.weight_to_input(weight),
        "input_to_weight": lambda: editor.input_to_weight(given, pick([None, array()])),
        "rename_value": lambda: editor.rename_value(value, new_name()),
        "add_input": lambda: editor.add_input(new_name(), pick(TYPES), shape),
        "remove_input": lambda: editor.remove_input(given),
        "add_output": lambda: editor.add_output(name()),
        "remove_output": lambda: editor.remove_output(made),
        "set_element_type": lambda: editor.set_element_type(pick([given, made]), pick(TYPES)),
        "extract": lambda: editor.extract(inputs=pick([[], [name()]]), outputs=[name(), made]),
        "set_dim": lambda: editor.set_dim(pick([0, 0, 1, "n"]), pick(DIMS)),
        "set_shapes": lambda: editor.set_shapes({given: shape}),
        "set_text": lambda: editor.set_text(editable_text(current).replace(pick(OPS), op, 1)),
    }
    assert edits.keys() == KINDS.keys()
    pick(edits.values())()


def serialized(editor):
    return editor.model.to_proto().SerializeToString()


def assert_runs_or_says_so(editor):
    """At some size: an edit may well tie a free dimension to one."""
    said, edited = editor.steps[-1].rewrites[-1].reason, editor.model
    if "endless" in said:
        return
    failures, relations = [], size_relations(edited)
    sizes = [relations.defaults, *(dict.fromkeys(relations.defaults, n) for n in (1, 2, 3))]
    for seed, dims in enumerate(sizes * 2):
        try:
            run_onnxruntime(edited, generate_inputs(edited, dims, seed))
        except Exception as error:
            failures.append(error)
        else:
            return
    assert "Not run by onnxruntime" in said, failures[0]


@pytest.mark.parametrize("seed", range(36))
def test_random_edits(seed):
    rng, fresh = random.Random(seed), MODELS[seed % len(MODELS)]
    editor = Editor(fresh())
    original = serialized(editor)
    for _ in range(40):
        before, count = editor.model, len(editor.steps)
        try:
            if rng.random() < 0.15:
                with editor.stage():
                    random_edit(editor, rng)
                    random_edit(editor, rng)
            else:
                random_edit(editor, rng)
        except PasslensError:
            assert (editor.model, len(editor.steps)) == (before, count)
        else:
            onnx.checker.check_model(editor.model.to_proto(), full_check=True)
            if editor.model is not before:
                assert_runs_or_says_so(editor)
    assert len(editor.steps) >= 4

    replayed = Editor(fresh())
    replayed.replay(editor.recipe())
    assert serialized(replayed) == serialized(editor)
    assert replayed.recipe() == editor.recipe()
    while editor.undo():
        pass
    assert serialized(editor) == original
