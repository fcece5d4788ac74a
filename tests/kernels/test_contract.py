"""What the planner takes on trust from the registry."""

import numpy as np
import onnx
import pytest

from passlens.runtime.kernels.registry import find_kernel
from passlens.runtime.operators.schema import NEWEST_OPSET
from tests.kernels.single_node import floats

SCHEMAS = [
    schema
    for schema in onnx.defs.get_all_schemas_with_history()
    if not schema.deprecated and schema.domain == ""
    if schema.since_version >= 7
    or onnx.defs.get_schema(schema.name, 7).since_version == schema.since_version
]


def test_every_version_of_every_standard_operator_runs_and_takes_all_its_attributes():
    lacking = []
    for schema in SCHEMAS:
        kernel = find_kernel("", schema.name, max(schema.since_version, 7))
        if kernel is None and not (schema.has_function or schema.has_context_dependent_function):
            lacking.append((schema.name, schema.since_version))
        elif kernel and (names := schema.attributes.keys() - kernel.keywords.keys()):
            lacking.append((schema.name, schema.since_version, names))
    assert lacking == []


def test_the_defaults_of_kernels_are_the_standards():
    differing = set()
    for schema in SCHEMAS:
        kernel = find_kernel("", schema.name, max(schema.since_version, 7))
        for name, attribute in schema.attributes.items() if kernel else ():
            ours = kernel.keywords[name].default
            if attribute.default_value.type and ours is not None:
                stored = onnx.helper.make_attribute(name, ours, attr_type=attribute.type.value)
                if stored != attribute.default_value:
                    differing.add((schema.name, name))
    assert differing == {("GridSample", "mode")}  # "bilinear" became "linear".


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div"])
@pytest.mark.parametrize("other", [(), (50,), (3, 2, 50)])
def test_working_in_place_gives_the_same_result(op, other):
    function, a, b = find_kernel("", op, NEWEST_OPSET).function, floats(2, 50), floats(*other)
    spare = a.copy()
    result = function(spare, b, overwrite=True)
    np.testing.assert_array_equal(result, function(a, b))
    assert (result is spare) == (result.shape == a.shape)
