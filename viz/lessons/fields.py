"""The figures of a run, as the fields of a lesson's text. docs/lessons.md lists them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace

from passlens.runtime.checking.quantized.layer_errors import show_sqnr
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.model import Model
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.operators.cost import multiply_accumulates
from passlens.runtime.passes.precision.records import Quantization
from passlens.runtime.passes.trace import Trace
from passlens.runtime.wording import counted, show_bytes


def fields_of(trace: Trace, rewrites: int, sizes: Mapping[str, int]) -> dict[str, object]:
    return {
        "before": _Counts(trace.original),
        "after": _Counts(trace.model),
        "bytes": _OutputBytes(trace.original),
        "sizes": SimpleNamespace(**{name: _Count(size) for name, size in sizes.items()}),
        "lossy": trace.quantization and _lossy_fields(trace.quantization),
        "rewrites": _Count(rewrites),
        "rounds": max((step.round for step in trace.steps if step.changed), default=0),
    }


class _Count(int):
    """`{rewrites:rewrite}` gives "1 rewrite" or "2 rewrites"."""

    def __format__(self, noun: str) -> str:
        return counted(int(self), noun) if noun else f"{int(self):,}"


@dataclass(frozen=True)
class _Counts:
    """Lets a lesson write `{before.nodes}`, `{before.macs}` and `{before.Conv}`."""

    model: Model

    def __getattr__(self, name: str) -> _Count:
        if name == "macs":
            return _Count(multiply_accumulates(self.model).total)
        counts = self.model.op_counts()
        return _Count(counts.total() if name == "nodes" else counts[name])


@dataclass(frozen=True)
class _OutputBytes:
    model: Model

    def __getattr__(self, name: str) -> str:
        return show_bytes(Run(self.model, generate_inputs(self.model)).outputs()[name].nbytes)


def _lossy_fields(record: Quantization) -> SimpleNamespace:
    quantized = sum(layer.quantized for layer in record.layers)
    return SimpleNamespace(
        sqnr=show_sqnr(record.accuracy.sqnr),
        before=show_bytes(record.bytes_before),
        after=show_bytes(record.bytes_after),
        quantized=counted(quantized, "layer"),
        kept=counted(len(record.layers) - quantized, "layer"),
        worst=record.layers[0].name,
        calibration=record.calibration_samples,
        held_back=record.accuracy.samples,
    )
