import numpy as np
import pytest

from passlens.runtime.checking.comparer import Policy, compare


def compare_values(expected, actual):
    return compare(expected, actual, Policy())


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
def test_floats_may_differ_by_a_share_of_the_largest(expected, actual, equal):
    assert compare_values(np.float32(expected), np.float32(actual)).equal is equal


def test_integers_shapes_and_types_must_be_exact():
    assert not compare_values(np.array([2**60]), np.array([2**60 + 1])).equal
    assert not compare_values(np.zeros(2), np.zeros((1, 2))).equal
    assert not compare_values(np.zeros(2), np.zeros(2, np.float32)).equal


@pytest.mark.parametrize(
    ("actual", "kind", "place"),
    [
        (np.float32([[1, 2]]), None, ()),
        (np.float32([[1, 3]]), "values", (0, 1)),
        (np.float32([[np.nan, 3]]), "not finite", (0, 0)),
        (np.float32([1, 2]), "shape", ()),
        (np.float64([[1, 2]]), "type", ()),
        ([np.float32([[1, 2]])], "structure", ()),
    ],
)
def test_a_failure_has_a_kind_and_a_place(actual, kind, place):
    difference = compare_values(np.float32([[1, 2]]), actual)
    assert (difference.kind, difference.place) == (kind, place)


def test_the_policy_decides_what_is_allowed_but_not_what_is_measured():
    expected, actual = np.float32([30, 40]), np.float32([30.5, 40])
    strict, lenient = (compare(expected, actual, Policy(least)) for least in (0, 0.02))
    assert (strict.equal, lenient.equal) == (False, True)
    assert strict.max_error == lenient.max_error == 0.5
    assert strict.sqnr == lenient.sqnr == pytest.approx(40)
    assert not compare(np.array([1000]), np.array([1001]), Policy(0.02)).equal


def test_what_underflows_may_be_zero():
    assert compare_values(np.float32([1.7e-44, 1]), np.float32([0, 1])).equal
    assert not compare_values(np.float32([1e-30, 1]), np.float32([0, 1])).equal
    assert compare_values(np.float16([1.2e-7]), np.float16([6e-8])).equal
    assert not compare_values(np.float16([1e-5]), np.float16([0])).equal
