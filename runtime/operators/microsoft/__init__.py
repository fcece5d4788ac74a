"""The shapes, costs and colours of onnxruntime's own operators. None of it needs onnxruntime.

onnx knows nothing of these, so no rule may leave a node to it: each gives what it can.
"""

# ruff: noqa: F401

from passlens.runtime.operators.microsoft import attention, elementwise, products
