import sys

import pytest

import passlens
from benchmarks.optimizer import WIDE, wide
from passlens.runtime.graph.model import Node


def work(model, monkeypatch):
    """The calls that optimizing makes, and the wires of the nodes that it builds."""
    counts, build = {"calls": 0, "wires": 1}, Node.__init__

    def count_wires(node, *args, **fields):
        build(node, *args, **fields)
        counts["wires"] += len(node.inputs) + len(node.outputs)

    def count_call(frame, event, argument):
        counts["calls"] += 1

    with monkeypatch.context() as patched:
        patched.setattr(Node, "__init__", count_wires)
        before = sys.gettrace()
        sys.settrace(count_call)
        try:
            passlens.optimize(model)
        finally:
            sys.settrace(before)
    return counts


@pytest.mark.parametrize("kind", WIDE)
def test_work_grows_linearly_with_width(kind, monkeypatch):
    passlens.optimize(wide(kind, 10))  # Fills the caches of schemas.
    narrow, broad = (work(wide(kind, width), monkeypatch) for width in (80, 320))
    assert broad["calls"] <= 4.4 * narrow["calls"]
    assert broad["wires"] <= 4.4 * narrow["wires"]
