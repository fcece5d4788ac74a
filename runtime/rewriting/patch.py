"""Every change to a graph is a patch, and `apply_patch` alone decides whether it is safe."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.model import Model, Node, Scope
from passlens.runtime.graph.naming import would_shadow
from passlens.runtime.graph.tensor import Array, Tensor
from passlens.runtime.graph.value_types import ValueType
from passlens.runtime.operators.schema import conform, first_opset, schema_of
from passlens.runtime.rewriting.workspace import Workspace


@dataclass(frozen=True)
class Patch:
    """A change to one graph, and one sentence that says why.

    Nodes and initializers that the patch leaves unused go with it. So `remove` needs only the
    nodes that *must* go for the change to be right or worthwhile: the patch is refused if
    anything else still reads their results.
    """

    reason: str
    _: KW_ONLY
    remove: Sequence[Node] = ()
    add: Sequence[Node] = ()
    """New nodes. One made from an existing node by `dataclasses.replace` takes its place."""
    initializers: Mapping[str, Tensor | Array] = field(default_factory=dict)
    rewire: Mapping[str, str] = field(default_factory=dict)
    """Old value -> the value that its consumers read from now on. Graph outputs keep names."""
    remove_initializers: Sequence[str] = ()
    opsets: Mapping[str, int] = field(default_factory=dict)
    """Domains that the new nodes need. One that the model already imports keeps its version."""
    declare: Mapping[str, ValueType | None] = field(default_factory=dict)
    """Corrections to declared types. None drops the declaration of an inner value."""


@dataclass(frozen=True)
class Refusal:
    """A near miss: the reason why a rule that matched changes nothing."""

    reason: str
    _: KW_ONLY
    needs_opset: int | None = None
    """Set when the model's opset is the only obstacle."""


@dataclass(frozen=True)
class AppliedPatch:
    """What a patch did. Nodes that merely read a rewired value are not listed."""

    removed: tuple[Node, ...]
    added: tuple[Node, ...]
    changed: tuple[Node, ...]
    """As they are after the patch; each has the id of the node that it replaced."""


def apply_patch(graph: Workspace, patch: Patch) -> AppliedPatch | Refusal:
    """Apply the whole of `patch`, or nothing."""
    if any(node.id not in graph.nodes for node in patch.remove):
        return Refusal("The patch removes a node that is not in this graph.")
    if len({node.id for node in patch.add}) < len(patch.add):
        return Refusal("The patch puts two nodes in the place of one.")
    going = {n.id: graph.nodes[n.id] for n in (*patch.remove, *patch.add) if n.id in graph.nodes}
    if graph.kept:
        readers = (node.id for name in patch.rewire for node in graph.consumers(name))
        if reason := next(filter(None, map(graph.kept.get, (*going, *readers))), None):
            return Refusal(reason)
    freed = {name for node in going.values() for name in node.outputs if name}
    freed.update(patch.remove_initializers)
    made = [name for node in patch.add for name in node.outputs if name] + [*patch.initializers]
    lost = freed - set(made)
    if refusal := _check_values(graph, patch, going, made, freed, lost):
        return refusal

    renames, copies = _keep_output_names(graph, patch, lost)
    trivial = not patch.add and all(node.op == "Identity" for node in going.values())
    if trivial and copies and len(going) <= len(copies):  # Identity for Identity would never end.
        return Refusal(
            f'"{copies[0].outputs[0]}" is a graph output, which needs a node of its own.'
        )
    opsets = {**patch.opsets, **graph.opsets}
    # A model may hold onnxruntime's early LayerNormalization, but no patch may bring one.
    present_ops = {node.op for node in going.values()}
    if refusal := _opset_refusal([n for n in patch.add if n.op not in present_ops], opsets):
        return refusal
    try:
        coming = [conform(node, opsets) for node in (*patch.add, *copies)]
    except ModelError as error:
        return Refusal(str(error))

    # Every check has passed; from here on the graph changes.
    graph.root.names.reserve(made)
    graph.opsets.update(opsets)
    graph.changed = True
    last = max((graph.positions[node_id] for node_id in going), default=len(graph.nodes))
    positions = {node.id: graph.delete(node) for node in going.values()}
    for old, new in patch.rewire.items():
        graph.rewire(old, new)
    for name in patch.remove_initializers:
        graph.discard(name)
    for name, values in patch.initializers.items():
        graph.store(name, values if isinstance(values, Tensor) else Tensor.of(values))
    for node in coming:
        named = node if node.id in going else graph.with_free_name(node)
        graph.insert(named, positions.get(node.id, last))
    for new, output in renames.items():
        graph.rename(new, output)
    for name, value_type in patch.declare.items():
        graph.declare(name, value_type)

    removed = [node for node in going.values() if node.id not in graph.nodes]
    read = [name for node in going.values() for name in node.uses]
    removed += graph.sweep([*read, *patch.rewire, *patch.initializers])
    present = [graph.nodes[node.id] for node in coming if node.id in graph.nodes]
    brief = {node.id for node in coming} - going.keys()  # Added, and swept at once.
    return AppliedPatch(
        removed=tuple(node for node in removed if node.id not in brief),
        added=tuple(node for node in present if node.id not in going),
        changed=tuple(node for node in present if node.id in going),
    )


def patch_model(model: Model, patches: Iterable[tuple[Scope, Patch]]) -> Model:
    """`model` after each patch in turn, in its scope. A refusal raises ModelError."""
    root = Workspace(model)
    for _ in replay(root, patches):
        pass
    return root.snapshot()


def replay(root: Workspace, patches: Iterable[tuple[Scope, Patch]]) -> Iterator[Workspace]:
    """Apply each patch in its scope. Just before each, yields the graph that it will change."""
    graph = root
    for scope, patch in patches:
        while graph.parent and graph.scope != scope[: len(graph.scope)]:
            graph.leave()
            graph = graph.parent
        for node_id, key in scope[len(graph.scope) :]:
            graph = graph.enter(graph.nodes[node_id], key)
        yield graph
        if isinstance(result := apply_patch(graph, patch), Refusal):
            raise ModelError(result.reason)
    while graph.parent:
        graph.leave()
        graph = graph.parent


def _check_values(
    graph: Workspace,
    patch: Patch,
    going: Mapping[int, Node],
    made: Sequence[str],
    freed: set[str],
    lost: set[str],
) -> Refusal | None:
    """Every value must be defined once, and everything that is read must stay defined."""
    new: set[str] = set()
    for name in made:
        if name in new or (name not in freed and graph.home(name)):
            return Refusal(f'The value "{name}" would be defined twice.')
        new.add(name)

    read = [(f"{node} reads", name) for node in patch.add for name in node.uses]
    for reader, name in read + [("The patch rewires to", n) for n in patch.rewire.values()]:
        if name in lost or (name not in new and not graph.home(name)):
            return Refusal(f'{reader} "{name}", which nothing defines.')

    for name in sorted(lost - patch.rewire.keys()):
        producer = graph.producer(name)
        subject = f"The result of {producer}" if producer else f'The initializer "{name}"'
        if name in graph.outputs:
            return Refusal(f"{subject} is also a graph output.")
        if other := next((n for n in graph.consumers(name) if n.id not in going), None):
            return Refusal(f"{subject} is also read by {other}.")

    for old, name in patch.rewire.items():
        for consumer in graph.shadowing(old, name):
            if consumer.id not in going:
                return Refusal(f'A subgraph of {consumer} has its own value named "{name}".')
    return None


def _keep_output_names(
    graph: Workspace, patch: Patch, lost: set[str]
) -> tuple[dict[str, str], list[Node]]:
    """A rewired graph output gives its name to the new value, or else becomes an Identity."""
    renames: dict[str, str] = {}
    copies = []
    added = {name for node in patch.add for name in node.outputs} | patch.initializers.keys()
    for output, new in patch.rewire.items():
        if output not in graph.outputs or output not in lost:
            continue
        if (
            (new in added or graph.is_produced(new))
            and new not in graph.outputs
            and new not in renames
            and not any(graph.shadowing(new, output))
            and not any(would_shadow(node, new, output) for node in patch.add)
        ):
            renames[new] = output
        else:
            copies.append(Node("Identity", (new,), (output,)))
    return renames, copies


def _opset_refusal(nodes: Sequence[Node], opsets: Mapping[str, int]) -> Refusal | None:
    missing = [node for node in nodes if not node.domain and not schema_of(node, opsets)]
    needs = [(since, node.op_type) for node in missing if (since := first_opset(node.op_type))]
    if not needs:
        return None
    since, op_type = max(needs)
    return Refusal(f"{op_type} needs opset {since}: use level all.", needs_opset=since)
