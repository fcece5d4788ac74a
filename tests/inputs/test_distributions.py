from dataclasses import replace

import numpy as np
import pytest

from passlens.runtime.errors import PasslensError
from passlens.runtime.formats.reading import load
from passlens.runtime.inputs.distributions import (
    KINDS,
    Generator,
    default_generator,
    generate,
)

SUM, TRANSFORMER = load("sample:three_input_sum"), load("sample:tiny_transformer")
A, B, _ = SUM.graph.inputs
IDS = TRANSFORMER.graph.inputs[0]


@pytest.mark.parametrize(
    ("kind", "mean", "deviation"),
    [("normal", 0, 1), ("uniform", 0.5, 12**-0.5), ("zeros", 0, 0), ("ones", 1, 0)],
)
def test_distributions(kind, mean, deviation):
    values = generate(default_generator(SUM, A, kind), A, {"batch": 20_000})
    assert (values.shape, values.dtype) == ((20_000, 1), np.float32)
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.03)


def test_a_range_counts_and_starts_over():
    assert generate(Generator("range", 1), A, {"batch": 4}).ravel().tolist() == [1, 2, 3, 4]
    assert generate(Generator("range", 1, 3), A, {"batch": 4}).ravel().tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize("kind", KINDS)
def test_token_ids_stay_inside_their_table(kind):
    ids = generate(default_generator(TRANSFORMER, IDS, kind), IDS, {"batch": 50, "sequence": 99})
    assert ids.dtype == np.int64
    assert (ids.min(), ids.max()) == {"zeros": (0, 0), "ones": (1, 1)}.get(kind, (0, 99))


def test_values_follow_from_the_seed_and_the_input():
    normal, dims = default_generator(SUM, A, "normal"), {"batch": 5}
    first = generate(normal, A, dims)
    assert (first == generate(normal, A, dims)).all()
    assert (first != generate(normal, B, dims)).all()
    assert (first != generate(replace(normal, seed=1), A, dims)).all()


@pytest.mark.parametrize(
    ("generator", "size", "message"),
    [
        (Generator("uniform", 3, 3), 1, "must be above"),
        (Generator("range", 0.5), 1, "whole numbers"),
        (Generator("ones"), 10**12, "PASSLENS_MAX_TENSOR_MB"),
    ],
)
def test_refusals(generator, size, message):
    with pytest.raises(PasslensError, match=message):
        generate(generator, IDS, {"batch": size})
