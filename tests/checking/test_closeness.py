import numpy as np
import pytest

from passlens.runtime.checking.closeness import compare_values


@pytest.mark.parametrize(
    ("expected", "actual", "equal"),
    [
        ([100, 1], [100.001, 1], True),
        ([100, 1], [100, 1.1], False),
        ([np.inf, 1], [np.inf, 1], True),
        ([np.inf, 1], [-np.inf, 1], False),
        ([np.inf, 1], [1, 1], False),
        ([1, 1], [np.nan, 1], False),
        ([np.finfo(np.float32).min, 1], [np.finfo(np.float32).min, 2], False),
    ],
)
def test_closeness(expected, actual, equal):
    assert compare_values(np.float32(expected), np.float32(actual)).equal is equal


def test_integers_shapes_and_types_must_be_exact():
    assert not compare_values(np.array([2**60]), np.array([2**60 + 1])).equal
    assert not compare_values(np.zeros(2), np.zeros((1, 2))).equal
    assert not compare_values(np.zeros(2), np.zeros(2, np.float32)).equal
