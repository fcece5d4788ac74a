import numpy as np
import pytest

import passlens
from tests.kernels.single_node import f32, run
from tests.models import text_model

MANY = np.zeros(20_000, np.float32)
DRAWS = [
    ("RandomNormal", [], {"shape": [50]}),
    ("RandomUniform", [], {"shape": [50]}),
    ("RandomNormalLike", [MANY], {}),
    ("RandomUniformLike", [MANY], {}),
    ("Bernoulli", [MANY + 0.5], {}),
    ("Multinomial", [f32([[0, 0, 0]])], {"sample_size": 50}),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), DRAWS)
def test_only_a_seed_repeats_the_draws(op, inputs, attributes):
    def draw(**seed):
        return run(op, 15, *inputs, **attributes, **seed).tolist()

    assert draw() != draw()
    assert draw(seed=1.0) == draw(seed=1.0) != draw(seed=1.5)


def test_a_seeded_node_draws_anew_in_each_turn_and_alike_in_each_run():
    model = text_model("""g () => (float[2,8] y, float[8] z) <int64 turns = {2}> {
        y = Loop(turns, "")<body = turn (int64 i, bool c) => (bool d, float[8] drawn) {
            d = Identity(c)  drawn = RandomNormal<shape = [8], seed = 1.0>() }>
        z = RandomNormal<shape = [8], seed = 1.0>() }""")
    session = passlens.InferenceSession(model)
    (first, second), alone = (result.tolist() for result in session.run(None, {}))
    assert alone == first != second
    assert session.run(None, {})[0].tolist() == [first, second]


def test_normal_has_its_mean_and_scale():
    y = run("RandomNormalLike", 7, MANY, mean=3.0, scale=2.0, seed=0.0)
    assert y.dtype == np.float32
    assert (y.mean(), y.std()) == pytest.approx((3, 2), abs=0.05)


def test_uniform_fills_its_range():
    y = run("RandomUniform", 7, shape=[20_000], low=-1.0, high=3.0, dtype=11, seed=0.0)
    assert y.dtype == np.float64
    assert (y.min(), y.mean(), y.max()) == pytest.approx((-1, 1, 3), abs=0.05)


def test_bernoulli_is_one_with_the_given_chance():
    y = run("Bernoulli", 15, MANY[:, None] + f32([0, 0.2, 1]), seed=0.0)
    assert y.mean(0) == pytest.approx([0, 0.2, 1], abs=0.01)


def test_multinomial_takes_logarithms_of_chances():
    y = run("Multinomial", 7, f32([[0, -np.inf, np.log(3)]]), sample_size=20_000, seed=0.0)
    assert np.bincount(y[0]) / y.size == pytest.approx([0.25, 0, 0.75], abs=0.01)


def test_dropout_in_training_scales_what_it_keeps():
    y, mask = run("Dropout", 13, MANY + 3, f32(0.25), True, seed=0, outputs=2)
    assert mask.mean() == pytest.approx(0.75, abs=0.01)
    np.testing.assert_array_equal(y, 4 * mask)
