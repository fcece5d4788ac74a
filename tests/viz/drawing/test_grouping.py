from dataclasses import replace

import pytest

import passlens
from passlens.runtime.graph.model import Node
from passlens.runtime.passes.trace import Trace
from passlens.viz.drawing.group import Group
from passlens.viz.drawing.grouping import MAX_BOXES
from passlens.viz.drawing.keys import node_key
from passlens.viz.drawing.snapshots import Snapshots
from passlens.viz.drawing.view import step_view
from passlens.viz.name_scopes import scope_path
from tests.stacks import anonymous, transformer
from tests.viz.drawn_models import chain, layers, model_of

MODELS = {
    "no scopes": lambda: chain(2500),
    "scopes": layers,
    "one huge scope": lambda: chain(1500, lambda at: f"/net/block/op_{at}"),
    "many small scopes": lambda: chain(2000, lambda at: f"/layer.{at // 4}/op_{at}"),
    "interleaved scopes": lambda: chain(900, lambda at: f"/side.{at % 3}/op_{at}"),
    "endless scopes": lambda: chain(700, lambda at: "/a" * (at + 2)),
    "layers": lambda: transformer(30),
    "layers without names": lambda: anonymous(transformer(120)),
    "many inputs": lambda: model_of(
        [Node("Sum", tuple(f"x{n}" for n in range(900)), ("y",))], [f"x{n}" for n in range(900)]
    ),
}


@pytest.mark.parametrize("limit", [12, MAX_BOXES])
@pytest.mark.parametrize("kind", MODELS)
def test_opening_groups_reaches_every_node_in_views_of_bounded_size(kind, limit):
    model = MODELS[kind]()
    snapshots = Snapshots(Trace(model), limit)
    pending, seen = [""], set()
    for group in pending:
        parts = step_view(snapshots, 0, 0, (), group).parts
        assert len(parts) <= limit
        seen.update(part for part in parts if isinstance(part, str))
        pending += (p.key for p in parts if isinstance(p, Group) and p.key not in pending)
    assert seen >= set(map(node_key, model.graph.nodes))


def test_a_view_opens_the_way_to_the_first_change():
    trace = passlens.optimize(layers(), passes=["remove_no_ops"])
    view = step_view(Snapshots(trace), 0, 1)
    assert view.comparison.node(view.target).name == "/net/layer.5/op_3"
    assert view.target in view.parts
    assert "layer.0" in [part.label for part in view.parts if isinstance(part, Group)]


def test_any_node_of_a_very_long_chain_can_be_revealed():
    model = chain(100_000)
    key = node_key(model.graph.nodes[77_777])
    parts = step_view(Snapshots(Trace(model)), 0, 0, reveal=key).parts
    assert key in parts
    assert len(parts) <= MAX_BOXES


def test_without_an_overview_a_decoder_is_its_layers_and_its_cache():
    nodes = [
        Node(
            "Add",
            (f"t{at - 1}" if at else "x", f"past.{at // 4}"),
            (f"t{at}",),
            name=f"/model/layers.{at // 4}/op_{at}",
        )
        for at in range(4 * 90)
    ]
    model = model_of(nodes, ["x", *(f"past.{layer}" for layer in range(90))])
    parts = step_view(Snapshots(Trace(model), folds=False), 0, 0, ()).parts
    labels = [part.label for part in parts if isinstance(part, Group)]
    assert labels == ["inputs past.*", *(f"layers.{layer}" for layer in range(90))]


def test_scopes_come_from_metadata_or_else_from_names():
    node = Node("Relu", ("x",), ("y",), name="/encoder/layer.0/Relu")
    assert scope_path(node) == ("encoder", "layer.0")
    scopes = "['', 'vit', 'vit.layers.0', 'vit.layers.0.mlp', 'relu']"
    exported = replace(node, metadata=(("pkg.torch.onnx.name_scopes", scopes),))
    assert scope_path(exported) == ("vit", "layers.0", "mlp")
