"""See what an optimizer does to an ONNX model: every rewrite explained, every result checked."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from passlens.runtime.editing.editor import Editor
    from passlens.runtime.execution.checking.verification import verify
    from passlens.runtime.execution.timing.benchmarking import benchmark
    from passlens.runtime.graph.builder import GraphBuilder
    from passlens.runtime.graph.errors import PasslensError
    from passlens.runtime.graph.files.reading import load
    from passlens.runtime.graph.model import Model, Node
    from passlens.runtime.graph.patch import Patch, Refusal
    from passlens.runtime.inference import InferenceSession
    from passlens.runtime.passes.manager import optimize
    from passlens.runtime.passes.pattern import op
    from passlens.runtime.passes.rule import rule
    from passlens.runtime.passes.user_match import Match

__all__ = [
    "Editor",
    "GraphBuilder",
    "InferenceSession",
    "Match",
    "Model",
    "Node",
    "PasslensError",
    "Patch",
    "Refusal",
    "benchmark",
    "load",
    "op",
    "optimize",
    "rule",
    "verify",
]

# Each is imported on first use, so that `passlens --help` need not wait for onnx and NumPy.
_MODULES = {
    "Editor": "editing.editor",
    "GraphBuilder": "graph.builder",
    "InferenceSession": "inference",
    "Match": "passes.user_match",
    "Model": "graph.model",
    "Node": "graph.model",
    "PasslensError": "graph.errors",
    "Patch": "graph.patch",
    "Refusal": "graph.patch",
    "benchmark": "execution.timing.benchmarking",
    "load": "graph.files.reading",
    "op": "passes.pattern",
    "optimize": "passes.manager",
    "rule": "passes.rule",
    "verify": "execution.checking.verification",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'passlens' has no attribute {name!r}")
        return getattr(importlib.import_module(f"passlens.runtime.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
