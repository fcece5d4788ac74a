"""The providers that can run a model: the built-in runtime, and those that onnxruntime reports."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from typing import Any

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.builtin.support import check_support
from passlens.runtime.execution.failures import UnsupportedError
from passlens.runtime.graph.model import Model

BUILTIN = "builtin"
CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"


def import_onnxruntime() -> Any:
    """The module, or None if it is not installed."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read once, at import.
    try:
        module = importlib.import_module("onnxruntime")
    except ImportError:
        return None
    module.disable_telemetry_events()  # In case the caller imported it first.
    return module


def available_providers() -> list[str]:
    """The built-in runtime first, and then onnxruntime's providers by their full names."""
    onnxruntime = import_onnxruntime()
    return [BUILTIN, *(onnxruntime.get_available_providers() if onnxruntime else ())]


def first_provider(models: Sequence[Model]) -> str:
    """The built-in runtime, unless it lacks an operator that onnxruntime may have."""
    try:
        for model in models:
            check_support(model)
    except UnsupportedError:
        return CPU if CPU in available_providers() else BUILTIN
    except PasslensError:
        pass  # No provider runs a broken model, and the built-in one best says why.
    return BUILTIN


def resolve_provider(name: str) -> str:
    """The full name of an available provider, from that or a short one such as `cuda`."""
    wanted = _short(CPU if str(name).lower() == "onnxruntime" else str(name))
    if wanted == BUILTIN:
        return BUILTIN
    available = available_providers()
    for provider in available:
        if _short(provider) == wanted:
            return provider
    hint = " For others, install passlens[onnxruntime]." if len(available) == 1 else ""
    raise PasslensError(
        f'The provider "{name}" is not available. Available: {", ".join(available)}.{hint}'
    )


def provider_chain(name: str) -> list[str]:
    """The provider, and then those that get the nodes that it does not take."""
    provider = resolve_provider(name)
    if provider in (BUILTIN, CPU):
        return [provider]
    through_cuda = provider == TENSORRT and CUDA in available_providers()
    return [provider, CUDA, CPU] if through_cuda else [provider, CPU]


def short_provider(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")


def _short(name: str) -> str:
    return name.lower().removesuffix("executionprovider")
