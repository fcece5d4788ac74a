from passlens.runtime.graph.model import Graph, Model, Node
from passlens.runtime.graph.wiring import Wiring


def test_an_invalid_graph_is_taken_as_it_comes():
    first, loop = Node("Add", ("b", "nowhere"), ("a",)), Node("Relu", ("a",), ("b",))
    again = Node("Neg", ("b",), ("a",))
    wiring = Wiring(Model(Graph(nodes=(first, loop, again)), {"": 18}, 10))
    assert wiring.in_order() == (first, loop, again)
    assert wiring.producer("a") is first
    assert wiring.consumers("b") == [first, again]
    assert wiring.home("nowhere") is None
    assert not Wiring(wiring.model, ((first.id, "body"),), wiring).nodes
