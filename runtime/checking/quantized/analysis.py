"""The error that each layer of a quantized model adds, and whether rounding explains it.

Both models are cut at the tensors that they share. Each float layer is run on what the quantized
layer was given, so the difference is that layer's alone. It is then set against the noise that
the layer's own rounding steps predict. Nothing rests on names, or on which tool made the model.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from passlens.runtime.checking.accuracy import AccuracyMeter, decibels
from passlens.runtime.checking.comparer import Policy, compare, is_float
from passlens.runtime.checking.quantized.diagnosis import diagnose, hidden_fault
from passlens.runtime.checking.quantized.dither import Dither
from passlens.runtime.checking.quantized.forms import narrow_formats
from passlens.runtime.checking.quantized.layer_errors import (
    LayerCause,
    LayerError,
    QuantizationErrors,
    show_sqnr,
)
from passlens.runtime.checking.quantized.layer_trial import LayerTrial
from passlens.runtime.checking.quantized.output_cost import affordable, output_costs
from passlens.runtime.checking.quantized.pairing import PairedRuns
from passlens.runtime.checking.quantized.power import comparable
from passlens.runtime.checking.quantized.ranges import Misfit, with_range_faults, worst_misfit
from passlens.runtime.checking.quantized.segments import flattened
from passlens.runtime.checking.seeding import seeded, seeded_like
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.model import Graph, Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.kernels.interruption import Cancelled
from passlens.runtime.wording import counted

_EXACT = 100.0
"""A layer with a higher SQNR only rounds as float32 does, and is not listed."""
_MENDS = 4
"""Joined to the layers before it, a layer's error must lose this much power for those to be part
of one rewrite."""
_HALFWAY_LAYERS = 4
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Gather", "LSTM", "GRU", "Attention")


def errors_by_layer(
    wide: Run,
    narrow: Run,
    *,
    generated: bool,
    on_progress: Callable[[float | None, str], None] = lambda fraction, text: None,
) -> QuantizationErrors:
    """`wide` is the float model's run and `narrow` the quantized one's, on the same inputs."""
    on_progress(None, "Pairing the layers")
    formats = tuple(name for name, _ in narrow_formats(narrow.model).most_common())
    narrow = flattened(replace(narrow, model=seeded_like(wide.model, narrow.model)))
    wide = flattened(replace(wide, model=seeded(wide.model)))
    runs = PairedRuns(wide, narrow)
    wide_outputs, narrow_outputs = wide.outputs(), narrow.outputs()
    if wide_outputs.keys() - runs.outputs.keys():
        raise PasslensError("The quantized model lacks some of the outputs.")
    meter = AccuracyMeter(wide.model)
    meter.add([*wide_outputs.values()], [narrow_outputs[runs.outputs[n]] for n in wide_outputs])
    search = _Search(runs, lambda share: on_progress(share / 2, "Measuring each layer's error"))

    by_error = sorted(search.layers, key=lambda it: (it.cause == "noise", it.own_sqnr))
    chosen = [it.tensor for it in by_error if it.tensor in search.errors][: affordable(wide)]
    costs = output_costs(
        wide,
        {name: search.errors[name] for name in chosen},
        lambda share: on_progress((1 + share) / 2, "Measuring what each layer costs"),
    )
    layers = [replace(layer, output_sqnr=costs.get(layer.tensor)) for layer in search.layers]
    layers = with_range_faults(layers, search.misfits, generated)
    notes = []
    if len(chosen) < len(search.errors):
        notes.append(f"The cost at the outputs is for the {len(chosen):,} layers that err most.")
    if runs.thinned:
        notes.append("The tensors are large, so each layer here stands for several.")
    if search.after_overflow:
        count = counted(search.after_overflow, "layer")
        notes.append(f"{count} could not be judged, as NaN or infinity had come before.")
    if generated and any(layer.cause in ("clipping", "coarse") for layer in layers):
        notes.append(
            "Some ranges do not suit the generated inputs. Give a real sample to judge them."
        )
    return QuantizationErrors(formats, meter.result(), tuple(layers), generated, tuple(notes))


class _Search:
    """Goes through the layers in order, keeping only what the report needs of each."""

    def __init__(self, runs: PairedRuns, on_step: Callable[[float], None]) -> None:
        self.runs, self.dither = runs, Dither(runs.narrow.model, runs.narrow_types)
        self.cuts = dict(runs.cuts)
        self.errors: dict[str, Array] = {}
        self.misfits: dict[str, Misfit] = {}
        self.after_overflow = 0
        self._found: dict[str, LayerError] = {}
        self._inputs: dict[str, list[str]] = {}
        self._unexplained: set[str] = set()
        for done, tensor in enumerate(runs.cuts):
            on_step(done / len(runs.cuts))
            self._judge(tensor)
        self.layers = [self._found[name] for name in runs.cuts if name in self._found]

    def _judge(self, tensor: str) -> None:
        trial = LayerTrial(self.runs, self.dither, tensor, self.cuts)
        self._inputs[tensor] = trial.inputs
        self._forget(tensor)
        if trial.reads_non_finite:
            self.after_overflow += 1
            return
        try:
            if not is_float(self.runs.originals[tensor].dtype):
                self._judge_labels(trial)
            elif not trial.explained and (halfway := self._halfway_states(trial)):
                self._join(halfway)
            elif trial.sqnr < _EXACT:
                self._record(trial)
        except Cancelled:
            raise
        except PasslensError as error:
            self._add(trial, math.inf, None, "unknown", f"It cannot be run alone. {error}")

    def _judge_labels(self, trial: LayerTrial) -> None:
        """An output such as a class: rounding before it may change any of its values."""
        if not compare(*trial.raw_results, Policy()).equal and not self.dither.rounds(trial.narrow):
            text = "It gives other values for the same input, though nothing in it is rounded."
            self._add(trial, -math.inf, None, "fault", f"A fault, not quantization noise. {text}")

    def _halfway_states(self, trial: LayerTrial) -> set[str]:
        """Earlier tensors that only seem wrong, since this layer undoes what was done to them.

        Smoothing scales a tensor's channels in one layer, and scales them back in the next.
        """
        paths = [[name] for name in trial.inputs]
        passed: set[str] = set()
        for _ in range(_HALFWAY_LAYERS):
            found = {name for path in paths if path[-1] in self._unexplained for name in path}
            if found - passed:
                passed |= found
                if passed & self.runs.outputs.keys():
                    break
                cuts = {name: other for name, other in self.cuts.items() if name not in passed}
                joined = LayerTrial(self.runs, self.dither, trial.tensor, cuts)
                if _MENDS * joined.error < trial.error:
                    return passed
            paths = [[*path, name] for path in paths for name in self._inputs.get(path[-1], ())]
        return set()

    def _join(self, halfway: set[str]) -> None:
        for name in halfway:
            del self.cuts[name], self._inputs[name]
            self._forget(name)
        for tensor in list(self._inputs):
            if halfway.intersection(self._inputs.get(tensor, ())):
                self._judge(tensor)

    def _forget(self, tensor: str) -> None:
        self._unexplained.discard(tensor)
        for known in (self._found, self.errors, self.misfits):
            known.pop(tensor, None)

    def _record(self, trial: LayerTrial) -> None:
        want, got = trial.results
        if math.isfinite(trial.error) and want.shape == self.runs.originals[trial.tensor].shape:
            dtype = self.runs.originals[trial.tensor].dtype
            self.errors[trial.tensor] = (got - want).astype(dtype)
        if trial.negligible:
            self._add(trial, trial.sqnr, None, "noise", "Rounding noise, too small to matter here.")
            return
        finite = math.isfinite(trial.error)
        expected = decibels(trial.signal, trial.expected) if finite else None
        figures = ""
        if expected is not None:
            explains = f"its rounding explains {show_sqnr(expected)}"
            explains = explains if math.isfinite(expected) else "nothing in it is rounded"
            figures = f"The layer's own SQNR is {show_sqnr(trial.sqnr)}, and {explains}."
        if not trial.explained or hidden_fault(trial):
            self._unexplained.add(trial.tensor)
            text = " ".join(filter(None, ("A fault, not noise.", diagnose(trial), figures)))
            self._add(trial, trial.sqnr, expected, "fault", text)
            return
        # What comes to an inner range after a fault says nothing about that range.
        fits = [trial.result_range, *(() if self._unexplained else trial.inner_ranges)]
        if misfit := worst_misfit(filter(None, fits)):
            self.misfits[trial.tensor] = misfit
            self._add(trial, trial.sqnr, expected, misfit.cause, misfit.explanation)
        else:
            self._add(trial, trial.sqnr, expected, "noise", f"Quantization noise. {figures}")

    def _add(
        self, trial: LayerTrial, own: float, expected: float | None, cause: LayerCause, text: str
    ) -> None:
        want, got = self.runs.originals[trial.tensor], self.runs.real(trial.partner)
        if is_float(want.dtype) and want.shape == got.shape:
            want, got = comparable(want, got)
        self._found[trial.tensor] = LayerError(
            node=_main_node(trial.wide),
            node_ids=tuple(node.id for node in trial.wide.nodes),
            tensor=trial.tensor,
            partner=trial.partner,
            difference=compare(want, got, Policy()),
            own_sqnr=own,
            expected_sqnr=expected,
            cause=cause,
            explanation=text,
            range=trial.grid.range if trial.grid else None,
        )


def _main_node(layer: Graph) -> Node:
    """The last product or lookup on the way to the result, or else the last node."""
    products = [
        node
        for node in layer.nodes
        if node.op_type in _PRODUCTS
        and (node.op != "Gather" or node.inputs[0] in layer.initializers)
    ]
    return (products or layer.nodes)[-1]
