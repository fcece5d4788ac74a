"""The search: delta debugging, which tries large changes before small ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias, TypeVar

from passlens.runtime.checking.validity import check_without_running
from passlens.runtime.editing.reduce import anonymizing, nodes, tensors
from passlens.runtime.editing.reduce.reproducer import Reproducer
from passlens.runtime.errors import PasslensError
from passlens.runtime.wording import counted, listed

T = TypeVar("T")
StillFails: TypeAlias = Callable[[Reproducer], bool]


@dataclass
class Reducer:
    """`best` is at all times the smallest case that is known to fail, as it must at the start."""

    best: Reproducer
    still_fails: StillFails
    on_progress: Callable[[str], None] = lambda text: None
    """Hears of each candidate before its test, and may raise to end the search."""
    runs: int = 1
    """Of the test, with the one on the original."""
    _doing: str = ""
    _seen: set[bytes] = field(default_factory=set)

    def reduce(self) -> Reproducer:
        self._seen.add(self.best.digest)
        # If the failure needs neither free sizes nor weights, all later candidates are cheap.
        self._doing = "Dropping weights"
        self._attempt(tensors.drop_weights, tensors.large_weights(self.best))
        before = None
        while before is not self.best:
            before = self.best
            self._round()
        return self.best

    def anonymize(self) -> str:
        """Replace all that the failure allows. Returns a sentence on what it does not, if any."""
        self._doing = "Replacing names and weights"
        self._seen.clear()
        kept = [] if self._attempt(anonymizing.rename_all) else ["names"]
        private = anonymizing.private_data(self.best)

        def replace_some(labels: Sequence[str]) -> None:
            if not labels or self._attempt(anonymizing.randomize, labels):
                return
            if len(labels) == 1:
                kept.append(f"values of {labels[0]}")
            else:
                replace_some(labels[: len(labels) // 2])
                replace_some(labels[len(labels) // 2 :])

        replace_some(private)
        return f"The failure needs the original {listed(kept)}, which stay." if kept else ""

    def _round(self) -> None:
        self._doing = "Fixing sizes"
        self._attempt(tensors.fix_sizes)
        self._doing = "Cutting"
        self._in_chunks(nodes.operators, nodes.cut)
        self._in_chunks(_outputs, nodes.without_outputs)
        self._attempt(tensors.store_constants)
        self._doing = "Opening subgraphs and functions"
        if self._attempt(nodes.inline_functions) or any(
            self._attempt(nodes.open_body, scope) for scope in nodes.bodies(self.best)
        ):
            return
        self._doing = "Bypassing nodes"
        self._in_chunks(nodes.bypassable, nodes.bypass)
        # The failure may need a value to be a constant, or not to be one.
        self._doing = "Cutting"
        self._in_chunks(nodes.operators, partial(nodes.cut, freezes=lambda tensor: False))
        self._in_chunks(nodes.operators, partial(nodes.cut, freezes=lambda tensor: True))
        self._doing = "Shrinking sizes"
        self._shrink()
        self._doing = "Dropping weights"
        self._in_chunks(tensors.large_weights, tensors.drop_weights)
        self._attempt(anonymizing.without_notes)

    def _shrink(self) -> None:
        if sizes := tensors.axis_sizes(self.best):
            self._attempt(tensors.shrink, dict.fromkeys(sizes, range(1)))
        while any(
            self._attempt(tensors.shrink, {size: part})
            for size in tensors.axis_sizes(self.best)
            for part in tensors.smaller_ranges(size)
        ):
            pass

    def _in_chunks(
        self,
        items_of: Callable[[Reproducer], Sequence[T]],
        change: Callable[[Reproducer, set[T]], Reproducer],
    ) -> None:
        """Apply `change` to all the items, then to halves, and so on down to each alone."""
        size = len(items := items_of(self.best))
        while size:
            for end in range(len(items), 0, -size):
                self._attempt(change, set(items[max(end - size, 0) : end]))
            items = items_of(self.best)
            size = (min(size, len(items)) + 1) // 2 if size > 1 else 0

    def _attempt(self, change: Callable[..., Reproducer], *arguments: Any) -> bool:
        """Whether the change gave a new, valid case that fails, which is then the best."""
        self.on_progress(f"{self._doing} ({self.best}, {counted(self.runs, 'run')})")
        try:
            candidate = change(self.best, *arguments)
            if candidate is self.best or (digest := candidate.digest) in self._seen:
                return False
        except PasslensError:
            return False
        self._seen.add(digest)
        if not self._is_valid(candidate):
            return False
        self.runs += 1
        if fails := self.still_fails(candidate):
            self.best = candidate
        return fails

    def _is_valid(self, candidate: Reproducer) -> bool:
        """It must get as far as the best one does, with onnx's checker and in a run."""
        if check_without_running(self.best.model, candidate.model).refuses:
            return False
        return candidate.observed.finished or not self.best.observed.finished


def _outputs(case: Reproducer) -> list[str]:
    return [value.name for value in case.model.graph.outputs]
