"""int8: per-channel weights, with activations quantized statically or at each run."""
