"""Rewrites by the instance of a block that they were in, and the instances that were left out."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from passlens.runtime.blocks.finding import Block
from passlens.runtime.graph.model import Node
from passlens.runtime.passes.trace import NearMiss, Rewrite, Trace
from passlens.runtime.wording import counted
from passlens.viz.drawing.keys import node_key
from passlens.viz.drawing.sections import is_worth_telling
from passlens.viz.labels import LONGEST_REASON, clip
from passlens.viz.name_scopes import instance_names

Json = dict[str, Any]


@dataclass(frozen=True)
class Instance:
    block: Block
    number: int
    name: str


Placed: TypeAlias = tuple[Json, Instance | None]
"""An item of a list of rewrites or near misses, and where it was."""


class Instances:
    """The instance of each node of a trace. A node that a rewrite adds is in that rewrite's."""

    def __init__(self, trace: Trace, blocks: Sequence[Block]) -> None:
        self.of_block: dict[Block, list[Instance]] = {}
        self.of_node: dict[int, Instance] = {}
        self.of_rewrite: dict[Rewrite, Instance] = {}
        for block in filter(is_worth_telling, blocks):
            names = enumerate(instance_names(block))
            self.of_block[block] = [Instance(block, at, clip(name, 40)) for at, name in names]
            for instance, nodes in zip(self.of_block[block], block.instances, strict=True):
                self.of_node.update(dict.fromkeys((node.id for node in nodes), instance))
        for rewrite in (r for step in trace.steps for r in step.rewrites if self.of_node):
            held = Counter(self.of_node.get(n.id) for n in (*rewrite.removed, *rewrite.changed))
            home = max(held, key=lambda at: (bool(at), held[at]), default=None)
            # One that reaches over many instances, such as a change of opset, is in none.
            if home and 2 * held[home] >= held.total() - held[None]:
                self.of_rewrite[rewrite] = home
                self.of_node.update(dict.fromkeys((node.id for node in rewrite.added), home))

    def holding(self, node: Node | None) -> Instance | None:
        return self.of_node.get(node.id) if node else None


def list_once(items: Sequence[Placed]) -> list[Json]:
    """Brings together the items that say the same of several instances, and numbers each such set.

    The second rewrite of its kind in one instance goes with the second in the others.
    """
    seen: Counter[tuple[Instance, str]] = Counter()
    sets: defaultdict[object, list[Placed]] = defaultdict(list)
    for at, (item, instance) in enumerate(items):
        if instance:
            seen[instance, gist := _gist(item["reason"])] += 1
        sets[(instance.block, gist, seen[instance, gist]) if instance else at].append(items[at])
    listed = []
    for number, alike in enumerate(sets.values()):
        for item, instance in sorted(alike, key=lambda pair: pair[1].number if pair[1] else 0):
            more: Json = {}
            if instance:
                more["instance"] = [instance.number, instance.name]
                if len(alike) > 1:
                    more["repeat"] = [number, f"in {_share(len(alike), instance.block)}"]
            listed.append(item | more)
    return listed


def left_out(
    instances: Instances, rewrites: Sequence[Rewrite], misses: Sequence[NearMiss]
) -> Iterator[Json]:
    """For each block that one rule treated unevenly, the instances that got less, and why.

    They are told of if the rule refused there, or if it is a fusion that most others got.
    """
    done = Counter(instances.of_rewrite[r] for r in rewrites if r in instances.of_rewrite)
    is_fusion = rewrites[0].rule.startswith("fuse_")
    refusals: defaultdict[Instance | None, list[NearMiss]] = defaultdict(list)
    for miss in misses:
        refusals[instances.holding(miss.node)].append(miss)
    for block in dict.fromkeys(instance.block for instance in done):
        every = instances.of_block[block]
        most = max(done[instance] for instance in every)
        full = [instance for instance in every if done[instance] == most]
        # A refusal that the others have as well is about some other node.
        common = Counter(_gist(miss.reason) for miss in refusals[full[0]])
        by_cause: defaultdict[str, list[tuple[Instance, str, Node]]] = defaultdict(list)
        for instance in (instance for instance in every if done[instance] < most):
            own = Counter(_gist(miss.reason) for miss in refusals[instance]) - common
            node, how = block.instances[instance.number][-1], block.differences[instance.number]
            if refusal := next((m for m in refusals[instance] if _gist(m.reason) in own), None):
                cause, node = f", because {_in_a_sentence(refusal.reason)}", refusal.node or node
            elif is_fusion and 2 * len(full) > block.count:
                cause = f". The rule found no match there{f', and it {how}' * bool(how)}."
            else:
                continue
            by_cause[_gist(cause)].append((instance, cause, node))
        for alike in by_cause.values():
            instance, cause, node = alike[0]
            names = [each.name for each, _, _ in alike]
            who = " and ".join(names if len(names) < 3 else [names[0], f"{len(names) - 1} others"])
            verb = ("was not" if len(names) == 1 else "were not") + " fully" * bool(done[instance])
            yield {
                "headline": f"{'fused' if is_fusion else 'done'} in {_share(len(full), block)}",
                "reason": f"{who} {verb}{cause}"[:LONGEST_REASON],
                "key": node_key(node),
            }


def _share(count: int, block: Block) -> str:
    whole = counted(block.count, block.noun)
    if count < block.count:
        return f"{count:,} of {whole}"
    return f"both {block.noun}s" if count == 2 else f"all {whole}"


def _gist(reason: str) -> str:
    """A sentence without the names and numbers in it."""
    return re.sub(r'"[^"]*"|-?\d[\d.,]*(e[-+]\d+)?', "", reason)


def _in_a_sentence(reason: str) -> str:
    """Without the capital of its first word, unless that may be an operator's name."""
    return re.sub(
        r"^(The|It|Its|An?|This|These|They|Their|Only|No)\b", lambda m: m[0].lower(), reason
    )
