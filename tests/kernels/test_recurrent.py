import numpy as np
import pytest

from tests.kernels.single_node import assert_agrees_with_onnxruntime, case, each, floats

STEPS, BATCH, FEATURES, HIDDEN = 5, 3, 2, 4


def recurrent(op, direction="forward", lengths=None, **attributes):
    sides, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * HIDDEN
    state = floats(sides, BATCH, HIDDEN)
    return case(
        *(op, 7, floats(STEPS, BATCH, FEATURES)),
        *(floats(sides, gates, FEATURES), floats(sides, gates, HIDDEN), floats(sides, 2 * gates)),
        *(lengths and np.int32(lengths), state),
        *([-state, floats(sides, 3 * HIDDEN)] if op == "LSTM" else []),
        direction=direction,
        hidden_size=HIDDEN,
        outputs=3 if op == "LSTM" else 2,
        **attributes,
    )


CASES = [
    *(
        recurrent(**a)
        for a in each(
            op=("RNN", "GRU", "LSTM"),
            direction=("forward", "reverse", "bidirectional"),
            lengths=(None, [5, 2, 1], [3, 0, 4]),
        )
    ),
    *(recurrent(op, clip=0.4) for op in ("RNN", "GRU", "LSTM")),
    recurrent("GRU", "bidirectional", linear_before_reset=1),
    recurrent("LSTM", input_forget=1),
    recurrent("RNN", "bidirectional", activations=["Relu", "Softsign"]),
    recurrent(
        "LSTM",
        activations=["HardSigmoid", "Tanh", "ScaledTanh"],
        activation_alpha=[0.3, 0.8],
        activation_beta=[0.4, 1.2],
    ),
]


@pytest.mark.parametrize("description", CASES)
def test_agrees_with_onnxruntime(description):
    assert_agrees_with_onnxruntime(description)
