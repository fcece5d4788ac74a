import gc
import weakref

import numpy as np
import pytest

import passlens
from passlens.app import settings
from passlens.app.document import Document, sample_document
from passlens.app.views.explore.address import link_to_pipeline, linked_pipeline
from passlens.app.visitors import Tab, Visitors
from passlens.app.workbench import Workbench
from passlens.runtime.passes.pipeline import Pipeline
from tests.models import text_model


def edited_workbench():
    bench = Workbench(sample_document("digits_cnn"))
    bench.editor.delete_node("dropout")
    return bench


def test_passes_follow_the_edits_and_undo_finds_the_old_trace():
    bench = Workbench(sample_document("digits_cnn"))
    first = bench.tracing().result()
    bench.editor.delete_node("dropout")
    assert "Dropout" not in bench.tracing().result().original.op_counts()
    bench.editor.undo()
    assert bench.tracing().result() is first
    assert bench.verifying().result().status == "equal"


def test_opening_another_model_keeps_the_edited_one():
    bench = edited_workbench()
    edited = bench.model
    bench.open(sample_document("cse_basic"))
    (id,) = bench.shelf.records()
    bench.open(bench.shelf.open(id))
    assert (bench.model, list(bench.shelf.records())) == (edited, [id])


def test_a_copy_for_another_tab_goes_its_own_way():
    bench = edited_workbench()
    image = bench.inputs()["image"]
    other = bench.copy()
    assert other.model is bench.model
    other.editor.undo()
    other.pipeline, other.provider_options["builtin"] = Pipeline("basic"), "threads=1"
    other.values.reset(other.model, "image")
    assert (len(bench.editor.steps), bench.pipeline.level) == (1, "extended")
    assert bench.inputs()["image"] is image
    assert not bench.provider_options


def test_a_switch_changes_its_own_pass_alone():
    whole = Pipeline("all")
    fewer = whole.switched("cse", False).switched("fuse_gemm", False).switched("cse", False)
    assert {*whole.running} - {*fewer.running} == {"cse", "fuse_gemm"}
    assert fewer.listed == whole.listed
    assert linked_pipeline(Pipeline(), link_to_pipeline(fewer)) == fewer
    assert {fewer.switched("cse", True).switched("fuse_gemm", True)} == {whole}


def test_input_values_follow_edits_until_they_no_longer_fit():
    bench = edited_workbench()
    image = np.full((2, 1, 8, 8), 0.5, np.float32)
    bench.values.give(bench.model, {"image": image}, "typed")
    assert bench.inputs()["image"] is image
    assert bench.values.settled_sizes(bench.model) == {"batch": 2}
    bench.editor.rename_value("image", "pixels")
    assert bench.inputs()["pixels"] is image
    bench.editor.set_element_type("pixels", "float16")
    np.testing.assert_array_equal(bench.inputs()["pixels"], np.float16(image), strict=True)
    assert bench.verifying() is bench.verifying()

    bench.editor.set_element_type("pixels", "int64")
    assert bench.inputs()["pixels"].dtype == np.int64
    assert bench.values.settled_sizes(bench.model) == {}
    for _ in range(3):
        bench.editor.undo()
    assert bench.inputs()["image"] is image


@pytest.mark.parametrize(("shared", "freed"), [(True, True), (False, False)])
def test_a_visitors_edits_are_freed_when_they_leave_a_shared_server(monkeypatch, shared, freed):
    monkeypatch.setattr(settings, "_settings", settings.Settings(shared=shared))
    visitors = Visitors()
    visitors.arrive("a")
    visitors.get("a").latest = edited_workbench()
    visitors.get("a").tabs["t"] = Tab(visitors.get("a").latest)
    model = weakref.ref(visitors.get("a").latest.model)
    assert (visitors.get("a").shelf.disk is None) is shared

    reloading = visitors.depart("a")
    visitors.arrive("a")
    visitors.forget(reloading)
    assert isinstance(model(), passlens.Model)

    visitors.forget(visitors.depart("a"))
    gc.collect()
    assert (model() is None) is freed


def test_operators_that_only_onnxruntime_has_are_verified_there():
    bench = edited_workbench()
    text = "g (float[2,2] x) => (float[2,2] y) { a = Identity(x)  y = com.microsoft.Inverse(a) }"
    bench.open(
        Document("contrib.onnx", passlens.Editor(text_model(text, domains=["com.microsoft"])))
    )
    assert bench.verifying().result().status == "equal"
