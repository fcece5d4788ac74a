import json

from streamlit.testing.v1 import AppTest

import passlens
from passlens.app.document import new_document
from passlens.app.workbench import Workbench
from tests.app.pages import labelled, press
from tests.app.test_input_form import script
from tests.inputs.test_audio import listener, sound
from tests.inputs.test_columns import PIPELINE
from tests.language_models import save_with_tokenizer, successor
from tests.models import text_model


def test_run_takes_text_and_shows_tokens_as_text(cli, tmp_path):
    path = save_with_tokenizer(successor(), tmp_path)
    code, out, err = cli("run", path, "--text", "the cat", "--level", "all")
    assert (code, "Likeliest in text 1, after 'cat': 'sat' 94.9%" in out) == (0, True)
    assert "1 text became 2 tokens" in err
    code, out, _ = cli(
        "optimize", path, "--text", "cat", "--text", "the cat", "--only-given-inputs"
    )
    assert (code, "t = 2" in out) == (0, True)


def test_run_takes_sound_and_named_columns(cli, tmp_path):
    listener("float[n,t] x, int64 sr").save("hears.onnx")
    (tmp_path / "a.wav").write_bytes(sound())
    _, out, err = cli("run", "hears.onnx", "--input", "x=a.wav", "--sample-rate", 16000, "--json")
    assert json.loads(out)["outputs"]["y"]["values"] == [1, 6]
    assert '"sr" is set to 16000' in err

    text_model(PIPELINE).save("pipeline.onnx")
    (tmp_path / "a.csv").write_text("Site;Width cm;id\nnorth;1,5;7\n")
    _, out, err = cli("run", "pipeline.onnx", "--inputs", "a.csv", "--json")
    assert json.loads(out)["outputs"]["y"]["values"] == [-1.5]
    assert 'Left out column 3 ("id")' in err


def test_a_prompt_fills_its_inputs_and_is_reset_as_one(tmp_path):
    model = passlens.load(save_with_tokenizer(successor(), tmp_path))
    app = AppTest.from_function(script, default_timeout=60)
    bench = app.session_state["workbench"] = Workbench(new_document(model, "model.onnx"))
    app.session_state["input_way"] = "Prompt"
    app.run().text_area[0].set_value("the cat\n\nsat")
    labelled(app.checkbox, "Each line").check()
    press(app, "Use this text")
    assert bench.inputs()["mask"].tolist() == [[1, 1], [1, 0]]
    assert bench.copy().values.tokenizer.decode([7]) == "sat"
    press(app, "Reset")
    assert bench.values.feeds == {}
