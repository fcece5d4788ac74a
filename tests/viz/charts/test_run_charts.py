import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

import passlens
from passlens.runtime.execution.runs import Run
from passlens.runtime.execution.tensor_summary import preview
from passlens.runtime.timing.benchmarking import Benchmark
from passlens.runtime.timing.statistics import Timing
from passlens.viz.charts import tensor_views
from passlens.viz.charts.latency import COLOURS, latency_histogram, step_chart
from passlens.viz.charts.latency_bins import text_histogram
from passlens.viz.charts.latency_export import benchmark_csv, benchmark_record
from passlens.viz.charts.latency_steps import baselines, on_providers
from passlens.viz.charts.profile import run_chart

SPREAD = np.linspace(1e-3, 1.2e-3, 200)


def test_histograms_share_bins_and_an_outlier_does_not_flatten_them():
    timings = [Timing("a", np.append(SPREAD[1:], 5.0)), Timing("b", SPREAD / 2)]
    figure = latency_histogram(timings)
    first, second = (trace for trace in figure.data if trace.type == "bar")
    assert list(first.x) == list(second.x)
    assert first.x[-1] < 1200
    assert (first.y.sum(), second.y.sum()) == pytest.approx((99.5, 100))
    assert "1 slower sample not drawn, up to 5.000 s" in figure.layout.xaxis.title.text
    marks = [trace.text[1].strip() for trace in figure.data if trace.type == "scatter"]
    assert marks == ["p50", "p90", "p99"] * 2

    logarithmic = latency_histogram(timings, log=True)
    assert logarithmic.layout.xaxis.type == "log"
    assert logarithmic.data[0].y.sum() == pytest.approx(100)


def test_both_histograms_say_when_calls_were_batched():
    timings = [Timing("a", np.full(5, 2e-6), batch=120)]
    assert "batches of 120 calls" in latency_histogram(timings).layout.xaxis.title.text
    assert "batches of 120 calls" in text_histogram(timings)[-1]


def test_the_step_chart_colours_the_pass_that_bought_the_time():
    factors = {"Original": 1, "<b>idle": 1, "good": 0.5, "bad": 0.8}
    figure = step_chart([Timing(name, SPREAD * factor) for name, factor in factors.items()])
    [bars] = figure.data
    assert [text.partition(" · ")[2] for text in bars.text] == [
        *("", "no measurable difference", "2.00× faster", "1.60× slower")
    ]
    assert bars.marker.color[2:] == (COLOURS[1], COLOURS[0])
    assert figure.layout.yaxis.ticktext[1] == "&lt;b&gt;idle"


def test_a_step_is_measured_against_the_original_on_its_own_provider():
    runs = on_providers({"a": None, "b": None}, [{}, {}], {"builtin": None, "cpu": None})
    assert baselines(runs) == {
        "b on builtin": "a on builtin",
        "a on cpu": "a on builtin",
        "b on cpu": "a on cpu",
    }


def test_version_1_of_the_export():
    model = passlens.load("sample:gemm_clip")
    run = Run(model, {"X": np.ones((3, 2), np.float32)}, options={"threads": 1})
    samples = np.array([4.0, 6.0])
    result = Benchmark((Timing("=slow", samples, 1, 0.5), Timing("fast", samples / 2, 3, 0.25)))
    record = benchmark_record(result, {"=slow": run, "fast": run})
    assert record["versions"]["numpy"] == np.__version__

    kept = json.loads((Path(__file__).parent / "benchmark_v1.json").read_text("utf-8"))
    rounded = json.loads(json.dumps(record), parse_float=lambda text: round(float(text), 2))
    assert rounded["machine"].keys() == kept["machine"].keys()
    assert rounded | {"machine": kept["machine"], "versions": kept["versions"]} == kept
    rows = list(csv.DictReader(io.StringIO(benchmark_csv(record))))
    assert [(row["model"], row["seconds"]) for row in rows] == [
        *(("'=slow", "4.0"), ("'=slow", "6.0"), ("fast", "2.0"), ("fast", "3.0"))
    ]
    assert (rows[0]["options"], rows[0]["format"]) == ("threads=1", "passlens-benchmark/1")


LOWEST = np.finfo(np.float32).min


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "array",
    [
        np.float32([[0, LOWEST], [-LOWEST, 1]]),
        np.float64([[1e308, -1e308], [0, 1]]),
        np.float16([[np.nan, np.inf], [-np.inf, np.nan]]),
        np.ones((2, 2), ml_dtypes.bfloat16),
        np.array([[1, -2], [3, 4]], ml_dtypes.int4),
        np.int64([[2**62, 2**62 + 1], [0, -1]]),
        np.eye(2, dtype=bool),
        np.complex64([[1j, 2], [3, 4]]),
    ],
    ids=lambda array: array.dtype.name,
)
def test_every_view_takes_every_kind_of_number(array):
    finite = np.isfinite(array.astype(complex)).sum()
    row = tensor_views.statistics_row(array)
    assert int(row["NaN"]) + int(row["Infinite"]) == array.size - finite
    assert tensor_views.value_histogram(array).data[0].y.sum() == finite
    assert tensor_views.slice_grid(array).shape == (2, 2)
    assert Image.open(io.BytesIO(tensor_views.feature_maps(array[None]))).format == "PNG"
    assert len(tensor_views.top_class_chart(array[0]).data[0].x) == 2
    assert preview(array).count(",") == 3


def test_a_slice_keeps_its_coordinates():
    array = np.arange(2 * 300 * 100).reshape(2, 300, 100)
    grid = tensor_views.slice_grid(array, (1,), row=200, column=64)
    assert grid.shape == (100, 36)
    assert grid.loc[250, "70"] == array[1, 250, 70]
    assert tensor_views.slice_grid(np.array("word", object)).iloc[0, 0] == "word"


def test_a_feature_map_runs_from_violet_to_yellow_with_nan_in_red():
    sheet = Image.open(io.BytesIO(tensor_views.feature_maps(np.float32([[[0, 9], [np.nan, 1]]]))))
    corners = [sheet.getpixel(place)[:3] for place in ((5, 5), (300, 5), (5, 300))]
    assert corners == [(68, 1, 84), (253, 231, 37), (255, 0, 80)]


def test_a_pause_between_two_nodes_does_not_stretch_the_profile():
    profile = passlens.profile("sample:gemm_clip", options="kernels=numpy")
    *early, last = profile.steps
    paused = replace(profile, steps=[*early, replace(last, start=last.start + 1)])
    steady, interrupted = (run_chart({"a": p}).data[0].x for p in (profile, paused))
    assert list(steady) == list(interrupted) == sorted(set(steady))
