import numpy as np
import pytest

from tests.kernels.microsoft.judging import assert_agrees, case, i32, normal
from tests.kernels.single_node import each

X, SKIP, GAMMA, BETA, BIAS = normal(0, 2, 3, 8), normal(1, 2, 3, 8), *normal(2, 3, 8)
IDS, SEGMENTS, MASK = i32([[1, 4, 0], [2, 2, 3]]), i32([[0, 1, 1]] * 2), i32([[1, 1, 1], [1, 0, 0]])
TABLES = normal(3, 5, 8), normal(4, 4, 8), normal(5, 2, 8)
IMAGE, FILTERS = normal(6, 1, 4, 5, 5), normal(7, 6, 2, 3, 3)

PRODUCTS = [
    case("Gelu", X),
    case("BiasGelu", X, BIAS),
    case("FastGelu", X),
    case("FastGelu", X, BIAS),
    case("QuickGelu", X),
    case("QuickGelu", X, alpha=1.0),
    *(
        case("FusedMatMul", normal(0, 3, 3, 3, 3), normal(1, 3, 3, 3, 3), alpha=0.5, **flags)
        for flags in each(transA=(0, 1), transB=(0, 1), transBatchA=(0, 1), transBatchB=(0, 1))
    ),
    case("FusedMatMul", normal(0, 4, 2, 3), normal(1, 2, 4, 5), transA=1, transBatchA=1),
    case("FusedMatMul", GAMMA, X, transA=1, transB=1),
    case("FusedMatMul", X, GAMMA, transB=1, alpha=2.0),
    case("FusedMatMul", GAMMA, BETA, alpha=2.0),
    case("TransposeMatMul", X, SKIP[0], transB=1),
    *(
        case(
            "FusedGemm",
            *(X[0], SKIP[0], BIAS[:3]),
            transB=1,
            alpha=0.5,
            beta=2.0,
            activation=name,
            **{f"activation_{key}": value for key, value in parameters.items()},
        )
        for name, parameters in {
            **{name: {} for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")},
            **{name: {"alpha": 0.3} for name in ("Elu", "LeakyRelu", "ThresholdedRelu")},
            "HardSigmoid": {"alpha": 0.3, "beta": 0.4},
            "Selu": {"alpha": 1.2, "gamma": 0.7},
        }.items()
    ),
    *(
        case("FusedConv", IMAGE, FILTERS, BIAS[:6], *residual, group=2, pads=[1, 0, 1, 0], **more)
        for residual in ((), (normal(8, 1, 6, 5, 3),))
        for more in (
            *each(activation=("Relu", "Tanh", "Sigmoid")),
            {"activation": "LeakyRelu", "activation_params": [0.2]},
            *each(activation=("Clip", "HardSigmoid"), activation_params=([0.1, 0.6],)),
        )
    ),
]

NORMALIZATIONS = [
    *(
        case(op, X.astype(dtype), skip.astype(dtype), *(v.astype(dtype) for v in more), outputs=n)
        for op, vectors in (
            ("SkipLayerNormalization", (GAMMA, BETA, BIAS)),
            ("SkipSimplifiedLayerNormalization", (GAMMA, BIAS)),
        )
        for dtype in (np.float32, np.float16)
        for skip, more, n in ((SKIP, vectors, 4), (SKIP[:1], [GAMMA], 1), (SKIP[0], vectors, 1))
    ),
    case(".LayerNormalization", X, GAMMA, BETA, outputs=3),
    case(".LayerNormalization", X, SKIP[0], axis=1, epsilon=0.1, epsion=0.5),
    case(".SimplifiedLayerNormalization", X, GAMMA, outputs=2),
    case(".SimplifiedLayerNormalization", X, SKIP[0], axis=1, epsilon=0.1),
    case(".SimplifiedLayerNormalization", X.astype(np.float16), GAMMA.astype(np.float16)),
    case("EmbedLayerNormalization", IDS, SEGMENTS, *TABLES, GAMMA, BETA, MASK, outputs=3),
    case("EmbedLayerNormalization", IDS, None, *TABLES[:2], None, GAMMA, BETA, outputs=2),
    *(
        case("EmbedLayerNormalization", IDS, SEGMENTS, *TABLES, GAMMA, BETA, MASK, at, outputs=2)
        for at in (i32([[3, 1, 0]]), i32([[3, 1, 0], [2, 2, 1]]))
    ),
]


@pytest.mark.parametrize("description", [*PRODUCTS, *NORMALIZATIONS])
def test_fused_operators_agree_with_onnxruntime(description):
    assert_agrees(description)
