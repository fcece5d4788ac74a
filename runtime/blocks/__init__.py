"""Repeated blocks, such as the layers of a transformer, found by structure alone."""
