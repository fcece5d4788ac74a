"""What is known about each operator. Start at `registry`, which importing this package fills."""

# ruff: noqa: F401

from passlens.runtime.operators import checks, families, microsoft
from passlens.runtime.operators.shapes import elements, products, reshape, rules, windows
