"""Mathematical functions of one tensor."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from passlens.runtime.kernels.registry import Array, kernel

_UFUNCS: dict[str, tuple[int, np.ufunc]] = {
    "Abs": (6, np.absolute),
    "Acos": (7, np.arccos),
    "Acosh": (9, np.arccosh),
    "Asin": (7, np.arcsin),
    "Asinh": (9, np.arcsinh),
    "Atan": (7, np.arctan),
    "Atanh": (9, np.arctanh),
    "BitwiseNot": (18, np.invert),
    "Ceil": (6, np.ceil),
    "Cos": (7, np.cos),
    "Cosh": (9, np.cosh),
    "Exp": (6, np.exp),
    "Expm1": (29, np.expm1),
    "Floor": (6, np.floor),
    "Log": (6, np.log),
    "Log1p": (29, np.log1p),
    "Neg": (6, np.negative),
    "Not": (1, np.logical_not),
    "Reciprocal": (6, np.reciprocal),
    "Round": (11, np.rint),
    "Sign": (9, np.sign),
    "Sin": (7, np.sin),
    "Sinh": (9, np.sinh),
    "Sqrt": (6, np.sqrt),
    "Tan": (7, np.tan),
    "Tanh": (6, np.tanh),
}


def _elementwise(ufunc: np.ufunc) -> Callable[..., Array]:
    def apply(x: Array, *, overwrite: bool = False) -> Array:
        return np.asarray(ufunc(x, out=x if overwrite and x.ndim else None))

    return apply


for _op_type, (_since, _ufunc) in _UFUNCS.items():
    kernel(_op_type, since=_since, fresh=True)(_elementwise(_ufunc))
