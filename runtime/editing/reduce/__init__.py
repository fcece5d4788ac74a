"""Test-case reduction: the smallest model on which something still fails."""
