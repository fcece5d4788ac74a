"""Weights and values in float16, wherever that is safe."""
