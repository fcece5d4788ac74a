"""The explorer without a server: an HTML element with the API's responses recorded in it.

It tells nothing of a weight beyond its type, unless the weight is tiny.
"""

from __future__ import annotations

import base64
import gzip
import json
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from passlens.runtime.graph.model import Graph
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.trace import Trace
from passlens.viz.colouring import Colouring, check_colour
from passlens.viz.drawing.heat import Heat
from passlens.viz.drawing.keys import all_graphs, node_key
from passlens.viz.explorer.api import Explorer, Json
from passlens.viz.explorer.assets import script, styles
from passlens.viz.explorer.links import start_at
from passlens.viz.explorer.timeline import verdicts

if TYPE_CHECKING:
    from passlens.runtime.checking.verdict import Verdict

BOX_BUDGET = 30_000
"""Groups and subgraphs are laid out until the file holds this many boxes."""

_REPLAYED_NODES_PER_BOX = 3
"""Replaying a rewrite for a view of its own costs as much as its graph is large."""


def explorer_script() -> str:
    """A script element that brings to life every `explorer_element` on its page."""
    source = f"const STYLES = {json.dumps(styles())};\n{script('offline')}"
    return f"<script>(() => {{\n{source}}})()</script>"


def explorer_element(
    trace: Trace,
    verification: Verdict | None = None,
    *,
    name: str = "",
    height: str = "600px",
    timeline: bool = True,
    page_keys: bool = False,
    rules: Sequence[Rule] = (),
    budget: int = BOX_BUDGET,
    heat: Heat | None = None,
    colours: Sequence[str] = (),
    colouring: Colouring | None = None,
) -> str:
    """Without `timeline` it is a canvas that compares the trace's first model with its last.

    It is light or dark as its page's `color-scheme` is. With `page_keys` it hears keys even
    without the focus. It can be coloured by each of `colours`, and opens with the first.
    """
    measure = (colouring or Colouring(trace.original)).heat
    colours = list(dict.fromkeys(map(check_colour, colours)))
    for colour in colours:  # Now, so that a model that cannot run is an error and not a blank.
        measure(colour, [trace.original, trace.model])
    explorer = Explorer(
        trace, rules=rules, heat=heat, offline=True, colours=colours, measure=measure
    )
    link = ({} if timeline else {"step": "all"}) | ({"colour": colours[0]} if colours else {})
    last = len(trace.steps)
    spans = [(0, last)]
    if timeline:
        spans += [
            (0, 0),
            (last, last),
            *((at, at + 1) for at, step in enumerate(trace.steps) if step.changed),
        ]
    recording = _Recording(explorer, list(dict.fromkeys(spans)), budget)
    if timeline:
        recording.add_timeline()
    recording.add_details()
    recording.add_index()
    data = {
        "options": {
            "height": height,
            "timeline": timeline,
            "inspector": True,
            "pageKeys": page_keys,
        },
        "name": name,
        "outline": explorer.outline,
        "verdicts": verdicts(trace, verification),
        "start": start_at(explorer, link),
        "spans": recording.spans,
        "queries": recording.queries,
        "details": recording.details,
        "responses": list(recording.responses),
    }
    text = _renumbered(_compact(data), trace)
    packed = base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()
    return (
        f'<passlens-explorer style="display:block" data-responses="{packed}"></passlens-explorer>'
    )


def query_key(query: Mapping[str, Any]) -> str:
    """As `queryKey` in the script writes it."""
    return json.dumps(sorted(query.items()), separators=(",", ":"), ensure_ascii=False)


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _renumbered(text: str, trace: Trace) -> str:
    """With node ids counted from 0, since they differ from run to run and the file must not."""
    models = [trace.original, *(step.after for step in trace.steps if step.changed)]
    graphs = [
        graph for model in models for graph in (model.graph, *(f.body for f in model.functions))
    ]
    graphs += (Graph(nodes=rewrite.added) for step in trace.steps for rewrite in step.rewrites)
    ids = dict.fromkeys(node.id for graph in graphs for node in graph.walk())
    numbers = {str(node_id): str(number) for number, node_id in enumerate(ids)}
    return re.sub("[0-9]{16}", lambda digits: numbers.get(digits[0], digits[0]), text)


class _Recording:
    """The responses that the page may need. Equal ones are kept once, as text, by number."""

    def __init__(self, explorer: Explorer, spans: list[tuple[int, int]], budget: int) -> None:
        self.explorer, self.spans = explorer, spans
        self.responses: dict[str, int] = {}
        self.queries: dict[str, int] = {}
        self.details: dict[str, list[tuple[int, int]]] = {}
        """For each box, its response from each snapshot on at which that changes."""
        self.drawn: set[str] = set()
        forms: list[Json] = [{}, {"qdqNodes": True}] if explorer.has_qdq else [{}]
        self.styles = forms + [f | {"colour": name} for name in explorer.colours for f in forms]
        for style in self.styles:
            self._add_scenes(budget // len(forms), style)
            self._add_rewrites(budget * _REPLAYED_NODES_PER_BOX // len(forms), style)

    def add_timeline(self) -> None:
        """The tables, and the steps that changed nothing: their near misses and first scene."""
        self._record({"kind": "pipeline"})
        models = self.explorer.snapshots.models
        alone = {models[first] for first, last in self.spans if first == last}
        for at, step in enumerate(self.explorer.trace.steps):
            if step.changed:
                continue
            self._record({"kind": "changes", "from": at, "to": at + 1})
            if step.after not in alone:
                alone.add(step.after)
                self.spans.append((at, at))
                for style in self.styles:
                    self._record({"kind": "scene", "from": at, "to": at, **style})
        for first, last in self.spans:
            self._record({"kind": "counts", "from": first, "to": last})

    def add_details(self) -> None:
        snapshots, operators = self.explorer.snapshots, set()
        for at in sorted({at for span in self.spans for at in span}):
            if at and snapshots.models[at] is snapshots.models[at - 1] and self.details:
                continue
            for scope, graph in all_graphs(snapshots.models[at]):
                side = snapshots.compare((at, 0), (at, 0), scope)
                for key in dict.fromkeys([*side.keys, *map(node_key, graph.nodes)]):
                    if side.hosts.get(key, key) not in self.drawn:
                        continue
                    response = self.explorer.details({"key": key, "at": (at, 0), "scope": scope})
                    if "operator" in response:
                        operators.add(tuple(response["operator"]))
                    place = key if key[0] == "n" else query_key({key: scope})
                    versions, number = self.details.setdefault(place, []), self._keep(response)
                    if not versions or versions[-1][1] != number:
                        versions.append((at, number))
        for operator in sorted(operators):
            self._record({"kind": "operator", "operator": operator})

    def add_index(self) -> None:
        """Search finds only what this file can show."""
        held = [
            vars(e) for e in self.explorer.index if e.key in self.drawn or e.key in self.details
        ]
        self.queries[query_key({"kind": "index"})] = self._keep({"entries": held})

    def _add_scenes(self, budget: int, style: Json) -> None:
        """Every span's first scene, and then span by span all that opens from it."""
        spans = [
            {"kind": "scene", "from": first, "to": last, **style} for first, last in self.spans
        ]
        for span, opening in [(span, self._record(span)) for span in spans]:
            pending = deque(_linked_places(opening))
            while pending and budget > 0:
                if query_key(query := span | pending.popleft()) not in self.queries:
                    scene = self._record(query)
                    budget -= len(scene.get("boxes", ()))
                    pending += _linked_places(scene)

    def _add_rewrites(self, budget: int, style: Json) -> None:
        """Each rule's first rewrite comes before any rule's second."""
        turns = set()
        for first, last in self.spans:
            for group in self._record({"kind": "changes", "from": first, "to": last})["rewrites"]:
                turns |= {(turn, *item["rewrite"]) for turn, item in enumerate(group["items"])}
        for _, step, number in sorted(turns):
            query = {"kind": "scene", "rewrite": [step, number], **style}
            cost = len(self.explorer.trace.steps[step].before.graph.nodes) + number
            if cost <= budget and query_key(query) not in self.queries:
                budget -= cost
                self._record(query)

    def _record(self, query: Json) -> Json:
        response = self.explorer.respond(query)
        self.queries[query_key(query)] = self._keep(response)
        self.drawn.update(box["key"] for box in response.get("boxes", ()))
        return response

    def _keep(self, response: Json) -> int:
        return self.responses.setdefault(_compact(response), len(self.responses))


def _linked_places(scene: Json) -> Iterator[Json]:
    """The places that one click leads to."""
    for crumb in scene.get("crumbs", ()):
        yield {"scope": crumb["scope"], "group": crumb["group"]}
    for box in scene.get("boxes", ()):
        if box["kind"] == "group":
            yield {"scope": scene["scope"], "group": box["key"]}
        for chip in box["chips"]:
            yield {"scope": scene["scope"], "group": chip["key"]}
        for name, _ in box["bodies"]:
            yield {"scope": [*scene["scope"], (int(box["key"][1:]), name)], "group": ""}
