"""Operators that run subgraphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.interruption import checkpoint
from passlens.runtime.kernels.registry import Array, kernel


class Body(Protocol):
    """A graph attribute as a kernel gets it, with the values that it captures filled in."""

    def __call__(self, *inputs: Any) -> Sequence[Any]: ...

    def input_shape(self, position: int) -> tuple[int | str | None, ...] | None: ...

    def output_type(self, position: int) -> TensorType | None: ...


class _Stack:
    """A scan output as it grows. In one array, so that the memory limit counts all of it."""

    def __init__(self, body: Body, position: int) -> None:
        self._body, self._position = body, position
        self._slices: Array | None = None
        self._count = 0

    def take_from(self, results: Sequence[Array]) -> None:
        result, slices = results[self._position], self._slices
        if slices is not None and result.shape != slices.shape[1:]:
            before, after = list(slices.shape[1:]), list(result.shape)
            raise ValueError(f"a scan output changed shape from {before} to {after}")
        if slices is None or self._count == len(slices):
            shape = (self._count + self._count // 4 + 1, *result.shape)
            check_allocation(shape, result.dtype)
            self._slices = np.empty(shape, result.dtype)
            if slices is not None:
                self._slices[: self._count] = slices
            slices = self._slices
        slices[self._count, ...] = result
        self._count += 1

    def finish(self) -> Array:
        if self._slices is not None:
            return self._slices[: self._count]
        declared = self._body.output_type(self._position)
        if declared is None:
            raise ValueError("it ran no iterations, and its body gives a scan output no type")
        sizes = (dim if isinstance(dim, int) else 0 for dim in declared.shape or ())
        return np.empty((0, *sizes), declared.dtype)


@kernel("If")
def if_(condition: Array, *, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    return tuple(then_branch() if _only(condition, "condition") else else_branch())


@kernel("Loop")
def loop(
    trips: Array | None = None,
    condition: Array | None = None,
    *initial: Any,
    body: Body,
    outputs: int,
) -> tuple[Any, ...]:
    limit = np.inf if trips is None else _only(trips, "trip count")
    # The two are scalars, but onnxruntime passes a vector to a body that declares one.
    counter_shape, condition_shape = ((1,) if body.input_shape(at) else () for at in (0, 1))
    going = np.array(True) if condition is None else condition
    going = np.full(condition_shape, _only(going, "condition"))
    state = list(initial)
    scans = [_Stack(body, 1 + at) for at in range(len(state), outputs)]
    trip = 0
    # With no condition input the standard ignores the body's condition. onnxruntime obeys it, and
    # exporters rely on that.
    while trip < limit and _only(going, "condition"):
        checkpoint()
        results = body(np.full(counter_shape, trip, np.int64), going, *state)
        going, *state = results[: 1 + len(state)]
        for stack in scans:
            stack.take_from(results)
        trip += 1
    return (*state, *(stack.finish() for stack in scans))


@kernel("Scan", since=9)
def scan(
    *inputs: Array,
    body: Body,
    outputs: int,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Array, ...]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise ValueError(f"num_scan_inputs is {num_scan_inputs}, but it has {len(inputs)} inputs")
    state, sources = list(inputs[:-num_scan_inputs]), list(inputs[-num_scan_inputs:])
    for at, axis in enumerate(scan_input_axes):
        sources[at] = np.moveaxis(sources[at], axis, 0)
    for at, backward in enumerate(scan_input_directions):
        sources[at] = sources[at][::-1] if backward else sources[at]
    if len({len(source) for source in sources}) > 1:
        raise ValueError("its scan inputs differ in length")
    scans = [_Stack(body, at) for at in range(len(state), outputs)]
    for trip in range(len(sources[0])):
        checkpoint()
        results = body(*state, *(source[trip, ...] for source in sources))
        state = list(results[: len(state)])
        for stack in scans:
            stack.take_from(results)
    stacked = [stack.finish() for stack in scans]
    for at, backward in enumerate(scan_output_directions):
        stacked[at] = stacked[at][::-1] if backward else stacked[at]
    for at, axis in enumerate(scan_output_axes):
        stacked[at] = np.moveaxis(stacked[at], 0, axis)
    return (*state, *stacked)


@kernel("Scan", since=8)
def scan_batches(
    lengths: Array | None,
    *inputs: Array,
    body: Body,
    outputs: int,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> tuple[Array, ...]:
    """The first Scan had a batch axis, and padded short sequences."""
    states, longest = len(inputs) - num_scan_inputs, inputs[-1].shape[1]
    rows = []
    for row in range(len(inputs[0])):
        length = longest if lengths is None else int(lengths[row])
        results = scan(
            *(x[row, ...] for x in inputs[:states]),
            *(x[row, :length] for x in inputs[states:]),
            body=body,
            outputs=outputs,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        padded = (
            np.concatenate([y, np.zeros((longest - length, *y.shape[1:]), y.dtype)])
            for y in results[states:]
        )
        rows.append((*results[:states], *padded))
    return tuple(np.stack(column) for column in zip(*rows, strict=True))


@kernel("SequenceMap", since=17)
def sequence_map(
    first: list[Array], *others: Array | list[Array], body: Body, outputs: int
) -> tuple[list[Array], ...]:
    if any(isinstance(other, list) and len(other) != len(first) for other in others):
        raise ValueError("its sequences differ in length")
    rows = [
        body(element, *(other[at] if isinstance(other, list) else other for other in others))
        for at, element in enumerate(first)
    ]
    return tuple([row[at] for row in rows] for at in range(outputs))


def _only(tensor: Array, what: str) -> Any:
    if tensor.size != 1:
        raise ValueError(f"its {what} must have one element, not {tensor.size}")
    return tensor.item()
