import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import passlens
from passlens.app.document import Document, sample_document
from passlens.app.saved_work import SavedWork, work_folder
from passlens.app.shelf import IN_MEMORY, Shelf
from passlens.app.workbench import Workbench
from tests.editing.models import CHAIN, editor, result
from tests.models import weighted_model

VERSION_1 = Path(__file__).parent / "formats" / "work_version_1"


@pytest.fixture
def start(tmp_path):
    """Each call is a new start of the app."""
    return lambda: Shelf(SavedWork(tmp_path / "work"))


def upload(shelf, name="m.onnx", source=None):
    document = Document(name, passlens.Editor(source) if source else editor(CHAIN), is_upload=True)
    shelf.keep(document)
    return document


def rename(shelf, document, old, new):
    document.editor.rename_value(old, new)
    shelf.keep(document)


def last_edits(shelf):
    return sorted(record.last_edit for record in shelf.records().values())


def test_edits_staged_edits_and_drafts_outlive_the_app(start):
    document = upload(shelf := start())
    rename(shelf, document, "x", "größe")
    document.drafts[document.editor.model] = "half a thought"
    document.editor.stage()
    document.editor.add_node("Neg", "nowhere")
    shelf.keep(document)

    again = (shelf := start()).open(document.id)
    assert shelf.offered == {document.id}
    assert again.name == "m.onnx"
    assert [m.to_proto() for m in again.history] == [m.to_proto() for m in document.history]
    assert (len(again.editor.staged), again.drafts) == (1, {again.editor.model: "half a thought"})
    again.editor.discard()
    shelf.keep(again)
    assert start().open(document.id).editor.staged is None

    shelf.decline()
    assert (start().offered, list(start().records())) == (set(), [document.id])


def test_a_model_from_nothing_is_kept_and_an_untouched_sample_is_not(start):
    shelf, sample, new = start(), sample_document("gemm_clip"), Document("new", passlens.Editor())
    rename(shelf, sample, "X", "other")
    sample.editor.undo()
    new.editor.add_input("x", "float32[2]")
    shelf.keep(sample)
    shelf.keep(new)
    assert list(start().records()) == [new.id]
    assert [value.name for value in start().open(new.id).editor.model.graph.inputs] == ["x"]


def test_version_1_opens_whole(start, tmp_path):
    shutil.copytree(VERSION_1, tmp_path / "work" / "0123456789abcdef")
    document = start().open("0123456789abcdef")
    assert (document.name, document.is_upload) == ("chain.onnx", True)
    assert result(document.editor, x=[[-2, 4]]) == [[0, -6]]
    assert [step.name for step in document.editor.staged] == ["rename_value"]
    assert document.drafts == {document.history[1]: "a draft, über"}


@pytest.mark.parametrize("in_one_app", [True, False])
def test_two_tabs_that_edit_one_model_both_keep_their_edits(start, in_one_app):
    first = upload(shelf := start())
    other_shelf = shelf if in_one_app else start()
    second = other_shelf.open(first.id)
    other_shelf.keep(second)
    assert len(start().records()) == 1
    rename(shelf, first, "x", "left")
    rename(other_shelf, second, "x", "right")
    rename(shelf, first, "left", "far_left")
    one, other = last_edits(start())
    assert ("far_left" in one, "right" in other) == (True, True)


@pytest.mark.parametrize(("is_upload", "edits"), [(True, [0, 1]), (False, [1])])
def test_edits_that_another_tab_undoes_stay_for_the_tab_that_shows_them(start, is_upload, edits):
    shelf, first = start(), Document("m.onnx", editor(CHAIN), is_upload=is_upload)
    rename(shelf, first, "x", "left")
    rename(shelf, second := first.copy(), "left", "further")
    shelf.keep(first)
    assert len(shelf.records()) == 1
    while second.editor.undo():
        shelf.keep(second)
    shelf.keep(first)
    assert sorted(record.edits for record in start().records().values()) == edits


def test_an_upload_stays_listed_and_without_a_disk_only_edits_pile_up():
    bench = Workbench(Document("mine.onnx", editor(CHAIN), is_upload=True))
    bench.open(sample_document("gemm_clip"))
    (id,) = bench.shelf.records()
    rename(bench.shelf, bench.shelf.open(id), "x", "kept")
    for at in range(IN_MEMORY + 2):
        upload(bench.shelf, f"{at}.onnx")
    names = [record.name for record in bench.shelf.records().values()]
    assert names == ["4.onnx", "3.onnx", "2.onnx", "mine.onnx"]


def test_at_the_limit_old_uploads_go_and_edits_stay(start, monkeypatch):
    monkeypatch.setenv("PASSLENS_MAX_SAVED_MB", "2.5")
    shelf, megabyte = start(), weighted_model(2**18)
    edited = upload(shelf, "a", megabyte)
    rename(shelf, edited, "w", "v")
    documents = [upload(shelf, name, megabyte) for name in "bc"]
    assert [record.name for record in start().records().values()] == ["c", "a"]
    rename(shelf, documents[-1], "w", "v")
    newest = upload(shelf, "d", megabyte)
    assert "PASSLENS_MAX_SAVED_MB" in newest.not_saved
    assert [record.name for record in start().records().values()] == ["c", "a"]
    np.testing.assert_array_equal(
        start().open(edited.id).editor.model.graph.initializers["v"].array, np.arange(2**18)
    )


def test_clearing_removes_the_work_and_nothing_else(start, tmp_path):
    document = upload(shelf := start())
    (stranger := tmp_path / "work" / "thesis").mkdir()
    shelf.clear()
    shelf.keep(document)
    assert (shelf.records(), list(stranger.parent.iterdir())) == ({}, [stranger])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("work.json", {"version": 2}, "Upgrade passlens"),
        ("work.json", {"drafts": []}, "damaged"),
        ("recipe.json", {"steps": [{"edit": "remove_output", "name": "q"}]}, "Step 1"),
    ],
)
def test_work_that_cannot_be_opened_says_why_and_stays(start, tmp_path, name, change, message):
    shutil.copytree(VERSION_1, folder := tmp_path / "work" / "0123456789abcdef")
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_bytes()) | change))
    with pytest.raises(passlens.PasslensError, match=message):
        start().open(folder.name)
    assert list(start().records()) == [folder.name]


def test_a_disk_that_cannot_be_written_is_reported(start, tmp_path):
    (tmp_path / "work").write_text("in the way")
    document = upload(shelf := start())
    assert "Cannot write" in document.not_saved
    assert shelf.open(document.id).editor.model is document.editor.model


def test_the_folder_is_the_platforms_unless_one_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PASSLENS_WORK_DIR", str(tmp_path))
    assert work_folder() == tmp_path
    monkeypatch.delenv("PASSLENS_WORK_DIR")
    assert work_folder().parts[-2:] == ("passlens", "work")
