import itertools

import numpy as np
import pytest

import passlens
from passlens.runtime.execution.session import Session
from passlens.runtime.timing import greedy
from passlens.runtime.timing.workload import WorkloadChoice, make_workload, run_once_on
from tests.decoders import cached_decoder, grouped_decoder, merged_decoder, uncached_decoder

PROMPTS = np.array([[3, 41, 7, 19], [8, 8, 30, 2]])
HEARD = np.random.default_rng(0).normal(0, 0.3, (2, 3, 16)).astype("f")


def workload(model, given=None, dims=None, **choice):
    return make_workload([model], given or {}, dims or {}, WorkloadChoice(**choice), run_once_on())


def generated(model, given, provider="builtin"):
    work = workload(model, given, new_tokens=12)
    return greedy.generate(Session(model, provider), work.decoder, work.feeds[0], 12).tokens


def recomputed(model, extra):
    """Each token from a run of the whole sequence, on inputs that are written out here."""
    ids, session = PROMPTS, Session(model, "cpu")
    for _ in range(12):
        where = np.tile(np.arange(ids.shape[1]), (2, 1))
        [logits] = session.run(["y"], {"ids": ids, "where": where, **extra(ids)})
        ids = np.column_stack([ids, logits[:, -1].argmax(-1)])
    return ids[:, 4:]


def empty(*shape):
    return dict.fromkeys(("in1", "in2"), np.zeros(shape, "f"))


FIRST_STEPS = {
    uncached_decoder: lambda ids: {"seen": np.ones_like(ids)},
    cached_decoder: lambda ids: {"seen": np.ones_like(ids), **empty(2, 0, 16)},
    merged_decoder: lambda ids: {
        **FIRST_STEPS[cached_decoder](ids),
        "heard": HEARD,
        "past_encoder": HEARD[:, :1],
        "use_cache_branch": np.array([False]),
    },
    grouped_decoder: lambda ids: {
        **empty(2, 2, 0, 8),
        "last": np.full(2, ids.shape[1] - 1, np.int32),
        "total": np.array(ids.shape[1], np.int32),
    },
}


@pytest.mark.parametrize("provider", ["builtin", "cpu"])
@pytest.mark.parametrize("build", FIRST_STEPS)
def test_the_loop_agrees_with_onnxruntime_reading_the_whole_sequence(build, provider):
    given = {"ids": PROMPTS} | ({"heard": HEARD} if build is merged_decoder else {})
    expected = recomputed(build(), FIRST_STEPS[build])
    assert len(np.unique(expected)) > 4
    np.testing.assert_array_equal(generated(build(), given, provider), expected)


def test_padding_on_the_left_changes_nothing_and_on_the_right_is_refused():
    model, seen = cached_decoder(), np.array([[0, 0, 1, 1]])
    padded = generated(model, {"ids": PROMPTS[:1], "seen": seen})
    np.testing.assert_array_equal(padded, generated(model, {"ids": PROMPTS[:1, 2:]}))
    with pytest.raises(passlens.PasslensError, match="Pad on the left"):
        generated(model, {"ids": PROMPTS[:1], "seen": 1 - seen})


def test_a_step_after_a_given_prompt_has_its_real_cache():
    model = cached_decoder()
    step = workload(model, {"ids": PROMPTS.tolist()}, kind="decode")
    assert step.name == "One decoding step after 4 tokens, in a batch of 2"
    second = step.decoder.likeliest(run_once_on()(model, step.feeds[0]))
    np.testing.assert_array_equal(second, generated(model, {"ids": PROMPTS})[:, 1])


def test_lengths_follow_the_choice_the_sizes_given_and_the_table_of_positions():
    model = cached_decoder()
    [feeds] = workload(model, kind="decode", context=30).feeds
    assert (feeds["in1"].shape, feeds["where"].tolist()) == ((1, 30, 16), [[30]])
    assert feeds["seen"].tolist() == [[1] * 31]
    assert workload(model).name == "Reading a prompt of 39 tokens"
    assert workload(model, kind="generate").name == "Generating 16 tokens after 25"
    assert workload(model, dims={"s": 2, "p": 5}).name == "Reading 2 tokens after 5"


def test_a_model_that_takes_one_token_goes_on_from_a_made_up_cache():
    single = cached_decoder(new=1)
    assert workload(single, context=7).name == "One decoding step after 7 tokens"
    [feeds] = workload(single, context=7, new_tokens=12).feeds
    np.testing.assert_array_equal(generated(single, feeds), generated(cached_decoder(), feeds))
    assert workload(cached_decoder(new=4)).name == ""


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (cached_decoder, {"kind": "decode", "context": 40}, "no positions for 41 tokens"),
        (cached_decoder, {"kind": "decod"}, "decode"),
        (cached_decoder, {"context": 0}, "whole number from 1"),
        (cached_decoder, {"kind": "prompt", "new_tokens": 3}, 'Only the workload "generate"'),
        (cached_decoder, {"context": 3, "dims": {"p": 4}}, "already set"),
        (cached_decoder, {"context": 3, "given": {"ids": PROMPTS}}, "has 4 tokens"),
        (uncached_decoder, {"kind": "decode"}, "has no cache"),
        (lambda: passlens.load("sample:gemm_clip"), {"context": 3}, "are for decoders"),
    ],
)
def test_a_choice_that_cannot_be_met_says_why(build, arguments, message):
    with pytest.raises(passlens.PasslensError, match=message):
        workload(build(), **arguments)


def test_the_first_token_is_timed_apart_from_the_rest(monkeypatch):
    model = cached_decoder()
    work = workload(model, {"ids": PROMPTS}, new_tokens=3)
    clock = itertools.accumulate([100, 5, 0.25, 0.25])
    monkeypatch.setattr(greedy, "time", type("Clock", (), {"perf_counter": clock.__next__}))
    result = greedy.generate(Session(model), work.decoder, work.feeds[0], 3)
    assert (result.first_token, result.tokens_per_second) == (5, 8)


def test_a_benchmark_gives_exports_with_other_inputs_one_prompt():
    models = cached_decoder(), uncached_decoder(), grouped_decoder()
    result = passlens.benchmark(*models, context=5, new_tokens=8, seconds=0.01)
    assert repr(result).startswith("Generating 8 tokens after 5\n")
    assert "Model 2 generates the same tokens as Model 1." in repr(result)
    assert "Model 3 departs from Model 1 at token" in repr(result)
