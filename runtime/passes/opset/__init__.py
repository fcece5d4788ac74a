"""Changing the opset of a model."""
