"""The shape that Reshape gives, in whose target 0 copies a size and -1 takes what is left."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import chain, repeat

from passlens.runtime.operators.registry import shape_rule
from passlens.runtime.operators.shapes.facts import Call, Entries, Entry, Inferred, show_shape
from passlens.runtime.operators.shapes.sizes import (
    Amount,
    Atom,
    Size,
    exact_quotient,
    floor_divide,
    is_size,
    least,
    product,
)


@shape_rule("Reshape")
def reshape(call: Call) -> Inferred:
    if call.has(1) and call.inputs[1].unwrapped and call.inputs[0].shape is not None:
        # Sizes that make up the input's elements are dimensions, and so have not overflowed.
        hopeful = replace(call, inputs=[call.inputs[0], call.inputs[1].without_overflow])
        sizes = [size for size in _reshaped(hopeful) if size is not None]
        if len(sizes) == len(call.inputs[1].unwrapped) and product(sizes) == product(call.shape()):
            return sizes
    return _reshaped(call)


def _reshaped(call: Call) -> list[Entry]:
    target, source = call.entries("shape", 1), call.inputs[0].shape
    copies = not call.get("allowzero")
    if source is not None and call.has(1) and call.inputs[1].tensor:
        _check_count(call, source, call.integers("shape", 1), copies=copies)
    shape: list[Entry] = []
    for axis, entry in enumerate(target):
        if entry == 0 and copies:
            shape.append(None if source is None else source[axis])
        elif (
            entry is None
            or not is_size(entry)
            or (copies and isinstance(entry, Size) and _may_copy(entry, axis, target, source))
        ):
            shape.append(None)
        else:
            shape.append(entry)
    if shape.count(None) == 1 and source is not None:
        axis, others = shape.index(None), [size for size in shape if size is not None]
        # Beside a size of 0, any size makes up the elements. Only -1 then still follows a rule.
        if target[axis] == -1 or all(map(_is_positive, others)):
            shape[axis] = _remaining(call.shape(), others)
    return shape


def _check_count(call: Call, source: Entries, target: list[int], *, copies: bool) -> None:
    """onnx checks only a target that has a -1."""
    copied = {at for at, entry in enumerate(target) if entry == 0 and copies}
    sizes = [size for at, size in enumerate(source) if at not in copied]
    have = math.prod(size for size in sizes if isinstance(size, int))
    need = math.prod(entry for at, entry in enumerate(target) if at not in copied)
    if have and need and min(target, default=0) >= 0:
        fixed = all(isinstance(size, int) for size in sizes)
        if need % have or (fixed and need != have):
            call.reject(f"cannot turn {show_shape(source)} into {target}")


def _is_positive(size: Amount) -> bool:
    return least(size) > 0


def _may_copy(size: Size, axis: int, target: Entries, source: Entries | None) -> bool:
    """Whether a computed `size` may be 0, and so copy another size, in a run that succeeds.

    One symbol at a time is taken to be 0. For several at once, hardly any target is safe.
    """
    if _is_positive(size):
        return False
    if source is None or not _is_made_of(size, source):
        return True
    return any(
        not _is_zero_with(atom, source[axis]) and not _fails_with_zero(atom, target, source)
        for atom in size.atoms
        if axis < len(source) and _is_zero_with(atom, size)
    )


def _fails_with_zero(atom: Atom, target: Entries, source: Entries) -> bool:
    """Whether the input is then empty, while the target asks for some elements."""
    if not any(_is_zero_with(atom, size) for size in source):
        return False
    return all(
        entry is not None
        and is_size(entry)
        and not (_is_zero_with(atom, entry) and _is_zero_with(atom, copied))
        for entry, copied in zip(target, chain(source, repeat(None)), strict=False)
    )


def _is_zero_with(atom: Atom, size: Entry) -> bool:
    """Whether `size` is 0 when `atom` is."""
    return all(atom in term for term in size.terms) if isinstance(size, Size) else size == 0


def _is_made_of(size: Size, shape: Entries) -> bool:
    dims = [dim for dim in shape if isinstance(dim, Size)]
    return size in dims or size.atoms <= {atom for dim in dims for atom in dim.atoms}


def _remaining(source: list[Amount], others: list[Amount]) -> Entry:
    """The size that makes up the elements of `source`, given the `others`."""
    unmatched = []
    for size in others:
        if size in source and size != 0:
            source.remove(size)
        else:
            unmatched.append(size)
    total, divisor = product(source), product(unmatched)
    quotient = exact_quotient(total, divisor)
    if quotient is None and isinstance(total, Size) and isinstance(divisor, int) and divisor > 0:
        return floor_divide(total, divisor)
    return quotient
