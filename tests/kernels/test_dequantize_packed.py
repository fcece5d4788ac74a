"""The node cases cover four formats. These blocks follow the layouts in the specification."""

import numpy as np
import pytest

from passlens import PasslensError
from tests.kernels.single_node import run

TWO, HALF = np.float16(2).tobytes(), np.float16(0.5).tobytes()


def byte(value, count=1):
    return bytes([value] * count)


@pytest.mark.parametrize(
    ("name", "block", "runs"),
    [
        ("q1_0", TWO + byte(0x0F, 16), [(2, 4), (-2, 4)] * 16),
        ("q2_0", TWO + byte(0b11110000, 16), [(-2, 2), (4, 2)] * 16),
        ("q4_1", TWO + HALF + byte(0x31, 16), [(2.5, 16), (6.5, 16)]),
        ("q5_0", TWO + byte(255) + byte(0, 3) + byte(0x31, 16), [(2, 8), (-30, 8), (-26, 16)]),
        ("q8_0", TWO + byte(255, 32), [(-2, 32)]),
        ("q2_k", byte(0x13, 16) + byte(2, 64) + TWO + HALF, [(11.5, 32), (-0.5, 96)] * 2),
        (
            "q4_k",
            TWO + HALF + byte(0x41, 4) + byte(2, 4) + byte(0x41, 4) + byte(0x31, 128),
            [(1, 32), (5, 32)] * 2 + [(32, 32), (100, 32)] * 2,
        ),
        (
            "q6_k",
            byte(0x21, 128) + byte(2, 64) + byte(255, 16) + TWO,
            [(-2, 32), (62, 32), (60, 64)] * 2,
        ),
        ("tq2_0", byte(2, 64) + TWO, [(2, 32), (-2, 96)] * 2),
        (
            "nvfp4",
            bytes([0x38, 0x40, 0x7F, 0]) + byte(0xA1, 32),
            [(0.5, 8), (-1, 8), (1, 8), (-2, 8), (0, 32)],
        ),
    ],
)
def test_a_block_decodes(name, block, runs):
    expected = [value for value, count in runs for _ in range(count)]
    x = np.frombuffer(block * 2, np.uint8)
    y = run("DequantizePacked", 29, x, format=f"gguf:{name}", shape=[2, len(expected)])
    assert y.tolist() == [expected] * 2


@pytest.mark.parametrize(
    ("name", "cause"), [("q4_0", "does not fit 17 bytes"), ("iq1_s", "not one of")]
)
def test_what_cannot_be_decoded_is_refused(name, cause):
    with pytest.raises(PasslensError, match=cause):
        run("DequantizePacked", 29, np.zeros(17, np.uint8), format=f"gguf:{name}", shape=[32])
