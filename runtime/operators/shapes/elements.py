"""The contents of the small integer tensors in which models compute shapes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from passlens.runtime.operators.registry import element_rule, find_operator
from passlens.runtime.operators.shapes.facts import (
    INDEX_TYPES,
    Call,
    Entry,
    Facts,
    UnknownError,
)
from passlens.runtime.operators.shapes.rules import slice_cuts, slice_range
from passlens.runtime.operators.shapes.sizes import (
    Amount,
    at_most,
    exact_quotient,
    floor_divide,
    is_size,
    magnitude,
    maximum,
    minimum,
    product,
)

_EXACT_UP_TO: dict[int, int] = {
    TensorProto.INT64: 2**63,
    TensorProto.INT32: 2**31,
    TensorProto.BOOL: 2,
    TensorProto.FLOAT: 2**24,
    TensorProto.DOUBLE: 2**53,
}
_KEEP_REMAINDERS = frozenset(
    {"Add", "Sub", "Mul", "ReduceProd", "Cast", "Concat", "Gather", "Slice"}
    | {"Identity", "Reshape", "Squeeze", "Unsqueeze"}
)
"""An overflow on the way through these does not change a result that is in range."""


def with_elements(call: Call) -> Facts:
    """`call.result` with whatever is known of its elements."""
    result, op = call.result, call.node.op_type
    bound = _EXACT_UP_TO.get(result.elem_type)
    rule = find_operator(call.node.domain, op).element_rule
    if rule is None or bound is None or not result.is_small:
        return result
    if op not in ("Shape", "Size") and not any(f.elements or f.unwrapped for f in call.inputs):
        return result

    def computed(call: Call, size_bound: int) -> tuple[Entry, ...] | None:
        entries = np.asarray(rule(call), object).reshape(result.fixed_shape or ())
        elements = tuple(held(entry, size_bound) for entry in entries.flat)
        return elements if any(entry is not None for entry in elements) else None

    def held(entry: Entry, size_bound: int) -> Entry:
        """None for what the type would wrap or round."""
        if isinstance(entry, int):
            return int(entry) if -bound <= entry < bound else None
        if entry is None or result.elem_type not in INDEX_TYPES:
            return None
        return entry if magnitude(entry) < size_bound else None

    elements = unwrapped = computed(call, bound)
    may_wrap = result.elem_type == TensorProto.INT32 or any(f.unwrapped for f in call.inputs)
    if may_wrap and op in _KEEP_REMAINDERS:
        inputs = [facts.without_overflow for facts in call.inputs]
        unwrapped = computed(replace(call, inputs=inputs), _EXACT_UP_TO[TensorProto.INT64])
    return result._replace(
        elements=elements, unwrapped=None if unwrapped == elements else unwrapped
    )


@element_rule("Shape")
def shape_of(call: Call) -> Any:
    return call.shape()[call.get("start") : call.get("end")]


@element_rule("Size")
def size_of(call: Call) -> Any:
    return product(call.shape())


@element_rule("Identity Reshape Flatten Squeeze Unsqueeze")
def same_order(call: Call) -> Any:
    return call.array()


@element_rule("Cast")
def cast(call: Call) -> Any:
    if call.result.elem_type != TensorProto.BOOL:
        return call.array()
    return _each(lambda entry: _negated(_equal(entry, 0)), call.array())


@element_rule("Transpose")
def transpose(call: Call) -> Any:
    return call.array().transpose(call.get("perm"))


@element_rule("Concat")
def concat(call: Call) -> Any:
    return np.concatenate([call.array(at) for at in range(len(call.inputs))], call.get("axis", 1))


@element_rule("Gather")
def gather(call: Call) -> Any:
    return call.array().take(call.integers("indices", 1), call.get("axis", 0))


@element_rule("Slice")
def slice_(call: Call) -> Any:
    array = call.array()
    for axis, start, end, step in slice_cuts(call):
        if not (isinstance(start, int) and isinstance(end, int) and isinstance(step, int)):
            raise UnknownError
        array = array.take(slice_range(array.shape[axis], start, end, step), axis)
    return array


@element_rule("Expand")
def expand(call: Call) -> Any:
    return np.broadcast_to(call.array(), call.result.fixed_shape or ())


@element_rule("ConstantOfShape")
def constant_of_shape(call: Call) -> Any:
    fill = call.get("value") and Facts.of_tensor(call.get("value")).elements
    return np.full(call.result.fixed_shape or (), fill[0] if fill else None, object)


@element_rule("ReduceProd")
def reduce_product(call: Call) -> Any:
    entries = list(call.array().flat)
    if None in entries or call.result.elem_type not in INDEX_TYPES:
        raise UnknownError
    return product(entries)  # Fits the result only if every axis is reduced.


@element_rule("Where")
def where(call: Call) -> Any:
    def pick(condition: Entry, yes: Entry, no: Entry) -> Entry:
        return None if condition is None and yes != no else yes if condition else no

    return np.frompyfunc(pick, 3, 1)(call.array(0), call.array(1), call.array(2))


def split_elements(call: Call, results: list[Facts]) -> list[Facts]:
    """The parts of a Split, which is how some converters take a shape apart."""
    elements, shape = call.inputs[0].elements, call.shape()
    if elements is None or len(shape) != 1 or not all(part.fixed_shape for part in results):
        return results
    ends = np.cumsum([(part.fixed_shape or (0,))[0] for part in results]).tolist()
    pieces = zip(results, [0, *ends], ends, strict=False)
    return [part._replace(elements=elements[start:end]) for part, start, end in pieces]


def _divide(a: Amount, b: Amount) -> Entry:
    """Integer Div rounds towards zero, which is down only for what is not negative."""
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    return floor_divide(a, b) if is_size(a) and isinstance(b, int) and b > 0 else None


def _remainder(a: Amount, b: Amount) -> Entry:
    return a - floor_divide(a, b) * b if is_size(a) and isinstance(b, int) and b > 0 else None


def _less(a: Amount, b: Amount) -> Entry:
    return 1 if at_most(a + 1, b) else 0 if at_most(b, a) else None


def _equal(a: Amount, b: Amount) -> Entry:
    return 1 if a == b else 0 if _less(a, b) or _less(b, a) else None


def _negated(truth: Entry) -> Entry:
    return None if truth is None else 1 - truth


_OPERATIONS: dict[str, Callable[..., Entry]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Mod": _remainder,
    "Min": minimum,
    "Max": maximum,
    "Neg": operator.neg,
    "Abs": lambda a: a if is_size(a) else -a if is_size(-a) else None,
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: _negated(_less(b, a)),
    "GreaterOrEqual": lambda a, b: _negated(_less(a, b)),
    "Not": _negated,
    "And": operator.and_,
    "Or": operator.or_,
}


@element_rule(" ".join(_OPERATIONS))
def arithmetic(call: Call) -> Any:
    if call.inputs[0].elem_type not in (*INDEX_TYPES, TensorProto.BOOL) or call.get("broadcast"):
        raise UnknownError
    operation = _OPERATIONS[call.node.op_type]
    arrays = [call.array(at) for at in range(len(call.inputs))]
    if call.node.op_type in ("Min", "Max"):
        return reduce(lambda a, b: _each(operation, a, b), arrays)
    return _each(operation, *arrays)


def _each(operation: Callable[..., Entry], *arrays: Any) -> Any:
    def known(*entries: Entry) -> Entry:
        return None if None in entries else operation(*entries)

    return np.frompyfunc(known, len(arrays), 1)(*arrays)
