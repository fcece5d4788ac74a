"""How a kernel enters the domain com.microsoft."""

from __future__ import annotations

from functools import partial

from passlens.runtime.kernels.registry import kernel
from passlens.runtime.operators.registry import MICROSOFT

microsoft_kernel = partial(kernel, domain=MICROSOFT, since=0, fresh=True)
"""Since version 0, because onnxruntime also runs models that do not import the domain."""


def refuse(**features: bool) -> None:
    """Raise for the first of these inputs, outputs or attributes that is in use."""
    for name, used in features.items():
        if used:
            raise ValueError(f"the built-in runtime does not support its {name}")
