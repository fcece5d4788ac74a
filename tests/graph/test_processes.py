"""Models, steps and traces are the same in another process, and whatever ids their nodes have."""

import copy
import multiprocessing
import pickle
import random

import ml_dtypes
import numpy as np
import onnx
import pytest

import passlens
from passlens.runtime.graph import model as model_module
from passlens.runtime.graph.model import EmptyList
from passlens.runtime.graph.tensor import SparseTensor, Tensor
from passlens.viz.explorer.offline import explorer_element
from tests.models import awkward_model, everything_model, weighted_model


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def saved(model):
    return model.to_proto().SerializeToString()


def record(trace):
    return [
        (step.name, step.round, saved(step.after), [rewrite.reason for rewrite in step.rewrites])
        for step in trace.steps
    ]


def nodes_by_id(trace):
    models = [trace.original, *(step.after for step in trace.steps)]
    return {node.id: node for model in models for node in model.graph.walk()}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_another_process_optimizes_a_model_as_this_one_does(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        model = passlens.load("sample:tiny_transformer")  # After the fork: both now count on.
        theirs = pool.apply(passlens.optimize, (model, "all"))
    ours = passlens.optimize(model, "all")
    assert theirs.model.op_counts().total() == 48
    assert record(theirs) == record(ours)
    shared = nodes_by_id(theirs).keys() & nodes_by_id(ours).keys()
    assert shared == {node.id for node in model.graph.walk()}
    halfway = theirs.steps[10].after
    assert passlens.optimize(halfway, "all").model.op_counts() == ours.model.op_counts()


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
def test_a_copied_trace_shares_what_it_shared_and_replays_its_patches(duplicate):
    trace = passlens.optimize("sample:tiny_transformer", "all")
    other = duplicate(trace)

    def objects(trace):
        graphs = [step.after.graph for step in trace.steps]
        return len({part for g in graphs for part in (*g.nodes, *g.initializers.values())})

    assert objects(other) == objects(trace)
    assert other.steps[0].before is other.original
    for ours, theirs in zip(trace.steps, other.steps, strict=True):
        half = len(ours.rewrites) // 2
        assert theirs.changed == ours.changed
        assert saved(theirs.after_rewrites(half)) == saved(ours.after_rewrites(half))


@pytest.mark.parametrize("make", [awkward_model, everything_model])
def test_every_field_survives(make):
    model = passlens.load(make())
    assert saved(pickled(model)) == saved(model)


def test_an_empty_list_keeps_its_kind():
    assert pickled(EmptyList.of(onnx.AttributeProto.FLOATS)).kind == onnx.AttributeProto.FLOATS


def test_mapped_weights_go_along_and_missing_ones_stay_missing(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(weighted_model(), path, save_as_external_data=True, location="m.data")
    expected = saved(passlens.load(path))
    sent = pickle.dumps(passlens.load(path))
    (tmp_path / "m.data").unlink()
    assert saved(pickle.loads(sent)) == expected
    missing = pickled(passlens.load(path)).graph.initializers.values()
    assert any("m.data" in tensor.unavailable for tensor in missing)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.int4, str])
def test_values_stay_equal_and_read_only(dtype):
    tensor = Tensor.of(np.arange(6).reshape(2, 3).astype(dtype).T)
    digest, other = tensor.digest, pickled(tensor)
    assert other.digest == digest
    assert not other.array.flags.writeable


def test_a_damaged_weight_fails_only_when_it_is_read():
    proto = weighted_model()
    proto.graph.initializer[0].raw_data = b"abc"
    weights = pickled(passlens.load(proto)).graph.initializers
    with pytest.raises(passlens.PasslensError, match="does not hold"):
        _ = weights[proto.graph.initializer[0].name].array


def test_a_sparse_weight_stays_small():
    sparse = SparseTensor(Tensor.of([2.0]), Tensor.of([7]), (100_000,))
    assert sparse.dense.array[7] == pickled(sparse).dense.array[7] == 2
    assert len(pickle.dumps(sparse)) < 1000


@pytest.mark.parametrize("sample", ["tiny_transformer", "digits_cnn"])
def test_neither_steps_nor_pages_depend_on_the_values_of_ids(sample, monkeypatch):
    def run(seed):
        ids = random.Random(seed).sample(range(10**15, 2**53), 10_000)
        monkeypatch.setattr(model_module, "_node_ids", iter(ids))
        trace = passlens.optimize(f"sample:{sample}", "all")
        return record(trace), explorer_element(trace, budget=300)

    first, second = run(1), run(2)
    assert first[0] == second[0]
    assert hash(first[1]) == hash(second[1])  # Two long lines would take pytest minutes to compare.
