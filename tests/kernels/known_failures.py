"""The node cases that fail, by reason. Each is a strict expected failure."""

REASONS = {
    "The expected output is one random draw, and the standard fixes no generator.": [
        f"test_bernoulli{kind}{form}"
        for kind in ("", "_double", "_seed")
        for form in ("", "_expanded")
    ],
    "The expanded graph takes the logarithm of a sum that rounds to 1, so it gives 0 where the "
    "case expects a tiny value with no absolute tolerance. LogSoftmax itself passes.": [
        f"test_logsoftmax_small_log_probability_float{bits}_axis_{axis}_expanded{version}"
        for bits in (16, 32, 64)
        for axis in (0, 1, -1)
        for version in ("", "_ver18")
    ],
    "Two of 192 float16 results differ by two units in the last place. The expanded graph "
    "rounds to float16 after every node. Attention itself passes.": [
        "test_attention_4d_causal_fp16_expanded"
    ],
    "For windows that overhang the padding, the case divides by more elements than the window "
    "covers. The result here equals onnxruntime's.": [
        "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    ],
}

KNOWN_FAILURES = {name: reason for reason, names in REASONS.items() for name in names}
