import base64
import gzip
import json
import re

import numpy as np

import passlens
from passlens.runtime.graph.model import Node
from passlens.runtime.passes.trace import Trace
from passlens.viz.explorer.offline import explorer_element, explorer_script
from tests.viz.drawn_models import awkward, layers, model_of


def unpacked(element):
    return json.loads(gzip.decompress(base64.b64decode(re.search(r'responses="(.*)"', element)[1])))


def test_the_markup_holds_no_text_of_the_model():
    element = explorer_element(passlens.optimize(awkward()), name="</script>")
    assert re.fullmatch(r'<passlens-explorer [^<>]* data-responses="[\w+/=]+"></[\w-]+>', element)
    assert explorer_script().lower().count("</script") == 1


def test_it_holds_small_constants_and_no_other_weights():
    nodes = [Node("MatMul", ("x", "w"), ("a",)), Node("Add", ("a", "k"), ("y",))]
    model = model_of(nodes, weights={"w": np.full((4, 8), 0.8125), "k": 0.4375})
    responses = "".join(unpacked(explorer_element(Trace(model)))["responses"])
    assert "0.4375" in responses
    assert "0.812" not in responses


def test_every_node_is_recorded_unless_the_budget_ends():
    trace = Trace(layers())
    assert len(unpacked(explorer_element(trace))["details"]) == len(trace.model.graph.nodes) + 2
    assert len(unpacked(explorer_element(trace, budget=1))["details"]) < 300
