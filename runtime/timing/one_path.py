"""Keeping what is timed together on one kind of the built-in runtime's kernels."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from passlens.runtime.execution.builtin.kernel_choice import COMPILED, KERNELS, NUMPY, with_kernels
from passlens.runtime.execution.options import Options, ProviderOptions
from passlens.runtime.execution.providers import BUILTIN, resolve_provider
from passlens.runtime.execution.runs import Run


def for_timing(provider: str, options: Options) -> Options:
    """Left to itself, a small model would start on NumPy and be compiled between two samples."""
    return with_kernels(options, COMPILED) if resolve_provider(provider) == BUILTIN else options


def kernels_of(run: Run) -> str:
    """Those that it starts on. It is empty on other providers."""
    return run.open().kernels if resolve_provider(run.provider) == BUILTIN else ""


def on_one_path(runs: Iterable[Run]) -> list[Run]:
    """The runs, with the kernels of those on the built-in runtime settled.

    A graph of plain arithmetic stays on NumPy only if all do. Otherwise the gain of a pass that
    makes it plain would be mixed with the difference between two kinds of kernels.
    """
    settled = [replace(run, options=for_timing(run.provider, run.options)) for run in runs]
    free = {
        at: ProviderOptions(run.options)
        for at, run in enumerate(settled)
        if resolve_provider(run.provider) == BUILTIN
        and ProviderOptions(run.options)[KERNELS].lower() == COMPILED
    }
    chosen = (kernels_of(settled[at]) for at in free)
    path = next((kernels for kernels in chosen if kernels != NUMPY), NUMPY)
    for at, options in free.items():
        settled[at] = replace(settled[at], options=options.updated({KERNELS: path}))
    return settled
