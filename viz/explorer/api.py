"""The JSON API that the explorer's script calls for one trace. static/api.d.ts has its types."""

from __future__ import annotations

import base64
import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from passlens.runtime.blocks.finding import find_blocks
from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Model, Node, Scope
from passlens.runtime.graph.wiring import FUNCTION_BODY
from passlens.runtime.operators.cost import Cost
from passlens.runtime.operators.shapes.model_types import Types
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.trace import Trace
from passlens.viz.drawing.badges import Badge
from passlens.viz.drawing.families import FAMILIES
from passlens.viz.drawing.grouping import MAX_BOXES
from passlens.viz.drawing.heat import Heat
from passlens.viz.drawing.inferred import (
    QUICK_NODES,
    Background,
    types_if_known,
    types_of,
    visible_types,
)
from passlens.viz.drawing.scene import Scene, build_scene
from passlens.viz.drawing.snapshots import Moment, Snapshots, is_huge
from passlens.viz.drawing.view import View, scope_from_json, view_for
from passlens.viz.explorer import details, timeline
from passlens.viz.explorer.repeated_rewrites import Instances
from passlens.viz.explorer.search_index import SearchEntry, search_index
from passlens.viz.explorer.totals import totals
from passlens.viz.labels import LONGEST_REASON
from passlens.viz.multiply_adds import SizedCost, multiply_adds
from passlens.viz.tables import op_count_table, pipeline_table, to_csv

Json = dict[str, Any]
Measure = Callable[[str, Sequence[Model]], Heat | None]
"""As `Colouring.heat`, but None for as long as that is at work."""

_TYPES_WAIT, _COUNT_WAIT = 0.2, 0.02


class Explorer:
    """A query is a mapping with a `kind`, which names one of the endpoints in `respond`.

    With `offline`, responses wait for the inferred types and tell nothing of large weights.
    Otherwise a response that lacks types says `provisional`, and the page asks again.
    `heat` colours every scene. With `measure`, the visitor can choose among `colours`.
    """

    def __init__(
        self,
        trace: Trace,
        *,
        rules: Sequence[Rule] = (),
        heat: Heat | None = None,
        badges: Mapping[int, Badge] | None = None,
        mentioned: frozenset[str] = frozenset(),
        offline: bool = False,
        boxes: int = MAX_BOXES,
        colours: Sequence[str] = (),
        measure: Measure | None = None,
        folds_huge: bool = False,
    ) -> None:
        self.trace, self.rules, self.heat, self.offline = trace, rules, heat, offline
        self.badges, self.colours, self.measure = badges, colours, measure
        self.mentioned = mentioned
        self.snapshots = Snapshots(trace, boxes, folds_huge=folds_huge or offline)
        self.serial = "" if offline else secrets.token_hex(6)
        """Tells the page that the trace is another one, even after the server has restarted."""
        self._inference = Background(types_of, {})
        counter = derived(partial(multiply_adds, trace.original))
        self._counting = Background(counter, SizedCost(Cost(0, uncounted=1), {}))

    @cached_property
    def outline(self) -> Json:
        """What the page needs before it asks anything."""
        return {
            "serial": self.serial,
            "steps": timeline.step_entries(self.trace),
            "converged": self.trace.converged,
            "misses": len(timeline.standing_misses(self.trace.steps)),
            "families": FAMILIES,
            "qdq": self.has_qdq,
            "colours": list(self.colours),
        }

    @cached_property
    def index(self) -> list[SearchEntry]:
        names = {f"n{node}": instance.name for node, instance in self._instances.of_node.items()}
        return search_index(self.snapshots.models, names)

    @cached_property
    def _instances(self) -> Instances:
        original = self.trace.original
        is_searched = self.snapshots.folds_huge or not is_huge(original)
        return Instances(self.trace, find_blocks(original) if is_searched else [])

    @cached_property
    def _histories(self) -> details.Histories:
        return details.Histories(self.trace)

    @cached_property
    def has_qdq(self) -> bool:
        """Whether there is a choice between Q/DQ marks and nodes."""
        ops = (op for model in (self.trace.original, self.trace.model) for op in model.op_counts())
        return any(op.endswith("DequantizeLinear") for op in ops)

    @cached_property
    def _with_qdq_nodes(self) -> Snapshots:
        marked = self.snapshots
        return Snapshots(self.trace, marked.limit, qdq_nodes=True, folds_huge=marked.folds_huge)

    @cached_property
    def _hottest(self) -> int | None:
        return self.heat.hottest(self.trace.model.graph) if self.heat else None

    def respond(self, query: Mapping[str, Any]) -> Json:
        endpoints: dict[str, Callable[[Mapping[str, Any]], Json]] = {
            "scene": self.scene,
            "changes": self.changes,
            "counts": self.counts,
            "pipeline": self.pipeline,
            "details": self.details,
            "operator": self.operator,
            "index": self.search_index,
            "picture": self.picture,
        }
        try:
            return endpoints[query["kind"]](query)
        except PasslensError as error:
            return {"error": str(error)}

    def find(self, key: str, moment: Moment) -> tuple[Node, Scope] | None:
        """The node that a key stands for at a moment, and where it is."""
        scope = self.snapshots.scope_of(self.snapshots.model(moment), key)
        if scope is None:
            return None
        return self.snapshots.compare(moment, moment, scope).after.by_key[key], scope

    # Endpoints

    def scene(self, query: Mapping[str, Any]) -> Json:
        view = self._view(query)
        reason = None
        if "rewrite" in query:
            step, number = query["rewrite"]
            reason = self.trace.steps[step].rewrites[number].reason[:LONGEST_REASON]
        try:
            heat, problem = self._heat(view, query), None
        except PasslensError as error:  # The graph is still worth drawing.
            heat, problem = None, str(error)
        measuring = "colour" in query and not heat and not problem
        if measuring and query.get("again"):
            return {"provisional": True}
        scene, exact = self._build(view, query, heat)
        target, heats = (
            view.target,
            {box.key: box.heat["amount"] for box in scene.boxes if box.heat},
        )
        if heats and "scope" in query and "reveal" not in query:
            target = max(heats, key=heats.__getitem__)
        return {
            "boxes": [
                vars(box) | {"faces": [face and vars(face) for face in box.faces]}
                for box in scene.boxes
            ],
            "edges": list(map(vars, scene.edges)),
            "width": scene.width,
            "height": scene.height,
            "moments": [view.start, view.end],
            "scope": view.scope,
            "crumbs": view.crumbs,
            "target": target,
            "host": view.comparison.hosts.get(query.get("reveal", "")),
            "context": [part for part in view.parts if part in view.context],
            "omitted": view.omitted,
            "reason": reason or view.note or None,
            "legend": scene.legend,
            "measuring": measuring,
            "uncoloured": problem,
            "provisional": measuring or not exact,
        }

    def changes(self, query: Mapping[str, Any]) -> Json:
        limit = query.get("limit", 200)
        return timeline.rewrite_groups(
            self.trace, query["from"], query["to"], limit, self.rules, self._instances
        )

    def counts(self, query: Mapping[str, Any]) -> Json:
        models = [self.snapshots.models[query[end]] for end in ("from", "to")]
        costs: list[SizedCost | None] = [None]
        if None not in self._types(models, wait=0):  # Those come first, since the picture waits.
            costs = self._counting.request(models, None if self.offline else _COUNT_WAIT)
        table = op_count_table(*models)
        return {
            "rows": table.rows,
            "csv": to_csv(*table),
            "totals": totals(models, costs),
            "provisional": None in costs,
        }

    def pipeline(self, query: Mapping[str, Any]) -> Json:
        table = pipeline_table(self.trace)
        return {"header": table.header, "rows": table.rows, "csv": to_csv(*table)}

    def details(self, query: Mapping[str, Any]) -> Json:
        key, moment = query["key"], (query["at"][0], query["at"][1])
        scope = scope_from_json(query.get("scope", ()))
        if key[0] == "n":
            moment, scope = self._nearest_with(key, moment) or (moment, scope)
        side = self.snapshots.compare(moment, moment, scope).after
        if not side.has(key):
            raise PasslensError("This exists only midway through a step. Choose its rewrite.")
        (types,) = self._types([self._nearest(moment)], wait=0)
        known = visible_types(types or {}, scope)
        response = details.describe(side, key, known, statistics=not self.offline)
        if node := side.by_key.get(key):
            response |= self._histories.of(node.id)
            original = self.snapshots.scope_of(self.trace.original, key)
            response["editable"] = (
                original is not None and FUNCTION_BODY not in dict(original).values()
            )
        return response | {"provisional": types is None}

    def operator(self, query: Mapping[str, Any]) -> Json:
        return details.operator_documentation(*query["operator"])

    def search_index(self, query: Mapping[str, Any]) -> Json:
        return {"entries": list(map(vars, self.index))}

    def picture(self, query: Mapping[str, Any]) -> Json:
        from passlens.viz.drawing.picture import (  # Here, so that no first picture waits for it.
            Panel,
            draw,
        )

        view = self._view(query)
        heat = self._heat(view, query)
        if "colour" in query and not heat:
            raise PasslensError("The colours are still being measured.")
        scene, _ = self._build(view, query, heat)
        picture = draw([Panel(scene)], query["format"], query["mode"])
        return {"base64": base64.b64encode(picture).decode()}

    # Scenes and their types

    def _view(self, query: Mapping[str, Any]) -> View:
        """A coloured graph opens on its hottest node."""
        if self._hottest is not None and not query.keys() & {"scope", "reveal", "rewrite"}:
            query = {**query, "reveal": f"n{self._hottest}"}
        return view_for(self._with_qdq_nodes if query.get("qdqNodes") else self.snapshots, query)

    def _heat(self, view: View, query: Mapping[str, Any]) -> Heat | None:
        """A model midway through a step takes the numbers of the step's nearer end."""
        if "colour" not in query:
            return self.heat
        if not self.measure or query["colour"] not in self.colours:
            raise unknown_name("colouring", str(query["colour"])[:80], self.colours)
        models = [self.snapshots.models[view.start[0]], self._nearest(view.end)]
        return self.measure(query["colour"], models)

    def _build(self, view: View, query: Mapping[str, Any], heat: Heat | None) -> tuple[Scene, bool]:
        """The scene, and whether it has all the types that it ever will."""
        # A model midway through a step is not worth inferring: it borrows from both its ends.
        models = [self.snapshots.models[view.start[0]], self._nearest(view.end)]
        # Inference on a large graph would slow the layout, so it starts with the next query.
        hold_back = len(models[0].graph.nodes) > QUICK_NODES and not self.offline
        found = list(map(types_if_known, models)) if hold_back else self._types(models, _TYPES_WAIT)
        stand_in = next(filter(None, map(types_if_known, [*models, self.trace.original])), {})
        types = [visible_types(known or stand_in, view.scope) for known in found]
        if "rewrite" in query:
            types = [{**types[1], **types[0]}, {**types[0], **types[1]}]
        sides = len(view.comparison.sides)
        ports = "rewrite" not in query
        scene = build_scene(
            view.comparison,
            view.parts,
            types[:sides],
            heat,
            badges=self.badges,
            mentioned=self.mentioned,
            ports=ports,
        )
        if hold_back and query.get("again"):
            self._inference.request(models)
        return scene, None not in found

    def _nearest_with(self, key: str, moment: Moment) -> tuple[Moment, Scope] | None:
        """When, as near to `moment` as can be, and where the node with that key is."""
        by_distance = sorted(range(len(self.snapshots.models)), key=lambda n: abs(n - moment[0]))
        for candidate in (moment, *((steps, 0) for steps in by_distance)):
            if found := self.find(key, candidate):
                return candidate, found[1]
        return None

    def _nearest(self, moment: Moment) -> Model:
        """The model at the end of the step that is under way."""
        return self.snapshots.models[moment[0] + bool(moment[1])]

    def _types(self, models: Sequence[Model], wait: float) -> list[Types | None]:
        return self._inference.request(models, None if self.offline else wait)
