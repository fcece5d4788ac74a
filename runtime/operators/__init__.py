"""What is known about each operator. Start at `registry`, which importing this package fills."""

from passlens.runtime.operators import families  # noqa: F401
from passlens.runtime.operators.shapes import (  # noqa: F401
    elements,
    products,
    reshape,
    rules,
    windows,
)
