import base64
import gzip
import re

import numpy as np
import pytest

import passlens
from passlens.app.cli import main
from passlens.viz.reports.optimization import trace_report


def contents(html):
    (packed,) = re.findall(r'data-responses="([^"]+)"', html)
    return html.replace(packed, gzip.decompress(base64.b64decode(packed)).decode())


def test_a_report_holds_no_weights():
    values = 7000 + np.arange(40, dtype=np.float32) + 0.625
    text = f"""<ir_version: 8, opset_import: ["" : 18]> g (float[40] x) => (float[40] y) {{
        w = Constant <value = float[40] {{{", ".join(map(str, values))}}}> ()
        v = Constant <value_floats = {values.tolist()}> ()
        small = Constant <value = float {{1234.5}}> ()
        y = Sum (x, w, v, small)
    }}"""
    found = contents(trace_report(passlens.optimize(text.encode()), "model"))
    assert "1234.5" in found
    assert not re.search(r"70\d\d\.6", found)


def test_a_report_opens_with_the_colour_asked_for(tmp_path):
    report, flags = tmp_path / "report.html", ["--colour", "error", "--no-verify"]
    with pytest.raises(SystemExit) as ended:
        main(["report", "sample:lesson_reading", "-o", str(report), *flags])
    assert ended.value.code == 0
    found = contents(report.read_text(encoding="utf-8"))
    assert '"style":{"colour":"error"}' in found
    assert "Relative error added" in found


def test_names_stay_text():
    model = b"""<ir_version: 8, opset_import: ["" : 18, "d" : 1]> "<b>g" (float x) => (float y) {
        ["</script><b>"] y = d.Odd (x) }"""
    trace = passlens.optimize(model)
    for html in (trace_report(trace, "<b>m"), trace.model._repr_html_()):
        assert "&lt;b&gt;" in html
        assert "<b>" not in html


def test_a_wrong_result_is_reported_and_exits_1(tmp_path):
    (rules := tmp_path / "rules.py").write_text(
        "import dataclasses, passlens\n"
        "@passlens.rule(passlens.op('Relu', 'x', as_='n'))\n"
        "def to_abs(match):\n"
        "    return passlens.Patch('No.', add=[dataclasses.replace(match['n'], op_type='Abs')])"
    )
    with pytest.raises(SystemExit, match="1"):
        main(["report", "sample:cse_basic", "-o", str(tmp_path / "r.html"), "--rules", str(rules)])
    assert "first guilty pass is to_abs" in (tmp_path / "r.html").read_text("utf-8")
