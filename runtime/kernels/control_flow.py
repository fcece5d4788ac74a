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

    def output_type(self, position: int) -> TensorType | None: ...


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
    going = np.array(True) if condition is None else condition
    state = list(initial)
    scans: list[list[Array]] = [[] for _ in range(outputs - len(state))]
    trip = 0
    # With no condition input the standard ignores the body's condition. onnxruntime obeys it, and
    # exporters rely on that.
    while trip < limit and _only(going, "condition"):
        checkpoint()
        going, *results = body(np.array(trip, np.int64), going, *state)
        state = results[: len(state)]
        _gather(scans, results[len(state) :])
        trip += 1
    return (*state, *(_stack(scan, body, 1 + len(state) + at) for at, scan in enumerate(scans)))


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
    scans: list[list[Array]] = [[] for _ in range(outputs - len(state))]
    for trip in range(len(sources[0])):
        checkpoint()
        results = body(*state, *(source[trip, ...] for source in sources))
        state = list(results[: len(state)])
        _gather(scans, results[len(state) :])
    stacked = [_stack(scan, body, len(state) + at) for at, scan in enumerate(scans)]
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


def _gather(scans: list[list[Array]], results: Sequence[Array]) -> None:
    if len(results) < len(scans):
        raise ValueError("its body has too few outputs")
    for slices, result in zip(scans, results, strict=False):
        if slices and result.shape != slices[0].shape:
            raise ValueError(
                f"a scan output changed shape from {list(slices[0].shape)} to {list(result.shape)}"
            )
        check_allocation((len(slices) + 1, *result.shape), result.dtype)
        slices.append(result)


def _stack(slices: list[Array], body: Body, position: int) -> Array:
    if slices:
        return np.stack(slices)
    declared = body.output_type(position)
    if declared is None:
        raise ValueError("it ran no iterations, and its body declares no type for a scan output")
    sizes = (dim if isinstance(dim, int) else 0 for dim in declared.shape or ())
    return np.empty((0, *sizes), declared.dtype)
