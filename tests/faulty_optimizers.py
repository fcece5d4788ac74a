"""Optimizers with known faults. Child processes import them from here."""

import os
import shlex
import sys
import time

from passlens.runtime.passes.external import onnxruntime
from passlens.runtime.passes.external.libraries import SwitchedOptimizer

_write_optimized = onnxruntime.write_optimized


def command(code):
    """Runs Python `code`, in which `source` and `target` are the two files."""
    script = f"import sys; source, target = sys.argv[1:]\n{code}"
    return f"{shlex.join([sys.executable, '-S', '-c', script])} {{input}} {{output}}"


def replacing(old, new):
    return command(f"open(target, 'wb').write(open(source, 'rb').read().replace({old}, {new}))")


def crash_in_matmul_add_fusion(source, target, level, disabled=(), severity=4):
    if level == "none" or "MatMulAddFusion" in disabled or source.name != "input.onnx":
        return _write_optimized(source, target, level, disabled, severity)
    _write_optimized(source, target, "basic", {"MatMulAddFusion"}, severity)
    os.write(2, b"Applying graph transformer MatMulAddFusion on step 1.\n")
    return os._exit(7)


class Scripted(SwitchedOptimizer):
    """Its passes are named for what they do. `Old_to_New` changes an operator."""

    name = "onnx"

    def __init__(self, *names):
        super().__init__()
        self.names = list(names)

    def passes(self, source):
        return self.names

    def optimized(self, model, skipped):
        for name in (name for name in self.names if name not in skipped):
            if name == "crash":
                os._exit(3)
            if name == "hang":
                time.sleep(600)
            old, _, new = name.partition("_to_")
            for node in model.graph.node:
                node.op_type = new if node.op_type == old else node.op_type
        return model
