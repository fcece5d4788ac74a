"""Our own checks find, without running anything, nodes that onnxruntime refuses."""

import numpy as np
import pytest

from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.operators.contradictions import contradictions
from tests.oracle import run_onnxruntime

IMAGE, KERNEL, CUBE = (1, 2, 6, 6), (4, 2, 5, 5), (2, 3, 4)
STEPS = [(5, 1, 3), (1, 8, 3), (1, 8, 2)]

# The operator, its opset, its inputs (a tuple is a shape), good attributes, and what breaks it:
# other attributes, or other inputs by position.
CASES = [
    ("Conv", 8, [IMAGE, KERNEL], {}, {"kernel_shape": (3, 3)}),
    ("Conv", 8, [IMAGE, KERNEL], {"kernel_shape": (5, 5)}, {1: (4, 2, 3, 3)}),
    ("Conv", 8, [IMAGE, KERNEL], {"auto_pad": "SAME_UPPER"}, {"auto_pad": "same_upper"}),
    ("Conv", 8, [IMAGE, KERNEL], {"auto_pad": "SAME_UPPER"}, {"pads": (2, 2, 2, 2)}),
    ("Conv", 18, [IMAGE, KERNEL], {}, {"strides": (0, 1)}),
    ("Conv", 18, [IMAGE, KERNEL], {}, {"dilations": (2, 2)}),
    ("Conv", 18, [IMAGE, (4, 1, 3, 3)], {"group": 2}, {1: (3, 1, 3, 3)}),
    ("ConvTranspose", 18, [IMAGE, (2, 1, 3, 3)], {}, {"kernel_shape": (2, 2)}),
    ("MaxPool", 8, [IMAGE], {"kernel_shape": (2, 2)}, {"auto_pad": "SAME"}),
    ("AveragePool", 7, [IMAGE], {"kernel_shape": (2, 2)}, {"strides": (2,)}),
    ("Softmax", 8, [CUBE], {"axis": 2}, {"axis": 7}),
    ("LogSoftmax", 8, [CUBE], {}, {"axis": 3}),
    ("LpNormalization", 8, [CUBE], {}, {"axis": 3}),
    ("LpNormalization", 8, [CUBE], {}, {"p": 3}),
    ("ReduceSum", 8, [CUBE], {"axes": (2,)}, {"axes": (3,)}),
    ("Squeeze", 8, [(1, 3)], {"axes": (0,)}, {"axes": (2,)}),
    ("Unsqueeze", 8, [CUBE], {"axes": (3,)}, {"axes": (5,)}),
    ("CumSum", 18, [CUBE, np.int64(-3)], {}, {1: np.int64(3)}),
    ("Transpose", 18, [CUBE], {"perm": (1, 0, 2)}, {"perm": (1, 0)}),
    ("Pad", 18, [CUBE, np.int64([0, 0, 1, 0, 0, 1])], {"mode": "edge"}, {"mode": "zeros"}),
    ("PRelu", 18, [CUBE, (4,)], {}, {1: (5,)}),
    ("Clip", 18, [CUBE, ()], {}, {1: (4,)}),
    ("Gather", 18, [CUBE, np.int64([-2, 1])], {}, {1: np.int64([2])}),
    ("Gemm", 9, [(2, 3), (3, 4), (4,)], {}, {"transB": 1, 2: (3,)}),
    ("InstanceNormalization", 18, [IMAGE, (2,), (2,)], {}, {2: (3,)}),
    ("BatchNormalization", 9, [IMAGE, (2,), (2,), (2,), (2,)], {}, {3: (1,)}),
    ("DepthToSpace", 13, [(1, 4, 2, 2)], {"blocksize": 2}, {"mode": "dcr"}),
    ("SpaceToDepth", 13, [IMAGE], {"blocksize": 3}, {"blocksize": 4}),
    ("Resize", 10, [IMAGE, np.float32([1, 1, 2, 2])], {}, {"mode": "bilinear"}),
    ("Resize", 10, [IMAGE, np.float32([1, 1, 2, 2])], {}, {1: np.float32([1, 1, 0, 2])}),
    ("QuantizeLinear", 13, [CUBE, (3,), np.uint8([0, 0, 0])], {}, {"axis": 2}),
    ("Gelu", 20, [CUBE], {"approximate": "tanh"}, {"approximate": "fast"}),
    ("LSTM", 14, STEPS, {"hidden_size": 2}, {"hidden_size": 3}),
    ("LSTM", 14, STEPS, {"hidden_size": 2}, {"direction": "bidirectional"}),
    ("LSTM", 14, STEPS, {"hidden_size": 2}, {"activations": ("Sigmoid", "Tanh", "Gelu")}),
]


def single_node(op, opset, operands, attributes):
    arrays = [np.ones(o, np.float32) if isinstance(o, tuple) else o for o in operands]
    tensors = {f"in{at}": Tensor.of(np.asarray(array)) for at, array in enumerate(arrays)}
    node = Node(op, tuple(tensors), ("y",), attributes)
    x = Value("in0", tensors.pop("in0").type)
    y = Value("y", TensorType(2 if op == "QuantizeLinear" else 1))
    graph = Graph(nodes=(node,), inputs=(x,), outputs=(y,), initializers=tensors)
    return Model(graph, {"": opset}, 9), {"in0": arrays[0]}


@pytest.mark.parametrize(("op", "opset", "operands", "attributes", "fault"), CASES)
def test_a_fault_is_found_and_its_near_miss_is_not(op, opset, operands, attributes, fault):
    good, feeds = single_node(op, opset, operands, attributes)
    run_onnxruntime(good, feeds)
    assert not list(contradictions(good, good.graph))

    operands = [fault.get(at, operand) for at, operand in enumerate(operands)]
    named = {name: value for name, value in fault.items() if isinstance(name, str)}
    bad, feeds = single_node(op, opset, operands, attributes | named)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run_onnxruntime(bad, feeds)
    ((_, message),) = contradictions(bad, bad.graph)
    assert message.startswith(f'{op} "y"')
