import codecs
import shutil
import wave

import numpy as np
import onnx
import pytest
from PIL import Image

import passlens
from passlens.runtime.inputs.samples import read_samples
from tests.language_models import save_with_tokenizer, successor
from tests.models import text_model

ROWS = text_model("g (float[n,3] x) => (float[n,3] y) { y = Neg(x) }")


def values(source, model=ROWS, name="x"):
    return [sample.read()[name].tolist() for sample in read_samples(source, model).samples]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "samples [1]" / "d").mkdir(parents=True)
    np.savez(folder.parent / "a.npz", x=[[1, 2, 3]])
    np.save(folder.parent / "b.npy", [[4.0, 5, 6]])
    (folder.parent / "c.CSV").write_bytes(codecs.BOM_UTF8 + b"u;v;w\r\n7;8;9,5\r\n")
    for name in ("input_0.pb", "output_0.pb"):
        onnx.save_tensor(onnx.numpy_helper.from_array(np.zeros((1, 3), "f")), folder / name)
    for name in (".DS_Store", "._a.npz", "Thumbs.db", "README.md"):
        (folder.parent / name).write_text("clutter")
    return folder.parent


def test_a_folder_a_zip_and_uploads_give_the_same(folder, tmp_path):
    expected = [[[1, 2, 3]], [[4, 5, 6]], [[7, 8, 9.5]], [[0, 0, 0]]]
    archive = tmp_path / shutil.make_archive(str(tmp_path / "all"), "zip", tmp_path, folder.name)
    assert values(folder) == values(archive) == expected
    assert values([("all.zip", archive.read_bytes())]) == expected
    assert values([(n, (folder / n).read_bytes()) for n in ("a.npz", "b.npy")]) == expected[:2]
    assert 'other kinds: "README.md"' in read_samples(folder, ROWS).notes[-1]


def test_files_are_read_at_each_use_and_not_kept(folder):
    sample = read_samples(folder, ROWS).samples[1]
    np.save(folder / "b.npy", [[0.0, 0, 1]])
    assert sample.read()["x"].tolist() == [[0, 0, 1]]


def test_every_misfit_is_named_with_its_cause(folder):
    np.save(folder / "wide.npy", np.zeros((1, 4)))
    np.savez(folder / "other.npz", z=[[1, 2, 3]])
    np.save(folder / "nan.npy", [[1, np.nan, 3]])
    (folder / "cut.npz").write_bytes((folder / "a.npz").read_bytes()[:60])
    with pytest.raises(passlens.PasslensError, match="4 of 8 samples do not fit") as failure:
        read_samples(folder, ROWS)
    causes = {"cut": "not a sound", "nan": "NaN", "other": 'no input "z"', "wide": "4"}
    for part, (name, cause) in zip(
        str(failure.value).split("Cannot use")[1:], causes.items(), strict=True
    ):
        assert name in part
        assert cause in part


def test_no_samples_is_an_error(tmp_path):
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04")
    for source, message in [("", "no samples in"), ("nil", "no folder"), ("cut.zip", "unpacked")]:
        with pytest.raises(passlens.PasslensError, match=message):
            read_samples(tmp_path / source, ROWS)


def test_the_rows_of_a_lone_table_are_samples(tmp_path):
    (tmp_path / "rows.csv").write_text("1,2,3\n4,5,6\n")
    assert values(tmp_path / "rows.csv") == [[[1, 2, 3]], [[4, 5, 6]]]


def test_a_generator_may_reuse_its_array():
    def feeds(x):
        for _ in range(2):
            x += 1
            yield {"x": x}

    assert values(feeds(np.zeros((1, 3), "f"))) == [[[1, 1, 1]], [[2, 2, 2]]]


def test_each_line_of_a_text_is_a_sample(tmp_path):
    model = passlens.load(save_with_tokenizer(successor(), tmp_path))
    (tmp_path / "lines.txt").write_text("the cat\r\n\r\nsat\r\n", "utf-16")
    assert values(tmp_path / "lines.txt", model, "ids") == [[[5, 6]], [[7]]]


def test_pictures_and_sound(tmp_path):
    Image.new("RGB", (9, 7), "white").save(tmp_path / "a.png")
    model = text_model("g (float[1,3,4,4] x) => (float[1,3,4,4] y) { y = Neg(x) }")
    assert np.shape(values(tmp_path, model)) == (1, 1, 3, 4, 4)
    with wave.open(str(tmp_path / "a.wav"), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(np.full(5, 2**14, "<i2").tobytes())
    model = text_model("g (float[1,t] x) => (float[1,t] y) { y = Neg(x) }")
    assert values(tmp_path / "a.wav", model) == [[[0.5] * 5]]


def test_inputs_that_samples_lack_are_generated_and_told():
    model = text_model("g (float[n,3] x, float[n,3] z) => (float[n,3] y) { y = Add(x, z) }")
    found = read_samples([{"x": np.ones((2, 3), "f")}] * 2, model)
    assert found.samples[0].read()["z"].shape == (2, 3)
    assert '"z"' in found.notes[0]


def test_a_decoders_sample_may_hold_an_empty_cache(tmp_path):
    model = text_model("g (float[1,2,p,4] x) => (float[1,2,p,4] y) { y = Neg(x) }")
    np.savez(tmp_path / "a.npz", x=np.zeros((1, 2, 0, 4), "f"))
    assert read_samples(tmp_path, model).samples[0].read()["x"].shape == (1, 2, 0, 4)
