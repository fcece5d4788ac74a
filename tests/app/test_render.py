import pytest

import passlens
from passlens.app.cli import main
from tests.viz.drawn_models import layers, nested_branches


def run(*args):
    with pytest.raises(SystemExit) as ended:
        main(["render", *map(str, args)])
    return ended.value.code


def test_a_model_a_step_and_a_diff(tmp_path):
    picture, other = tmp_path / "graph.SVG", tmp_path / "other.onnx"
    assert run("sample:digits_cnn", "-o", picture) == 0
    assert ">BatchNormalization<" in picture.read_text(encoding="utf-8")

    assert run("sample:digits_cnn", "-o", picture, "--step", "fuse_batch_norm") == 0
    assert "− BatchNormalization" in picture.read_text(encoding="utf-8")
    assert "− Dropout" not in picture.read_text(encoding="utf-8")

    passlens.optimize("sample:digits_cnn").model.save(other)
    assert run("sample:digits_cnn", other, "-o", picture, "--overlay") == 0
    assert "− Dropout" in picture.read_text(encoding="utf-8")


def test_each_changed_branch_is_drawn_below_the_main_graph(tmp_path, capsys):
    nested_branches().save(model := tmp_path / "branches.onnx")
    picture = tmp_path / "graph.svg"
    assert run(model, "-o", picture, "--passes", "remove_no_ops") == 0
    svg = picture.read_text(encoding="utf-8")
    assert svg.count("− Identity") == 2
    assert "Main graph › If else_branch › If then_branch (in &quot;inner&quot;)<" in svg
    assert ">Abs<" not in svg  # Its branch did not change.

    assert run(model, "-o", picture) == 0
    assert ">Abs<" in picture.read_text(encoding="utf-8")
    assert run(model, "-o", picture, "--boxes", 10) == 0
    assert "leaves out 2 subgraphs" in capsys.readouterr().out


def test_a_long_model_is_an_overview_unless_a_group_or_more_boxes_are_asked_for(tmp_path):
    layers().save(model := tmp_path / "layers.onnx")
    picture, ops = tmp_path / "graph.dot", []
    for options in ((), ("--group", "layer.2"), ("--boxes", 1000)):
        assert run(model, "-o", picture, *options) == 0
        text = picture.read_text(encoding="utf-8")
        assert ("block ×8" in text and "≠ layer.5" in text) == (not options)
        ops.append(text.count("<B>Cosh</B>"))
    assert ops == [0, 17, 8 * 17]
    assert run(model, "-o", picture, "--group", "layer.9") != 0


def test_collapsed_nodes_are_announced(tmp_path, capsys):
    layers().save(tmp_path / "layers.onnx")
    assert run(tmp_path / "layers.onnx", "-o", tmp_path / "graph.dot", "--boxes", 50) == 0
    assert "collapsed into groups" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-o", "graph.jpg"], "Use .svg"),
        (["-o", "graph.svg", "--step", "cs"], 'Did you mean "cse"'),
        (["-o", "graph.svg", "--step", "999"], "no step 999"),
        (["sample:cse_basic", "-o", "graph.svg", "--step", "cse"], "not both"),
        (["-o", "nowhere/graph.svg"], "folder does not exist"),
    ],
)
def test_bad_usage_writes_nothing(args, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run("sample:digits_cnn", *args) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_colours(tmp_path, capsys):
    picture, model = tmp_path / "graph.svg", "sample:lesson_reading"
    assert run(model, "-o", picture, "--level", "extended", "--colour", "parameters") == 0
    assert "Parameters: 8, then 8 in all." in capsys.readouterr().out
    svg = picture.read_text(encoding="utf-8")
    assert [svg.count(text) for text in (">6 · 75%<", ">2 · 25%<", ">8 · 100%<")] == [1, 1, 1]
    assert run(model, "-o", picture, "--colour", "multiply-adds", "--dim", "batch=7") == 0
    assert "Multiply-adds: 42 in all." in capsys.readouterr().out
    for colour, words in ("error", "give a second model"), ("tim", '"time"'):
        assert run(model, "-o", picture, "--colour", colour) == 2
        assert words in capsys.readouterr().err
