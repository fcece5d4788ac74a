import numpy as np
import pytest

from passlens import PasslensError
from tests.kernels.microsoft.judging import assert_agrees, case, i32, normal, run, steps
from tests.kernels.single_node import each, f32, i64

X, W, BIAS, PAST = normal(0, 2, 3, 8), normal(1, 8, 24) / 2, normal(2, 24), normal(3, 2, 2, 2, 2, 4)
K, V = normal(4, 2, 5, 8), normal(5, 2, 5, 12)
CACHE = normal(6, 2, 2, 2, 4), normal(7, 2, 2, 2, 4)


def masks(keys):
    """None; ends; ends and starts; the long form; of keys; of queries and keys; all hidden."""
    by_query = (normal(8, 2, 3, keys) > -0.5).astype(np.int32)
    by_query[..., 0] = 1
    ends = [keys, 2]
    vectors = [ends, [*ends, 1, 0], [*ends, 0, 3, 6, 0, keys, 2 * keys]]
    return [None, *map(i32, vectors), by_query[:, 0], by_query]


ATTENTION = [
    *(
        case("Attention", X, W, BIAS, mask, num_heads=2, unidirectional=causal)
        for mask in [*masks(3), i32([[1], [0]])]
        for causal in (0, 1)
    ),
    *(
        case("Attention", X, W, BIAS, mask, PAST, num_heads=2, unidirectional=causal, outputs=2)
        for mask in masks(5)
        for causal in (0, 1)
    ),
    case("Attention", X, W, BIAS, i32([3, 0]), num_heads=2, mask_filter_value=-2.0, scale=0.3),
    case("Attention", X, W, BIAS, None, None, normal(9, 1, 2, 3, 3), num_heads=2),
    case("Attention", X, W, BIAS, num_heads=2, qkv_hidden_sizes=[6, 6, 12]),
    *(
        case(
            "QAttention",
            *(steps(0, 2, 3, 8), steps(1, 8, 24, dtype=np.int8) // 2, BIAS, f32(0.01), scale),
            *(i32([5, 4]), np.uint8(120), np.zeros(scale.shape, np.int8), PAST),
            num_heads=2,
            unidirectional=1,
            outputs=2,
        )
        for scale in (f32(0.01), np.abs(BIAS) / 100)
    ),
    *(
        case("MultiHeadAttention", X, K[:, :n], V[:, :n], normal(9, 28), mask, num_heads=2, **more)
        for n, more in ((5, {}), (3, {"unidirectional": 1}))
        for mask in masks(n)
        if mask is None or mask.shape != (4,)
    ),
    *(
        case(
            "MultiHeadAttention",
            *(X[:, :n], K[:, :n], K[:, -n:], None, None, normal(9, 2, 1, n, 2 + n), *CACHE),
            num_heads=2,
            unidirectional=1,
            outputs=3,
        )
        for n in (1, 3)
    ),
    case("MultiHeadAttention", X, K, V, None, i32([5, 2]), num_heads=2, scale=0.7),
    case("MultiHeadAttention", X, K, -K, None, None, None, *CACHE, num_heads=2, outputs=3),
    case("MultiHeadAttention", X[:, :1], K, V, num_heads=2, unidirectional=1),
    case("MultiHeadAttention", X, *CACHE, num_heads=2),
    case("MultiHeadAttention", X, *CACHE, BIAS, num_heads=2),
]

COS, SIN = np.cos(normal(0, 12, 8)), np.sin(normal(0, 12, 8))
ROTARY = [
    case("RotaryEmbedding", x, positions, COS[:, :half], SIN[:, :half], interleaved=woven, **more)
    for x in (normal(1, 2, 3, 32), normal(1, 2, 2, 3, 16))
    for positions in (i64([4]), i64([[0, 5, 2], [7, 7, 1]]))
    for woven in (0, 1)
    for half, more in ((8, {}), (2, {"rotary_embedding_dim": 4, "num_heads": 2}))
]


def grouped(new, held, ends, *more, packed=False, total=None, dtype=np.float32, **attributes):
    """`new` tokens in each row, a past of length `held`, and each row's length afterwards."""
    rows = len(ends)
    qkv = normal(1, rows, new, 128, dtype=dtype)
    parts = (qkv, None, None) if packed else np.split(qkv, [64, 96], 2)
    past = [None if held is None else normal(n, rows, 2, held, 16, dtype=dtype) for n in (2, 3)]
    lengths = i32(ends) - 1, i32(total or max(ends))
    heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
    return case("GroupQueryAttention", *parts, *past, *lengths, *more, **heads, **attributes)


STEPS = [(4, None, [4, 4]), (4, 0, [4, 2]), (1, 5, [6, 6]), (1, 5, [6, 3]), (3, 4, [7])]
GROUPED = [
    *(
        grouped(*step, COS, SIN, do_rotary=1, **more)
        for step in STEPS
        for more in each(packed=(False, True), rotary_interleaved=(0, 1))
    ),
    *(
        grouped(*step, **more)
        for step in STEPS
        for more in (
            {"local_window_size": 2},
            {"softcap": 1.5, "scale": 0.4},
            {"smooth_softmax": 1},
            {"causal": 0},
            {"dtype": np.float16},
        )
    ),
    grouped(1, 9, [6, 3]),
    grouped(4, 9, [4, 4]),
    grouped(4, 0, [4, 4], COS, SIN, i64([[3, 1, 1, 2], [5, 6, 7, 8]]), do_rotary=1),
    grouped(1, 5, [6, 6], COS, SIN, i64([[9], [2]]), do_rotary=1),
    grouped(3, 4, [7], None, None, None, normal(4, 1, 4, 3, 7), normal(5, 4), softcap=2.0),
    grouped(1, 5, [6, 3], None, None, None, normal(4, 2, 1, 1, 6)),
]


@pytest.mark.parametrize("description", [*ATTENTION, *ROTARY, *GROUPED])
def test_attention_agrees_with_onnxruntime(description):
    assert_agrees(description)


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        (case("Attention", X, W, BIAS, num_heads=2, do_rotary=1), "support its do_rotary"),
        (case("Attention", X, W, BIAS, i32([1, 2, 3]), num_heads=2), r"mask of \[3\] does not fit"),
        (case("MultiHeadAttention", normal(0, 1, 2, 2, 3, 4), num_heads=2), "packed keys"),
        (
            case("RotaryEmbedding", normal(0, 1, 2, 16), i64([11]), COS, SIN),
            "outside its cos_cache",
        ),
        (case("MultiHeadAttention", X, K, V, num_heads=2, unidirectional=1), "one new key for"),
        (grouped(1, 2, [6, 6]), "does not fit 1 new tokens, a past of 2"),
        (grouped(1, 5, [6, 6], sliding_window_cache=1), "support its sliding_window_cache"),
        (grouped(1, 5, [6, 6], k_quant_type="PER_TENSOR"), "support its k_quant_type"),
    ],
)
def test_what_is_not_supported_is_refused(description, cause):
    ((op, inputs, attributes),) = description.values
    with pytest.raises(PasslensError, match=cause):
        run(op, *inputs, **attributes)
