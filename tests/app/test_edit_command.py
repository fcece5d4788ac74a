import json

import onnx
import pytest

import passlens
from tests.editing.models import CHAIN, OLD, RETRAINED, editor, result, version_1
from tests.models import weighted_model


@pytest.fixture
def source(tmp_path):
    editor(OLD, opset=8, ir_version=3).model.save(tmp_path / "source.onnx")
    return tmp_path / "source.onnx"


def test_the_batch_is_freed_and_the_source_is_kept(cli, source, tmp_path):
    content, out = source.read_bytes(), tmp_path / "out.onnx"
    code, printed, _ = cli(
        "edit", source, "-o", out, "--dim", "0=batch", "--input-type", "x=uint8", "--json"
    )
    assert code == 0
    report = json.loads(printed)
    assert report["inputs"] == {"x": "uint8[batch,2,2]"}
    assert report["outputs"] == {"y": "float32[batch,2]"}
    assert result(passlens.Editor(out), x=[[[1, 2], [3, 4]]] * 2) == [[4, 6]] * 2
    assert source.read_bytes() == content

    code, printed, _ = cli(
        "edit", out, "-o", "again.onnx", "--dim", "0=batch", "--input-type", "x=uint8"
    )
    assert (code, printed.count("already")) == (0, 2)
    assert passlens.load("again.onnx").to_proto() == passlens.load(out).to_proto()

    assert cli("edit", out, "-o", out, "--dim", "batch=3")[0] == 0
    assert passlens.load(out).graph.inputs[0].type.shape == (3, 2, 2)
    assert cli("edit", out, "-o", out, "--shape", "x=?,2,2")[0] == 0
    assert passlens.load(out).graph.inputs[0].type.shape == (None, 2, 2)


def test_a_recipe(cli, tmp_path):
    editing = editor(CHAIN)
    editing.model.save(tmp_path / "source.onnx")
    editing.delete_node("y")
    (tmp_path / "r.json").write_text(editing.recipe())
    out = tmp_path / "out.onnx"
    code, printed, _ = cli("edit", "source.onnx", "-o", out, "--recipe", "r.json")
    assert (code, 'Deleted Neg "y"' in printed) == (0, True)
    assert passlens.load(out).to_proto() == editing.model.to_proto()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Nothing to do"),
        (["--dim", "batch=2"], "give its axis"),
        (["--dim", "0=-2"], "-1 (symbolic) or larger"),
        (["--dim", "1=n"], "cannot be mended"),
        (["--dim", "0=n", "--input-type", "x=int65"], 'Did you mean "int'),
        (["--input-type", "y=int64"], 'no input "y"'),
        (["--recipe", "nowhere.json"], "no file"),
    ],
)
def test_a_refusal_writes_nothing(cli, source, tmp_path, args, message):
    code, _, err = cli("edit", source, "-o", "out.onnx", *args)
    assert code == 2
    assert message in err
    assert not (tmp_path / "out.onnx").exists()


def test_saving_without_the_weights_gives_a_warning(cli, tmp_path):
    source = tmp_path / "source.onnx"
    onnx.save(weighted_model(), source, save_as_external_data=True, location="w.data")
    arguments = "edit", source, "-o", "out.onnx", "--input-type", "x=float16"
    code, _, err = cli(*arguments)
    assert (code, err) == (0, "")
    (tmp_path / "w.data").unlink()
    code, _, err = cli(*arguments)
    assert (code, '"w.data" is missing' in err) == (0, True)


def test_a_version_1_text_that_puts_old_weights_back_gives_a_warning(cli, tmp_path):
    editor(RETRAINED).model.save(tmp_path / "new.onnx")
    code, _, err = cli("edit", "new.onnx", "-o", "out.onnx", "--recipe", version_1(tmp_path))
    assert (code, " ".join(err.split()).count('its own values into "w"')) == (0, 1)
