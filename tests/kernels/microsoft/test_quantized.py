import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from passlens.runtime.execution.session import Session
from tests.kernels.microsoft.judging import assert_agrees, case, i32, model_of, normal, run, steps
from tests.kernels.single_node import each, f32, i64


def scales(*shape, dtype=np.float32):
    return np.asarray(np.abs(normal(9, *shape)) / 50 + 0.003, dtype)


def n_bits(bits, block_size, accuracy_level, zeros, width=80, dtype=np.float32, groups=None):
    blocks = -(-width // block_size)
    zero_points = {
        "none": None,
        "packed": steps(2, 5, -(-blocks * bits // 8)),
        "float": normal(2, 5, blocks, dtype=dtype) + 2,
    }[zeros]
    return case(
        "MatMulNBits",
        *(normal(0, 2, 3, width, dtype=dtype), steps(1, 5, blocks, block_size * bits // 8)),
        *(scales(5, blocks, dtype=dtype), zero_points, groups, normal(3, 5, dtype=dtype)),
        K=width,
        N=5,
        bits=bits,
        block_size=block_size,
        accuracy_level=accuracy_level,
    )


INDICES = i64([[0, -1], [2, 9]])
BLOCKS = [
    *(
        n_bits(**choice)
        for choice in each(
            bits=(2, 4, 8),
            block_size=(16, 32, 128),
            accuracy_level=(0, 4),
            zeros=("none", "packed"),
        )
    ),
    *(n_bits(4, 32, level, "float") for level in (0, 4)),
    *(n_bits(4, 32, level, "packed", dtype=np.float16) for level in (1, 2, 4)),
    n_bits(4, 16, 4, "none", 64, groups=i32(np.arange(64) % 4)),
    *(
        case("GatherBlockQuantized", steps(0, 4, 6 * bits), INDICES, scales(4, 3), zeros, **more)
        for bits in (2, 4, 8)
        for zeros in (None, steps(1, 4, -(-3 * bits // 8)))
        for more in [{"bits": bits, "block_size": 16}]
    ),
]


def per_type(dtype):
    x, other = steps(0, 2, 4, 5, 5, dtype=dtype), steps(1, 4, 1, 5, dtype=dtype)
    a, b = (x, f32(0.0313), dtype(7)), (other, f32(0.0171), dtype(100))
    y = f32(0.0571), dtype(20)
    left, right = steps(2, 3, 8, dtype=dtype), steps(3, 8, 4, dtype=dtype) // 2
    product = left, f32(0.0213), dtype(3), right, scales(4), np.full(4, 2, dtype)
    return [
        *(case(op, *a, *b, *y) for op in ("QLinearAdd", "QLinearMul")),
        case("QLinearWhere", normal(0, 5) > 0, *a, *b, *y),
        case("QLinearConcat", *y, *a, x[:, :2], *b[1:], axis=-3),
        case("QLinearSigmoid", *a, f32(1 / 256), dtype(0)),
        case("QLinearLeakyRelu", *a, *y, alpha=0.2),
        *(case("QLinearSoftmax", *a, f32(1 / 256), dtype(0), axis=2, opset=n) for n in (11, 13)),
        case("QLinearSoftmax", *a, f32(0.0071), dtype(5), opset=13),
        *(case("QLinearGlobalAveragePool", *a, *y, channels_last=last) for last in (0, 1)),
        *(
            case("QLinearAveragePool", *a, *y, kernel_shape=[3, 2], strides=[2, 2], **more)
            for more in (
                *each(channels_last=(0, 1), count_include_pad=(0, 1), pads=([1, 0, 1, 1],)),
                *each(ceil_mode=(1,), count_include_pad=(0, 1)),
                {"auto_pad": "SAME_UPPER"},
            )
        ),
        case("QGemm", *product, i32([900, -5, 0, 70]), *y, alpha=0.5),
        case("QGemm", left.T, *product[1:3], right.T, *product[4:], transA=1, transB=1),
        case("DynamicQuantizeMatMul", normal(0, 2, 3, 8), *product[3:], normal(1, 4)),
        case("DynamicQuantizeMatMul", normal(0, 3, 8), right, f32(0.02)),
        case(
            "MatMulIntegerToFloat",
            *(
                steps(2, 2, 3, 8),
                right,
                f32(0.02),
                scales(4),
                np.uint8(9),
                product[5],
                normal(1, 4),
            ),
        ),
        case(
            "QEmbedLayerNormalization",
            *(i32([[1, 4, 0]]), i32([[0, 1, 1]]), *steps(4, 3, 5, 8, dtype=dtype)),
            *(
                *steps(5, 2, 8, dtype=dtype),
                i32([[1, 1, 0]]),
                *scales(5),
                *steps(6, 5, dtype=dtype),
            ),
            outputs=2,
        ),
        *(
            case(
                "DynamicQuantizeLSTM",
                *(normal(0, 4, 2, 3), steps(1, 2, 3, 20, dtype=dtype) // 2),
                *(steps(2, 2, 5, 20, dtype=dtype) // 2, normal(3, 2, 40), None, normal(4, 2, 2, 5)),
                *(None, None, *(scales(*shape) / 4, np.zeros(shape, dtype)) * 2),
                direction="bidirectional",
                hidden_size=5,
                outputs=3,
            )
            for shape in ((2,), (2, 20))
        ),
    ]


CONVERSIONS = [
    *(
        description
        for dtype in (np.int8, np.uint16, np.int16)
        for scale, zero in ((f32(0.001), dtype(3)), (scales(3), steps(1, 3, dtype=dtype)))
        for description in (
            case("QuantizeLinear", normal(0, 2, 3), scale, zero),
            case("DequantizeLinear", steps(0, 3, 2, dtype=dtype), scale, zero, axis=0),
        )
    ),
    case("QuantizeLinear", normal(0, 2, 3), f32(0.01)),
]


@pytest.mark.parametrize(
    "description", [*BLOCKS, *per_type(np.uint8), *per_type(np.int8), *CONVERSIONS]
)
def test_quantized_operators_agree_with_onnxruntime(description):
    assert_agrees(description)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("axes", each(gather_axis=(0, 1), quantize_axis=(0, -1)))
def test_four_bit_tables_are_gathered_along_any_axis(dtype, axes):
    shape = [20, 20]
    shape[axes["quantize_axis"]] = 2
    data, zeros = ((steps(0, *sizes) % 8).astype(dtype) for sizes in ((20, 20), shape))
    inputs = data, i64([[17, -20, 3]]), scales(*shape), zeros
    assert_agrees(("GatherBlockQuantized", inputs, {"block_size": 16, **axes}))


def test_an_omitted_zero_point_is_zero():
    """onnxruntime cannot judge this form: it refuses the model, or aborts."""
    x, scale, zero = steps(0, 9, dtype=np.int8), f32(0.03), np.int8(0)
    given = run("QLinearAdd", x, scale, zero, x[::-1], scale, zero, scale, zero)
    omitted = run("QLinearAdd", x, scale, None, x[::-1], scale, None, scale)
    np.testing.assert_array_equal(omitted, given, strict=True)


def test_packed_weights_never_become_floats_all_at_once():
    inputs = normal(0, 1, 1024), steps(1, 4096, 32, 16), scales(4096, 32)
    model, feeds = model_of("MatMulNBits", *inputs, K=1024, N=4096, block_size=32)
    session = Session(model)
    tracemalloc.start()
    session.run(None, feeds)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    as_floats = 4 * 1024 * 4096
    assert peak < as_floats / 3
    assert kept < as_floats / 100
