"""The facts about a model that `passlens inspect` and the app's Model page show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from passlens.runtime.blocks.finding import Block, find_blocks
from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.statistics import operator_counts, parameter_count, weight_bytes
from passlens.runtime.operators.problems import find_problems
from passlens.runtime.wording import counted
from passlens.viz.labels import some_of
from passlens.viz.name_scopes import instance_names

BLOCK_HEADER = ("Repeated block", "Instances", "Operators, or how an instance differs")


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
        "blocks": [_block(block) for block in find_blocks(model)],
        "problems": [problem.message for problem in find_problems(model)],
    }


def block_rows(blocks: list[dict[str, Any]], depth: int = 0) -> list[tuple[str, str, str]]:
    """The outline of a summary's blocks, under `BLOCK_HEADER`. Inner ones are indented."""
    rows = []
    for block in blocks:
        names = [instance["name"] for instance in block["instances"]]
        title = f"{'· ' * depth}{block['count']} × {counted(block['nodes'], 'node')}"
        ops = [f"{count} {op}" for op, count in block["operators"].items()]
        where = f"{names[0]} to {names[-1]}" + ", in a subgraph" * block["in_subgraph"]
        rows.append((title, where, some_of(ops)))
        for number, stage in enumerate(block["stages"] if len(block["stages"]) > 1 else (), 1):
            where = f"{names[stage['first']]} to {names[stage['last']]}"
            rows.append((f"{'· ' * depth}  stage {number}", where, stage["largest_weight"]))
        alike: dict[str, list[str]] = {}
        for instance in block["instances"]:
            if instance["difference"]:
                alike.setdefault(instance["difference"], []).append(instance["name"])
        rows += [("", f"≠ {some_of(names, 3)}", how) for how, names in alike.items()]
        rows += block_rows(block["blocks"], depth + 1)
    return rows


def _block(block: Block) -> dict[str, Any]:
    described = zip(instance_names(block), block.instances, block.differences, strict=True)
    return {
        "count": block.count,
        "nodes": len(block.usual),
        "covers": block.covered,
        "in_subgraph": bool(block.scope),
        "operators": _commonest_first(Counter(node.op for node in block.usual)),
        "instances": [
            {"name": name, "last_node": nodes[-1].label, "difference": difference}
            for name, nodes, difference in described
        ],
        "stages": [
            {"first": numbers[0], "last": numbers[-1], "largest_weight": weight}
            for numbers, weight in block.stages
        ],
        "blocks": [_block(inner) for inner in block.inner()],
    }


def _commonest_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _value(value: Value) -> dict[str, Any]:
    return {"name": value.name, "type": str(value.type or "untyped")}
