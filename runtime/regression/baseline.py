"""Baseline files: a pipeline, and the canonical form of a model after each of its steps.

Each step lists only the lines that it removed or changed. docs/regression.md describes the format.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from passlens.runtime.errors import PasslensError
from passlens.runtime.formats.textfile import decode_text, read_bytes
from passlens.runtime.passes.external.catalog import OURS
from passlens.runtime.passes.pipeline import Pipeline
from passlens.runtime.passes.precision.settings import QuantizeSettings
from passlens.runtime.passes.target import Target
from passlens.runtime.passes.trace import Trace
from passlens.runtime.regression.canonical import Form, Labeller
from passlens.runtime.regression.fingerprint import Fingerprint
from passlens.runtime.regression.line_text import (
    escape,
    format_line,
    format_term,
    parse_constant,
    parse_line,
    unescape,
)
from passlens.runtime.regression.lines import Line, LineTerm, Symbol
from passlens.runtime.regression.lossy import LossyFigures

VERSION = 2
"""It adds quantization. A baseline without any is still written as version 1."""
SUFFIX = ".baseline"
ORIGINAL = "original"

_INLINE_LENGTH = 48
"""A longer constant is written once, under a name."""
_LABELS_A_LINE = 8


class BaselineError(PasslensError):
    """A baseline file is damaged."""


def format_pipeline(pipeline: Pipeline) -> str:
    passes, target = pipeline.passes, pipeline.target
    lists: dict[str, Sequence[str]] = (
        {"level": [pipeline.level]} if passes is None else {"passes": passes}
    )
    optional: dict[str, Sequence[str]] = {
        "skip": pipeline.skip,
        "opset": [str(target.opset)] if target.opset else [],
        "operators": sorted(target.operators or ()),
        "rules": pipeline.rule_names,
        "optimizers": () if pipeline.optimizers == (OURS,) else pipeline.optimizer_names,
        "onnxruntime": pipeline.onnxruntime,
        "commands": [str(pipeline.commands)] if pipeline.commands else [],
    }
    if lossy := pipeline.quantization:
        optional |= {
            "quantize": [lossy.to],
            "activations": [] if lossy.activations == "auto" else [lossy.activations],
            "min-sqnr": [] if lossy.min_sqnr is None else [str(float(lossy.min_sqnr))],
            "keep": lossy.keep,
        }
    lists |= {key: names for key, names in optional.items() if names}
    return " ".join(f"{key}={','.join(map(escape, names))}" for key, names in lists.items())


def parse_pipeline(text: str) -> Pipeline:
    pairs = (word.partition("=") for word in text.split())
    lists = {key: tuple(unescape(n) for n in names.split(",") if n) for key, _, names in pairs}

    def number(key: str) -> int:
        digits = "".join(lists.get(key, ()))
        return int(digits) if re.fullmatch("[0-9]{1,4}", digits) else 0

    pipeline = Pipeline(
        "".join(lists.get("level", Pipeline.level)),
        lists.get("passes"),
        lists.get("rules", ()),
        lists.get("onnxruntime", ()),
        number("commands"),
        lists.get("skip", ()),
        Target(number("opset") or None, frozenset(lists.get("operators", ())) or None),
        lists.get("optimizers", (OURS,)),
    )
    if to := "".join(lists.get("quantize", ())):
        budget = float("".join(lists["min-sqnr"])) if "min-sqnr" in lists else None
        activations = "".join(lists.get("activations", "auto"))
        settings = QuantizeSettings(to, budget, lists.get("keep", ()), activations)
        pipeline = replace(pipeline, quantization=settings)
    if format_pipeline(pipeline) != " ".join(text.split()):
        raise BaselineError("it is not a pipeline")
    return pipeline


@dataclass(frozen=True)
class Baseline:
    pipeline: Pipeline
    steps: Sequence[tuple[str, Form]]
    """The original, and each step that changed the form."""
    lossy: LossyFigures | None = None
    """The accuracy after the last step, if the model was quantized."""


def record(trace: Trace, pipeline: Pipeline) -> Baseline:
    labeller = Labeller(trace.original)
    steps = [(ORIGINAL, labeller.form(trace.original))]
    for step in trace.steps:
        if step.lossy:
            labeller.begin_lossy(step.before)
        if step.changed and (form := labeller.form(step.after)) != steps[-1][1]:
            steps.append((step.label, form))
    lossy = LossyFigures.of(trace.quantization) if trace.quantization else None
    return Baseline(pipeline.by_name(), steps, lossy)


def format_baseline(baseline: Baseline) -> str:
    version = VERSION if baseline.pipeline.quantization else 1
    text = [f"passlens baseline {version}", f"pipeline {format_pipeline(baseline.pipeline)}"]
    weights: dict[str, Symbol] = {}
    previous: Mapping[str, Line] = {}
    for name, form in baseline.steps:
        text += ["", f"step {escape(name)}", *_step_lines(form, previous, weights)]
        previous = form.lines
    if baseline.lossy:
        text.append(f"lossy {baseline.lossy}")
    return "\n".join([*text, "", "end", ""])


def _step_lines(
    form: Form, previous: Mapping[str, Line], weights: dict[str, Symbol]
) -> Iterator[str]:
    known = len(weights)

    def named(term: LineTerm) -> LineTerm:
        if isinstance(term, Fingerprint) and len(word := format_term(term)) > _INLINE_LENGTH:
            return weights.setdefault(word, Symbol(f"w{len(weights) + 1}", "&"))
        return term

    counts = sorted((escape(op), count) for op, count in form.op_counts.items())
    yield " ".join(["ops", *(f"{op}={count}" for op, count in counts)])
    yield f"initializers {form.initializers}"
    gone = sorted(previous.keys() - form.lines.keys(), key=_natural)
    for start in range(0, len(gone), _LABELS_A_LINE):
        yield " ".join(["removes", *(f"%{x}" for x in gone[start : start + _LABELS_A_LINE])])
    for label, line in form.lines.items():
        if previous.get(label) != line:
            yield f"%{label} = {format_line(line.with_terms(named))}"
    yield from (f"&{name.name} = {word}" for word, name in list(weights.items())[known:])


def _natural(label: str) -> tuple[str, int, str]:
    return label.rstrip("0123456789"), len(label), label


def read_baseline(path: Path) -> Baseline:
    return parse_baseline(decode_text(read_bytes(path)), f'The baseline "{path.name}"')


def parse_baseline(text: str, subject: str = "The baseline") -> Baseline:
    numbered = enumerate(text.split("\n"), 1)
    lines = [(at, " ".join(line.split())) for at, line in numbered if line.strip()]
    heading = re.fullmatch(r"passlens baseline ([0-9]{1,9})", lines[0][1]) if lines else None
    advice = "Restore it, or record it again with --update."
    if not heading:
        raise BaselineError(f'{subject} does not start with "passlens baseline". {advice}')
    if not 1 <= int(heading[1]) <= VERSION:
        raise PasslensError(
            f"{subject} has format version {heading[1]}, and this passlens reads up to "
            f"version {VERSION}. Upgrade passlens, or delete the file and record it again."
        )
    if lines[-1][1] != "end":
        raise BaselineError(f'{subject} is cut short: its last line is not "end". {advice}')
    reader = _Reader()
    # A step names its long constants before it defines them, so those are read first.
    for at, line in sorted(lines[1:], key=lambda entry: not entry[1].startswith("&")):
        try:
            reader.read(line, last=at == lines[-1][0])
        except (PasslensError, ValueError) as error:
            cause = error if isinstance(error, PasslensError) else _UNKNOWN_LINE
            raise BaselineError(f"{subject} is damaged at line {at}: {cause}. {advice}") from None
    if reader.pipeline is None or not reader.steps:
        raise BaselineError(f"{subject} has no pipeline or no steps. {advice}")
    if bool(reader.pipeline.quantization) != bool(reader.lossy):
        raise BaselineError(f'{subject} needs both "quantize=" and a "lossy" line. {advice}')
    return Baseline(reader.pipeline, reader.steps, reader.lossy)


_UNKNOWN_LINE = "it is no line that a baseline has"
_WEIGHT = re.compile(r"(&w[0-9]+) = (.*)")
_NODE = re.compile(r"%(\w+) = (.*)")
_COUNT = re.compile(r"([^ =]*)=([0-9]{1,12})")


class _Reader:
    def __init__(self) -> None:
        self.weights: dict[str, Fingerprint] = {}
        self.pipeline: Pipeline | None = None
        self.steps: list[tuple[str, Form]] = []
        self.lossy: LossyFigures | None = None
        self.name = ""
        self.lines: dict[str, Line] = {}
        self.counts: dict[str, int] | None = None
        self.initializers: int | None = None

    def read(self, line: str, last: bool) -> None:
        keyword, _, rest = line.partition(" ")
        if not line.isascii() or not line.isprintable():
            raise BaselineError("it has a character that baselines never use")
        if line.startswith(("<<<<<<<", "=======", ">>>>>>>")):
            raise BaselineError("it has a merge conflict")
        if keyword == "pipeline" and self.pipeline is None:
            self.pipeline = parse_pipeline(rest)
        elif last or (keyword == "step" and rest):
            self._finish_step()
            self.name = unescape(rest)
        elif weight := _WEIGHT.fullmatch(line):
            self.weights[weight[1]] = parse_constant(weight[2])
        elif not self.name:
            raise BaselineError('a "step" line must come first')
        elif keyword == "ops" and all(map(_COUNT.fullmatch, rest.split())):
            self.counts = {unescape(op): int(count) for op, count in _COUNT.findall(rest)}
        elif keyword == "initializers" and re.fullmatch("[0-9]{1,12}", rest):
            self.initializers = int(rest)
        elif keyword == "lossy" and self.lossy is None:
            self.lossy = LossyFigures.parse(rest)
        elif keyword == "removes":
            for word in rest.split():
                if self.lines.pop(word[1:], None) is None:
                    raise BaselineError(f"there is no {word[:40]} to remove")
        elif node := _NODE.fullmatch(line):
            self.lines[node[1]] = parse_line(node[2], self.weights)
        else:
            raise BaselineError(_UNKNOWN_LINE)

    def _finish_step(self) -> None:
        if not self.name:
            return
        if self.counts is None or self.initializers is None:
            raise BaselineError('the step above lacks its "ops" or "initializers" line')
        read = {wire.label for line in self.lines.values() for wire in line.wires}
        if unknown := read - self.lines.keys():
            raise BaselineError(f"the step above reads %{min(unknown)[:40]}, which nothing defines")
        self.steps.append((self.name, Form(dict(self.lines), self.counts, self.initializers)))
        self.counts = self.initializers = None
