"""The threads of one run, and how they share the tasks of a launch.

Waking a Python thread takes longer than many a kernel, so between launches the helpers wait in
native code, without the GIL. They go back to sleep when the run ends, or when no task has come for
a while. The calling thread takes tasks too, and never waits for a helper that has taken none.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections import defaultdict
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.memory import ALIGNMENT, address_of, aligned
from passlens.runtime.kernels.compiled.jit.routine import Int, Ints, Routine
from passlens.runtime.kernels.compiled.jit.values import Pointer, Value

MOST_WORDS = 128
"""Of one launch's arguments."""
_PATIENCE = 20_000
"""How often a helper looks for a task before it sleeps: under a millisecond."""
_KEPT_SCRATCH = 2**24

# The words that a team shares. What changes during a launch has a cache line to itself.
_UNCLAIMED, _BACK, _DONE, _RUNNING, _FUNCTION, _SCRATCH, _PITCH, _WORDS = (
    0,
    1,
    8,
    16,
    24,
    25,
    26,
    32,
)

# Where CPython keeps a tuple's items, and NumPy the address of an array's elements.
_ITEMS, _DATA = tuple.__basicsize__ // 8, object.__basicsize__ // 8


@Routine
def _dispatch(code: Code, shared: Ints, launch: Ints, arrays: Ints, first: Int, end: Int) -> None:
    """Runs tasks `first` to `end`. `launch` is the function, two counts, and the arguments.

    The leading arguments are taken from the tuple `arrays`, since reading an array's address in
    Python costs more than this whole call.
    """
    function, words, given, alone = (launch[at] for at in range(4))
    for at in code.range(words):
        shared[_WORDS + at] = launch[4 + at]
    for at in code.range(given):
        with code.when((item := arrays[_ITEMS + at]).differs(id(None))):
            shared[_WORDS + at] = code.pointer(item, np.int64)[_DATA]
    with code.branch(alone.differs(0) | shared[_RUNNING].equals(0)) as (serial, parallel):
        with serial:
            for task in code.range(first, end):
                _run(code, shared, function, task, 0)
        with parallel:
            shared[_FUNCTION], shared[_BACK], shared[_DONE] = function, end, 0
            (shared + _UNCLAIMED).atomic("xchg", end - first)
            # This thread works from the front and the helpers from the back, so that each tends
            # to get the rows that it made in the kernel before, which are in its own cache.
            front = code.variable(first)
            with code.while_(lambda: (shared + _UNCLAIMED).atomic("sub", 1) > 0):
                _run(code, shared, function, front.get(), 0)
                front.set(front + 1)
            with code.while_(lambda: (shared + _DONE).atomic_load() < end - front):
                code.pause()


@Routine
def _serve(code: Code, shared: Ints, thread: Int) -> None:
    idle = code.variable(0)
    with code.while_(lambda: (idle < _PATIENCE) & (shared + _RUNNING).atomic_load().differs(0)):
        idle.set(idle + 1)
        code.pause()
        # A launch cannot end while a task is claimed, so only then may its words be read.
        with (
            code.when((shared + _UNCLAIMED).atomic_load() > 0),
            code.when((shared + _UNCLAIMED).atomic("sub", 1) > 0),
        ):
            _run(code, shared, shared[_FUNCTION], (shared + _BACK).atomic("sub", 1) - 1, thread)
            (shared + _DONE).atomic("add", 1)
            idle.set(0)


def _run(code: Code, shared: Pointer, function: Value, task: Value, thread: Value | int) -> None:
    scratch = code.pointer(shared[_SCRATCH] + shared[_PITCH] * thread, np.uint8)
    code.call(function, task, scratch, shared + _WORDS)


@cache
def _native(routine: Routine, cpu: Cpu) -> Any:
    """ctypes releases the GIL for the call."""
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(routine.parameters))
    return signature(routine.compile(cpu))


class Team:
    """Belongs to one run at a time: from `hire` until `dismiss`."""

    def __init__(self, cpu: Cpu, threads: int) -> None:
        self.cpu, self.threads = cpu, threads
        self.dispatch = _native(_dispatch, cpu)
        self.asleep: list[threading.Lock] = []
        self.scratch = 0
        """Bytes for each thread."""
        self._shared = aligned((_WORDS + MOST_WORDS,), np.int64)
        self._shared[:] = 0
        self._words = self._shared.data
        self.address = address_of(self._shared)
        self._memory = aligned((0,), np.uint8)
        for thread in range(1, threads):
            bell = threading.Lock()
            bell.acquire()
            arguments = (_native(_serve, cpu), thread, bell)
            threading.Thread(None, self._help, "passlens kernels", arguments, daemon=True).start()
            self.asleep.append(bell)

    @staticmethod
    def hire(cpu: Cpu, threads: int) -> Team:
        try:
            team = _idle[cpu, threads].pop()
        except IndexError:
            team = Team(cpu, threads)
        team._words[_RUNNING] = threads > 1
        TEAM.set(team)
        return team

    def dismiss(self) -> None:
        self._words[_RUNNING] = 0
        if self.scratch > _KEPT_SCRATCH:
            self.reserve(0)
        _idle[self.cpu, self.threads].append(self)

    def reserve(self, scratch: int) -> None:
        pitch = -(-scratch // ALIGNMENT) * ALIGNMENT
        self._memory, self.scratch = aligned((self.threads * pitch,), np.uint8), pitch
        self._words[_SCRATCH], self._words[_PITCH] = address_of(self._memory), pitch

    def wake(self) -> None:
        while self.asleep:
            self.asleep.pop().release()

    def _help(self, serve: Any, thread: int, bell: threading.Lock) -> None:
        while bell.acquire():
            serve(self.address, thread)
            self.asleep.append(bell)


TEAM: ContextVar[Team] = ContextVar("team")
_idle: defaultdict[tuple[Cpu, int], list[Team]] = defaultdict(list)
if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_idle.clear)


def check_array_layout() -> None:
    """Raise OSError unless tuples and arrays are laid out as `_dispatch` reads them."""
    arrays = (np.zeros(1),)
    item = ctypes.c_int64.from_address(id(arrays) + 8 * _ITEMS).value
    data = ctypes.c_int64.from_address(id(arrays[0]) + 8 * _DATA).value
    if (item, data) != (id(arrays[0]), address_of(arrays[0])):
        raise OSError("this Python lays out its arrays in an unknown way")
