"""Each model in tests/traps is a way in which optimizers go wrong; its first line says which."""

import json
from pathlib import Path

import numpy as np
import pytest

import passlens
from tests.oracle import assert_equivalent

TRAPS = sorted((Path(__file__).parents[1] / "traps").glob("*.onnxtxt"))


def listed_feeds(path, model):
    if not (listed := path.with_suffix(".feeds.json")).exists():
        return None
    dtypes = {value.name: value.type.dtype for value in model.graph.inputs}
    feeds = json.loads(listed.read_text("utf-8"))
    return [{name: np.array(value, dtypes[name]) for name, value in f.items()} for f in feeds]


@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_every_level_keeps_the_meaning(path):
    model = passlens.load(path)
    for level in ("basic", "extended", "all"):
        result = passlens.optimize(model, level).model
        assert_equivalent(model, result, listed_feeds(path, model))
        assert result.graph.outputs == model.graph.outputs
        assert result.to_proto().ByteSize() < model.to_proto().ByteSize() + 4096
        assert passlens.optimize(result, level).model is result


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("cse1", {"MatMul": 1, "Add": 2, "Relu": 1}),
        ("cse_graph_output", {"Add": 2}),
        ("cse_only_one_graph_output", {"Split": 2, "ReduceSum": 1, "Add": 1}),
        ("cse_optional_args", {"Clip": 3, "Sum": 1}),
        ("cse_random", {"RandomUniform": 4, "Sum": 1}),
        ("cse_subgraph", {"If": 1, "Mul": 4, "Sum": 4}),
        ("cse_merge_constants", {"Add": 2}),
    ],
)
def test_onnxruntimes_cse_models(shared, name, counts):
    passes = ["cse", "fold_constants"] if name == "cse_merge_constants" else ["cse"]
    trace = passlens.optimize(shared / "onnxruntime-tests" / "cse" / f"{name}.onnx", passes=passes)
    assert trace.model.op_counts() == counts
    for (_, before), (_, after) in zip(
        trace.original.graph.scopes(), trace.model.graph.scopes(), strict=True
    ):
        assert (after.inputs, after.outputs) == (before.inputs, before.outputs)
