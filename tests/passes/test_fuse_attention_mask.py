"""A fused Attention gives what the spelled-out one did, also for rows that are wholly masked."""

import numpy as np
import pytest

import passlens
from passlens.runtime.formats.text import parse_model
from tests.oracle import assert_equivalent

LOWEST = np.finfo(np.float32).min
GUARD = "n = IsNaN(p)  w = Where(n, zero, p)"
KEEP = np.array([[1, 1, 0, 0], [0, 0, 0, 0], [1, 1, 1, 1]]).reshape(3, 1, 1, 4)


def fuse(mask_type, masking, mask, *, guarded=False, fill=LOWEST, heads=(2,)):
    lead = ",".join(map(str, ("B", *heads)))
    model = parse_model(f"""
        <ir_version: 11, opset_import: ["" : 23]>
        g (float[{lead},S,3] q, float[{lead},3,T] k, float[{lead},T,3] v, {mask_type} m)
          => (float[{lead},S,3] y)
          <float zero = {{0}}, float one = {{1}}, float fill = {{{fill}}}> {{
          s = MatMul(q, k)  {masking}  p = Softmax(t)  {GUARD * guarded}
          y = MatMul({"w" if guarded else "p"}, v)
        }}""")
    fused = passlens.optimize(model).model
    assert fused.op_counts()["Attention"] == 1
    random = np.random.default_rng(0)
    sizes = {"q": (2, 3), "k": (3, 4), "v": (4, 3)}
    feeds = {n: random.normal(size=(3, *heads, *s)).astype(np.float32) for n, s in sizes.items()}
    assert_equivalent(model, fused, {**feeds, "m": mask})
    return fused


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("fill", [LOWEST, -np.inf, -1e9])
class TestWhollyMaskedRows:
    def test_a_mask_that_is_fed(self, fill, guarded):
        mask = np.where(KEEP, 0, fill).astype(np.float32)
        fuse("float[B,1,1,T]", "t = Add(s, m)", mask, guarded=guarded)

    def test_a_mask_that_is_chosen(self, fill, guarded):
        masking = "a = Where(m, zero, fill)  t = Add(a, s)"
        fuse("bool[B,1,1,T]", masking, KEEP == 1, guarded=guarded, fill=fill)

    def test_scores_that_are_filled(self, fill, guarded):
        fuse("bool[B,1,1,T]", "t = Where(m, s, fill)", KEEP == 1, guarded=guarded, fill=fill)
        fuse("bool[B,1,1,T]", "t = Where(m, fill, s)", KEEP == 0, guarded=guarded, fill=fill)


FROM_FLAGS = "c = Cast<to = 1>(m)  d = Sub(one, c)  a = Mul(d, fill)  t = Add(s, a)"


def test_a_mask_that_cannot_be_infinite_needs_no_search_of_its_rows():
    assert "ReduceMax" not in fuse("bool[B,1,1,T]", FROM_FLAGS, KEEP == 1).op_counts()
    assert "ReduceMax" not in fuse("int64[B,1,1,T]", FROM_FLAGS, KEEP, fill=-1e4).op_counts()


def test_a_mask_of_integers_may_hold_more_than_0_and_1():
    mask = np.array([[0, 0, -1, -1], [-1, -1, -1, -1], [1, 2, 1, 0]]).reshape(KEEP.shape)
    fuse("int64[B,1,1,T]", FROM_FLAGS, mask)


@pytest.mark.parametrize("fill", [LOWEST, -np.inf])
@pytest.mark.parametrize("first", ["u = Add(s, a)", "u = Where(m, s, fill)"])
@pytest.mark.parametrize("second", ["t = Add(b, u)", "t = Where(late, fill, u)"])
def test_two_masks_in_a_row(first, second, fill):
    late = "late = Constant<value = bool[1,4] {1,0,1,0}>()"
    masking = f"{late}  a = Where(m, zero, fill)  b = Where(late, fill, zero)  {first}  {second}"
    fuse("bool[B,1,1,T]", masking, KEEP == 1, fill=fill)


@pytest.mark.parametrize("shape", [(), ("T",), ("S", 1), ("S", "T"), (2, 1, "T"), ("B", 1, "S", 1)])
def test_every_way_of_broadcasting(shape):
    sizes = [{"B": 3, "S": 2, "T": 4}.get(size, size) for size in shape]
    mask = np.random.default_rng(1).normal(size=sizes).astype(np.float32)
    fuse(f"float[{','.join(map(str, shape))}]".removesuffix("[]"), "t = Add(s, m)", mask)


def test_without_a_head_axis_the_mask_still_follows_the_batch():
    mask = np.where(KEEP[:, 0], 0, LOWEST).astype(np.float32)
    fuse("float[B,1,T]", "t = Add(s, m)", mask, heads=())


def test_a_mask_of_zeros_is_dropped():
    masking = "h = Shape(m)  a = ConstantOfShape(h)  t = Add(s, a)"
    fused = fuse("int64[B,1,1,T]", masking, KEEP)
    assert len(fused.graph.nodes[-1].inputs) == 3
    assert not fused.op_counts().keys() & {"ConstantOfShape", "Add", "Softmax"}
