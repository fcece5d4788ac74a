"""See what an optimizer does to an ONNX model: every rewrite explained, every result checked."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from passlens.runtime.checking.verdict import Verdict
    from passlens.runtime.checking.verification import verify
    from passlens.runtime.editing.builder import GraphBuilder
    from passlens.runtime.editing.editor import Editor
    from passlens.runtime.errors import PasslensError
    from passlens.runtime.formats.reading import load
    from passlens.runtime.graph.model import Model, Node
    from passlens.runtime.inference import InferenceSession
    from passlens.runtime.passes import pattern
    from passlens.runtime.passes.graph_view import GraphView
    from passlens.runtime.passes.manager import optimize
    from passlens.runtime.passes.pattern import op
    from passlens.runtime.passes.rule import rule
    from passlens.runtime.passes.trace import Step, Trace
    from passlens.runtime.rewriting.patch import Patch, Refusal
    from passlens.runtime.timing.benchmarking import benchmark

    Match = pattern.Match[GraphView]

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
    "Step",
    "Trace",
    "Verdict",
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
    "GraphBuilder": "editing.builder",
    "InferenceSession": "inference",
    "Match": "passes.pattern",
    "Model": "graph.model",
    "Node": "graph.model",
    "PasslensError": "errors",
    "Patch": "rewriting.patch",
    "Refusal": "rewriting.patch",
    "Step": "passes.trace",
    "Trace": "passes.trace",
    "Verdict": "checking.verdict",
    "benchmark": "timing.benchmarking",
    "load": "formats.reading",
    "op": "passes.pattern",
    "optimize": "passes.manager",
    "rule": "passes.rule",
    "verify": "checking.verification",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'passlens' has no attribute {name!r}")
        return getattr(importlib.import_module(f"passlens.runtime.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
