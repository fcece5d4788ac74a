import numpy as np

import passlens
from passlens.runtime.execution.builtin.evaluate import evaluate_node
from passlens.runtime.graph.model import Node
from tests.execution.sessions import ONES


def test_one_node_can_be_evaluated():
    clip = Node("Clip", ("x", "", "high"), ("y",))
    (y,) = evaluate_node(clip, [ONES.T, None, np.array(0.5, np.float32)], {"": 21})
    assert y.flags.c_contiguous
    assert y.tolist() == [[0.5] * 3] * 2


def test_evaluating_a_node_leaves_its_omitted_outputs_empty():
    node = passlens.Node("Unique", ("x",), ("values", "", "", "counts"))
    values, *omitted, counts = evaluate_node(node, [np.array([3, 1, 3])], {"": 18})
    assert (values.tolist(), omitted, counts.tolist()) == ([1, 3], [None, None], [1, 2])
