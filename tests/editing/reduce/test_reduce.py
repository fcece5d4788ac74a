import numpy as np
import onnx
import pytest

import passlens
from passlens.runtime.editing.reduce.verification import (
    reduce_miscompile,
    reduce_provider_difference,
)
from passlens.runtime.passes.blame import verify_trace
from passlens.runtime.passes.manager import run_pipeline
from passlens.runtime.passes.pipeline import Pipeline
from passlens.runtime.passes.user_rules import load_rules
from tests.app.wrong_rule import WRONG_RULE
from tests.models import text_model
from tests.oracle import open_onnxruntime


def reads(reader, producer):
    def test(model):
        made = {name for n in model.graph.walk() if n.op == producer for name in n.outputs}
        return any(n.op == reader and not made.isdisjoint(n.inputs) for n in model.graph.walk())

    return test


def has(*ops):
    return lambda model: set(ops) <= set(model.op_counts())


def ops(model):
    return [node.op for node in model.graph.walk()]


def shapes(model):
    return [value.type.shape for value in model.graph.inputs]


def test_a_transformer_is_cut_to_two_nodes_in_few_runs_of_valid_models():
    tried = []

    def test(model):
        tried.append(model.to_proto())
        return reads("Erf", "Div")(model)

    small = passlens.reduce("sample:tiny_transformer", test)
    assert (ops(small), shapes(small)) == (["Div", "Erf"], [(1, 1, 1)])
    assert len(tried) < 35
    assert len({proto.SerializeToString() for proto in tried}) == len(tried)
    for proto in tried:
        onnx.checker.check_model(proto, full_check=True)
        open_onnxruntime(passlens.load(proto))


def test_nodes_between_two_that_must_stay_connected_are_bypassed():
    def test(model):
        tainted = set()
        for node in model.graph.nodes:
            if node.op == "Conv" or not tainted.isdisjoint(node.inputs):
                tainted.update(node.outputs)
        return any(n.op == "Softmax" and n.outputs[0] in tainted for n in model.graph.nodes)

    small = passlens.reduce("sample:digits_cnn", test)
    assert ops(small) == ["Conv", "Softmax"]
    assert len(small.to_proto().SerializeToString()) < 1000


def test_a_size_that_the_failure_needs_stays_free():
    model = text_model("g (float[n,6] x) => (float[n,6] y) { a = Abs(x) b = Neg(a) y = Exp(b) }")
    small = passlens.reduce(model, lambda m: has("Neg")(m) and shapes(m)[0][0] == "n")
    assert (ops(small), shapes(small)) == (["Neg"], [("n", 1)])


def test_a_weight_that_the_failure_needs_is_narrowed_down_and_the_others_go():
    weights = np.zeros((40, 30), np.float32)
    weights[37, 3] = np.inf
    model = text_model(
        "g (float[2,40] x) => (float[2,30] y) <float[1] w = {0}, float[1] b = {0}>"
        "{ p = MatMul(x, w) y = Add(p, b) }"
    ).to_proto()
    del model.graph.initializer[:]
    for name, array in {"w": weights, "b": np.ones((2, 30), np.float32)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))

    def test(model):
        return any(np.isinf(t.array).any() for t in model.graph.initializers.values())

    small = passlens.reduce(model, lambda m: has("MatMul")(m) and test(m))
    assert [t.array.tolist() for t in small.graph.initializers.values()] == [[[np.inf]]]


def test_shapes_and_indices_shrink_with_their_tensors():
    model = text_model(
        "g (float[50,12] table, int64[5] ids) => (float[5,3,4] y) <int64[3] to = {5, 3, -1}>"
        "{ rows = Gather(table, ids) y = Reshape(rows, to) }"
    )
    small = passlens.reduce(model, reads("Reshape", "Gather"), inputs={"ids": np.arange(45, 50)})
    assert shapes(small) == [(1, 1), (1,)]


CONTROL = """g (float[3] x, bool c) => (float[3] y) {
    a = Abs(x)
    y = If(c) <
        then_branch = t () => (float[3] u) { p = Sin(a) q = Cos(p) r = Tanh(q) u = Neg(r) },
        else_branch = e () => (float[3] v) { v = Exp(a) }>
}"""


def test_a_failure_inside_a_branch_leaves_it_or_thins_it_out():
    assert ops(passlens.reduce(text_model(CONTROL), has("Cos"))) == ["Cos"]
    thinned = passlens.reduce(text_model(CONTROL), has("If", "Cos"))
    assert sorted(ops(thinned)) == ["Cos", "Exp", "If", "Neg"]


FUNCTIONS = """g (float[3] secret_x) => (float[3] y) { a = other.secret(secret_x) y = Neg(a) }
<domain: "other", opset_import: ["" : 18]>
secret (secret_p) => (r) { q = Sin(secret_p) r = Cos(q) }"""


def test_functions_are_opened_or_else_renamed():
    opened = passlens.reduce(text_model(FUNCTIONS), lambda m: "Cos" in str(m.to_proto()))
    assert (ops(opened), opened.functions) == (["Cos"], ())
    kept = passlens.reduce(text_model(FUNCTIONS), lambda m: m.functions, anonymize=True)
    assert len(kept.functions) == 1
    assert b"secret" not in kept.to_proto().SerializeToString()
    onnx.checker.check_model(kept.to_proto(), full_check=True)


def test_a_model_that_cannot_run_is_cut_by_its_types():
    model = text_model(
        "g (float[4] x) => (float[4] y) <float[4] b>"
        "{ a = Abs(x) b = other.Mystery(a) c = Neg(b) y = Exp(c) }"
    )
    assert ops(passlens.reduce(model, has("Mystery"))) == ["other.Mystery"]
    assert ops(passlens.reduce(model, has("Neg"))) == ["Neg"]


SECRET = """secret_graph (float[secret_n,3] secret_x) => (float[secret_n,3] secret_y)
<float[3] secret_w = {1.25, 2.5, 3.75}> { [secret_node] secret_y = Mul(secret_x, secret_w) }"""


def weight_of(model):
    return next((t.array.tolist() for t in model.graph.initializers.values()), [])


def test_anonymizing_leaves_no_name_and_no_weight():
    proto = text_model(SECRET).to_proto()
    proto.doc_string = proto.graph.node[0].doc_string = proto.producer_name = "secret"
    proto.graph.initializer[0].doc_string = "secret"
    proto.metadata_props.add(key="secret", value="secret")

    def test(model):
        return len(weight_of(model)) == 3 and isinstance(shapes(model)[0][0], str)

    small = passlens.reduce(proto, test, anonymize=True)
    assert test(small)
    assert b"secret" not in small.to_proto().SerializeToString()
    assert {1.25, 2.5, 3.75}.isdisjoint(weight_of(small))


def test_what_the_failure_needs_is_not_replaced_and_that_is_said():
    with pytest.warns(UserWarning, match='needs the original values of "v'):
        small = passlens.reduce(
            text_model(SECRET), lambda m: weight_of(m) == [1.25, 2.5, 3.75], anonymize=True
        )
    assert weight_of(small) == [1.25, 2.5, 3.75]
    with pytest.warns(UserWarning, match="needs the original names"):
        passlens.reduce(text_model(SECRET), lambda m: m.graph.nodes[0].name, anonymize=True)


def test_an_interruption_returns_the_best_so_far():
    failing = []

    def test(model):
        if failing and len(ops(failing[-1])) < len(ops(failing[0])):
            raise KeyboardInterrupt
        failing.extend([model] * has("Relu")(model))
        return has("Relu")(model)

    with pytest.warns(UserWarning, match="Interrupted.*not replaced"):
        assert passlens.reduce("sample:digits_cnn", test, anonymize=True) is failing[-1]


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        (has("Erf"), {}, "does not fail on this model"),
        (has("Relu"), {"pattern": "x"}, "are for a command"),
        (3, {}, "a command or a function"),
        ("true", {}, "does not fail on this model"),
        ("false", {"pattern": "boom"}, 'does not print "boom"'),
        ("false", {"timeout": 0}, "positive number"),
        ("no-such-program {input}", {}, "no program"),
    ],
)
def test_refusals(test, options, message):
    with pytest.raises(passlens.PasslensError, match=message):
        passlens.reduce("sample:digits_cnn", test, **options)


def test_a_failed_verification_is_reduced_with_inputs_that_show_it(tmp_path):
    (tmp_path / "wrong.py").write_text(WRONG_RULE)
    pipeline = Pipeline("none", rules=(*load_rules(tmp_path / "wrong.py"),))
    model = passlens.load("sample:digits_cnn")
    case = reduce_miscompile(model, pipeline, verify_trace(run_pipeline(model, pipeline)))
    assert ops(case.model) == ["Relu"]
    ((value,),) = (array.ravel() for array in case.feeds.values())
    assert value < 0


def test_a_difference_between_providers_is_reduced_to_its_node():
    # onnxruntime copies the input where the scales leave its shape as it is.
    model = text_model(
        "g (float[1,1,4,4] x) => (float[1,1,4,4] y) <float[4] scales = {1, 1, 1.2, 1.2}>"
        '{ a = Tanh(x) b = Resize<mode = "linear">(a, "", scales) y = Neg(b) }'
    )
    verdict = passlens.compare_providers(model, "builtin", "cpu").results
    case = reduce_provider_difference(model, ("builtin", None), ("cpu", None), verdict)
    assert ops(case.model) == ["Resize"]
    assert passlens.compare_providers(
        case.model, "builtin", "cpu", inputs=case.feeds
    ).results.refuses
