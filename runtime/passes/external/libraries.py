"""onnxsim, onnxslim and onnxscript as stages. Only the child process imports them."""

from __future__ import annotations

import importlib.util
import re
import shutil
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import onnx

from passlens.runtime.errors import OptimizerFailure, PasslensError
from passlens.runtime.formats.reading import load
from passlens.runtime.passes.external.child import OverLimit, call_in_child, log_of
from passlens.runtime.passes.external.optimizer import (
    Cancel,
    ExternalOptimizer,
    Snapshot,
    new_target,
)


class LibraryOptimizer(ExternalOptimizer):
    def __init__(self) -> None:
        self.program = self.name
        if importlib.util.find_spec(self.name) is None:
            raise PasslensError(f"{self.name} is not installed. Run: pip install {self.name}")


@dataclass(frozen=True)
class _Attempt:
    """A run with the first `count` passes."""

    count: int
    file: Path
    checksum: int | None = None
    failure: OptimizerFailure | None = None


class SwitchedOptimizer(LibraryOptimizer):
    """One whose passes can be switched off. Bisection finds those that change the result."""

    @abstractmethod
    def passes(self, source: Path) -> list[str]:
        """In the child."""

    @abstractmethod
    def optimized(self, model: onnx.ModelProto, skipped: Sequence[str]) -> onnx.ModelProto:
        """In the child."""

    def convert(self, source: Path, target: Path, cancel: Cancel) -> None:
        call_in_child(self.program, cancel, self._write, source, target, ())

    def snapshots(self, source: Path, cancel: Cancel) -> Iterator[Snapshot]:
        names = call_in_child(self.program, cancel, self.passes, source)

        def attempt(count: int) -> _Attempt:
            arguments = (source, file := new_target(source), names[count:])
            try:
                checksum = call_in_child(self.program, cancel, self._write, *arguments)
            except OverLimit:
                raise
            except OptimizerFailure as failure:
                return _Attempt(count, file, failure=failure)
            return _Attempt(count, file, checksum)

        def changes(low: _Attempt, high: _Attempt) -> Iterator[_Attempt]:
            """Attempts with the same checksum are alike, so the file of only one is kept."""
            if low.checksum == high.checksum:
                shutil.rmtree(high.file.parent, ignore_errors=True)
            elif high.count == low.count + 1:
                yield high
            else:
                middle = attempt((low.count + high.count) // 2)
                if middle.checksum == high.checksum:
                    shutil.rmtree(middle.file.parent, ignore_errors=True)
                    yield from changes(low, replace(high, count=middle.count))
                else:
                    yield from changes(low, middle)
                    yield from changes(middle, high)

        last, first = attempt(len(names)), attempt(0)
        if first.checksum == last.checksum:
            first = replace(last, count=0)
        for found in chain([first], changes(first, last) if first.file != last.file else ()):
            name = names[found.count - 1] if found.count else self.name
            if not found.failure:
                yield name, found.file
            elif last.failure:  # Otherwise a later pass mends it, and takes its changes.
                raise OptimizerFailure(str(found.failure), name)

    def _write(self, source: Path, target: Path, skipped: Sequence[str]) -> int:
        model = self.optimized(onnx.load(source), skipped)
        load(model).save(target)  # With a data file, if it needs one.
        return _checksum(target)


class Onnxsim(SwitchedOptimizer):
    name = "onnxsim"
    _FOLDING = "constant_folding"

    def passes(self, source: Path) -> list[str]:
        from onnxsim.onnx_simplifier import C

        # Its other passes leave the removal of what they have replaced to these.
        first = ["eliminate_deadend", "eliminate_unused_initializer", self._FOLDING]
        return [*dict.fromkeys([*first, *C._list_optimizers(), *C._list_other_optimizers()])]

    def optimized(self, model: onnx.ModelProto, skipped: Sequence[str]) -> onnx.ModelProto:
        import onnxsim

        result: onnx.ModelProto = onnxsim.simplify(
            model,
            skipped_optimizers=[name for name in skipped if name != self._FOLDING],
            skip_constant_folding=self._FOLDING in skipped,
        )[0]
        return result


class Onnxslim(SwitchedOptimizer):
    name = "onnxslim"

    def passes(self, source: Path) -> list[str]:
        from onnxslim.core import OptimizationSettings

        return list(OptimizationSettings.keys())

    def optimized(self, model: onnx.ModelProto, skipped: Sequence[str]) -> onnx.ModelProto:
        import onnxslim

        result: onnx.ModelProto = onnxslim.slim(model, skip_optimizations=list(skipped))
        return result


class Onnxscript(LibraryOptimizer):
    """Its passes cannot be switched off, so the child watches each as it is called."""

    name = "onnxscript"
    _EVENT = re.compile(r"^passlens (starts|saved) (\w+) ?(.*)$", re.MULTILINE)

    def convert(self, source: Path, target: Path, cancel: Cancel) -> None:
        call_in_child(self.program, cancel, self._write, source, target)

    def snapshots(self, source: Path, cancel: Cancel) -> Iterator[Snapshot]:
        failure, target, running = None, new_target(source), ""
        try:
            call_in_child(self.program, cancel, self._write_watched, source, target)
        except OptimizerFailure as error:
            failure = error
        for event, name, folder in self._EVENT.findall(log_of(source)):
            running = name
            if event == "saved":
                yield name, source.parent.parent / folder / target.name
        if failure:
            raise OptimizerFailure(str(failure), running)
        yield self.name, target

    def _write(self, source: Path, target: Path) -> None:
        from onnxscript import optimizer

        load(optimizer.optimize(onnx.load(source))).save(target)

    def _write_watched(self, source: Path, target: Path) -> None:
        from onnxscript import ir

        call, depth = ir.passes.PassBase.__call__, 0

        def watched(self: Any, model: Any) -> Any:
            nonlocal depth
            if depth or isinstance(self, ir.passes.Sequential):
                return call(self, model)
            name = type(self).__name__.removesuffix("Pass")
            print(f"\npasslens starts {name}", flush=True)
            depth += 1
            result = call(self, model)
            depth -= 1
            if result.modified:
                load(ir.serde.serialize_model(result.model)).save(file := new_target(source))
                print(f"\npasslens saved {name} {file.parent.name}", flush=True)
            return result

        ir.passes.PassBase.__call__ = watched
        try:
            self._write(source, target)
        finally:
            ir.passes.PassBase.__call__ = call


def _checksum(model: Path) -> int:
    checksum = 0
    for path in sorted(model.parent.iterdir()):
        with path.open("rb") as file:
            while piece := file.read(2**24):
                checksum = zlib.crc32(piece, checksum)
    return checksum
