"""An execution plan: a list of bound kernels that read and write numbered slots."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import Context, ContextVar
from dataclasses import dataclass
from time import monotonic, perf_counter
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.failures import describe_failure
from passlens.runtime.graph.model import Node, Scope
from passlens.runtime.kernels.interruption import ALLOWANCE, Allowance, checkpoint

OMITTED = 0
"""The slot that omitted inputs read. It always holds None."""
DISCARDED = 1
"""The slot that omitted outputs write."""
FIRST_ARGUMENT = 2

StepWatcher: TypeAlias = Callable[["Plan", Node, Sequence[Any], list[Any], float, float], None]
"""Called after each step with its plan, node, inputs, outputs, start and end."""
WATCHER: ContextVar[StepWatcher] = ContextVar("watcher")

QUIET = Context()
"""Each run happens in a copy of this context, in which NumPy keeps quiet about overflow and NaN:
they are ordinary results here. Copying it costs a tenth of entering `np.errstate`."""
QUIET.run(np.seterr, all="ignore")


Fetch: TypeAlias = Callable[[list[Any]], Sequence[Any]]
"""Picks some values from the slots."""

Instruction: TypeAlias = tuple[
    Callable[..., Any], Fetch, int | tuple[int, ...], Sequence[int], Node
]
"""What to call, on which slots, the slot or slots for its results, the slots that nothing reads
after it, and the node. Python unpacks a plain tuple fastest."""


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    """It holds no state of a run, so several threads may run it at once."""

    instructions: tuple[Instruction, ...]
    slots: list[Any]
    """Those after the arguments as a run starts: the constants, and None for the rest."""
    arguments: tuple[str, ...]
    """The graph's inputs, and then the captured values that are not constants."""
    results: Fetch
    shared: tuple[int, ...]
    """The positions of results that may share memory with inputs, constants or other results."""
    scope: Scope
    watched: bool
    fused: Mapping[int, tuple[Node, ...]]
    """For a step that does the work of several nodes: all of them, by the id of the step's."""

    def run(self, arguments: Sequence[Any], allowance: Allowance | None = None) -> Sequence[Any]:
        slots: list[Any] = [None, None, *arguments, *self.slots]
        if self.watched:
            self._run_watched(slots)
            return self.results(slots)
        deadline, cancel, _ = allowance = allowance or ALLOWANCE.get()
        for call, fetch, targets, freed, node in self.instructions:
            if monotonic() > deadline or (cancel is not None and cancel.is_set()):
                checkpoint(allowance)
            try:
                result = call(*fetch(slots))
                if type(result) is ndarray and type(targets) is int:
                    slots[targets] = result
                else:
                    _store(result, _several(targets), slots)
            except Exception as error:
                raise self._failure(node, fetch(slots), error) from error
            for slot in freed:
                slots[slot] = None
        return self.results(slots)

    def _run_watched(self, slots: list[Any]) -> None:
        watcher = WATCHER.get()
        for call, fetch, targets, freed, node in self.instructions:
            checkpoint()
            inputs = fetch(slots)
            start = perf_counter()
            try:
                _store(call(*inputs), _several(targets), slots)
            except Exception as error:
                raise self._failure(node, inputs, error) from error
            end = perf_counter()
            slots[DISCARDED] = None
            watcher(self, node, inputs, [slots[at] for at in _several(targets)], start, end)
            for slot in freed:
                slots[slot] = None

    def _failure(self, node: Node, inputs: Sequence[Any], error: Exception) -> PasslensError:
        """Fused nodes that fail have run one by one, so the error names the right one already."""
        if node.id in self.fused and isinstance(error, PasslensError):
            return type(error)(*error.args)
        return describe_failure(node, inputs, error)


def _several(targets: int | tuple[int, ...]) -> tuple[int, ...]:
    return (targets,) if isinstance(targets, int) else targets


def _store(result: Any, targets: tuple[int, ...], slots: list[Any]) -> None:
    results = result if type(result) is tuple else (result,)
    if len(results) < len(targets) and set(targets[len(results) :]) != {DISCARDED}:
        raise ValueError(f"it has {len(targets)} outputs, but makes only {len(results)}")
    for slot, value in zip(targets, results, strict=False):
        # NumPy turns the result of an operation on arrays of rank 0 into a scalar.
        if isinstance(value, str):
            value = np.array(value, object)
        elif isinstance(value, np.generic):
            value = np.asarray(value)
        slots[slot] = value
