"""onnxruntime's optimizer as a stage."""

from __future__ import annotations

from pathlib import Path

from passlens.runtime.errors import PasslensError, one_line, unknown_name
from passlens.runtime.execution.providers import CPU, import_onnxruntime
from passlens.runtime.passes.external.optimizer import ExternalOptimizer, OptimizerFailure

LEVELS = ("basic", "extended", "all")


class OnnxRuntimeOptimizer(ExternalOptimizer):
    def __init__(self, level: str) -> None:
        self.name, self.program, self.level = f"onnxruntime:{level}", "onnxruntime", level
        if level not in LEVELS:
            raise unknown_name("onnxruntime level", level, LEVELS)
        if import_onnxruntime() is None:
            raise PasslensError(
                "onnxruntime's levels need onnxruntime. Install passlens[onnxruntime]."
            )

    def convert(self, source: Path, target: Path, *, weights_apart: bool = False) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = getattr(levels, f"ORT_ENABLE_{self.level.upper()}")
        options.optimized_model_filepath = str(target)
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.add_session_config_entry("session.disable_prepacking", "1")  # It is never run.
        # A model that came with a data file needs one.
        if weights_apart or len(list(source.parent.iterdir())) > 1:
            key = "session.optimized_model_external_initializers_file_name"
            options.add_session_config_entry(key, f"{target.name}.data")
        try:
            onnxruntime.InferenceSession(str(source), options, providers=[CPU])
        except Exception as error:  # Its errors share no base class.
            raise OptimizerFailure(f"onnxruntime cannot optimize it: {one_line(error)}") from error
