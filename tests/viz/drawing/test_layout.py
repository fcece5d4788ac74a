import itertools
from unittest.mock import Mock

import pytest

from passlens.runtime.errors import PasslensError
from passlens.runtime.workers import stop_pool
from passlens.viz.drawing import graphviz_pool
from passlens.viz.drawing.graphviz_pool import run_graphviz
from passlens.viz.drawing.layout import lay_out


def overlaps(layout, sizes):
    boxes = [(x, y, x + w, y + h) for (x, y), (w, h) in zip(layout.corners, sizes, strict=True)]
    return any(
        a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]
        for a, b in itertools.combinations(boxes, 2)
    )


def test_edges_run_down_and_a_very_long_one_is_cut():
    sizes, steps = ((80, 30),) * 60, tuple((n, n + 1) for n in range(59))
    layout = lay_out(sizes, (*steps, (0, 5), (0, 59)))
    assert set(layout.curves) == {*steps, (0, 5)}
    assert all(layout.corners[a][1] < layout.corners[b][1] for a, b in steps)
    assert not overlaps(layout, sizes)


def test_a_layout_over_the_time_limit_gives_way_to_a_plain_one(monkeypatch):
    monkeypatch.setenv("PASSLENS_MAX_LAYOUT_SECONDS", "0.0001")
    sizes = ((70, 31),) * 200
    links = tuple((a, b) for a in range(200) for b in (a + 7, a + 11, a + 20) if b < 200)
    # The pool looks at the clock only now and then, so this must take Graphviz minutes.
    tangle = " ".join(f"{a}->{b}" for a, b in itertools.combinations(range(150), 2))
    with pytest.raises(PasslensError, match="PASSLENS_MAX_LAYOUT_SECONDS") as caught:
        run_graphviz("digraph {" + tangle + "}", "plain")
    monkeypatch.setattr("passlens.viz.drawing.layout.run_graphviz", Mock(side_effect=caught.value))
    assert not overlaps(lay_out(sizes, links), sizes)
    monkeypatch.delenv("PASSLENS_MAX_LAYOUT_SECONDS")
    assert b"node a" in run_graphviz("digraph {a}", "plain")


def test_without_any_graphviz_the_error_says_what_to_install(monkeypatch, tmp_path):
    (tmp_path / "pygraphviz.py").write_text("raise ImportError")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(graphviz_pool, "_pools", {})
    with pytest.raises(PasslensError, match="Install"):
        run_graphviz("digraph {a}", "plain")
    stop_pool(graphviz_pool.warm_up())
