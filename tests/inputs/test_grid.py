import numpy as np
import pytest

from passlens import PasslensError
from passlens.runtime.graph.model import Value
from passlens.runtime.graph.type_text import to_type
from passlens.runtime.inputs.grid import from_grid


def typed(*cells):
    return from_grid(np.array([cells], object), (len(cells),), Value("w", to_type("float64", None)))


def test_numbers_are_taken_as_people_type_them():
    values = typed("1e-5", "0,5", " −2 ", "1.234", "1.234,5", "-inf")
    assert values.tolist() == [1e-5, 0.5, -2, 1.234, 1234.5, -np.inf]


@pytest.mark.parametrize(
    ("cell", "cause"), [("1,234", "1234 or 1.234"), ("1..2", "not a number"), ("", "empty")]
)
def test_any_other_cell_is_refused_with_its_place_and_the_cause(cell, cause):
    with pytest.raises(PasslensError, match=f"column 1 is .*{cause}"):
        typed("1", cell)
