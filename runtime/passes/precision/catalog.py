"""The precisions that there are."""

from __future__ import annotations

from passlens.runtime.passes.precision.float16.plan import FLOAT16
from passlens.runtime.passes.precision.int4.plan import INT4
from passlens.runtime.passes.precision.int8.plan import INT8
from passlens.runtime.passes.precision.scheme import Scheme

SCHEMES: dict[str, Scheme] = {
    "float16": FLOAT16,
    "int8": INT8,
    "int4": INT4,
}
