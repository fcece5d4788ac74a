"""Runs a few nodes on compiled kernels and on NumPy, with guard bands around every buffer."""

import ctypes
import mmap
import os
from dataclasses import dataclass

import numpy as np
import pytest
from llvmlite import binding
from numpy.lib.array_utils import byte_bounds

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.builtin.plan import QUIET
from passlens.runtime.execution.builtin.planner import plan_model
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.kernels.compiled import catalog  # noqa: F401
from passlens.runtime.kernels.compiled.jit import compiler
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.team import Team

_CANARY = 0x7E  # Four of them are a float of 8e37, which spoils any sum that reads it.
_BAND = 256


class Guards:
    """Each buffer ends at a page that no one may touch, and follows a band of canaries."""

    def __init__(self):
        self._bands = []

    def allocate(self, size, shape, dtype, strides, offset=0):
        end = -(-(size + _BAND) // mmap.PAGESIZE) * mmap.PAGESIZE
        block = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
        block[:] = _CANARY
        page = ctypes.c_void_p(block.ctypes.data + end), ctypes.c_size_t(mmap.PAGESIZE)
        if os.name == "nt":
            no_access, before = 1, ctypes.c_ulong()
            assert ctypes.windll.kernel32.VirtualProtect(*page, no_access, ctypes.byref(before))
        else:
            assert ctypes.CDLL(None).mprotect(*page, 0) == 0
        self._bands.append(block[: end - size])
        return np.ndarray(shape, dtype, block[end - size : end], offset, strides)

    def place(self, x):
        """A copy with the same strides."""
        if not x.size:
            return x
        low, high = byte_bounds(x)
        copy = self.allocate(high - low, x.shape, x.dtype, x.strides, x.ctypes.data - low)
        copy[...] = x
        return copy

    def check(self):
        assert all((band == _CANARY).all() for band in self._bands), "Wrote before a buffer."
        self._bands.clear()


@dataclass
class Bench:
    cpu: Cpu
    guards: Guards
    runs: bool
    """False for a CPU with instructions that this one lacks, whose code is only compiled."""
    launches: int = 0

    def cross_compile(self, function, cpu, load=compiler.load):
        if cpu is not self.cpu:
            return load(function, cpu)
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        machine = compiler.target_machine(cpu, f"{cpu.architecture}-unknown-linux-gnu")
        assembly = machine.emit_assembly(compiler.optimized(function.module, machine))
        assert "\tbl\t" not in assembly, "A kernel calls a library function."
        return 1

    def check(
        self, nodes, inputs, constants=None, *, compiled=True, steps=None, tolerance=2e-5, opset=24
    ):
        """The last node's outputs agree, within `tolerance` of each one's largest finite value.

        NaN and infinity must be in the same places. `compiled` says whether native code must run,
        must not, or with None, may. `steps` is how many steps the nodes must be fused into.
        Returns the compiled results, or the reference's where nothing can run.
        """
        given = {name: np.asarray(x) for name, x in {**inputs, **(constants or {})}.items()}
        placed = {name: self.guards.place(x) for name, x in given.items()}
        model = _model(nodes, inputs, {name: placed[name] for name in constants or {}}, opset)
        arguments = [placed[name] for name in inputs]
        expected = QUIET.copy().run(plan_model(model).run, arguments)
        plan, before = plan_model(model, cpu=self.cpu), self.launches
        assert steps in (None, len(plan.instructions))
        for threads in (1, 2):  # The second run also uses what the first one prepared.
            actual = QUIET.copy().run(self._run, plan, arguments, threads)
            for want, got in zip(expected, actual, strict=True):
                assert (got.shape, got.dtype) == (want.shape, want.dtype)
                if self.runs:
                    _assert_close(want, got, tolerance)
        assert compiled in (None, self.launches > before)
        self.guards.check()
        for name, x in given.items():
            assert placed[name].tobytes() == x.tobytes(), f"It wrote to {name}."
        return actual if self.runs else expected

    def reference(self, nodes, inputs, constants=None):
        plan = plan_model(_model(nodes, inputs, constants or {}))
        return QUIET.copy().run(plan.run, list(inputs.values()))

    def check_error(self, nodes, inputs, constants=None):
        """The reference refuses these inputs, and the compiled plan says the same."""
        with pytest.raises(PasslensError) as expected:
            self.reference(nodes, inputs, constants)
        model, arguments = _model(nodes, inputs, constants or {}), list(inputs.values())
        with pytest.raises(type(expected.value)) as actual:
            QUIET.copy().run(self._run, plan_model(model, cpu=self.cpu), arguments, 1)
        assert str(actual.value) == str(expected.value)

    def _run(self, plan, arguments, threads):
        team = Team.hire(self.cpu if self.runs else compiler.host_cpus()[0], threads)
        try:
            return plan.run(arguments)
        finally:
            team.dismiss()


def _model(nodes, inputs, constants, opset=24):
    graph = Graph(
        nodes=tuple(nodes),
        inputs=tuple(map(Value, inputs)),
        outputs=tuple(Value(name) for name in nodes[-1].outputs if name),
        initializers={name: Tensor.of(x) for name, x in constants.items()},
    )
    return Model(graph, {"": opset, "com.microsoft": 1}, ir_version=10)


def _assert_close(want, got, tolerance):
    want, got = want.astype(np.float64), got.astype(np.float64)
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * largest)


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and `_` is an omitted one."""
    domain, _, op_type = op.rpartition(".")
    names = [tuple("" if name == "_" else name for name in n.split()) for n in (inputs, outputs)]
    return Node(op_type, *names, attributes, domain=domain)


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def any_view(rng, x):
    """The same values, in one of the memory orders that other nodes or callers leave behind."""
    match rng.integers(7) if x.ndim and x.size else 0:
        case 1:
            order = rng.permutation(x.ndim)
            return np.ascontiguousarray(x.transpose(order)).transpose(np.argsort(order))
        case 2:
            return np.concatenate([x, x], -1)[..., : x.shape[-1]]
        case 3:
            axis = rng.integers(x.ndim)
            return np.flip(np.flip(x, axis).copy(), axis)
        case 4:
            return np.repeat(x, 2, -1)[..., ::2]
        case 5 if x.ndim > 2:
            return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)
    return x


def with_specials(rng, x):
    """With a NaN and both infinities somewhere."""
    x = x.copy()
    x.flat[rng.integers(x.size, size=3)] = [np.nan, np.inf, -np.inf]
    return x
