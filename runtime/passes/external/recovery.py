"""Recovers the rewrites of another optimizer by diffing the model before and after it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from passlens.runtime.diff.dataflow import Dataflow, Source
from passlens.runtime.diff.structure import ModelDiff, diff_models
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.passes.external.sharing import with_ids, with_weights_of
from passlens.runtime.passes.trace import Rewrite
from passlens.runtime.passes.wording import show_names
from passlens.runtime.wording import counted, listed

_MOST_DETAILS = 3


def recover(before: Model, written: Model, rule: str) -> tuple[Model, tuple[Rewrite, ...]]:
    """`written` with the weights and the node ids of `before`, and the rewrites that lead to it."""
    diff = diff_models(before, with_weights_of(before, written))
    a, b = diff.matching.a, diff.matching.b
    ids = {
        new: old for old, new in diff.matching.pairs.items() if a.nodes[old].op == b.nodes[new].op
    }
    after = replace(diff.b, graph=with_ids(diff.b.graph, ids))
    rewrites = list(_Groups(diff, Dataflow(after)).rewrites(rule))
    sentences = list(_whole_model_changes(diff))
    if not rewrites and (counts := (_stored(before), _stored(after)))[0] != counts[1]:
        sentences.append(f"{counted(counts[0], 'initializer')} become {counts[1]:,}.")
    return after, (*rewrites, *(Rewrite(rule, sentence) for sentence in sentences))


class _Groups:
    """Connected groups of removed, added and changed nodes.

    A value whose name both models have is a border, or a chain of fusions would be one group.
    """

    def __init__(self, diff: ModelDiff, after: Dataflow) -> None:
        self.old, self.new = diff.matching.a, after
        self.removed = self.old.nodes.keys() - self.new.nodes.keys()
        self.added = self.new.nodes.keys() - self.old.nodes.keys()
        self.details = defaultdict[int, list[str]](list)
        self.changed: set[int] = set()
        for change in diff.changes:
            if change.before and change.before.id in self.new.nodes:
                self.details[change.before.id].append(change.description)
                if change.kind != "wiring" or not self._only_follows(change.before.id):
                    self.changed.add(change.before.id)
        self.leaders = {node: node for node in self.removed | self.added | self.changed}
        self.successors = defaultdict[int | None, list[Source]](list)
        """For a removed node, what its readers read now."""
        self._connect()

    def rewrites(self, rule: str) -> Iterator[Rewrite]:
        groups = defaultdict[int, list[int]](list)
        scopes = self.new.scopes | self.old.scopes
        for node in self.old.nodes | self.new.nodes:
            # A node that comes or goes with its subgraphs stands for those in them.
            is_held = any(o in self.removed or o in self.added for o, _ in scopes[node])
            if node in self.leaders and not is_held:
                groups[self._leader(node)].append(node)
        for group in groups.values():
            removed = tuple(self.old.nodes[node] for node in group if node in self.removed)
            added = tuple(self.new.nodes[node] for node in group if node in self.added)
            changed = tuple(self.new.nodes[node] for node in group if node in self.changed)
            scope = min((scopes[node] for node in group), key=len)
            yield Rewrite(
                rule, self._sentence(removed, added, changed), removed, added, changed, scope
            )

    def _only_follows(self, node: int) -> bool:
        """Whether a node merely reads what took the place of its inputs."""
        old, new = self.old.sources[node], self.new.sources[node]
        if (
            old.keys() != new.keys()
            or self.old.results(node).keys() != self.new.results(node).keys()
        ):
            return False
        return all(
            was.node in self.removed
            or now.node in self.added
            or bool(was.constant and now.constant)
            or (was == now if was.node is None else (was.node, was.port) == (now.node, now.port))
            for was, now in ((old[port], new[port]) for port in old)
        )

    def _connect(self) -> None:
        for flow, other in ((self.old, self.new), (self.new, self.old)):
            kept = {name: source for own in other.defined.values() for name, source in own.items()}
            for source, readers in flow.consumers.items():
                if source.name in kept:
                    self._replaces(*((source, kept[source.name])[:: 1 if flow is self.old else -1]))
                else:  # A shared constant would tie all of its readers' rewrites together.
                    for reader, _ in readers[:1] if source.constant else readers:
                        self._join(source.node, reader)
        for node in self.old.nodes:
            for port, now in self.new.sources.get(node, {}).items():
                if was := self.old.sources[node].get(port):
                    self._replaces(was, now)
        for was, now in zip(self.old.outputs, self.new.outputs, strict=False):
            self._replaces(was, now)

    def _replaces(self, was: Source, now: Source) -> None:
        self.successors[was.node].append(now)
        self._join(was.node, now.node)

    def _join(self, one: int | None, other: int | None) -> None:
        if one in self.leaders and other in self.leaders:
            self.leaders[self._leader(one)] = self._leader(other)

    def _leader(self, node: int) -> int:
        while (above := self.leaders[node]) != node:
            self.leaders[node] = self.leaders[above]
            node = above
        return node

    def _sentence(
        self, removed: Sequence[Node], added: Sequence[Node], changed: Sequence[Node]
    ) -> str:
        parts = []
        if removed and added:
            parts.append(f"{_show(removed)} {_verb(removed, 'become')} {_show(added)}.")
        elif added:
            parts.append(f"{_show(added)} {'is' if len(added) == 1 else 'are'} added.")
        elif removed:
            parts.append(f"{_show(removed)} {self._fate(removed, changed)}.")
        parts += (f"{n}: {'; '.join(self.details[n.id])}." for n in changed[:_MOST_DETAILS])
        if len(changed) > _MOST_DETAILS:
            parts.append(f"{len(changed) - _MOST_DETAILS:,} more nodes are changed.")
        return " ".join(parts)

    def _fate(self, removed: Sequence[Node], changed: Sequence[Node]) -> str:
        now = dict.fromkeys(source for node in removed for source in self.successors[node.id])
        gone = f"{'is' if len(removed) == 1 else 'are'} removed"
        if changed or not now:
            return gone
        names = show_names(source.name for source in now)
        if all(source.constant and source.node is None for source in now):
            return f"{_verb(removed, 'become')} the initializer{'s' * (len(now) > 1)} {names}"
        return f"{gone}, and {names} {'is' if len(now) == 1 else 'are'} read instead"


def _show(nodes: Sequence[Node]) -> str:
    if len(nodes) == 1:
        return str(nodes[0])
    counts = Counter(node.op for node in nodes)
    return listed([op if count == 1 else f"{count} {op}" for op, count in counts.items()])


def _verb(subjects: Sequence[Node], verb: str) -> str:
    return verb + "s" * (len(subjects) == 1)


def _stored(model: Model) -> int:
    return sum(len(graph.initializers) for _, graph in model.graph.scopes())


def _whole_model_changes(diff: ModelDiff) -> Iterator[str]:
    """An opset that is only imported, as onnxruntime imports all that it knows, is no change."""
    for domain, old in diff.a.opsets.items():
        if (new := diff.b.opsets.get(domain, old)) != old:
            yield f"The opset{domain and ' of ' + domain} goes from {old} to {new}."
    yield from (f"{change}." for change in diff.changes if change.kind in ("interface", "function"))
