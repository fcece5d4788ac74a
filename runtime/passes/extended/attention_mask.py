"""Converts the mask of a decomposed attention into an equivalent mask for Attention.

They differ on rows that are wholly masked. Softmax makes a row of the lowest float uniform, and
a row of minus infinity NaN. onnxruntime's Attention gives zeros for both. It also broadcasts a
mask over batch and heads only.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.value_types import Shape, to_dtype
from passlens.runtime.passes.extended.attention_batch import declared_view
from passlens.runtime.passes.extended.builder import PatchBuilder
from passlens.runtime.passes.extended.mask_values import ValueSet, possible_values
from passlens.runtime.passes.operands import broadcasts_into, rank, same_dims, scalar
from passlens.runtime.passes.wording import show_shape
from passlens.runtime.rewriting.patch import Refusal
from passlens.runtime.rewriting.workspace import Workspace

LOWEST = np.finfo(np.float32).min
NUDGE = np.nextafter(np.float32(1), np.float32(0))
"""A factor that moves a finite number by its last bit, and leaves 0 and infinity as they are."""
NEARLY_LOWEST = LOWEST * NUDGE
"""Like LOWEST, it swallows any score that is added to it."""
SWALLOWING = -1e9
"""Beside scores of any usual size, a fill up to this has no weight, just as LOWEST has none."""
SWALLOWING_EXACTLY = -1e30
"""Adding a score to this does not change a bit of it, which matters beside a second mask."""
FLOAT16_SWALLOWING = 1e3
"""In float16, adding more than this to a score rounds most of it away."""


@dataclass(frozen=True)
class Masking:
    """An Add or a Where that masks `scores`."""

    node: Node
    scores: str

    @property
    def operand(self) -> str:
        """What is added to the scores, or chosen in their place."""
        return next((name for name in self.node.inputs[-2:] if name != self.scores), self.scores)

    @property
    def source(self) -> str:
        """The value that says where the scores are masked."""
        return self.node.inputs[0] if self.node.op == "Where" else self.operand


class AttentionMask(PatchBuilder):
    """After `prepare`, `nodes` and `initializers` make the value `name`: "" if none is needed."""

    def __init__(self, graph: Workspace, maskings: Sequence[Masking]) -> None:
        self.maskings, self.source, self.name = maskings, maskings[-1].source, ""
        super().__init__(graph, self.source)

    def prepare(self, sizes: Shape, q: str, v: str, *, guarded: bool) -> Refusal | None:
        """`sizes` is the shape of the scores. `guarded` says that NaN rows were set to zero."""
        shape = self._shape(sizes)
        if isinstance(shape, Refusal):
            return shape
        dtype = to_dtype(self.graph.elem_type(v) or 0)
        values = self._mask_zeros(dtype, len(sizes))
        if isinstance(values, Refusal):
            return values
        if not values.numbers.any():
            self.name, self.nodes = "", []
            return None
        if dtype != np.float16 or values.largest_finite() <= FLOAT16_SWALLOWING:
            self._keep_masked_rows(values, dtype, shape, guarded)
        else:
            self._raise_masked_rows(values, shape, guarded)
        if len(self.nodes) > 1 and self._is_computed_for_each_score(shape, sizes):
            return Refusal(
                f'Keeping the masked rows of "{self.source}" would cost more than it saves.'
            )
        self._expand(shape, sizes, q, v)
        return None

    def _shape(self, sizes: Shape) -> Shape | Refusal:
        """The shape of all the masks together, if they leave that of the scores as it is."""
        shapes = []
        for masking in self.maskings:
            shape = self.graph.shape(masking.source)
            subject = f'The mask "{masking.source}" {show_shape(shape)}'
            # Whatever its last size is called, the product with V only runs if it fits the keys.
            if shape is None or not broadcasts_into(*map(declared_view, (shape[:-1], sizes[:-1]))):
                return Refusal(f"{subject} may enlarge the scores {show_shape(sizes)}.")
            if sizes[-1] == 1 and shape[-1:] not in ((), (1,)):
                return Refusal(f"{subject} has more keys than K.")
            shapes.append(shape[::-1])
        columns = zip_longest(*shapes, fillvalue=1)
        return tuple(next((size for size in column if size != 1), 1) for column in columns)[::-1]

    def _mask_zeros(self, dtype: np.dtype[Any], count: int) -> ValueSet | Refusal:
        """Make `name` what the maskings would make of scores of 0, and say what it may hold."""
        graph, zero = self.graph, np.zeros((), dtype)
        values, alone = ValueSet.of(zero), len(self.maskings) == 1
        for masking in self.maskings:
            node, operand = masking.node, masking.operand
            if node.op == "Add":
                self.name = self.add("Add", self.name, operand) if self.name else operand
                values = values.combined("Add", possible_values(graph, operand))
                continue
            fill, highest = scalar(graph, operand), SWALLOWING if alone else SWALLOWING_EXACTLY
            if fill is None or not fill <= highest or (rank(graph, operand) or 0) > count:
                return Refusal(f"{node} does not fill with one very low constant.")
            filling = np.array(NEARLY_LOWEST if alone and fill > -np.inf else fill, dtype)
            choices = [self.name or self.constant(zero), self.constant(filling)]
            order = 1 if node.inputs[1] == masking.scores else -1
            self.name = self.add("Where", masking.source, *choices[::order])
            values = ValueSet.either([values, ValueSet.of(filling)])
        return values

    def _is_computed_for_each_score(self, shape: Shape, sizes: Shape) -> bool:
        """Whether the mask is as large as the scores, and made for this one layer."""
        graph, sources = self.graph, [masking.source for masking in self.maskings]
        computed = len(sources) > 1 or graph.producer(self.source) is not None
        own = computed and any(graph.reader_count(source) == 1 for source in sources)
        return own and len(sizes) == 4 and sizes[1] != 1 and shape == sizes

    def _keep_masked_rows(
        self, values: ValueSet, dtype: np.dtype[Any], shape: Shape, guarded: bool
    ) -> None:
        infinite = -np.inf in values
        if (constant := self.graph.constant(self.name)) is not None and constant.size:
            infinite = bool((np.atleast_1d(constant).max(-1) == -np.inf).any())
        if LOWEST in values:
            self.name = self.add("Mul", self.name, self.constant(NUDGE))
        if infinite and not guarded:  # Zero times a row's maximum is NaN for just these rows.
            axes = [self.constant([-1])] if shape else []
            peak = self.add("ReduceMax", self.name, *axes)
            poison = self.add("Mul", peak, self.constant(np.zeros((), dtype)))
            self.name = self.add("Add", self.name, poison)

    def _raise_masked_rows(self, values: ValueSet, shape: Shape, guarded: bool) -> None:
        """Softmax is the same for any offset of a row, so each row's highest entry becomes 0.

        onnxruntime adds and normalizes float16 in float32, where the scores of a wholly masked row
        survive. Its Attention would round them away.
        """
        peak = self.add("ReduceMax", self.name, *([[-1]] if shape else []))
        if guarded and -np.inf in values:  # Such a row must stay, and not turn into NaN.
            peak = self.add("Max", peak, self.constant(np.finfo(np.float16).min))
        self.name = self.add("Sub", self.name, peak)

    def _expand(self, shape: Shape, sizes: Shape, q: str, v: str) -> None:
        own = (1, 1, *shape)[-2:]
        if len(shape) < 2 or not same_dims(own, sizes[-2:]):
            parts = [
                self.constant([1]) if same_dims([mine], [size]) else self.size(value, -2)
                for mine, size, value in zip(own, sizes[-2:], (q, v), strict=True)
            ]
            self.name = self.add("Expand", self.name, self.add("Concat", *parts, axis=0))
        if len(shape) == len(sizes) == 3:  # Attention would take the batch for the heads.
            self.name = self.add("Unsqueeze", self.name, self.constant([1]))
