"""What makes a node fail in every run, although onnx's checker lets it pass.

A check calls `call.reject`, as a shape rule may. Unlike a shape rule it costs inference nothing,
an operator can have several, and one that lacks a fact does not keep the others from running.
"""

# ruff: noqa: F401

from passlens.runtime.operators.checks import attributes, axes, operands, windows
