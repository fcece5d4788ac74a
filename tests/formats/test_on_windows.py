"""What is done differently on Windows, run here by claiming to be there."""

import mmap
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

import passlens
from passlens.runtime.formats import atomic, external, writing
from passlens.runtime.formats.reading import load_files
from tests.formats.test_reading import assert_has_weights, split_model
from tests.models import weighted_model


@pytest.fixture(autouse=True)
def on_windows(monkeypatch):
    for module in (atomic, external):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform="win32"))


def test_only_an_old_partial_file_is_swept(tmp_path):
    for name in ("old", "new"):
        (tmp_path / f".passlens-{name}.partial").touch()
    os.utime(tmp_path / ".passlens-old.partial", (0, 0))
    atomic.write_file(tmp_path / "a", "text")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".passlens-new.partial", "a"]


def test_a_users_data_file_is_mapped_but_not_an_uploads(tmp_path, monkeypatch):
    mapped, real = [], mmap.mmap
    monkeypatch.setattr(mmap, "PAGESIZE", 4096)
    monkeypatch.setattr(mmap, "mmap", lambda *a, **k: mapped.append(a) or real(*a, **k))
    files = dict(zip(("m.onnx", "w.data"), split_model(), strict=True))
    assert_has_weights(load_files(files)[0])
    assert not mapped
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert_has_weights(passlens.load(tmp_path / "m.onnx"))
    assert mapped


def test_a_save_succeeds_where_the_old_data_file_cannot_be_deleted(tmp_path, monkeypatch):
    def unlink(path, missing_ok=False, real=Path.unlink):
        if path.suffix == ".data":
            raise PermissionError("It is mapped.")
        real(path, missing_ok)

    monkeypatch.setattr(writing, "INLINE_BYTES", 0)
    passlens.load(weighted_model()).save(path := tmp_path / "m.onnx")
    monkeypatch.setattr(Path, "unlink", unlink)
    passlens.load(path).save(path)
    assert (tmp_path / "m.onnx.1.data").exists()
    assert_has_weights(passlens.load(path))
