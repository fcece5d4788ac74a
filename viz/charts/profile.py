"""Tables and charts of profiles, and their export for Chrome's and Perfetto's trace viewers."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from passlens.runtime.execution.providers import BUILTIN, short_provider
from passlens.runtime.timing.profile import NodeCost, Profile
from passlens.runtime.timing.statistics import fitting_unit
from passlens.runtime.wording import show_bytes, show_kernels
from passlens.viz.charts.latency import COLOURS, literal
from passlens.viz.drawing.heat import Heat, brief_time
from passlens.viz.labels import some_of
from passlens.viz.tables import Table

_MOST_OPS = 12
_MOST_POINTS = 2000
_LAYOUT = {
    "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
    "margin": {"l": 0, "r": 0, "t": 30, "b": 0},
    "height": 400,
}


def node_table(profile: Profile, most: int | None = None) -> Table:
    """The slowest first. On onnxruntime, and where nodes are fused, with what each row covers."""
    costs = list(profile.costs.values())[:most]
    unit, length = fitting_unit(max((cost.seconds for cost in costs), default=0))
    total = profile.seconds or 1.0
    header = ["Node", "Operator", f"Time ({unit})", "Share", "Calls", "MACs"]
    rows: list[list[Any]] = [
        [_label(c), _short(c.node.op), c.seconds / length, c.seconds / total, c.calls, c.macs]
        for c in costs
    ]
    is_fused = any(len(cost.origins) > 1 for cost in profile.costs.values())
    extra = {"Made from": _made_from} if is_fused or profile.provider != BUILTIN else {}
    if any(cost.provider != profile.provider for cost in profile.costs.values()):
        extra["Provider"] = lambda cost: short_provider(cost.provider)
    for row, cost in zip(rows, costs, strict=True):
        row += (cell(cost) for cell in extra.values())
    return Table([*header, *extra], rows)


def _short(op: str) -> str:
    return op.removeprefix("com.microsoft.")


def _label(cost: NodeCost) -> str:
    return (cost.origins[0] if cost.origins else cost.node).label


def _made_from(cost: NodeCost) -> str:
    counts = Counter(node.op for node in cost.origins)
    parts = [f"{count} {op}" if count > 1 else op for op, count in counts.items()]
    return some_of(parts) or "(added)"


def operator_table(profile: Profile) -> Table:
    times = sorted(profile.by_op_type().items(), key=lambda item: -item[1])
    unit, length = fitting_unit(times[0][1] if times else 0)
    counts, total = Counter(c.node.op for c in profile.costs.values()), profile.seconds or 1.0
    rows = [[op, counts[op], seconds / length, seconds / total] for op, seconds in times]
    return Table(["Operator", "Nodes", f"Time ({unit})", "Share"], rows)


def profile_record(profile: Profile) -> dict[str, Any]:
    """Ready for JSON. All times are in seconds."""
    nodes = [
        {"name": cost.node.label, "op": cost.node.op, "provider": cost.provider}
        | {"seconds": cost.seconds, "calls": cost.calls, "macs": cost.macs}
        | {"origins": [node.label for node in cost.origins]}
        for cost in profile.costs.values()
    ]
    facts = ("provider", "level", "kernels", "runs", "seconds", "macs", "peak_bytes")
    record = {"format": "passlens-profile", "version": 1} | {k: getattr(profile, k) for k in facts}
    return record | {"operators": profile.by_op_type(), "nodes": nodes}


def op_type_chart(profiles: Mapping[str, Profile]) -> go.Figure:
    """The time of each op type, side by side. The smallest are summed up in a last row."""
    times = {name: profile.by_op_type() for name, profile in profiles.items()}
    ops = sorted(
        {op for by_op in times.values() for op in by_op},
        key=lambda op: -max(by_op.get(op, 0) for by_op in times.values()),
    )
    groups = {literal(op): [op] for op in ops[:_MOST_OPS]}
    if rest := ops[_MOST_OPS:]:
        groups[f"{len(rest)} more"] = rest
    unit, length = fitting_unit(max((t for by in times.values() for t in by.values()), default=0))
    figure = go.Figure()
    for colour, (name, by_op) in zip(COLOURS, times.items(), strict=False):
        figure.add_bar(
            x=[sum(by_op.get(op, 0) for op in group) / length for group in groups.values()],
            y=list(groups),
            orientation="h",
            name=literal(name),
            marker_color=colour,
            hovertemplate=f"%{{y}}: %{{x:.3g}} {unit}",
        )
    return figure.update_layout(
        xaxis_title=f"Time by op type ({unit})", yaxis={"autorange": "reversed"}, **_LAYOUT
    )


def run_chart(profiles: Mapping[str, Profile]) -> go.Figure:
    """Live memory, and the multiply-adds done so far, along the run."""
    figure = make_subplots(rows=2, shared_xaxes=True, vertical_spacing=0.08)
    unit, length = fitting_unit(max(profile.seconds for profile in profiles.values()))
    size_unit, size = _byte_unit(max(profile.peak_bytes for profile in profiles.values()))
    for colour, (name, profile) in zip(COLOURS, profiles.items(), strict=False):
        steps, costs = profile.steps, profile.costs
        # Medians, not the clock of one run, where any pause between two nodes would show.
        ends = np.cumsum([costs[s.node_id].seconds / costs[s.node_id].calls for s in steps])
        live = np.array([step.live_bytes for step in steps])
        done = np.cumsum([costs[s.node_id].macs / costs[s.node_id].calls for s in steps])
        # A long loop has more steps than a chart has pixels. The peak of each part is kept.
        parts = np.array_split(np.arange(len(steps)), min(len(steps), _MOST_POINTS) or 1)
        kept = [part[live[part].argmax()] for part in parts if part.size]
        curves = (live / size, f"%{{y:.3g}} {size_unit}"), (done, "%{y:.3s}")
        for row, (values, hover) in enumerate(curves, 1):
            figure.add_scatter(
                x=ends[kept] / length,
                y=values[kept],
                text=[literal(str(costs[steps[at].node_id].node)) for at in kept],
                mode="lines",
                line={"color": colour, "shape": "hv" if row == 1 else "linear", "width": 1.5},
                name=literal(name),
                legendgroup=colour,
                showlegend=row == 1,
                hovertemplate=f"{hover} after %{{text}}",
                row=row,
                col=1,
            )
    any_macs = any(profile.macs for profile in profiles.values())
    axis = {"tickformat": "~s", "rangemode": "tozero"}
    return figure.update_layout(
        yaxis={"title": f"Live tensors ({size_unit})", "rangemode": "tozero"},
        yaxis2={"title": "MACs so far", "tickvals": None if any_macs else [0], **axis},
        xaxis2_title=f"Time in nodes so far ({unit})",
        **_LAYOUT,
    )


def _byte_unit(count: int) -> tuple[str, int]:
    """Plotly's own prefixes go in steps of 1,000, and ours of 1,024."""
    unit = show_bytes(count).split()[-1]
    return unit, {"KB": 2**10, "MB": 2**20, "GB": 2**30}.get(unit, 1)


def chrome_trace(profiles: Mapping[str, Profile]) -> str:
    """Trace Event JSON, with a process for each profile. Times are in microseconds."""
    events: list[dict[str, Any]] = []
    for pid, (name, profile) in enumerate(profiles.items(), 1):
        place = {"pid": pid, "tid": 1}
        events.append({"name": "process_name", "ph": "M", "args": {"name": name}, **place})
        if profile.kernels:
            labels = {"labels": show_kernels(profile.kernels)}
            events.append({"name": "process_labels", "ph": "M", "args": labels, **place})
        for step in sorted(profile.steps, key=lambda step: (step.start, len(step.scope))):
            cost = profile.costs[step.node_id]
            start, length = step.start * 1e6, step.seconds * 1e6
            names: dict[str, Any] = {"name": cost.node.label, "cat": cost.node.op}
            if len(cost.origins) > 1:
                names["args"] = {"origins": [node.label for node in cost.origins]}
            events.append({**names, "ph": "X", "ts": start, "dur": length, **place})
            live = {"name": "Live tensors", "args": {"bytes": step.live_bytes}}
            events.append({**live, "ph": "C", "ts": start + length, **place})
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})


def time_heat(profile: Profile) -> Heat:
    return Heat("Time", profile.heat, brief_time)
