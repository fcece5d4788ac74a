"""A graph made ready to run: a list of bound kernels that read and write numbered slots."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar
from dataclasses import dataclass
from time import monotonic, perf_counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import ndarray

from passlens.runtime.execution.failures import describe_failure
from passlens.runtime.graph.model import Node, Scope
from passlens.runtime.kernels.interruption import ALLOWANCE, checkpoint

OMITTED = 0
"""The slot that omitted inputs read. It always holds None."""
DISCARDED = 1
"""The slot that omitted outputs write."""
FIRST_ARGUMENT = 2

Watcher: TypeAlias = Callable[[Scope, Node, Sequence[Any], list[Any], float, float], None]
"""Called after each step with its scope, node, inputs, outputs, start and end."""
WATCHER: ContextVar[Watcher] = ContextVar("watcher")

QUIET = Context()
"""Each run happens in a copy of this context, in which NumPy keeps quiet about overflow and NaN:
they are ordinary results here. Copying it costs a tenth of entering `np.errstate`."""
QUIET.run(np.seterr, all="ignore")


class Instruction(NamedTuple):
    call: Callable[..., Any]
    fetch: Callable[[list[Any]], Sequence[Any]]
    """Picks the call's arguments from the slots."""
    targets: tuple[int, ...]
    freed: tuple[int, ...]
    """The slots that nothing reads after this."""
    node: Node


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    """It holds no state of a run, so several threads may run it at once."""

    instructions: tuple[Instruction, ...]
    slots: list[Any]
    """As they are when a run starts: the constants, and None elsewhere."""
    arguments: tuple[str, ...]
    """The graph's inputs, and then the captured values that are not constants."""
    results: tuple[int, ...]
    private: tuple[bool, ...]
    """For each result, whether it shares no memory with inputs, constants or earlier results."""
    scope: Scope
    watched: bool

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        slots = self.slots.copy()
        slots[FIRST_ARGUMENT : FIRST_ARGUMENT + len(arguments)] = arguments
        if self.watched:
            self._run_watched(slots)
            return [slots[slot] for slot in self.results]
        deadline, cancel, _ = ALLOWANCE.get()
        for call, fetch, targets, freed, node in self.instructions:
            if monotonic() > deadline or (cancel is not None and cancel.is_set()):
                checkpoint()
            try:
                result = call(*fetch(slots))
                if type(result) is ndarray and len(targets) == 1:
                    slots[targets[0]] = result
                else:
                    _store(result, targets, slots)
            except Exception as error:
                raise describe_failure(node, fetch(slots), error) from error
            for slot in freed:
                slots[slot] = None
        return [slots[slot] for slot in self.results]

    def _run_watched(self, slots: list[Any]) -> None:
        watcher = WATCHER.get()
        for call, fetch, targets, freed, node in self.instructions:
            checkpoint()
            inputs = fetch(slots)
            start = perf_counter()
            try:
                _store(call(*inputs), targets, slots)
            except Exception as error:
                raise describe_failure(node, inputs, error) from error
            end = perf_counter()
            slots[DISCARDED] = None
            watcher(self.scope, node, inputs, [slots[slot] for slot in targets], start, end)
            for slot in freed:
                slots[slot] = None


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
