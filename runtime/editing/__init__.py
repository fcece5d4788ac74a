"""Edits that users make, their history and recipes."""
