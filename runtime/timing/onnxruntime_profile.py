"""Reads onnxruntime's profiler, whose events name the nodes of its own optimized graph."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.deployment import Deployment
from passlens.runtime.execution.feeds import FeedChecker
from passlens.runtime.execution.onnxruntime_options import as_deployed
from passlens.runtime.execution.providers import resolve_provider
from passlens.runtime.execution.runs import Run
from passlens.runtime.execution.session import NodeTime
from passlens.runtime.graph.model import Node, Scope

_SUFFIX = "_kernel_time"


@dataclass(frozen=True)
class TimedNode:
    """A node as it ran, and the model's nodes whose work it did."""

    node: Node
    origins: tuple[Node, ...]
    provider: str


class OnnxRuntimeProfiler:
    def __init__(self, run: Run, folder: Path) -> None:
        def profiling(settings: Any) -> None:
            settings.enable_profiling, settings.profile_file_prefix = True, str(folder / "profile")

        self._run, self._feeds = run, FeedChecker(run.model.graph).given(run.feeds)
        provider, options = resolve_provider(run.provider), as_deployed(run.options)
        self._deployment = Deployment(run.model, provider, options, folder, profiling)
        self.nodes: dict[int, TimedNode] = {}
        """By id, once it has finished."""

    def record(self) -> None:
        try:
            self._deployment.session.run(None, self._feeds, self._run.cancel, self._run.timeout)
        except PasslensError as error:
            raise type(error)(self._deployment.in_own_names(str(error))) from error

    def finish(self) -> list[list[NodeTime]]:
        """The steps of each run but the first, which warms up."""
        path = Path(self._deployment.session.native.end_profiling())
        runs: list[list[dict[str, Any]]] = [[]]
        for event in json.loads(path.read_bytes()):  # In the order in which they ended.
            if event["name"] == "model_run":
                runs.append([])
            elif event["cat"] == "Node" and event["name"].endswith(_SUFFIX):
                runs[-1].append(event)
        if len(runs) < 3:
            raise PasslensError("The model takes more steps than onnxruntime's profiler can hold.")
        places = self._places(event for events in runs for event in events)
        outputs = [value.name for value in self._deployment.graph.outputs]
        return [_steps(events, places, outputs) for events in runs[1:-1]]

    def _places(self, events: Iterable[dict[str, Any]]) -> dict[str, tuple[Node, Scope]]:
        """A node and a scope for each event's name. Unnamed nodes pair up in order."""
        deployment = self._deployment
        waiting: dict[str, list[tuple[Node, Scope]]] = defaultdict(list)
        for scope, graph in deployment.graph.scopes():
            for node in graph.nodes:
                waiting[node.name or node.op_type].append((node, scope))
        places = {}
        for event in events:
            if event["name"] in places:
                continue
            name, op = event["name"].removesuffix(_SUFFIX), event["args"]["op_name"]
            if candidates := waiting[name] or waiting[op]:
                node, scope = candidates.pop(0)
                origins = deployment.origins[node.id]
            else:
                node, scope = Node(op, (), ()), ()
                origins = tuple(deployment.named_in(name))
            shown = replace(node, name=deployment.in_own_names(name))
            self.nodes[node.id] = TimedNode(shown, origins, event["args"]["provider"])
            places[event["name"]] = node, scope
        return places


def _steps(
    events: list[dict[str, Any]], places: dict[str, tuple[Node, Scope]], outputs: Iterable[str]
) -> list[NodeTime]:
    """onnxruntime reserves its memory in one block, so what is live is worked out from sizes."""
    last_read = dict.fromkeys(outputs, len(events) - 1)
    changes = [0] * (len(events) + 1)
    for at, event in reversed(list(enumerate(events))):
        node, size = places[event["name"]][0], int(event["args"].get("output_size", 0))
        changes[at] += size
        changes[max((last_read.pop(name, at) for name in node.outputs), default=at) + 1] -= size
        for name in node.uses:
            last_read.setdefault(name, at)
    begin = min((event["ts"] for event in events), default=0)
    steps = []
    for event, live in zip(events, accumulate(changes), strict=False):
        (node, scope), start = places[event["name"]], (event["ts"] - begin) / 1e6
        steps.append(NodeTime(node.id, scope, start, event["dur"] / 1e6, live))
    return steps
