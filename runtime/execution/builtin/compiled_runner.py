"""Running a plan that has compiled kernels: each run gets threads, and memory to write to."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from numpy import ndarray

from passlens.runtime.execution.builtin.plan import Plan
from passlens.runtime.execution.builtin.threads import DEFERRED, blas_threads, default_threads
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.memory import POOL, Pool
from passlens.runtime.kernels.compiled.jit.team import Team
from passlens.runtime.kernels.compiled.layouts import dense

_WORTH_A_KERNEL = 2**18
"""Bytes of an output, from which a compiled copy is the faster way to reorder it."""


class CompiledRunner:
    """It belongs to one session, and its memory goes with that."""

    def __init__(self, threads: int | None) -> None:
        self._threads, self._sets_blas = threads or default_threads(), bool(threads)
        self._idle_pools: list[Pool] = []

    def run(self, plan: Plan, cpu: Cpu, arguments: Sequence[Any]) -> Sequence[Any]:
        try:
            pool = self._idle_pools.pop()
        except IndexError:
            pool = Pool()
        team, blas = Team.hire(cpu, self._threads), ExitStack()
        if self._sets_blas:
            DEFERRED.set(lambda: blas.enter_context(blas_threads(self._threads)))
        try:
            # A watcher keeps tensors, or tells their lifetimes by their memory's.
            POOL.set(None if plan.watched else pool)
            results = plan.run(arguments)
            POOL.set(None)
            results = [_for_keeping(y) if type(y) is ndarray else y for y in results]
        finally:
            team.dismiss()
            blas.close()
        pool.keep_free_blocks()
        self._idle_pools.append(pool)
        return results


def _for_keeping(y: Any) -> Any:
    """An output must not hold on to a block that is much larger than itself."""
    if not y.flags.c_contiguous and y.nbytes >= _WORTH_A_KERNEL and y.dtype.kind == "f":
        return dense(y)(y)
    is_loose = type(y.base) is ndarray and y.base.nbytes > 1.25 * y.nbytes + 4096
    return y.copy() if is_loose else y
