"""Input tensors: generated, drawn from a chosen distribution, or read from files."""
