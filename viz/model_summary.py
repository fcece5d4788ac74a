"""The facts about a model that `passlens inspect` and the app's Model page show."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.statistics import operator_counts, parameter_count, weight_bytes
from passlens.runtime.operators.problems import find_problems


def summarize(model: Model) -> dict[str, Any]:
    """Plain data, ready for JSON."""
    graph, counts = model.graph, model.op_counts()
    required = {value.name for value in graph.required_inputs}
    return {
        "name": graph.name,
        "producer": model.producer,
        "doc": model.doc or graph.doc,
        "ir_version": model.ir_version,
        "opsets": {domain or "ai.onnx": version for domain, version in model.opsets.items()},
        "metadata": dict(model.metadata),
        "inputs": [_value(v) | {"has_default": v.name not in required} for v in graph.inputs],
        "outputs": [_value(value) for value in graph.outputs],
        "functions": [f"{function.domain}.{function.name}" for function in model.functions],
        "nodes": counts.total(),
        "parameters": parameter_count(model),
        "weight_bytes": weight_bytes(model),
        "op_counts": _commonest_first(counts),
        "operators": _commonest_first(operator_counts(model)),
        "problems": [problem.message for problem in find_problems(model)],
    }


def _commonest_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _value(value: Value) -> dict[str, Any]:
    return {"name": value.name, "type": str(value.type or "untyped")}
