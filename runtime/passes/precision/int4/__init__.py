"""Weights in 4 bits, in blocks that each have a scale and a zero point."""
