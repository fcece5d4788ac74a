"""See what an optimizer does to an ONNX model: every rewrite explained, every result checked."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from passlens.runtime.blocks.finding import find_blocks as find_blocks
    from passlens.runtime.checking.gate import verify as verify
    from passlens.runtime.checking.model_comparison import compare_models as compare_models
    from passlens.runtime.checking.provider_comparison import compare_providers as compare_providers
    from passlens.runtime.checking.verdict import Verdict as Verdict
    from passlens.runtime.editing.builder import GraphBuilder as GraphBuilder
    from passlens.runtime.editing.editor import Editor as Editor
    from passlens.runtime.editing.reduce.api import reduce as reduce
    from passlens.runtime.errors import PasslensError as PasslensError
    from passlens.runtime.execution.placement import place_nodes as place_nodes
    from passlens.runtime.formats.reading import load as load
    from passlens.runtime.graph.model import Model as Model
    from passlens.runtime.graph.model import Node as Node
    from passlens.runtime.inference import InferenceSession as InferenceSession
    from passlens.runtime.inputs.api import load_tokenizer as load_tokenizer
    from passlens.runtime.inputs.api import read_inputs as read_inputs
    from passlens.runtime.passes import pattern
    from passlens.runtime.passes.contest import compare_optimizers as compare_optimizers
    from passlens.runtime.passes.deployment.cautions import check_deployment as check_deployment
    from passlens.runtime.passes.manager import optimize as optimize
    from passlens.runtime.passes.pattern import op as op
    from passlens.runtime.passes.precision.api import quantize as quantize
    from passlens.runtime.passes.rule import rule as rule
    from passlens.runtime.passes.trace import Step as Step
    from passlens.runtime.passes.trace import Trace as Trace
    from passlens.runtime.passes.user_rules import GraphView
    from passlens.runtime.rewriting.patch import Patch as Patch
    from passlens.runtime.rewriting.patch import Refusal as Refusal
    from passlens.runtime.timing.benchmarking import benchmark as benchmark
    from passlens.runtime.timing.profile import profile as profile
    from passlens.viz.rendering import render as render

    Match = pattern.Match[GraphView]

# Each is imported on first use, so that `passlens --help` need not wait for onnx and NumPy.
_MODULES = {
    "Editor": "runtime.editing.editor",
    "GraphBuilder": "runtime.editing.builder",
    "InferenceSession": "runtime.inference",
    "Match": "runtime.passes.pattern",
    "Model": "runtime.graph.model",
    "Node": "runtime.graph.model",
    "PasslensError": "runtime.errors",
    "Patch": "runtime.rewriting.patch",
    "Refusal": "runtime.rewriting.patch",
    "Step": "runtime.passes.trace",
    "Trace": "runtime.passes.trace",
    "Verdict": "runtime.checking.verdict",
    "benchmark": "runtime.timing.benchmarking",
    "check_deployment": "runtime.passes.deployment.cautions",
    "compare_models": "runtime.checking.model_comparison",
    "compare_optimizers": "runtime.passes.contest",
    "compare_providers": "runtime.checking.provider_comparison",
    "find_blocks": "runtime.blocks.finding",
    "load": "runtime.formats.reading",
    "load_tokenizer": "runtime.inputs.api",
    "op": "runtime.passes.pattern",
    "optimize": "runtime.passes.manager",
    "place_nodes": "runtime.execution.placement",
    "profile": "runtime.timing.profile",
    "quantize": "runtime.passes.precision.api",
    "read_inputs": "runtime.inputs.api",
    "reduce": "runtime.editing.reduce.api",
    "render": "viz.rendering",
    "rule": "runtime.passes.rule",
    "verify": "runtime.checking.gate",
}

if not TYPE_CHECKING:
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'passlens' has no attribute {name!r}")
        return getattr(importlib.import_module(f"passlens.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
