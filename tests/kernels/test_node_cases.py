"""The standard's own test cases, each at its own tolerance."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import passlens
from docs import generate_operators
from passlens.runtime.checking.seeding import with_seeds
from passlens.runtime.execution.session import Session
from passlens.runtime.kernels.compiled import catalog  # noqa: F401  Registers them.
from passlens.runtime.kernels.compiled.registry import COMPILED
from passlens.runtime.kernels.registry import find_kernel
from tests.kernels.known_failures import KNOWN_FAILURES

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # The cases overflow and divide by zero on purpose.
    CASES = {case.name: case for case in load_model_tests(kind="node")}


def as_value(value):
    if isinstance(value, list):
        return [as_value(element) for element in value]
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    if value is None:
        return None
    array = np.array(value)
    array.flags.writeable = False  # So a kernel that writes to an input fails.
    return array.astype(object) if array.dtype.kind == "U" else array


def assert_matches(actual, expected, case):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        for got, want in zip(actual, expected, strict=True):
            assert_matches(got, want, case)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" in expected.dtype.name:
            # onnx's runner allows bfloat16 two units in the last place, as it has only 8 bits.
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(
                actual.astype(float), expected.astype(float), rtol, case.atol
            )
        else:
            assert actual.tolist() == expected.tolist()


def marks(name):
    return [pytest.mark.xfail(reason=KNOWN_FAILURES[name])] if name in KNOWN_FAILURES else []


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks(name)) for name in CASES])
def test_node_case(name):
    check_case(CASES[name], "numpy")


def has_compiled_kernel(case):
    """Spelled-out cases are left out: they repeat a few operators a great many times."""
    opsets = {opset.domain: opset.version for opset in case.model.opset_import}
    kernels = (find_kernel(n.domain, n.op_type, opsets[n.domain]) for n in case.model.graph.node)
    return "expanded" not in case.name and any(k and k.function in COMPILED for k in kernels)


@pytest.mark.parametrize(
    "name", [n for n in CASES if n not in KNOWN_FAILURES and has_compiled_kernel(CASES[n])]
)
def test_node_case_on_compiled_kernels(name, best_kernels):
    check_case(CASES[name], best_kernels)


def check_case(case, kernels):
    # With seeds, a case that draws at random cannot pass by luck on one run in a hundred.
    session = Session(with_seeds(passlens.load(case.model), {}), options={"kernels": kernels})
    names = [value.name for value in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        feeds = dict(zip(names, map(as_value, inputs), strict=False))
        assert_matches(session.run(None, feeds), as_value(list(outputs)), case)


def test_kernels_that_claim_fresh_results_share_no_memory_with_their_inputs():
    checked = 0
    for case in CASES.values():
        if len(case.model.graph.node) != 1 or case.name in KNOWN_FAILURES:
            continue
        model = passlens.load(case.model)
        (node,), names = model.graph.nodes, [value.name for value in model.graph.inputs]
        kernel = find_kernel(node.domain, node.op_type, opset := model.opsets[node.domain])
        if kernel and kernel.fresh and not model.graph.initializers:
            feeds = dict(zip(names, as_value(list(case.data_sets[0][0])), strict=False))
            with np.errstate(all="ignore"):
                results = kernel.bind(node, opset)(*map(feeds.get, node.inputs))
            for result in results if isinstance(results, tuple) else [results]:
                # The inputs are read-only, and so is any view of them.
                assert not isinstance(result, np.ndarray) or result.flags.writeable, case.name
            checked += 1
    assert checked > 500


def test_the_known_failures_are_few_and_exist():
    assert KNOWN_FAILURES.keys() <= CASES.keys()
    assert len(KNOWN_FAILURES) <= 0.05 * len(CASES)


def test_the_operators_page_is_current():
    page = generate_operators.PAGE.read_text(encoding="utf-8")
    assert page == generate_operators.render(), "Run python -m docs.generate_operators."
