import random
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from passlens.runtime.formats.reading import load
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.regression.canonical import Labeller, same_form
from passlens.runtime.regression.canonical_diff import diff_forms
from passlens.runtime.regression.fingerprint import fingerprint_of, same_constant
from passlens.runtime.regression.line_text import escape, unescape
from passlens.sample_models import SAMPLES
from tests.disguise import renamed_inside
from tests.models import twins_model

EVERY_LINE = Path(__file__).with_name("formats") / "every_line.onnxtxt"
TRAPS = sorted((Path(__file__).parents[1] / "traps").glob("*.onnxtxt"))


def form(model):
    return Labeller(model).form(model)


@pytest.mark.parametrize(
    "source", [EVERY_LINE, "sample:tiny_transformer", *TRAPS], ids=lambda s: Path(s).stem
)
def test_names_and_the_order_of_nodes_do_not_show(source):
    model = load(source)
    assert form(renamed_inside(model, 1)) == form(model)


def test_the_order_of_dead_nodes_does_not_show():
    weights = {f"w{n}": Tensor.of(np.full(20, n, "f")) for n in range(6)}
    nodes = [Node("Mul", ("x", name), (f"m{name}",)) for name in weights]
    nodes += [Node("Relu", (f"m{name}",), (f"r{name}",)) for name in weights]
    model = Model(Graph("g", tuple(nodes), (Value("x"),), (Value("x"),), weights), {"": 18}, 8)
    assert all(same_form(form(model), form(renamed_inside(model, seed))) for seed in range(5))


def test_the_order_of_dead_twins_does_not_show():
    for seed in range(200):
        model = twins_model(random.Random(seed), 25)
        assert same_form(form(model), form(renamed_inside(model, seed))), seed


def sized(*dims):
    declared = Value("x", TensorType(1, dims))
    return form(Model(Graph("g", (), (declared,), (declared,)), {"": 18}, 8))


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (["a,b"], ["a", "b"], "float32[a,b] -> float32[a,b]"),
        (["3"], [3], "float32[3] -> float32[3]"),
        (["?"], [None], "float32[?] -> float32[?]"),
        (["<n> 模", 2], ["<n> 模", 3], "float32[<n> 模,2] -> float32[<n> 模,3]"),
        (["unk__5", "unk__5"], ["unk__5", "unk__6"], "float32[unk__0,unk__1]"),
    ],
)
def test_a_dimension_may_have_any_name(old, new, said):
    assert not same_form(sized(*old), sized(*new))
    assert said in diff_forms(sized(*old), sized(*new)).descriptions[0]


def test_the_numbers_in_made_up_dimension_names_do_not_show():
    assert sized("unk__12", "unk__7") == sized("unk__3", "unk__40")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("slope = 0.25", "slope = 0.2500001", "slope: 0.25 -> 0.2500001"),
        ("Mul (first, scale)", "Mul (capped, scale)", "input 0 comes from Clip"),
        ("Add (sum, scaled)", "Add (scaled, sum)", "comes from"),
        ('second, "", cap', "second, cap", "input 2"),
        ("float {6}", "float {6.001}", "6.0 -> 6.001"),
        ("0.3, 0.4", "0.4, 0.3", "float32[10], has other values"),
        ("-1e30", "-2e30", "has other values"),
        ("15360, 15361", "15360, 15362", "float16[9], has other values"),
        ("9, 8, 7", "9, 8, 8", "int64[10], has other values"),
        ("scale = {2}", "scale = {3}", 'default of input "scale"'),
        ("Neg (first)", "Neg (capped)", "Neg"),
        ("Neg (first)", "Abs (first)", "Neg nodes: 1 -> 0"),
        ("y = LeakyRelu", "y = Elu", "Expected LeakyRelu"),
        ('(float[n,10] "x:0"', '(float[1,10] "x:0"', 'Input "x:0"'),
        ("order", "sorted", '"order" is now called "sorted"'),
        ('["" : 18, "local"', '["" : 19, "local"', "Opset: 18 -> 19"),
        ("trips = {2}", "trips = {2}, int64 spare = {1}", "Initializers: 5 -> 6"),
    ],
)
def test_a_change_shows_and_is_described(old, new, said):
    text = EVERY_LINE.read_text("utf-8")
    assert old in text
    expected, actual = form(load(text.encode())), form(load(text.replace(old, new).encode()))
    assert not same_form(expected, actual)
    assert said in "\n".join(diff_forms(expected, actual).descriptions)


def test_an_attribute_at_its_default_is_the_same_as_none():
    def gemm(attributes):
        return form(
            load(
                SAMPLES["gemm_clip"]
                .path.read_text("utf-8")
                .replace("<alpha = 2.0>", attributes)
                .encode()
            )
        )

    assert same_form(gemm(""), gemm("<alpha = 1.0>"))
    assert not same_form(gemm(""), gemm("<alpha = 2.0>"))


def same(one, other):
    return same_constant(*(fingerprint_of(Tensor.of(values)) for values in (one, other)))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 8, 9, 1000, 100_000])
def test_the_last_bit_of_every_value_may_differ(dtype, size):
    rng = np.random.default_rng(size)
    for scale in (1e-3, 1, 100):
        values = (scale * rng.normal(size=size)).astype(dtype)
        for towards in (np.full(size, np.inf), rng.choice([-np.inf, np.inf], size), 2.0 * values):
            assert same(values, np.nextafter(values, np.asarray(towards).astype(dtype)))
        assert not same(values, (values * 1.05).astype(dtype))


@pytest.mark.parametrize("size", [4, 1000, 1_000_000])
def test_one_changed_weight_shows(size):
    values = np.random.default_rng(0).normal(0, 0.05, size).astype(np.float32)
    for place, value in [(0, values[0] + 1e-3), (-1, values[-1] - 1e-3), (2, np.nan), (2, np.inf)]:
        changed = values.copy()
        changed[place] = value
        assert not same(values, changed)
        assert same(changed, np.nextafter(changed, changed * 2))
    assert not same(values, np.roll(values, 1))
    assert not same(values.reshape(2, -1), values.reshape(-1, 2).T)


def test_any_name_becomes_one_plain_word():
    name = 'a b\n"(%x)", $&{}[]=@#\\x41\x1b😀é'
    assert unescape(escape(name)) == name
    assert not set(escape(name)) & set(' \n"(%),$&{}[]=@#\x1b😀é')


def test_a_long_chain_needs_no_recursion():
    nodes = tuple(Node("Relu", (f"v{n}",), (f"v{n + 1}",)) for n in range(5000))
    for output in ("v5000", "v0"):
        graph = Graph("g", nodes, (Value("v0"),), (Value(output),))
        assert len(form(Model(graph, {"": 18}, 8)).order) == 5003
