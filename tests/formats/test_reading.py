import io
import json
import os
import pickle
import random
import struct
import zipfile

import numpy as np
import onnx
import pytest

import passlens
from passlens import PasslensError
from passlens.runtime.formats.reading import load_files
from passlens.runtime.formats.text import print_model
from passlens.viz.model_summary import summarize
from tests.models import everything_model, weighted_model

TEXT = """# Größe
<ir_version: 9, opset_import: ["" : 18]>
netz (float[2] größe) => (float[2] "出力") {
  "出力" = Relu(größe)
}
"""


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def split_model(location="w.data"):
    """The model's bytes and those of its data file."""
    proto = weighted_model()
    (weight,) = proto.graph.initializer
    data = weight.raw_data
    onnx.external_data_helper.set_external_data(weight, location)
    weight.ClearField("raw_data")
    return proto.SerializeToString(), data


def assert_has_weights(model):
    np.testing.assert_array_equal(model.graph.initializers["w"].array, np.arange(2048))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_opens_however_it_was_saved(encoding, newline, tmp_path):
    (path := tmp_path / "Größe.ONNXTXT").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    (node,) = passlens.load(path).graph.nodes
    assert (node.inputs, node.outputs) == (("größe",), ("出力",))


def test_text_copied_from_a_web_page_opens():
    text = TEXT.replace("  ", "\xa0\u2003").replace("出力", "a\xa0b")
    assert passlens.load(text.encode()).graph.nodes[0].outputs == ("a\xa0b",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (weighted_model().SerializeToString()[:500], "cut short"),
        (weighted_model().SerializeToString()[:2], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html></html>", "HTML page"),
        (pickle.dumps({"weight": 1}), "PyTorch"),
        (zipped({"archive/data.pkl": b"x"}), "PyTorch"),
        (struct.pack("<Q", 8) + b'{"a":{}}', "safetensors"),
        (b"\x1c\0\0\0TFL3" + bytes(20), "TFLite"),
        (b"\x14\0\0\0ORTM" + bytes(20), r"\.ort format"),
        (b"Dear reader,", "not an ONNX model"),
        (
            json.dumps({"hidden_size": 384}).encode(),
            r"is not a model: it is JSON with no ONNX graph in it\.$",
        ),
        (json.dumps({"graph": 10629}).encode(), "is not a model"),
        (b'{"graph": {"node": [{"opTyp": ""}]}}', r'in JSON\. Message type .* named "opTyp"'),
        (TEXT.replace("Relu(", "Relu<(").encode(), "Line 4"),
        (zipped({"a.onnx": b"", "b.onnx": b""}), "2 models"),
        (zipped({"a.txt": b"", "b.bin": b""}), r"no \.onnx file"),
        (zipped({"a.onnx": bytes(99)})[:40], "cannot be unpacked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_model_is_explained_in_one_line(content, message, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(PasslensError, match=message) as caught:
        passlens.load(path)
    assert str(caught.value).startswith('"model.onnx"')
    assert "\n" not in str(caught.value)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Windows has no pipes among its files.")
def test_what_is_no_file_is_explained(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for source, message in [
        (tmp_path / "absent.onnx", "There is no file"),
        (tmp_path, "is a folder"),
        (tmp_path / "pipe", "is a pipe"),
        ("sample:digit_cnn", 'Did you mean "digits_cnn"'),
        ("hf://owner", "hf://OWNER/REPO/PATH"),
        (42, "not int"),
        (onnx.ModelProto(), "holds no graph"),
    ]:
        with pytest.raises(PasslensError, match=message):
            passlens.load(source)


def test_an_upload_of_weights_alone_asks_for_their_model():
    with pytest.raises(passlens.PasslensError, match="add their model too"):
        load_files({"w.data": split_model()[1]})


def test_data_files_come_from_a_folder_an_upload_or_a_zip(tmp_path):
    model, data = split_model()
    (tmp_path / "m.onnx").write_bytes(model)
    (tmp_path / "w.data").write_bytes(data)
    opened = passlens.load(tmp_path / "m.onnx")
    (tmp_path / "w.data").unlink()
    assert_has_weights(opened)
    assert opened.to_proto() == weighted_model()
    assert_has_weights(load_files({"w.data": data, "m.onnx": model})[0])
    files = {"x/m.onnx": model, "x/w.data": data, "x/config.json": "{}", "__MACOSX/._m.onnx": "."}
    assert_has_weights(passlens.load(zipped(files)))


@pytest.mark.parametrize("location", ["weights/w.data", "weights\\w.data"])
def test_an_uploaded_data_file_that_belongs_in_a_subfolder_is_matched_by_name(location):
    model, data = split_model(location)
    assert_has_weights(load_files({"m.onnx": model, "w.data": data})[0])

    proto = onnx.ModelProto.FromString(model)
    proto.graph.initializer.append(proto.graph.initializer[0])
    proto.graph.initializer[1].name = "other"
    proto.graph.initializer[1].external_data[0].value = "others/w.data"
    with pytest.raises(passlens.PasslensError, match="from several folders"):
        load_files({"m.onnx": proto.SerializeToString(), "w.data": data})


@pytest.mark.parametrize(
    ("data", "message"),
    [(None, "is missing"), (bytes(8), "cut short"), (b"version https://git-lfs.", "git lfs pull")],
)
def test_without_its_weights_the_structure_still_opens(data, message):
    serialized, _ = split_model()
    model, _ = load_files({"m.onnx": serialized} | ({"w.data": data} if data else {}))
    (problem,) = summarize(model)["problems"]
    assert message in problem
    assert "not run" in problem
    assert passlens.optimize(model).model.to_proto().SerializeToString() == serialized
    assert passlens.verify(model, model).status == "not checked"
    with pytest.raises(PasslensError, match=message):
        passlens.InferenceSession(model)


@pytest.mark.parametrize("way", ["../outside.data", "..\\outside.data", "absolute", "link"])
def test_data_paths_cannot_leave_the_folder(way, tmp_path):
    outside, folder = tmp_path / "outside.data", tmp_path / "model"
    model, data = split_model(str(outside) if way == "absolute" else way)
    outside.write_bytes(data)
    folder.mkdir()
    (folder / "link").symlink_to(outside)
    (folder / "m.onnx").write_bytes(model)
    with pytest.raises(PasslensError, match="leads out of the model's folder"):
        passlens.load(folder / "m.onnx")


def test_zip_members_cannot_leave_the_folder(tmp_path):
    with pytest.raises(PasslensError, match="leads out"):
        passlens.load(zipped({str(tmp_path / "planted"): b"x", "m.onnx": b""}))
    assert not (tmp_path / "planted").exists()


def test_limits_refuse_and_can_be_raised(monkeypatch, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(data := weighted_model(2**19).SerializeToString())
    for variable, source in [("FILE_MB", path), ("UNZIPPED_MB", zipped({"m.onnx": data}))]:
        monkeypatch.setenv(f"PASSLENS_MAX_{variable}", "1")
        with pytest.raises(PasslensError, match=f"over the limit of 1 MB.*PASSLENS_MAX_{variable}"):
            passlens.load(source)
        monkeypatch.setenv(f"PASSLENS_MAX_{variable}", "3")
        assert passlens.load(source).op_counts() == {"Add": 1}


@pytest.mark.parametrize("depth", [26, 200])
def test_deep_nesting_is_refused(depth):
    proto = weighted_model()
    graph = proto.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=5).g
    graph.name = "innermost"
    with pytest.raises(PasslensError, match="nest"):
        passlens.load(proto)
    with pytest.raises(PasslensError, match="nest"):
        passlens.load(proto.SerializeToString())
    with pytest.raises(PasslensError, match="nest"):
        passlens.load(("g (" + "seq(" * depth * 1000).encode())


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        edits = [bytes([rng.randrange(256)]), bytes([data[at] ^ 1]), b"", data[other : other + 9]]
        data[at : at + 1] = rng.choices(edits, [4, 4, 1, 1])[0]
    return bytes(data)


@pytest.mark.parametrize("suffix", [".onnx", ".onnxtxt", ".json", ".textproto", ".zip"])
def test_damaged_files_give_a_model_or_a_clear_error(suffix, tmp_path):
    """PASSLENS_FUZZ_ROUNDS makes a longer run of it."""
    rng, seeds, refused = random.Random(suffix), [], 0
    for source in (everything_model(), "sample:cse_subgraph", "sample:gemm_clip"):
        passlens.load(source).save(path := tmp_path / f"seed{suffix}")
        seeds.append(path.read_bytes())
    for _ in range(int(os.environ.get("PASSLENS_FUZZ_ROUNDS", 150))):
        try:
            model = passlens.load(mutate(rng.choice(seeds), rng))
            summarize(model)
            print_model(passlens.optimize(model, level="all").model)
        except PasslensError:
            refused += 1
    assert refused
