"""How far rounding can move a model's results."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from passlens.runtime.checking.comparer import TOLERANCE_BY_BYTES, Policy
from passlens.runtime.checking.trials import Evaluate, Trial
from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import stored_tensors

DEEP = 50
"""From this many nodes on, rounding errors build up."""
SPREAD = 4
"""Two changes in rounding move a result by amounts within this factor of each other."""


def policy_for(model: Model) -> Policy:
    counts = model.op_counts()
    if counts.total() >= DEEP and (counts["DynamicQuantizeLinear"] or counts["QuantizeLinear"]):
        return Policy(5e-2)  # A last-bit error can flip a whole quantization step.
    halves = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    if any(tensor.elem_type in halves for tensor in stored_tensors(model)):
        return Policy(TOLERANCE_BY_BYTES[2])
    return Policy(1e-3 if counts.total() >= DEEP else 0.0)


def noisy_outputs(model: Model, trial: Trial, outputs: list[Any], run: Evaluate | None) -> set[str]:
    """The names of the `outputs` that are as close to the trial's as `model` is to itself.

    A vocoder that takes the phase of a nearly silent band turns the last bit of an input into
    another waveform. No tolerance fits such a model, so it is `run` again on nudged inputs.
    """
    if run is None or model.op_counts().total() < DEEP:
        return set()
    try:
        again = run({name: _nudged(value) for name, value in trial.feeds.items()})
    except PasslensError:
        return set()
    rows = zip(model.graph.outputs, trial.outputs, outputs, again, strict=True)
    return {value.name for value, *results in rows if _is_rounding(*results)}


def _nudged(value: Any) -> Any:
    """`value` with the last bit of each float changed. Whole numbers may be flags, and stay."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return value
    return np.where(value == np.trunc(value), value, np.nextafter(value, np.zeros_like(value)))


def _is_rounding(expected: Any, actual: Any, after_nudge: Any) -> bool:
    if not all(
        isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.shape == expected.shape
        for value in (expected, actual, after_nudge)
    ):
        return False
    with np.errstate(all="ignore"):
        error, noise = (
            np.linalg.norm(value.astype(np.float64) - expected) for value in (actual, after_nudge)
        )
    return bool(error <= SPREAD * noise < np.inf)
