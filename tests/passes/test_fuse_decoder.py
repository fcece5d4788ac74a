"""A decoder layer with a cache, spelled out as exporters do, fuses and keeps its results."""

from functools import cache

import numpy as np
import pytest

import passlens
from passlens.runtime.formats.text import parse_model
from tests.oracle import assert_equivalent

ROTATE = """
    {x}a = Reshape({x}, apart)  {x}h = Transpose<perm = [0,2,1,3]>({x}a)
    {x}1, {x}2 = Split<axis = 3, num_outputs = 2>({x}h)  {x}n = Neg({x}2)
    {x}r = Concat<axis = 3>({x}n, {x}1)  {x}c = Mul({x}h, cos)  {x}s = Mul({x}r, sin)
    {x}t = Add({x}c, {x}s)"""
REPEAT = "{x}u = Unsqueeze({x}, two)  {x}e = Expand({x}u, twice)  {x}4 = Reshape({x}e, repeated)"
TYPES = {"float": np.float32, "float16": np.float16}


@cache
def layer(kind):
    """Four query heads of size 4 share two key heads."""
    model = parse_model(f"""
        <ir_version: 10, opset_import: ["" : 18]>
        g ({kind}[2,S,16] x, {kind}[2,2,P,4] past_k, {kind}[2,2,P,4] past_v, {kind}[2,1,1,T] mask)
          => ({kind}[2,S,16] y, {kind}[2,2,T,4] keys, {kind}[2,2,T,4] values)
        <int64[1] two = {{2}}, int64[5] twice = {{1,1,2,1,1}}, int64[4] repeated = {{2,4,-1,4}},
         int64[4] apart = {{0,0,-1,4}}, int64[3] joined = {{0,0,16}},
         int64[1] zero = {{0}}> {{
          q = Identity(x)  k, v = Split<axis = 2, num_outputs = 2>(x)
          first = Slice(x, zero, two, two)  one = Constant<value_ints = [1]>()
          half = Unsqueeze(first, one)  angles = Concat<axis = 3>(half, half)
          cos = Cos(angles)  sin = Sin(angles)
          {ROTATE.format(x="q")}  {ROTATE.format(x="k")}
          va = Reshape(v, apart)  vh = Transpose<perm = [0,2,1,3]>(va)
          keys = Concat<axis = 2>(past_k, kt)  values = Concat<axis = 2>(past_v, vh)
          {REPEAT.format(x="keys")}  {REPEAT.format(x="values")}
          across = Transpose<perm = [0,1,3,2]>(keys4)  s = MatMul(qt, across)  m = Add(s, mask)
          p = Softmax(m)  o = MatMul(p, values4)
          t = Transpose<perm = [0,2,1,3]>(o)  y = Reshape(t, joined)
        }}""")
    return model, passlens.optimize(model, "all").model


def inputs(kind, fill, new, past, hidden):
    """The first sample has its first `hidden` keys masked."""
    random, dtype = np.random.default_rng(0), TYPES[kind]
    shapes = {"x": (2, new, 16), "past_k": (2, 2, past, 4), "past_v": (2, 2, past, 4)}
    feeds = {name: random.normal(size=shape).astype(dtype) for name, shape in shapes.items()}
    feeds["mask"] = np.zeros((2, 1, 1, past + new), dtype)
    feeds["mask"][0, ..., :hidden] = np.finfo(dtype).min if fill == "lowest" else -np.inf
    return feeds


@pytest.mark.parametrize("kind", TYPES)
def test_the_heads_and_the_cache_are_absorbed(kind):
    fused = layer(kind)[1]
    counts = fused.op_counts()
    assert (counts["RotaryEmbedding"], counts["Attention"]) == (2, 1)
    assert not counts.keys() & {"Transpose", "Reshape", "MatMul", "Softmax", "Neg"}
    [attention] = (node for node in fused.graph.nodes if node.op == "Attention")
    assert attention.inputs[4:] == ("past_k", "past_v")
    assert attention.outputs == ("y", "keys", "values")


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("fill", ["lowest", "infinite"])
@pytest.mark.parametrize(
    ("new", "past", "hidden"), [(5, 0, 0), (1, 6, 0), (3, 4, 2), (3, 0, 3)], ids=str
)
def test_a_prompt_a_step_and_padding_up_to_whole_rows(kind, fill, new, past, hidden):
    assert_equivalent(*layer(kind), inputs(kind, fill, new, past, hidden))


def test_float16_rows_that_runtimes_round_differently_raise_no_alarm():
    feeds = [inputs("float16", "lowest", 3, 0, hidden) for hidden in (0, 3)]
    verdict = passlens.verify(*layer("float16"), inputs=feeds, only_given_inputs=True)
    assert verdict.status == "equal", verdict
