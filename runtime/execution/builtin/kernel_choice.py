"""Whether a session runs compiled kernels or NumPy's, and from when."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

from numpy import ndarray

from passlens.runtime.errors import NoCompilerWarning, PasslensError, one_line, unknown_name
from passlens.runtime.execution.options import Options, ProviderOptions
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import weight_bytes
from passlens.runtime.kernels.compiled.jit.cpus import CPUS, Cpu

KERNELS = "kernels"
AUTO, COMPILED, NUMPY = "auto", "compiled", "numpy"
CHOICES = (AUTO, COMPILED, NUMPY, *CPUS)
REFERENCE = ProviderOptions({KERNELS: NUMPY})
"""The options for a run that judges a model."""

_LARGE = 8 * 2**20
"""Bytes of weights and inputs, beyond which a first run is worth compiling for."""
_MANY_RUNS, _LONG = 300, 0.1
"""A smaller model is compiled after this many runs, or seconds of running."""

WARNED: list[str] = []
"""Why nothing is compiled, once that has been found: for a page, whose users hear no warning."""


def with_kernels(options: Options, choice: str) -> ProviderOptions:
    """Options for the built-in runtime, with `choice` unless they make another."""
    given = ProviderOptions(options)
    return given.updated({KERNELS: choice}) if given.get(KERNELS, AUTO).lower() == AUTO else given


class KernelChoice:
    """`cpu` is what to compile for, or None for NumPy. While `is_open`, that may still change."""

    def __init__(self, model: Model, choice: str, *, is_plain: bool) -> None:
        """A graph `is_plain` if it has only arithmetic, in which NumPy is as fast."""
        choice = choice.lower()
        if choice not in CHOICES:
            raise unknown_name("choice of kernels called", choice, CHOICES)
        self.cpu: Cpu | None = None
        self.is_open = choice == AUTO and not is_plain
        self._weights = weight_bytes(model) if self.is_open else 0
        self._runs, self._seconds = 0, 0.0
        if choice in CPUS:
            self.cpu = CPUS[choice]
            if self.cpu not in usable_cpus():
                names = ", ".join([*(cpu.name for cpu in usable_cpus()), NUMPY])
                raise PasslensError(f'This machine cannot run kernels="{choice}", only {names}.')
        elif (choice == COMPILED and not is_plain) or self._weights > _LARGE:
            self._compile()

    def before_run(self, arguments: Sequence[Any]) -> None:
        size = self._weights + sum(x.nbytes for x in arguments if type(x) is ndarray)
        if size > _LARGE or self._runs >= _MANY_RUNS or self._seconds >= _LONG:
            self._compile()

    def after_run(self, seconds: float) -> None:
        self._runs += 1
        self._seconds += seconds

    def _compile(self) -> None:
        self.cpu = next(iter(usable_cpus()), None)
        self.is_open = False


@cache
def usable_cpus() -> tuple[Cpu, ...]:
    """The best first. The first call loads the compiler, or warns that there is none."""
    try:
        from passlens.runtime.kernels.compiled.jit import compiler, team

        team.check_array_layout()
        if cpus := compiler.host_cpus():
            importlib.import_module("passlens.runtime.kernels.compiled.catalog")
            return cpus
        cause = "this CPU has neither AVX2 nor NEON"
    except (ImportError, OSError) as error:
        cause = one_line(error)
    message = f"The built-in runtime cannot compile its kernels, so it runs on NumPy: {cause}."
    WARNED[:] = [message]
    warnings.warn(message, NoCompilerWarning, stacklevel=2)
    return ()
