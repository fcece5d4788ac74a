"""A long graph folded into a few sections down its main path, with each repeated block as one."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, zip_longest

from passlens.runtime.blocks.finding import Block, Outline, outline_of
from passlens.runtime.graph.model import Node
from passlens.viz.drawing.comparison import Comparison
from passlens.viz.drawing.group import INTERFACE, Group, Part, members_of
from passlens.viz.drawing.keys import node_key
from passlens.viz.name_scopes import common_scope, instance_names, scope_path

_FEWEST_COPIES = 3
"""Two copies are no reason to fold a graph that is easy to scroll through."""

_SHORT_GRAPH, _LONG_GRAPH = 30, 200
_MANY_INPUTS = 4
"""More, such as a decoder's cache, make a graph too wide for its pane."""
_SECTIONS = 4
"""With the inputs and the outputs, so many rows can be read in a small window."""
_SHORT_SECTION = 12
_MOST_PIECES, _SAMPLED_NODES = 60, 24
_SMALLEST_INNER_BLOCK = 40


@dataclass
class _Section:
    start: int
    end: int
    """Positions on the main path."""
    group: Group
    module: str
    """The outermost name scope that is not the whole model's."""


def fold(comparison: Comparison, limit: int) -> list[Part] | None:
    """The parts of the overview, from the inputs down. None for a graph that is better drawn whole.

    The structure is that of the graph before. What was added joins what it replaces or feeds.
    """
    side = comparison.before if comparison.before.by_key else comparison.after
    size = sum(key in side.by_key for key in comparison.keys)
    if size <= _SHORT_GRAPH:
        return None
    outline = outline_of(side, list(side.by_key.values()))
    repeats = any(block.count >= _FEWEST_COPIES for block in outline.on_path)
    is_large = size > min(_LONG_GRAPH, limit) or len(side.graph.required_inputs) > _MANY_INPUTS
    if len(outline.path.nodes) < 4 * _SECTIONS or not (repeats or is_large):
        return None
    return _Folding(comparison, outline).parts()


def bundle_inputs(comparison: Comparison) -> list[Part] | None:
    """For a graph that is drawn whole, its parts with the columns of a table in one box.

    Those are inputs that one node reads alone. None if there are too few to make it wide.
    """
    inputs = [key for key in comparison.keys if key[0] == "i"]
    by_reader: defaultdict[str, list[Part]] = defaultdict(list)
    for key in inputs if len(inputs) > _MANY_INPUTS else ():
        if len(readers := comparison.neighbours(key)) == 1:
            by_reader[readers[0]].append(key)
    bundles: list[Part] = [
        Group(f"{node.op_type} inputs", keys)
        for reader, keys in by_reader.items()
        if len(keys) >= _MANY_INPUTS and (node := comparison.node(reader))
    ]
    held = {key for bundle in bundles for key in members_of(bundle)}
    return _tidied([*bundles, *(k for k in comparison.keys if k not in held)]) if held else None


class _Folding:
    def __init__(self, comparison: Comparison, outline: Outline) -> None:
        self.comparison, self.path = comparison, outline.path
        self.homes: dict[str, Group] = {}
        """The innermost group of each node."""
        self.aside = Group("shapes and masks", [], "side")
        self.scope = common_scope(self.path.nodes)
        self.names_blocks = len(outline.blocks) > 1
        blocks = sorted(outline.on_path, key=lambda block: -block.covered)[:_MOST_PIECES]
        self.sections = self._sections(sorted(blocks, key=lambda block: block.bounds))
        self._house_the_rest()
        for block in outline.beside_path:
            self._nest(block, self.homes[node_key(block.instances[0][-1])])
        self._house_added_nodes()

    def parts(self) -> list[Part]:
        keys = self.comparison.keys
        for key in keys:
            if key[:2] not in INTERFACE:
                self.homes.get(key, self.aside).children.append(key)
        sections = _merged(self.sections)
        for at, section in enumerate(sections):
            if not section.group.label:
                section.group.label = self._label(section, at, len(sections))
        first, last = (node_key(self.path.nodes[at]) for at in (0, -1))
        inputs = _ends([key for key in keys if key[0] == "i"], self.comparison.neighbours(first))
        outputs = _ends([key for key in keys if key[0] == "o"], self.comparison.neighbours(last))
        return _tidied([*inputs, self.aside, *(section.group for section in sections), *outputs])

    def _sections(self, blocks: list[Block]) -> list[_Section]:
        sections, at = [], 0
        for block in blocks:
            start, end = block.bounds[0], block.bounds[-1]
            sections += self._between(at, start)
            sections.append(_Section(start, end, self._stack(block), self._module(start, end)))
            at = end
        sections += self._between(at, len(self.path.nodes))
        if blocks or len(sections) > 1:
            return sections
        cuts = [len(self.path.nodes) * n // _SECTIONS for n in range(_SECTIONS + 1)]
        return [_Section(start, end, Group("", []), "") for start, end in pairwise(cuts)]

    def _between(self, start: int, end: int) -> list[_Section]:
        """The path between two blocks, cut where it passes into another module."""
        modules = map(self._module_of, self.path.nodes[start:end])
        runs = [(module, len(list(run))) for module, run in groupby(modules)]
        if len(runs) > _MOST_PIECES or 0 < end - start < _SHORT_SECTION:
            runs = [(self._module(start, end), end - start)]
        sections = []
        for module, length in runs:
            sections.append(_Section(start, start + length, Group("", []), module))
            start += length
        return sections

    def _module_of(self, node: Node) -> str:
        pairs = zip_longest(scope_path(node), self.scope, fillvalue="")
        return next((own for own, whole in pairs if own != whole), "")

    def _module(self, start: int, end: int, share: float = 0.5) -> str:
        """That of more than this share of the nodes on a stretch of the path, if there is one."""
        nodes = self.path.nodes[start : end : (end - start) // _SAMPLED_NODES + 1]
        module, count = Counter(map(self._module_of, nodes)).most_common(1)[0]
        return module if count > share * len(nodes) else ""

    def _label(self, section: _Section, at: int, count: int) -> str:
        if 0 < at < count - 1:
            return self._module(section.start, section.end) or section.module or f"part {at + 1}"
        share = 0.9 if section.end - section.start < 2 * _SHORT_SECTION else 0.5
        return self._module(section.start, section.end, share) or ("head" if at else "stem")

    def _stack(self, block: Block) -> Group:
        instances = [Group(name, [], "instance") for name in instance_names(block)]
        has_inner = len(block.instances[block.count // 2]) > _SMALLEST_INNER_BLOCK
        has_inner = has_inner and any(map(_is_worth_a_box, block.inner(block.count // 2)))
        for at, (instance, nodes) in enumerate(zip(instances, block.instances, strict=True)):
            self.homes.update(dict.fromkeys(map(node_key, nodes), instance))
            for inner in block.inner(at) if has_inner else ():
                self._nest(inner, instance)
        scope = common_scope([nodes[len(nodes) // 2] for nodes in block.instances])
        module = next((part for part in reversed(scope) if part.replace("_", "").isalpha()), "")
        label = f"{module * self.names_blocks} {block.noun} ×{block.count}".strip()
        return Group(label, [*instances], "block", instances)

    def _nest(self, block: Block, outer: Group) -> None:
        if _is_worth_a_box(block):
            outer.children.append(self._stack(block))

    def _house_the_rest(self) -> None:
        """What works for several sections is set aside, unless the path's values flow into it."""
        starts = [section.start for section in self.sections]
        for node_id, (first, last) in self.path.stretches.items():
            if (key := f"n{node_id}") in self.homes:
                continue
            section = self.sections[bisect_right(starts, first) - 1]
            if last < section.end and section.group.role == "plain":
                self.homes[key] = section.group
            elif node_id in self.path.sources:
                source = self.path.sources[node_id][1]
                section = self.sections[bisect_right(starts, source) - 1]
                self.homes[key] = self.homes.get(node_key(self.path.nodes[source]), section.group)
            else:
                self.homes[key] = self.aside

    def _house_added_nodes(self) -> None:
        before, after = self.comparison.before, self.comparison.after
        for key in reversed([key for key in after.by_key if key not in self.homes]):
            results = after.makes(key)
            replaced = (before.source(name) for name in results)
            readers = self._homes_of([r for name in results for r in after.readers(name)])
            if heirs := self._homes_of(list(replaced)):
                self.homes[key] = heirs[0]
            elif len(readers) == 1:
                self.homes[key] = readers[0]
            elif key not in after.shape_arithmetic:
                sources = self._homes_of(list(map(after.source, after.reads(key))))
                self.homes[key] = next(iter(sources or [self.aside]))

    def _homes_of(self, keys: Sequence[str]) -> list[Group]:
        return list(dict.fromkeys(self.homes[key] for key in keys if key in self.homes))


def is_worth_telling(block: Block) -> bool:
    """Whether rewrites and search results name their instance of it."""
    return block.count >= _FEWEST_COPIES or block.covered >= _SMALLEST_INNER_BLOCK


def _is_worth_a_box(block: Block) -> bool:
    return block.count >= _FEWEST_COPIES and block.covered >= _SMALLEST_INNER_BLOCK


def _merged(sections: list[_Section]) -> list[_Section]:
    """Neighbours are joined until few are left: first those of one module, and the shortest."""

    def cost(at: int) -> tuple[bool, int]:
        one, other = sections[at : at + 2]
        apart = one.module != other.module and bool(one.module and other.module)
        return apart, other.end - one.start

    sections = [*sections]
    while len(sections) > _SECTIONS:
        at = min(range(len(sections) - 1), key=cost)
        one, other = sections[at : at + 2]
        group = Group("", [])
        for old in (one.group, other.group):
            group.children += [old] if old.role == "block" else old.children
        module = max(one, other, key=lambda s: (bool(s.module), s.end - s.start)).module
        sections[at : at + 2] = [_Section(one.start, other.end, group, module)]
    return sections


def _ends(keys: list[str], main: list[str]) -> list[Part]:
    """The inputs or the outputs. Of many, only that of the main path keeps a box of its own."""
    if len(keys) <= 2:
        return [*keys]
    first = next((key for key in keys if key in main), keys[0])
    return [first, Group(f"other {INTERFACE[first[:2]]}", [key for key in keys if key != first])]


def _tidied(parts: list[Part]) -> list[Part]:
    """With no group that is empty or of one node, and no two that have the same label."""
    tidy: list[Part] = []
    seen: Counter[str] = Counter()
    for part in parts:
        if isinstance(part, Group):
            part.children = _tidied(part.children)
            if part.role == "block":
                part.instances = [child for child in part.children if isinstance(child, Group)]
            if not part.children or (len(part.children) == 1 and part.role in ("plain", "side")):
                tidy += part.children
                continue
            seen[part.label] += 1
            if seen[part.label] > 1:
                part.label += f" ({seen[part.label]})"
        tidy.append(part)
    return tidy
