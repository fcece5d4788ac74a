"""A task with its sizes filled in, ready to be called on arrays."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from passlens.runtime.graph.tensor import Array
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.memory import address_of
from passlens.runtime.kernels.compiled.jit.routine import Parameter, Task
from passlens.runtime.kernels.compiled.jit.team import MOST_WORDS, TEAM
from passlens.runtime.kernels.interruption import checkpoint

_WORTH_SHARING = 20_000
"""Cycles. Handing over less work than this takes longer than doing it."""
_BETWEEN_CHECKS = 100_000_000
"""Cycles of each thread between two looks at the run's deadline."""


class Launch:
    """Runs `task` `count` times on the current team.

    `arguments` are the task's last parameters, by name. Those before them are arrays or None, and
    are given in order at each call. Nothing checks those: their types, shapes and strides must be
    the ones from which the arguments were worked out.

    `cycles` is a rough guess at the time of all the tasks. Each thread gets `scratch` bytes.
    """

    def __init__(
        self,
        cpu: Cpu,
        task: Task,
        variant: Mapping[str, Hashable] | None = None,
        *,
        count: int,
        cycles: float,
        scratch: int = 0,
        **arguments: Any,
    ) -> None:
        parameters = task.parameters[2:]
        given = len(parameters) - len(arguments)
        words = [0] * given
        for parameter in parameters[given:]:
            words += _words(parameter, arguments[parameter.name])
        if len(words) > MOST_WORDS or not all(p.is_pointer for p in parameters[:given]):
            raise TypeError("A launch takes arrays when it is called, and all else before.")
        self._alone = count < 2 or cycles < _WORTH_SHARING
        header = [task.compile(cpu, **(variant or {})), len(words), given, self._alone]
        self._table = struct.pack(f"{4 + len(words)}q", *header, *words)
        self._kept = arguments  # The table holds the addresses of its arrays.
        self._given, self._count, self._scratch = given, count, scratch
        self._stride = max(1, int(count * _BETWEEN_CHECKS / max(cycles, 1)))

    def __call__(self, *arrays: Array | None) -> None:
        team = TEAM.get()
        if len(arrays) != self._given:
            raise TypeError(f"This launch takes {self._given} arrays, not {len(arrays)}.")
        if self._scratch > team.scratch:
            team.reserve(self._scratch)
        if team.asleep and not self._alone:
            team.wake()
        if self._count <= self._stride:
            team.dispatch(team.address, self._table, id(arrays), 0, self._count)
            return
        stride = self._stride * team.threads
        for first in range(0, self._count, stride):
            checkpoint()
            team.wake()
            end = min(first + stride, self._count)
            team.dispatch(team.address, self._table, id(arrays), first, end)


def _words(parameter: Parameter, argument: Any) -> list[int]:
    if parameter.record:
        return list(parameter.record(*argument))
    if not parameter.is_pointer:
        is_float = parameter.dtype.kind == "f"
        return [int(np.float32(argument).view(np.uint32)) if is_float else argument]
    if argument is not None and parameter.dtype not in (argument.dtype, np.uint8):
        raise TypeError(f"{parameter.name} takes {parameter.dtype}, not {argument.dtype}")
    return [0 if argument is None else address_of(argument)]
