"""Changing the sizes that a model takes, such as freeing its batch."""
