import csv
import json

import pytest

import passlens
from passlens.app.document import Document
from passlens.app.workbench import Workbench
from tests.app.pages import labelled, open_page, press, texts
from tests.decoders import cached_decoder

NAMES = [
    "Reading a prompt of 6 tokens",
    "One decoding step after 6 tokens",
    "Generating 3 tokens after 6",
]
SMALL = "--context", 6, "--new-tokens", 3
VOCABULARY = {f"w{id}": id for id in range(50)}
QUICK = "--seconds", 0.03


@pytest.fixture(autouse=True)
def model(tmp_path):
    cached_decoder().save(tmp_path / "d.onnx")


def test_run_reads_a_prompt_or_generates(cli):
    code, out, _ = cli("run", "d.onnx")
    assert (code, out.splitlines()[0]) == (0, "Reading a prompt of 39 tokens")
    assert "2 pairs of past and present" in out
    record = json.loads(cli("run", "d.onnx", *SMALL, "--json")[1])
    assert record["workload"] == NAMES[2]
    [tokens] = record["generation"]["tokens"]
    assert f"Tokens: {str(tokens)[1:-1]}\n" in cli("run", "d.onnx", *SMALL, "--level", "all")[1]


def test_a_typed_prompt_starts_the_loop_and_its_tokens_are_shown_as_text(cli, tmp_path):
    words = {"type": "WordLevel", "vocab": VOCABULARY, "unk_token": "w0"}
    tokenizer = {"version": "1.0", "model": words, "pre_tokenizer": {"type": "Whitespace"}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    flags = "--text", "w3 w41 w7", "--new-tokens", 3
    expected = passlens.benchmark(
        tmp_path / "d.onnx", inputs={"ids": [[3, 41, 7]]}, new_tokens=3, seconds=0.01
    )
    text = " ".join(f"w{id}" for id in expected.generations[0].tokens[0])
    assert f"Tokens: '{text}'" in cli("run", "d.onnx", *flags)[1]
    assert f"'{text}'" in cli("bench", "d.onnx", *flags, *QUICK)[1]


def test_bench_times_every_workload_and_the_export_keeps_them_apart(cli, tmp_path):
    _, out, _ = cli("bench", "d.onnx", "--level", "all", *SMALL, *QUICK, "-o", "s.csv")
    assert [line for line in out.splitlines() if line in NAMES] == NAMES
    assert "Optimized generates the same tokens as Original." in out
    rows = csv.DictReader((tmp_path / "s.csv").read_text("utf-8").splitlines())
    assert {row["workload"] for row in rows} == set(NAMES)

    record = json.loads(cli("bench", "d.onnx", *SMALL, *QUICK, "--json")[1])
    parts = [record, *record["other_workloads"]]
    assert [(part["workload"], len(part["timings"])) for part in parts] == [(n, 1) for n in NAMES]
    assert parts[2]["timings"][0]["generation"]["tokens_per_second"] > 0


def test_a_report_has_a_section_for_each_workload(cli, tmp_path):
    assert cli("report", "d.onnx", "-o", "r.html", "--no-verify", *SMALL, *QUICK)[0] == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert all(f"<h2>Latency: {name}</h2>" in page for name in NAMES)
    assert "<th>First token</th>" in page


def test_the_run_page_follows_the_workload_and_then_the_sizes():
    bench = Workbench(Document("d.onnx", passlens.Editor(cached_decoder()), is_upload=True))
    app = open_page("run.page", bench)
    assert texts(app.caption)[0] == "Reading a prompt of 39 tokens, on builtin"
    labelled(app.number_input, "Context").set_value(6)
    labelled(app.number_input, "Time budget").set_value(0.1)
    app.button_group(key="workload").set_value("generate").run()
    press(app, "Generate and measure")
    assert "**Generating 16 tokens after 6**" in texts(app.markdown)
    assert "Optimized generates the same tokens as Original." in texts(app.caption)

    app.button_group(key="workload").set_value("decode").run()
    assert texts(app.caption)[0] == f"{NAMES[1]}, on builtin"
    bench.values.resize(bench.model, {"s": 2, "p": 5})
    assert texts(app.run().caption)[0] == "Reading 2 tokens after 5, on builtin"
