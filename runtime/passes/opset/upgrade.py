"""Raising a model's opset, for the fusions that only wait for a newer operator.

onnx's own converter would copy every weight and forget which node was which. This one keeps the
nodes' ids and shares the weights, so a trace can follow both through the step.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import onnx

from passlens.runtime.errors import one_line
from passlens.runtime.graph.encoding import encode_outline
from passlens.runtime.graph.model import Function, Graph, Model, Node, Scope
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.operators.shapes.input_sizes import share_input_facts
from passlens.runtime.passes.driver import Pass
from passlens.runtime.passes.opset.upgrade_operators import CannotUpgrade, NodeUpgrade
from passlens.runtime.passes.stage import PassContext
from passlens.runtime.passes.trace import NearMiss, Rewrite, Step
from passlens.runtime.rewriting.workspace import Workspace

NAME = "raise_opset"
OLDEST, NEWEST = 7, 29
"""The opsets between which every change to an operator is accounted for."""


class RaiseOpset(Pass):
    def run(self, model: Model, context: PassContext) -> Iterator[Step]:
        """Go to the highest opset that a near miss needs and that the model can be given.

        The step's refusals say why each higher one was out of reach.
        """
        misses = (miss for step in context.latest.values() for miss in step.refusals)
        waiting = [miss for miss in misses if (miss.needs_opset or 0) > model.opset]
        after, rewrites, refusals = model, list[Rewrite](), []
        for target in sorted({miss.needs_opset or 0 for miss in waiting}, reverse=True):
            try:
                after, rewrites = upgrade_model(model, target)
            except CannotUpgrade as obstacle:
                reason = f"The opset cannot rise from {model.opset} to {target}: {obstacle}"
                refusals.append(NearMiss(NAME, reason, obstacle.node, obstacle.scope))
                continue
            served = Counter(miss.rule for miss in waiting if (miss.needs_opset or 0) <= target)
            rules = ", ".join(f"{rule} ({count})" for rule, count in served.items())
            reason = f"The opset rose from {model.opset} to {target}, for {rules}."
            rewrites.insert(0, Rewrite(NAME, reason))
            break
        yield Step(NAME, model, after, (*rewrites,), (*refusals,), context.round, self.summary)


def upgrade_model(model: Model, target: int) -> tuple[Model, list[Rewrite]]:
    """`model` at opset `target`, and the nodes that had to change. Raises CannotUpgrade."""
    if model.opset < OLDEST or target > NEWEST:
        raise CannotUpgrade(f"passlens converts only between opsets {OLDEST} and {NEWEST}.")
    rewrites: list[Rewrite] = []
    graph = _upgrade_graph(Workspace(model), target, rewrites)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", target)])
    upgraded = replace(
        model,
        graph=graph,
        opsets={**model.opsets, "": target},
        ir_version=max(model.ir_version, needed),
        functions=tuple(_upgrade_function(model, f, target) for f in model.functions),
    )
    if (error := inference_error(upgraded)) and not inference_error(model):
        raise CannotUpgrade(f"onnx would reject the result: {error}")
    share_input_facts(model, upgraded)
    return upgraded, rewrites


def _upgrade_graph(
    graph: Workspace, target: int, rewrites: list[Rewrite], *, in_function: bool = False
) -> Graph:
    old = graph.freeze()
    nodes: list[Node] = []
    initializers = dict(old.initializers)
    for node in old.nodes:
        upgrade = NodeUpgrade(graph, node)
        if keys := node.subgraphs:
            inner = {
                key: _upgrade_graph(
                    graph.enter(node, key), target, rewrites, in_function=in_function
                )
                for key in keys
            }
            upgrade.node = node.with_subgraphs(inner)
        upgrade.run(target)
        constants = {name: Tensor.of(values) for name, values in upgrade.constants.items()}
        if in_function:  # A function's body has no initializers.
            nodes += [Node("Constant", (), (name,), {"value": t}) for name, t in constants.items()]
        else:
            initializers.update(constants)
        nodes += [*upgrade.before, upgrade.node, *upgrade.after]
        if upgrade.notes:
            rewrites.append(_describe(node, upgrade, graph.scope))
    # From IR version 4, listing a constant among the inputs would make it a mere default.
    listed = old.listed_inputs if target < 9 else ()
    return replace(old, nodes=tuple(nodes), initializers=initializers, listed_inputs=listed)


def _describe(node: Node, upgrade: NodeUpgrade, scope: Scope) -> Rewrite:
    reason = f"{node}: {'; '.join(upgrade.notes)}."
    added = (*upgrade.before, *upgrade.after)
    return Rewrite(NAME, reason, added=added, changed=(upgrade.node,), scope=scope)


def _upgrade_function(model: Model, function: Function, target: int) -> Function:
    version = function.opsets.get("", target)
    if version >= target:
        return function
    alone = Model(function.body, function.opsets, model.ir_version, model.functions)
    try:
        if version < OLDEST:
            raise CannotUpgrade(f"its opset is {version}.")
        body = _upgrade_graph(Workspace(alone), target, [], in_function=True)
    except CannotUpgrade as obstacle:
        raise CannotUpgrade(f'in the function "{function.name}", {obstacle}') from None
    return replace(function, body=body, opsets={**function.opsets, "": target})


def inference_error(model: Model) -> str:
    """Another opset infers some shapes differently, which may contradict the declared ones."""
    try:
        onnx.shape_inference.infer_shapes(encode_outline(model), check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        return one_line(error)
    return ""
