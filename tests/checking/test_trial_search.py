from dataclasses import replace

import numpy as np
import pytest

import passlens
from passlens.runtime.checking import trial_search
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.trial_search import make_trials
from passlens.runtime.checking.trials import Trial
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.inputs.work import work_of
from tests.models import text_model

ML = ["ai.onnx.ml"]


def feeds_tried(model, **settings):
    session = passlens.InferenceSession(model)
    trials = make_trials(model, CheckSettings(**settings), lambda f: Trial(f, session.run(None, f)))
    return [trial.feeds for trial in trials]


def statuses(a, b):
    return [passlens.verify(*pair).status for pair in ((a, b), (b, a), (a, a))]


def test_the_ties_of_round_are_tried():
    text = "g (float[N] x) => (float[N] y) <float half = {{0.5}}> {{ {} }}"
    a, b = (text_model(text.format(t)) for t in ("y = Round(x)", "s = Add(x, half)  y = Floor(s)"))
    assert passlens.verify(a, b).status == "different"


@pytest.mark.parametrize(
    ("inputs", "right", "wrong"),
    [
        ("float x", "y = Relu(x)", "y = Abs(x)"),
        ("float[2] x", "y = Identity(x)", "k = Constant<value_float = 50.0>()  y = Min(x, k)"),
        ("float[2] x", "y = Greater(x, half)", "y = GreaterOrEqual(x, half)"),
        ("float[2] x", "y = IsInf(x)", "y = IsInf<detect_negative = 0>(x)"),
        ("float[side,side] x", "y = Shape<end = 1>(x)", "y = Shape<start = 1>(x)"),
        ("float[n] a, float[n] b", "y = Shape(a)", "y = Shape(b)"),
        ("int32[2] x", "y = Identity(x)", "y = Abs(x)"),
        ("uint8[3] x", "y = Cast<to = 1>(x)", "s = Cast<to = 3>(x)  y = Cast<to = 1>(s)"),
        ("bool a, bool b, bool c", "t = Xor(a, b)  y = And(t, c)", "t = Or(a, b)  y = And(t, c)"),
    ],
)
def test_faults_that_need_particular_values_or_sizes(inputs, right, wrong):
    head = f"g ({inputs}) => (float[] y) <float half = {{0.5}}>"
    a, b = (text_model(f"{head} {{ {body} }}") for body in (right, wrong))
    assert passlens.verify(a, b).status == "different"


def with_table(model, values):
    graph = replace(model.graph, initializers={**model.graph.initializers, "t": Tensor.of(values)})
    return replace(model, graph=graph)


BY_ID = "g (int64[n] ids) => (float[] y) { y = Gather(t, ids) }"
BY_POSITION = """g (float[1,length] x) => (float[] y) <int64 zero = {0}, int64 one = {1}> {
    n = Size(x)  at = Range(zero, n, one)  y = Gather(t, at) }"""


@pytest.mark.parametrize("budget", [trial_search.BUDGET, 0])
@pytest.mark.parametrize(("text", "row"), [(BY_ID, 31_007), (BY_POSITION, 39_999)])
def test_one_changed_row_of_a_large_table_is_found_whatever_the_budget(
    text, row, budget, monkeypatch
):
    monkeypatch.setattr(trial_search, "BUDGET", budget)
    table = np.arange(40_000, dtype=np.float32)
    model = with_table(text_model(text), table)
    changed = with_table(model, np.where(table == row, 0, table))
    assert passlens.verify(model, changed).status == "different"


def test_categories_come_from_each_columns_encoder():
    model = text_model(
        """g (string[n,2] words, int64[n] codes) => (float[] a, float[] b, float[] c)
        <int64 zero = {0}, int64 one = {1}> {
        left = Gather<axis = 1>(words, zero)  right = Gather<axis = 1>(words, one)
        a = ai.onnx.ml.OneHotEncoder<cats_strings = ["north", "south"], zeros = 0>(left)
        b = ai.onnx.ml.OneHotEncoder<cats_strings = ["red"], zeros = 0>(right)
        c = ai.onnx.ml.OneHotEncoder<cats_int64s = [1990, 2020], zeros = 0>(codes) }""",
        domains=ML,
    )
    tried = feeds_tried(model)
    assert {tuple(row) for f in tried for row in f["words"]} == {("north", "red"), ("south", "red")}
    assert {code for feeds in tried for code in feeds["codes"]} == {1990, 2020}


def test_a_float_mask_is_known_by_its_use():
    model = text_model("""g (float[b,s] x, float[b,s] m) => (float[] y)
        <float one = {1}, float low = {-10000}> {
        i = Sub(one, m)  k = Mul(i, low)  y = Add(x, k) }""")
    assert {value for feeds in feeds_tried(model) for value in feeds["m"].flat} == {0, 1}


def test_a_value_that_sets_a_size_stays_small():
    model = text_model("""g (float[2] x, float[1] stretch) => (float[] y) {
        up = Ceil(stretch)  count = Cast<to = 7>(up)  y = Tile(x, count) }""")
    tried = feeds_tried(model)
    assert all(0 < feeds["stretch"][0] <= 1 for feeds in tried)
    assert max(abs(feeds["x"]).max() for feeds in tried) > 20


def test_values_on_which_the_original_overflows_are_not_held_against_a_rewrite():
    head = "g (float[n] x) => (float[n] y) <float one = {1}>"
    spelled = text_model(f"{head} {{ e = Exp(x)  s = Add(e, one)  y = Log(s) }}")
    assert passlens.verify(spelled, text_model(f"{head} {{ y = Softplus(x) }}"))


def test_small_values_reach_a_product_that_long_inputs_take_out_of_range():
    head = "g (float[n] x) => (float[1] y) { p = ReduceProd(x)"
    right, wrong = (f"{head} y = {last}(p) }}" for last in ("Identity", "Shrink<lambd = 1e-5>"))
    assert passlens.verify(text_model(right), text_model(wrong)).status == "different"


def test_trials_repeat_and_keep_to_the_budget(monkeypatch):
    model = text_model("g (float[n,length] x) => (float[] y) { y = Softmax(x) }")
    first, again = feeds_tried(model), feeds_tried(model)
    assert all(np.array_equal(a["x"], b["x"]) for a, b in zip(first, again, strict=True))
    assert {feeds["x"].shape for feeds in first} >= {(1, 1), (3, 9), (1, 512), (257, 5)}
    monkeypatch.setattr(trial_search, "BUDGET", 6 * work_of(model).seconds({"n": 1, "length": 5}))
    assert 3 <= len(feeds_tried(model)) <= 6


OPTIONAL = "g (float[n] x, optional(float[2]) bias) => (float[n] y) { y = Neg(x) }"


def test_the_users_sizes_are_added_or_stand_alone():
    model = text_model(OPTIONAL)
    assert {1, 77} <= {len(feeds["x"]) for feeds in feeds_tried(model, dims={"n": 77})}
    alone = feeds_tried(model, dims={"n": 77}, inputs=[{"bias": None}], only_given_inputs=True)
    assert len(alone) > 3
    assert {(len(feeds["x"]), feeds["bias"]) for feeds in alone} == {(77, None)}


def test_the_users_values_stand_alone():
    a, b = (
        text_model(f"g (float[n] x) => (float[n] y) {{ y = {op}(x) }}") for op in ("Relu", "Abs")
    )
    own = {"x": np.float32([1, 2])}
    assert passlens.verify(a, b, inputs=own).status == "different"
    verdict = passlens.verify(a, b, inputs=own, only_given_inputs=True)
    assert (verdict.status, verdict.trials) == ("equal", 1)
    with pytest.raises(passlens.PasslensError, match="give some inputs or sizes"):
        passlens.verify(a, b, only_given_inputs=True)
    with pytest.raises(passlens.PasslensError, match='no symbolic dimension "m"'):
        passlens.verify(a, b, dims={"m": 3})
