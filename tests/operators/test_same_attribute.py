import math

import pytest

from passlens.runtime.graph.model import Graph, Node, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.operators.same_attribute import changed_attributes, fingerprint, same_value


def body(op, result):
    return Graph(nodes=(Node(op, ("outer",), (result,)),), outputs=(Value(result),))


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        (math.nan, -math.nan, True),
        ((1.0, 0.0), (1.0, -0.0), False),
        (0.1, 0.10000000149011612, True),
        (1, 1.0, False),
        ("edge", b"edge", True),
        (Tensor.of([math.nan]), Tensor.of([math.nan]), True),
        (Tensor.of([0.0]), Tensor.of([-0.0]), False),
        (body("Relu", "a"), body("Relu", "b"), True),
        (body("Relu", "a"), body("Tanh", "a"), False),
    ],
)
def test_which_values_are_the_same(old, new, same):
    assert same_value(old, new) is same
    assert (fingerprint(old, strict=True) == fingerprint(new, strict=True)) is same


def test_tensors_without_data_look_alike_but_are_never_merged():
    one, other = ({"value": Tensor(1, (2,), list, "The file is missing.")} for _ in range(2))
    assert same_value(one, other)
    assert fingerprint(one, strict=True) != fingerprint(other, strict=True)


def test_an_attribute_left_out_is_its_default_at_that_opset():
    bare, spelled = (Node("Softmax", ("x",), ("y",), given) for given in ({}, {"axis": -1}))
    assert changed_attributes(bare, {"": 13}, spelled, {"": 13}) == {}
    assert changed_attributes(bare, {"": 11}, spelled, {"": 13}) == {"axis": (1, -1)}
