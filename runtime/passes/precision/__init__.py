"""Quantization: the stage that lowers precision, and measures what that costs."""
