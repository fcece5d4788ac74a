import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

import passlens
from passlens.runtime.formats import streaming, writing
from passlens.runtime.formats.atomic import replacing, write_file
from tests.models import everything_model, weighted_model


@pytest.fixture
def too_large(monkeypatch):
    monkeypatch.setattr(writing, "INLINE_BYTES", 0)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def weights(path):
    return onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0])


def test_an_interrupted_write_leaves_the_old_file_whole(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(b"old")

    def interrupted():
        with replacing(path) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert (path.read_bytes(), names(tmp_path)) == (b"old", ["m.onnx"])


def test_a_bad_target_is_named(tmp_path):
    model = passlens.load(weighted_model())
    with pytest.raises(passlens.PasslensError, match="its folder does not exist"):
        model.save(tmp_path / "absent" / "m.onnx")
    with pytest.raises(passlens.PasslensError, match="is a folder"):
        model.save(tmp_path)


def test_a_read_only_target_is_refused(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(b"old")
    path.chmod(0o444)
    with pytest.raises(passlens.PasslensError, match="it is read-only"):
        passlens.load(weighted_model()).save(path)
    assert (path.read_bytes(), names(tmp_path)) == (b"old", ["m.onnx"])


def with_data_file(folder, location="m.onnx.data"):
    path = folder / "m.onnx"
    onnx.save(weighted_model(), path, save_as_external_data=True, location=location)
    return path


@pytest.mark.parametrize("name", ["weights.bin", "link", "sub/../weights.bin"])
def test_nothing_is_written_over_the_weights_of_an_opened_model(name, tmp_path):
    model = passlens.load(source := with_data_file(tmp_path, "weights.bin"))
    (tmp_path / "link").symlink_to("weights.bin")
    (tmp_path / "sub").mkdir()
    for write in passlens.optimize(model).model.save, lambda path: write_file(path, "text"):
        with pytest.raises(passlens.PasslensError, match=r'holds the weights of ".*m\.onnx"'):
            write(tmp_path / name)
    np.testing.assert_array_equal(weights(source), np.arange(2048))


def test_a_data_file_is_free_once_its_model_is_replaced(tmp_path):
    model = passlens.load(source := with_data_file(tmp_path))
    model.save(source)
    model.save(tmp_path / "m.onnx.data")
    np.testing.assert_array_equal(weights(source), np.arange(2048))


@pytest.mark.usefixtures("too_large")
def test_replacing_a_model_keeps_the_data_file_that_its_copy_reads(tmp_path):
    copy = shutil.copy(first := with_data_file(tmp_path), tmp_path / "copy.onnx")
    passlens.load(copy).save(first)
    np.testing.assert_array_equal(weights(copy), np.arange(2048))


@pytest.mark.parametrize("length", ["16", "16384", "-1", "many"])
def test_a_wrong_length_of_external_data_is_an_error(length, tmp_path):
    proto = onnx.load(path := with_data_file(tmp_path), load_external_data=False)
    next(e for e in proto.graph.initializer[0].external_data if e.key == "length").value = length
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(passlens.PasslensError, match=r'The tensor "w" .* length'):
        passlens.load(path)


@pytest.mark.skipif(sys.platform == "win32", reason="There it goes by age.")
def test_a_save_removes_what_a_killed_one_left_but_not_what_a_running_one_writes(tmp_path):
    script = """if True:
        from passlens.runtime.formats.atomic import replacing
        with replacing(input()):
            input("writing\\n")
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as other:
        print(tmp_path / "theirs", file=other.stdin, flush=True)
        assert other.stdout.readline() == "writing\n"
        write_file(tmp_path / "mine", "")
        assert [name.endswith(".partial") for name in names(tmp_path)] == [True, False]
        other.kill()
    write_file(tmp_path / "mine", "")
    assert names(tmp_path) == ["mine"]


@pytest.mark.usefixtures("too_large")
def test_a_large_model_gets_a_data_file_and_can_replace_its_own_source(tmp_path):
    passlens.load(weighted_model()).save(path := tmp_path / "m.onnx")
    assert names(tmp_path) == ["m.onnx", "m.onnx.data"]
    passlens.load(path).save(path)
    assert names(tmp_path) == ["m.onnx", "m.onnx.1.data"]
    np.testing.assert_array_equal(weights(path), np.arange(2048))
    onnx.checker.check_model(path, full_check=True)


@pytest.mark.usefixtures("too_large")
def test_a_failed_save_leaves_the_old_model_and_its_data_whole(tmp_path, monkeypatch):
    passlens.load(weighted_model()).save(path := tmp_path / "m.onnx")

    def disk_full(tensor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(writing, "raw_bytes", disk_full)
    with pytest.raises(passlens.PasslensError, match="No space left"):
        passlens.load(weighted_model(4096)).save(path)
    assert names(tmp_path) == ["m.onnx", "m.onnx.data"]
    np.testing.assert_array_equal(weights(path), np.arange(2048))


@pytest.mark.usefixtures("too_large")
def test_another_models_data_file_is_left_alone(tmp_path):
    (tmp_path / "m.onnx.data").write_bytes(b"theirs")
    passlens.load(weighted_model()).save(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx.data").read_bytes() == b"theirs"


@pytest.mark.usefixtures("too_large")
def test_a_large_model_downloads_as_a_zip():
    model = passlens.load(weighted_model())
    assert writing.download_name(model, "m") == "m.zip"
    assert passlens.load(writing.download_bytes(model)).to_proto() == weighted_model()


@pytest.mark.usefixtures("too_large")
@pytest.mark.parametrize("name", ["m.onnx", "m.zip"])
def test_a_missing_weight_does_not_get_the_values_of_another(name, tmp_path):
    proto = weighted_model()
    lost = proto.graph.initializer.add(name="lost", data_type=1, dims=[4], data_location=1)
    lost.external_data.add(key="location", value="m.onnx.data")
    passlens.load(proto).save(tmp_path / name)
    initializers = passlens.load(tmp_path / name).graph.initializers
    assert "is missing" in initializers["lost"].unavailable
    np.testing.assert_array_equal(initializers["w"].array, np.arange(2048))


def test_spliced_weights_give_the_bytes_that_protobuf_would(monkeypatch):
    monkeypatch.setattr(streaming, "SMALLEST_SPLICED_BYTES", 0)
    repeated = weighted_model()
    repeated.graph.initializer.append(repeated.graph.initializer[0])
    cnn = passlens.optimize("sample:digits_cnn").model
    weight = next(iter(cnn.graph.initializers.values()))
    nodes = (*cnn.graph.nodes, passlens.Node("Constant", (), ("again",), {"value": weight}))
    for source in (
        everything_model(),
        repeated,
        replace(cnn, graph=replace(cnn.graph, nodes=nodes)),
    ):
        model = passlens.load(source)
        assert writing.download_bytes(model) == model.to_proto().SerializeToString()
