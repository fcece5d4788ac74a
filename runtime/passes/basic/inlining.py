"""Brings the nodes of local functions, and of branches that always run, into the graph itself."""

from __future__ import annotations

from dataclasses import replace

from passlens.runtime.graph.functions import DEEPEST_CALL, MOST_INLINED_NODES, expand_call
from passlens.runtime.graph.model import Function, Model
from passlens.runtime.graph.naming import rename_values
from passlens.runtime.operators.schema import schema_of
from passlens.runtime.passes.operands import not_constant
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.wording import counted


@rule(op("*"))
def inline_function(match: Match) -> Patch | Refusal | None:
    """A call to a local function becomes the nodes of its body, so that other passes see them.

    A function that nothing calls any more leaves the model.
    """
    graph, call = match.graph, match.root
    function = graph.model.function(call) if graph.model.functions else None
    if function is None or schema_of(call, graph.opsets):
        return None
    size = _expanded_size(graph.model, function, {}, 0)
    if size is None:
        return Refusal(f'The function "{function.name}" calls itself, or nests too deeply.')
    if size > MOST_INLINED_NODES:
        return Refusal(f'The function "{function.name}" would expand to {size:,} nodes.')
    opsets = {**function.opsets, **graph.opsets}
    for node in function.body.walk():
        own, outer = schema_of(node, {**opsets, **function.opsets}), schema_of(node, opsets)
        if (own and own.since_version) != (outer and outer.since_version):
            return Refusal(
                f'"{function.name}" imports opset {function.opsets[node.domain]}, where '
                f"{node.op} is not what it is in the model's opset {opsets[node.domain]}."
            )
    nodes = expand_call(call, function, graph.fresh)
    body = counted(len(nodes), "node")
    reason = f"{call} calls a local function, so its body of {body} takes its place."
    return Patch(reason, remove=[call], add=nodes, opsets=function.opsets)


def _expanded_size(
    model: Model, function: Function, sizes: dict[Function, int | None], depth: int
) -> int | None:
    """The nodes of a function with all of its calls inlined, or None if that would never end."""
    if function not in sizes:
        sizes[function], total = None, 0
        for node in function.body.walk():
            callee = model.function(node)
            if depth > DEEPEST_CALL:
                return None
            if (size := _expanded_size(model, callee, sizes, depth + 1) if callee else 1) is None:
                return None
            total += size
        sizes[function] = total
    return sizes[function]


@rule(op("If", "condition"))
def inline_taken_branch(match: Match) -> Patch | Refusal | None:
    """An If whose condition is known is replaced by the branch that runs."""
    graph, node, condition = match.graph, match.root, match.value("condition")
    elements = graph.facts(condition).elements
    if elements not in ((0,), (1,)):
        home = graph.home(condition)
        if home and condition in home.inputs and condition in home.initializers:
            return not_constant(graph, condition)
        return None
    truth, key = ("true", "then_branch") if elements == (1,) else ("false", "else_branch")
    branch = node.subgraphs.get(key)
    if branch is None or branch.inputs or len(branch.outputs) != len(node.outputs):
        return None
    if branch.sparse_initializers:
        return Refusal(f"The {key} of {node} has sparse initializers, which cannot be moved.")
    # Branches may reuse each other's names, and those that the outer graph defines later.
    names = {name: graph.fresh(name) for name in sorted(branch.defined)}
    branch = rename_values(replace(branch, value_info=()), names)
    results = zip(node.outputs, branch.outputs, strict=True)
    return Patch(
        f'"{condition}" is always {truth}, so {node} becomes its {key} '
        f"of {counted(len(branch.nodes), 'node')}.",
        remove=[node],
        add=branch.nodes,
        initializers=branch.initializers,
        rewire={output: value.name for output, value in results if output},
    )
