"""Putting an edited model through the gate, without loading all of a large one for a small edit."""

from __future__ import annotations

import threading
from contextlib import suppress
from dataclasses import replace

from passlens.runtime.checking.comparer import is_float
from passlens.runtime.checking.loading import check_runs
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.editing.interface import extract
from passlens.runtime.errors import ModelError, PasslensError
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.operators.declarations import inferred_facts
from passlens.runtime.operators.shapes.facts import UNKNOWN, Facts
from passlens.runtime.wording import counted

LARGEST_RUN_WHOLE = 1_000_000
"""In stored numbers. Loading more takes a runtime longer than an edit should."""
LOOP_SECONDS = 15
"""An edit may make a Loop endless, so the run of a model that has one is then given up."""


def trial_run(before: Model, after: Model) -> list[str]:
    """Sentences on what could not be run. Raises ModelError if the edit stops the model running."""
    if not after.graph.outputs:
        return []
    if sum(tensor.size for tensor in stored_tensors(after)) > LARGEST_RUN_WHOLE:
        with suppress(PasslensError):  # Then only a run of the whole can tell.
            if (count := _run_affected(before, after)) is not None:
                return [f"Only the {counted(count, 'node')} affected ran."] if count else []
    verdict = _check_in_time(before, after)
    if verdict.refuses:
        raise ModelError(verdict.reason)
    return [*([] if verdict.cause is Cause.RUNS else [verdict.reason]), *verdict.notes]


def _check_in_time(before: Model, after: Model) -> Verdict:
    timer = threading.Timer(LOOP_SECONDS, (cancel := threading.Event()).set)
    if "Loop" in after.op_counts():
        timer.start()
    try:
        verdict = check_runs(before, after, CheckSettings(cancel=cancel))
    finally:
        timer.cancel()
    if cancel.is_set() and verdict.notes:
        return replace(verdict, notes=(*verdict.notes, "A Loop may have become endless."))
    return verdict


def _run_affected(before: Model, after: Model) -> int | None:
    """How many nodes the edit could make fail, if those run on their own."""
    was = (before.ir_version, before.opsets, before.functions)
    if was != (after.ir_version, after.opsets, after.functions):
        return None
    if not (nodes := _affected(before, after)):
        return 0
    facts, made = inferred_facts(after)[()], {name for node in nodes for name in node.outputs}
    computed = {name for node in after.graph.nodes for name in node.outputs} - made
    # Indices and shapes cannot be made up, so the nodes that compute them come along.
    read = dict.fromkeys(name for node in nodes for name in node.uses)
    inputs = [name for name in read if name in computed and _is_data(facts[name])]
    part = extract(after, inputs, [name for node in nodes for name in node.outputs if name]).model
    verdict = _check_in_time(part, part)
    return len(nodes) if verdict.cause is Cause.RUNS and not verdict.notes else None


def _affected(before: Model, after: Model) -> list[Node]:
    """The changed nodes, and those behind them up to where plain data has its old shape again."""
    old, new = inferred_facts(before)[()], inferred_facts(after)[()]
    known = {node.id: node for node in before.graph.nodes}
    nodes: list[Node] = []
    unsettled: set[str] = set()
    for node in after.graph.nodes:
        was = known.get(node.id)
        if (
            was is None
            or (was.op, was.name, was.inputs) != (node.op, node.name, node.inputs)
            or (was.outputs, was.attributes) != (node.outputs, node.attributes)
            or any(name in unsettled or old.get(name) != new.get(name) for name in node.uses)
        ):
            nodes.append(node)
            unsettled.update(n for n in node.outputs if not _is_data(new.get(n, UNKNOWN)))
    return nodes


def _is_data(facts: Facts) -> bool:
    """Whether any values of its shape will do. A few floats may be a Resize's scales."""
    found = facts.type
    floats = isinstance(found, TensorType) and bool(found.elem_type) and is_float(found.dtype)
    return floats and len(facts.shape or ()) > 1 and not facts.tensor
