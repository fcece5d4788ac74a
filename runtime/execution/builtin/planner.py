"""Compiling a graph into an execution plan, once for each session.

The planner never rewrites the graph. Each node, dead or constant or repeated, is computed on each
run, so that what a pass saves shows up as saved time. A compiled kernel may do the work of a few
neighbours in one step.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from passlens.runtime.errors import ModelError
from passlens.runtime.execution.builtin.fast_paths import UFUNCS, shortcut
from passlens.runtime.execution.builtin.function_calls import inlined, standard_body, type_of
from passlens.runtime.execution.builtin.ownership import VIEWS, Ownership
from passlens.runtime.execution.builtin.plan import (
    DISCARDED,
    FIRST_ARGUMENT,
    OMITTED,
    Fetch,
    Instruction,
    Plan,
)
from passlens.runtime.execution.builtin.support import check_inputs, check_support
from passlens.runtime.execution.builtin.threads import setting_blas_first
from passlens.runtime.garbage import collection_paused
from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.model import Function, Graph, Model, Node, Scope, Value
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.statistics import weight_bytes
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import TensorType, ValueType
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.registry import Kernel, Once, find_kernel
from passlens.runtime.operators.schema import schema_of
from passlens.runtime.operators.shapes.model_types import Types, infer_types

if TYPE_CHECKING:
    from passlens.runtime.kernels.compiled.fusion import Group

BoundKernel = Callable[..., Any]

_HUGE = 2**30
"""Bytes of weights, above which products pack them piece by piece on each run."""


def plan_model(
    model: Model, *, cpu: Cpu | None = None, watched: bool = False, as_drawn: bool = False
) -> Plan:
    """A `watched` plan reports each step. One that is `as_drawn` also makes a step of each
    Constant node, fuses none and overwrites nothing, so that a watcher may keep what it is shown.
    With a `cpu`, compiled kernels are used where there are any."""
    check_support(model)
    if undefined := model.graph.captures:
        reader = next((n for n in model.graph.nodes if undefined[0] in n.uses), "The graph")
        raise ModelError(f'{reader} needs "{undefined[0]}", which nothing defines.')
    planner = Planner(model, model.opsets, cpu, watched, as_drawn, not as_drawn)
    with collection_paused():
        return planner.plan(model.graph, {}, ())


@dataclass(frozen=True)
class Planner:
    model: Model
    opsets: Mapping[str, int]
    cpu: Cpu | None = None
    watched: bool = False
    as_drawn: bool = False
    fuse: bool = True

    def plan(self, graph: Graph, outer: Mapping[str, Array], scope: Scope) -> Plan:
        """`outer` holds the constants of the graphs around this one."""
        inputs = [value.name for value in graph.inputs]
        arguments = (*inputs, *(name for name in graph.captures if name not in outer))
        constants = {name: outer[name] for name in graph.captures if name in outer}
        nodes, own_constants = self._separate_constants(graph)
        constants |= own_constants
        groups = {}
        if self.cpu:
            groups = {group.main.id: group for group in self._groups(graph, nodes, constants)}
            nodes = [group.step for group in groups.values()]
        fused = {key: group.nodes for key, group in groups.items() if len(group.nodes) > 1}

        produced = [name for node in nodes for name in node.outputs if name]
        names = [*arguments, *constants, *produced]
        slot = {name: at for at, name in enumerate(names, FIRST_ARGUMENT)} | {"": OMITTED}
        outputs = [value.name for value in graph.outputs]
        kernels = [self._kernel(fused[node.id][-1] if node.id in fused else node) for node in nodes]
        fresh = [kernel is not None and kernel.fresh for kernel in kernels]
        ownership = Ownership(nodes, fresh, outputs)
        freed = _last_uses(nodes, {*produced} - {*outputs})
        instructions: list[Instruction] = []
        for at, (node, kernel) in enumerate(zip(nodes, kernels, strict=True)):
            spare = [not self.as_drawn and ownership.spare(at, node, p) for p in (0, 1)]
            reads: Sequence[str] = node.inputs
            if node.id in fused:
                call = self._one_by_one(groups[node.id], constants)
            else:
                call, reads = self._bind(node, kernel, constants, spare, scope)
            if groups:
                call = self._compiled(groups[node.id], call, constants, spare)
            targets = tuple(slot[name] if name else DISCARDED for name in node.outputs)
            dead = tuple(slot[name] for name in freed[at])
            fetch = _fetcher([slot[name] for name in reads])
            instructions.append(
                (call, fetch, targets[0] if len(targets) == 1 else targets, dead, node)
            )
        return Plan(
            instructions=tuple(instructions),
            slots=[*constants.values(), *[None] * len(produced)],
            arguments=arguments,
            results=_fetcher([slot[name] for name in outputs]),
            shared=ownership.shared(outputs),
            scope=scope,
            watched=self.watched,
            fused=fused,
        )

    def _groups(
        self, graph: Graph, nodes: Sequence[Node], constants: Mapping[str, Array]
    ) -> list[Group]:
        from passlens.runtime.kernels.compiled.fusion import PlannedGraph, find_groups

        references = {node.id: kernel for node in nodes if (kernel := self._kernel(node))}
        for node in nodes:  # One that joins a group is never bound, so its faults must show now.
            if kernel := references.get(node.id):
                check_inputs(node, opset := self.opsets.get(node.domain, 0))
                kernel.bind(node, opset)
        model = replace(self.model, graph=replace(graph, nodes=tuple(nodes)), opsets=self.opsets)
        return find_groups(PlannedGraph(model, constants, references), nodes, fuse=self.fuse)

    def _compiled(
        self,
        group: Group,
        reference: BoundKernel,
        constants: Mapping[str, Array],
        spare: Sequence[bool],
    ) -> BoundKernel:
        from passlens.runtime.kernels.compiled.registry import Site, specialize

        if group.main.op not in VIEWS:
            reference = setting_blas_first(reference)
        if not (group.prepare and self.cpu):
            return reference
        once = Once(constants[name] for name in group.inputs if name in constants)
        site = Site(self.cpu, once, spare, group.activation, _is_huge(self.model))
        prepare = setting_blas_first(partial(group.prepare, site))  # Packing may multiply.
        varying = [at for at, name in enumerate(group.inputs) if name and name not in constants]
        return specialize(prepare, reference, varying, group.by_value)

    def _one_by_one(self, group: Group, constants: Mapping[str, Array]) -> BoundKernel:
        """For inputs that the group's kernel does not cover. It is planned when first needed."""
        outputs = tuple(Value(name) for name in group.step.outputs if name)
        planner = Planner(self.model, self.opsets, self.cpu, fuse=False)
        planned = cache(
            lambda: planner.plan(Graph(nodes=group.nodes, outputs=outputs), constants, ())
        )
        return _planned_late(group.nodes[-1], group.inputs, lambda _: planned())

    def _separate_constants(self, graph: Graph) -> tuple[list[Node], dict[str, Array]]:
        """The nodes to run, in order, and the values that are the same in every run."""
        tensors = {**graph.initializers}
        tensors |= {name: sparse.dense for name, sparse in graph.sparse_initializers.items()}
        for value in graph.inputs:
            tensors.pop(value.name, None)  # It is only a default.
        nodes = []
        for node in _in_order(graph):
            if not self.as_drawn and len(node.outputs) == 1 and (tensor := constant_tensor(node)):
                tensors[node.outputs[0]] = tensor
            else:
                nodes.append(node)
        return nodes, {name: tensor.array for name, tensor in tensors.items()}

    def _kernel(self, node: Node) -> Kernel | None:
        if self.model.function(node):
            return None
        return find_kernel(node.domain, node.op_type, self.opsets.get(node.domain, 0))

    def _bind(
        self,
        node: Node,
        kernel: Kernel | None,
        constants: Mapping[str, Array],
        spare: Sequence[bool],
        scope: Scope,
    ) -> tuple[BoundKernel, Sequence[str]]:
        """What to call for `node`, and the values to call it with."""
        if function := self.model.function(node):
            plan = self._plan_call(node, function, constants)
            return (lambda *values: _results(node, plan, values)), plan.arguments
        opset = self.opsets.get(node.domain, 0)
        check_inputs(node, opset)
        if kernel is None:
            return self._bind_standard_body(node)
        if node.attributes and node.subgraphs:
            return self._bind_control_flow(node, kernel, constants, scope)
        known = [constants[name] for name in node.inputs if name in constants]
        call = kernel.bind(node, opset, known, overwrite=spare[0])
        if node.op in UFUNCS and not node.attributes:
            call = shortcut(UFUNCS[node.op], call, spare[0], spare[1])
        return call, node.inputs

    def _plan_call(self, node: Node, function: Function, constants: Mapping[str, Array]) -> Plan:
        """A call is drawn as one node, so what happens inside it is not watched."""
        planner = Planner(self.model, {**self.opsets, **function.opsets}, self.cpu, fuse=self.fuse)
        return planner.plan(inlined(node, function), constants, ())

    def _bind_standard_body(self, node: Node) -> tuple[BoundKernel, Sequence[str]]:
        """The body may depend on the types of the inputs, so it is planned when they are seen."""
        schema = schema_of(node, self.opsets)
        assert schema, "check_support has found its body."
        for name in node.attributes.keys() - schema.attributes.keys():
            raise ModelError(f'{node}: the attribute "{name}" is not supported.')

        @lru_cache(maxsize=16)
        def plan_for(*types: ValueType | None) -> Plan:
            function = standard_body(node, self.opsets, types)
            check_support(Model(function.body, {**self.opsets, **function.opsets}, 0))
            return self._plan_call(node, function, {})

        reads = [*node.inputs, *(name for g in node.subgraphs.values() for name in g.captures)]
        count = len(node.inputs)
        call = _planned_late(node, reads, lambda values: plan_for(*map(type_of, values[:count])))
        return call, reads

    def _bind_control_flow(
        self, node: Node, kernel: Kernel, constants: Mapping[str, Array], scope: Scope
    ) -> tuple[BoundKernel, Sequence[str]]:
        """The call takes the node's inputs, and then what each of its subgraphs captures."""
        reads, bodies = list(node.inputs), []
        for name, graph in node.subgraphs.items():
            plan = self.plan(graph, constants, (*scope, (node.id, name)))
            captured = plan.arguments[len(graph.inputs) :]
            bodies.append((name, graph, plan, slice(len(reads), len(reads) + len(captured))))
            reads += captured
        bound = kernel.bind(node, self.opsets.get(node.domain, 0))

        def call(*values: Any) -> Any:
            graphs = {name: _Body(self, g, plan, values[part]) for name, g, plan, part in bodies}
            return bound(*values[: len(node.inputs)], **graphs)

        return call, reads

    @cached_property
    def types(self) -> Types:
        return infer_types(self.model)


@dataclass(slots=True)
class _Body:
    planner: Planner
    graph: Graph
    plan: Plan
    captured: Sequence[Any]

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        if len(inputs) != len(self.graph.inputs):
            raise ValueError(f"its body takes {len(self.graph.inputs)} inputs, not {len(inputs)}")
        return self.plan.run((*inputs, *self.captured))

    def input_shape(self, position: int) -> tuple[int | str | None, ...] | None:
        """As declared."""
        declared = self.graph.inputs[position].type if position < len(self.graph.inputs) else None
        return declared.shape if isinstance(declared, TensorType) else None

    def output_type(self, position: int) -> TensorType | None:
        value = self.graph.outputs[position]
        declared = value.type
        if not isinstance(declared, TensorType) or declared.shape is None:
            declared = self.planner.types.get(self.plan.scope, {}).get(value.name, declared)
        return declared if isinstance(declared, TensorType) and declared.elem_type else None


@derived
def _is_huge(model: Model) -> bool:
    return weight_bytes(model) > _HUGE


def _in_order(graph: Graph) -> Sequence[Node]:
    """The nodes, producers first. Raises ModelError for a cycle or a value defined twice."""
    inputs = Counter(value.name for value in graph.inputs)
    if repeated := [name for name, count in inputs.items() if count > 1]:
        raise ModelError(f'The graph has more than one input called "{repeated[0]}".')
    defined = {*inputs, *graph.initializers, *graph.sparse_initializers}
    for node in graph.nodes:
        for name in filter(None, node.outputs):
            if name in defined:
                raise ModelError(f'{node} defines "{name}", which is already defined.')
            defined.add(name)
    return sort_nodes(graph.nodes)


def _last_uses(nodes: Sequence[Node], temporaries: set[str]) -> list[list[str]]:
    """For each node, the temporaries that nothing needs after it."""
    last = {name: at for at, node in enumerate(nodes) for name in (*node.outputs, *node.uses)}
    freed: list[list[str]] = [[] for _ in nodes]
    for name in temporaries:
        freed[last[name]].append(name)
    return freed


def _fetcher(slots: Sequence[int]) -> Fetch:
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _planned_late(
    node: Node, reads: Sequence[str], plan_for: Callable[[Sequence[Any]], Plan]
) -> BoundKernel:
    """Takes the values of `reads`. Which of them the plan needs is known only once it is made."""

    def call(*values: Any) -> tuple[Any, ...]:
        plan, by_name = plan_for(values), dict(zip(reads, values, strict=True))
        return _results(node, plan, [by_name[name] for name in plan.arguments])

    return call


def _results(call: Node, plan: Plan, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """The results of a function's plan, with None in the places of omitted outputs."""
    results = iter(plan.run(arguments))
    return tuple([next(results) if name else None for name in call.outputs])
