import pytest

from passlens.runtime.kernels.compiled.jit import compiler, launch, memory, team
from passlens.runtime.kernels.compiled.jit.cpus import CPUS
from tests.kernels.compiled.harness import Bench, Guards


def _variants(names):
    runnable = [cpu.name for cpu in compiler.host_cpus()]
    return [name for name in names if name in runnable or name.startswith("neon")]


def _bench(name, monkeypatch):
    cpu, guards = CPUS[name], Guards()
    bench = Bench(cpu, guards, runs=cpu in compiler.host_cpus())
    call = launch.Launch.__call__

    def counted(self, *arrays):
        bench.launches += 1
        team.TEAM.get().reserve(self._scratch)  # No more than it asks for.
        if bench.runs:
            call(self, *arrays)

    monkeypatch.setattr(memory, "_SMALL", 0)
    monkeypatch.setattr(memory, "_allocate", guards.allocate)
    monkeypatch.setattr(launch.Launch, "__call__", counted)
    monkeypatch.setattr(launch, "_WORTH_SHARING", 0)
    if not bench.runs:
        monkeypatch.setattr(compiler, "load", bench.cross_compile)
    return bench


@pytest.fixture(params=_variants(["avx512", "avx2", "neon"]))
def bench(request, monkeypatch):
    """For float kernels: each vector width. Code for another architecture is only compiled."""
    return _bench(request.param, monkeypatch)


@pytest.fixture(params=list(CPUS))
def integer_bench(request, monkeypatch):
    """Also with and without the instructions for products of bytes, compiled if they cannot run."""
    return _bench(request.param, monkeypatch)
