"""Checks each rewrite where it happens: what it removed runs against what it added."""
