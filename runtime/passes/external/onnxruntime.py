"""onnxruntime's optimizer as a stage, transformer by transformer.

Its log names the transformers that changed the model. A session in which only the first few of
those are enabled writes the model as it is after them.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from passlens.runtime.errors import OptimizerFailure, PasslensError, one_line, unknown_name
from passlens.runtime.execution.providers import CPU, import_onnxruntime
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.kernels.interruption import Cancelled
from passlens.runtime.passes.external.child import call_in_child, log_of
from passlens.runtime.passes.external.optimizer import (
    Cancel,
    ExternalOptimizer,
    Snapshot,
    new_target,
)

LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
LOADING = "Loading"

_STARTED = re.compile(r"Applying graph transformer (\w+) on step")
_ENDED = re.compile(r"GraphTransformer (\w+) modified: (\d)")
_VERBOSE, _FATAL = 0, 4
_POLL_SECONDS = 0.1


class OnnxRuntimeOptimizer(ExternalOptimizer):
    name = program = "onnxruntime"

    def __init__(self, level: str) -> None:
        self.level = level
        if level not in LEVELS:
            raise unknown_name("onnxruntime level", level, LEVELS)
        if import_onnxruntime() is None:
            raise PasslensError(
                "onnxruntime's levels need onnxruntime. Install passlens[onnxruntime]."
            )

    def summary(self, step: str) -> str:
        if step == LOADING:
            return "What onnxruntime does to every model, even with its optimizer switched off."
        return f'A transformer of onnxruntime. `disabled_optimizers=["{step}"]` switches it off.'

    def convert(self, source: Path, target: Path, cancel: Cancel) -> None:
        call_in_child(self.program, cancel, write_optimized, source, target, self.level)

    def snapshots(self, source: Path, cancel: Cancel) -> Iterator[Snapshot]:
        """The child makes each one while the caller diffs the last."""
        stop = threading.Event()
        remaining = self._snapshots(source, stop)
        with ThreadPoolExecutor(1) as pool:
            try:
                coming = pool.submit(lambda: next(remaining, None))
                while True:
                    if cancel and cancel.is_set():
                        raise Cancelled("onnxruntime was stopped.")
                    if wait([coming], _POLL_SECONDS).done:
                        if not (snapshot := coming.result()):
                            return
                        coming = pool.submit(lambda: next(remaining, None))
                        yield snapshot
            finally:
                stop.set()

    def _snapshots(self, source: Path, cancel: Cancel) -> Iterator[Snapshot]:
        def session(model: Path, level: str, disabled: Collection[str] = ()) -> Path:
            target, severity = new_target(source), _FATAL if disabled else _VERBOSE
            arguments = (model, target, level, disabled, severity)
            call_in_child(self.program, cancel, write_optimized, *arguments)
            return target

        try:
            yield LOADING, session(source, "none")
        except OptimizerFailure as error:
            raise OptimizerFailure(str(error), LOADING) from None
        try:
            result, failure = session(source, self.level), None
        except OptimizerFailure as error:
            failure = error
        log = log_of(source)
        known = {name for name, _ in _ENDED.findall(log)}
        changers = [*dict.fromkeys(name for name, did in _ENDED.findall(log) if did != "0")]
        if failure:  # Its log ends early, so a model that cannot fail has to name the rest.
            _PROBE.save(probe := new_target(source))
            session(probe, self.level)
            known |= {name for name, _ in _ENDED.findall(log_of(probe))}
        for count, name in enumerate(changers if failure else changers[:-1], 1):
            try:
                yield name, session(source, self.level, known - {*changers[:count]})
            except OptimizerFailure as error:
                if failure:  # Otherwise a later transformer mends it, and takes its changes.
                    raise OptimizerFailure(str(error), name) from None
        if failure:
            raise OptimizerFailure(str(failure), "".join(_STARTED.findall(log)[-1:]))
        yield (changers or [self.name])[-1], result


_X, _Y = (Value(name, TensorType(1, (1,))) for name in "xy")
_PROBE = Model(Graph("probe", (Node("Relu", ("x",), ("y",)),), (_X,), (_Y,)), {"": 17}, 8)


def write_optimized(
    source: Path,
    target: Path,
    level: str,
    disabled: Collection[str] = (),
    severity: int = _FATAL,
    *,
    weights_apart: bool = False,
) -> None:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, LEVELS[level])
    options.optimized_model_filepath = str(target)
    options.intra_op_num_threads, options.log_severity_level = 1, severity
    options.add_session_config_entry("session.disable_prepacking", "1")  # It is never run.
    # A model that came with a data file needs one.
    if weights_apart or len(list(source.parent.iterdir())) > 1:
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, f"{target.name}.data")
    try:
        onnxruntime.InferenceSession(
            str(source), options, providers=[CPU], disabled_optimizers=set(disabled)
        )
    except Exception as error:  # Its errors share no base class.
        raise OptimizerFailure(f"onnxruntime cannot optimize it: {one_line(error)}") from error
