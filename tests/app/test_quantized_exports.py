from pathlib import Path

import passlens
from passlens.sample_models import sample_calibration

LOSSY = ("sample:digits_cnn", "--quantize", "int8", "--keep", "conv1", "--level", "none")


def test_a_report_marks_the_quantization_lossy_and_lists_its_layers(cli):
    samples = sample_calibration("digits_cnn")
    code, out, _ = cli("report", *LOSSY, "--calibration", samples, "--no-verify", "-o", "r.html")
    report = Path("r.html").read_text("utf-8")
    assert (code, report.count('data-status="lossy">'), 'data-status="equal">' in report) == (
        0,
        3,
        False,
    )
    assert "32 held-back samples" in out
    assert all(
        words in report for words in ("Top-1 agreement", "1 kept in float", "<td>conv2</td>")
    )


def test_a_picture_is_coloured_by_harm(cli):
    code, out, _ = cli("render", *LOSSY, "--harm", "-o", "harm.svg")
    assert code == 0
    assert "on generated inputs" in out
    assert all(words in Path("harm.svg").read_text("utf-8") for words in ("Harm", " dB", "float ·"))


def test_the_options_of_a_quantization_need_a_precision(cli):
    for option in (("--keep", "conv1"), ("--calibration", "."), ("--harm",)):
        code, _, error = cli("render", "sample:digits_cnn", *option, "-o", "a.svg")
        assert (code, "--quantize" in error) == (2, True)


def test_the_fusions_that_float16_changes_are_not_reported_as_lost():
    trace = passlens.quantize("sample:tiny_transformer", "float16", level="none")
    assert passlens.check_deployment(trace) == []
