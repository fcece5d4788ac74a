"""Turning IR into machine code in this process. Only this module loads LLVM itself."""

from __future__ import annotations

import ctypes
import mmap
import re
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import binding, ir

from passlens.runtime.kernels.compiled.jit.cpus import CPUS, Cpu

_lock = threading.Lock()


@cache
def host_cpus() -> tuple[Cpu, ...]:
    """Those whose code runs here, the best first. Raises OSError if no generated code may run."""
    binding.check_jit_execution()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    architecture = binding.get_process_triple().partition("-")[0].replace("arm64", "aarch64")
    try:
        present = {name for name, there in binding.get_host_cpu_features().items() if there}
    except RuntimeError:  # LLVM cannot list them on every system.
        present = set()
    present.add("neon")  # Every aarch64 CPU has it.
    if sys.platform == "darwin":
        present.add("dotprod")  # As does every one of Apple's.
    native = (cpu for cpu in CPUS.values() if cpu.architecture == architecture)
    return tuple(cpu for cpu in native if present.issuperset(cpu.features))


def target_machine(cpu: Cpu, triple: str) -> Any:
    features = ",".join(f"+{feature}" for feature in cpu.features)
    base = "x86-64-v3" if cpu.architecture == "x86_64" else "generic"
    return binding.Target.from_triple(triple).create_target_machine(base, features, 1, jit=True)


def optimized(module: ir.Module, machine: Any) -> Any:
    """Kernels come vectorized and unrolled, so a few passes do, and compiling stays quick."""
    parsed = binding.parse_assembly(str(module))
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    parsed.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    passes.run(parsed, binding.create_pass_builder(machine, tuning))
    return parsed


def load(function: ir.Function, cpu: Cpu) -> int:
    """The address of the function's machine code, which stays until the process ends."""
    with _lock:
        machine, engine = _engine(cpu)
        engine.add_module(optimized(function.module, machine))
        engine.finalize_object()
        address: int = engine.get_function_address(function.name)
        _release_llvm()
        return address


@cache
def _engine(cpu: Cpu) -> tuple[Any, Any]:
    if cpu not in host_cpus():
        raise OSError(f"This CPU cannot run code for {cpu.name}.")
    machine = target_machine(cpu, binding.get_process_triple())
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    # A daemon thread may still be inside a kernel while Python shuts down.
    engine._dispose = lambda: None
    return machine, engine


def _release_llvm() -> None:
    """LLVM itself, 65 MB of it, need not stay resident. The next use maps it in again."""
    if sys.platform != "linux":  # Only Linux lists a library's pages.
        return
    for start, end in _llvm_pages():
        address, size = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
        ctypes.CDLL(None).madvise(address, size, mmap.MADV_DONTNEED)


@cache
def _llvm_pages() -> list[tuple[int, int]]:
    """The library's read-only mappings that are still as in its file. Only Linux lists them."""
    maps = Path("/proc/self/smaps")
    pattern = rb"^(\w+)-(\w+) r-[x-]p .*libllvmlite.*\n(?:[A-Z].*\n)*?Anonymous: +(\d+) kB"
    found = re.findall(pattern, maps.read_bytes(), re.MULTILINE) if maps.exists() else []
    return [(int(start, 16), int(end, 16)) for start, end, changed in found if changed == b"0"]
