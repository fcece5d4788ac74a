"""Making a fixed dimension dynamic: rewrite the shapes, then validate at another size."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from passlens.runtime.checking.loading import check_runs
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.editing.checking import faults
from passlens.runtime.editing.resize.batch_proof import BatchProof, MixingError
from passlens.runtime.editing.resize.input_shapes import InputAxes, with_size
from passlens.runtime.editing.resize.rewrite_shapes import ShapeRewriter
from passlens.runtime.editing.resize.trace_two_sizes import SizePair
from passlens.runtime.editing.resize.validate import OldRun, ResizeValidator
from passlens.runtime.editing.retyping import retype
from passlens.runtime.editing.surgery import with_main
from passlens.runtime.errors import ModelError
from passlens.runtime.graph.model import Model, Node, Value
from passlens.runtime.graph.value_types import Dim, TensorType
from passlens.runtime.inputs.generation import generate_inputs

_LENGTH_NAME = re.compile(r"seq|len|time|step|frame|token|^[lt]$", re.IGNORECASE)


@dataclass(frozen=True)
class Resized:
    model: Model
    mended: Sequence[Node]
    evidence: str


def resize(model: Model, axes: InputAxes, old: int, new: Dim) -> Resized:
    """Change `axes` from the size `old` to `new`. Raises ModelError if the model then fails."""
    old_run = OldRun(model)
    if not old_run.feeds:
        return Resized(with_size(model, axes, new), (), f"Not proved: {old_run.obstacle}")
    errors = []
    for trial in _trial_sizes(axes, old, new):
        try:
            return _resize(model, old_run, axes, SizePair(*axes[0], old, trial), new)
        except ModelError as error:
            errors.append(error)
    raise errors[0]


def _is_batch(axes: InputAxes, new: Dim) -> bool:
    """Axis 0 is the batch unless its name says otherwise. A state has it in a later axis."""
    is_first = [axis == 0 for _, axis in axes]
    if not isinstance(new, str):
        return all(is_first)
    return any(is_first) and len(dict(axes)) == len(axes) and not _LENGTH_NAME.search(new)


def _trial_sizes(axes: InputAxes, old: int, new: Dim) -> list[int]:
    batch = _is_batch(axes, new)
    if isinstance(new, int) and new > 0 and not (batch and new > 4):
        return [new]
    if old < 8:
        return [3 if old < 3 else old + 1]
    # Halving suits a sequence, which has a longest; doubling suits an image, which has a stride.
    return [old // 2, old * 2]


def _resize(model: Model, old_run: OldRun, axes: InputAxes, size: SizePair, new: Dim) -> Resized:
    feeds = generate_inputs(with_size(old_run.model, axes, size.new), old_run.dims)
    feeds = {**old_run.feeds, **{name: feeds[name] for name, _ in axes if name in feeds}}
    is_batch = _is_batch(axes, new)
    rewriter = ShapeRewriter(old_run.model, size, dict(old_run.feeds), dict(feeds), is_batch)
    mended = rewriter.run()
    weights = {
        name: model.graph.initializers[name] if name in old_run.stand_ins else tensor
        for name, tensor in mended.graph.initializers.items()
    }
    result = with_size(with_main(mended, initializers=weights), axes, new)
    if old_run.obstacle:
        return Resized(result, rewriter.mended, f"Not proved by a run: {old_run.obstacle}")

    validator = ResizeValidator(old_run, with_size(mended, axes, None), size)
    runs = (result.graph.outputs, old_run.results, validator.run(feeds))
    result = with_main(result, outputs=tuple(map(partial(_declared, size, new), *runs)))
    evidence, is_comparable = validator.evidence()
    if is_batch and is_comparable:
        try:
            evidence = BatchProof(old_run, validator, axes, size).evidence()
        except MixingError:
            # Several rows that stay a fixed number may be no batch, unless a mend mixed them.
            if size.old == 1 or not isinstance(new, int) or rewriter.suspects or rewriter.mended:
                raise
            evidence += " Along that axis, its entries affect one another."
    if not isinstance(new, int) and not faults(model):
        # The gate for the whole edit may well run it at the old size only.
        verdict = check_runs(model, retype(model, result), CheckSettings([feeds]))
        if verdict.refuses:
            raise ModelError(f"The model fails at size {size.new}. {verdict.reason}")
    return Resized(result, rewriter.mended, evidence)


def _declared(size: SizePair, dim: Dim, value: Value, old: Any, new: Any) -> Value:
    """The output `value`, declared anew where the two runs gave it different sizes."""
    declared = value.type
    if not isinstance(declared, TensorType) or declared.shape is None:
        return value
    if not len(declared.shape) == np.ndim(old) == np.ndim(new):
        return value
    shape = tuple(
        entry if was == now else dim if (was, now) == (size.old, size.new) else None
        for entry, was, now in zip(declared.shape, old.shape, new.shape, strict=True)
    )
    return replace(value, type=TensorType(declared.elem_type, shape))
