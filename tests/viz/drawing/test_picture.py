import io
from xml.etree import ElementTree

import pygraphviz
import pytest
from PIL import Image

import passlens
from passlens.runtime.passes.trace import Step, Trace
from passlens.viz.drawing.picture import Panel, draw, scene_of
from passlens.viz.drawing.snapshots import Snapshots
from passlens.viz.drawing.view import step_view
from tests.viz.drawn_models import awkward, chain

SVG = "{http://www.w3.org/2000/svg}"


def render(before, after=None, form="svg", mode="side-by-side"):
    snapshots = Snapshots(Trace(before, (Step("change", before, after or before),)))
    return draw([Panel(scene_of(step_view(snapshots, 0, 1)))], form, mode)


def texts(svg):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(svg).iter(f"{SVG}text")]


@pytest.fixture(scope="module")
def step():
    return passlens.optimize("sample:digits_cnn", passes=["fuse_batch_norm"]).steps[0]


def test_changes_are_marked_by_signs(step):
    found = texts(render(step.before, step.after))
    assert found.count("− BatchNormalization") == 2
    assert found.count("~ Conv") == 4
    assert texts(render(step.before, step.after, mode="overlay")).count("~ Conv") == 2


def test_an_unchanged_model_is_drawn_once(step):
    assert texts(render(step.before, step.before)).count("Conv") == 2


def test_the_other_formats(step):
    assert render(step.before, form="pdf").startswith(b"%PDF")
    picture = Image.open(io.BytesIO(render(step.before, form="png")))
    assert len(picture.convert("RGB").getcolors(2**24)) > 100
    graph = pygraphviz.AGraph(string=render(step.before, form="dot").decode())
    assert graph.number_of_nodes() == len(step.before.graph.nodes) + 2
    assert b"<svg" in graph.draw(format="svg", prog="dot")


def test_a_tall_png_is_scaled_to_what_a_viewer_can_open():
    assert Image.open(io.BytesIO(render(chain(260), form="png"))).height < 2**15


def test_awkward_strings_stay_text():
    svg = render(awkward())
    tags = {element.tag.removeprefix(SVG) for element in ElementTree.fromstring(svg).iter()}
    assert tags <= {"svg", "g", "title", "polygon", "path", "text"}
    assert "=<b>&\\G" in texts(svg)
