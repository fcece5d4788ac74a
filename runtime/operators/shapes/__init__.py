"""Symbolic inference of types, shapes and the contents of shape tensors."""
