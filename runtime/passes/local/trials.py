"""Wide-ranging values and sizes for an excerpt, and what its first model makes of them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import ml_dtypes
import numpy as np

from passlens.runtime.checking.comparer import is_float
from passlens.runtime.checking.trials import INCONCLUSIVE, Evaluate, Trial
from passlens.runtime.checking.verdict import Feeds
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.builtin.kernel_choice import REFERENCE
from passlens.runtime.execution.session import Session
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import TensorType, to_dtype
from passlens.runtime.inputs.controls import sizing_values
from passlens.runtime.inputs.generation import generate_inputs, integer_range
from passlens.runtime.inputs.values import in_order
from passlens.runtime.inputs.work import work_of
from passlens.runtime.passes.local.excerpt import SIZE_READERS, Excerpt
from passlens.runtime.passes.local.sizes import ShapePlans, Shapes

FLOAT_DRAWS = ("usual", "mixed", "small", "positive", "large", "edges")
"""The most telling first, since a costly excerpt gets only the first few."""
INTEGER_DRAWS = ("signed", "huge")
FEWEST_ELEMENTS = 96
"""Small inputs get more trials, until they have had this many values."""
MOST_ELEMENTS = 2**18
"""After this many values, one more trial would cost more than it could find."""
FAR_BUDGET = 0.02
"""For the trials on long inputs, in the estimated seconds of `inputs/work.py`."""


def excerpt_trials(excerpt: Excerpt, run: Evaluate) -> Iterator[Trial]:
    """One trial for each kind of values that `run` accepts at some size, and then long inputs."""
    values = _Values(excerpt)
    plans = ShapePlans(excerpt.inputs, [*_bounds(excerpt.before), *_bounds(excerpt.after)])
    yield from _varied_trials(excerpt, values, plans, run)
    seconds = FAR_BUDGET
    for shapes in plans.far():
        if (cost := 2 * _seconds(excerpt.before, shapes)) <= seconds:
            seconds -= cost
            feeds = values.feeds(shapes, "positive")
            for falling in (False, True):
                with suppress(PasslensError):
                    ordered = {name: _sorted(feeds[name], falling) for name in values.floats_read}
                    yield Trial(given := {**feeds, **ordered}, run(given))


def _seconds(model: Model, shapes: Shapes) -> float:
    inputs = tuple(
        replace(value, type=replace(value.type, shape=shapes[value.name]))
        if isinstance(value.type, TensorType)
        else value
        for value in model.graph.inputs
    )
    longest = max((size for shape in shapes.values() for size in shape), default=1)
    return work_of(replace(model, graph=replace(model.graph, inputs=inputs))).seconds({"": longest})


def _sorted(values: Array, falling: bool) -> Array:
    """Along the longest axis, so that a maximum or a mean notices what is cut from an end."""
    return (
        in_order(values, int(np.argmax(values.shape)), falling=falling) if values.ndim else values
    )


def _varied_trials(
    excerpt: Excerpt, values: _Values, plans: ShapePlans, run: Evaluate
) -> Iterator[Trial]:
    spare, working, spent = plans.spare(), list[Shapes | None](), 0
    draws = values.draws()
    repeated = draws + ("edges", "mixed", "edges") * 6 * bool(excerpt.inputs)
    for count, (draw, planned) in enumerate(zip(repeated, plans.varied(), strict=False)):
        is_enough = spent > FEWEST_ELEMENTS or not spent  # With none, only shapes are read.
        if (count >= 3 and spent > MOST_ELEMENTS) or (count >= len(draws) and is_enough):
            return
        for shapes in chain([planned], () if draw in INTEGER_DRAWS else spare, working[:1]):
            if shapes is None or (working and values.count(shapes) > max(spent, MOST_ELEMENTS)):
                continue
            try:
                feeds = values.feeds(shapes, draw)
                trial = Trial(feeds, run(feeds))
            except PasslensError as error:
                if isinstance(error, INCONCLUSIVE):
                    return
                continue
            working.append(shapes)
            spent += values.count(shapes)
            yield trial
            break


def leaves_range(model: Model, feeds: Feeds) -> bool:
    """Whether a node overflows or underflows. A fused form need not fail in the same way."""
    known = {name: tensor.array for name, tensor in model.graph.initializers.items()} | {**feeds}
    found: list[bool] = []

    def observer(scope: object, node: Node, outputs: list[Any], seconds: float) -> None:
        if not any(_is_out_of_range(known.get(name)) for name in node.uses):
            found.extend(map(_is_out_of_range, outputs))
        known.update(zip(node.outputs, outputs, strict=False))

    with suppress(PasslensError):
        Session(model, options=REFERENCE).observe(feeds, observer)
    return any(found)


def _is_out_of_range(value: Any) -> bool:
    if not isinstance(value, np.ndarray | np.generic) or not is_float(value.dtype):
        return False
    sizes, smallest = np.abs(value), ml_dtypes.finfo(value.dtype).smallest_normal
    return not np.all(np.isfinite(sizes) & ((sizes == 0) | (sizes >= smallest)))


class _Values:
    def __init__(self, excerpt: Excerpt) -> None:
        self._excerpt, self._rng = excerpt, np.random.default_rng(0)
        models = (excerpt.before, excerpt.after)
        nodes = [node for model in models for node in model.graph.nodes]
        read = {name for node in nodes if node.op not in SIZE_READERS for name in node.uses}
        read.update(value.name for model in models for value in model.graph.outputs)
        self._dtypes = {n: to_dtype(f.elem_type) for n, f in excerpt.inputs.items() if f.elem_type}
        self._read = read & excerpt.inputs.keys()
        """The inputs of which more than the shape matters."""
        self.floats_read = [n for n, t in self._dtypes.items() if n in self._read and is_float(t)]
        self._dealt = Counter[str]()
        self._sizing = sizing_values(excerpt.before) | sizing_values(excerpt.after)

    def draws(self) -> tuple[str, ...]:
        if not self._excerpt.inputs:
            return FLOAT_DRAWS[:1]
        has_integers = any(self._dtypes[n].kind in "iu" for n in self._read & self._dtypes.keys())
        return FLOAT_DRAWS + INTEGER_DRAWS * has_integers

    def count(self, shapes: Shapes) -> int:
        return sum(math.prod(shapes[name]) for name in self._read)

    def feeds(self, shapes: Shapes, draw: str) -> Feeds:
        model, feeds = self._excerpt.before, {}
        for name, dtype in self._dtypes.items():
            if draw == "usual" and name in model.graph.initializers:
                continue
            if dtype.kind == "O":
                feeds[name] = np.asarray(self._rng.choice(["a", "", "B c"], shapes[name]), object)
            elif name not in self._read:
                feeds[name] = np.broadcast_to(np.zeros((), dtype), shapes[name])
            else:
                make: Callable[..., Any] = self._floats if is_float(dtype) else self._integers
                # A large size would ask for a vast tensor, or for an endless loop.
                kind = "positive" if name in self._sizing and draw != "usual" else draw
                with np.errstate(all="ignore"):
                    feeds[name] = np.asarray(make(name, shapes[name], kind)).astype(dtype)
        has_containers = len(self._dtypes) < len(self._excerpt.inputs)
        return generate_inputs(model, given=feeds) if has_containers else feeds

    def _floats(self, name: str, shape: tuple[int, ...], draw: str) -> Any:
        rng, most = self._rng, float(ml_dtypes.finfo(self._dtypes[name]).max)
        normal = rng.standard_normal(shape, np.float32 if most < 1e39 else np.float64)
        reach = 3 if most > 1e30 else 1  # In decades.
        match draw:
            case "mixed":
                return normal * 10 ** (reach * (2 * rng.random(shape, np.float32) - 1))
            case "small":
                return normal * 10.0**-reach
            case "positive":
                return np.abs(normal) + 0.1
            case "large":
                return normal * 10
            case "edges":
                edges = [edge for edge in self._edges() if abs(edge) < most / 16]
                near = np.outer([1.03, 1, 0.97, -1.03, -1, 3], edges).T.ravel()
                # In turn rather than at random, so that a small input meets them all too.
                self._dealt[name] += (size := normal.size)
                hand = near.take(
                    np.arange(self._dealt[name] - size, self._dealt[name]), mode="wrap"
                )
                return rng.permutation(hand).reshape(shape)
        return normal

    def _integers(self, name: str, shape: tuple[int, ...], draw: str) -> Any:
        rng, dtype = self._rng, self._dtypes[name]
        if dtype.kind == "b":
            usual = np.asarray(rng.integers(0, 2, shape))
        elif draw == "huge":
            return rng.integers(-(2**63), 2**63, shape) >> rng.integers(0, 8 * 8, shape)
        elif draw == "signed":
            edges = [int(edge) for edge in self._edges() if abs(edge) < 2**31]
            return rng.choice(edges, shape) * rng.choice([1, -1], shape) + rng.integers(
                -1, 2, shape
            )
        else:
            usual = np.asarray(rng.integers(*integer_range(self._excerpt.before, name), shape))
        if draw in ("mixed", "positive"):  # A mask with a row that is all off, or all on.
            usual[(0,) * (len(shape) - 1) + (...,)] = draw == "positive"
        return usual

    def _edges(self) -> list[float]:
        """The numbers that the nodes know, where their results may turn."""
        edges = set[float]()
        for model in (self._excerpt.before, self._excerpt.after):
            for _, graph in model.graph.scopes():
                attributes = (value for node in graph.nodes for value in node.attributes.values())
                edges.update(value for value in attributes if isinstance(value, float))
                for tensor in graph.initializers.values():
                    if tensor.size == 1 and tensor.array.dtype.kind in "iuf":
                        edges.add(float(tensor.array.item()))
        return [*dict.fromkeys([*sorted(filter(math.isfinite, edges)), 0.0, 1.0, 0.5])]


def _bounds(model: Model) -> Iterator[int]:
    """The constants that nodes compare sizes with, or cut at."""
    for node in model.graph.nodes:
        if node.op in ("Slice", "Min", "Max", "Clip") or node.op.startswith(
            ("Less", "Great", "Eq")
        ):
            yield from node.attributes.get("starts", ()) + node.attributes.get("ends", ())
            for tensor in filter(None, map(model.graph.initializers.get, node.inputs)):
                if tensor.size <= 8 and tensor.array.dtype.kind == "i":
                    yield from tensor.array.ravel().tolist()
