"""The ai.onnx.ml operators that prepare features and label results. A map is a dict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.narrow import like
from passlens.runtime.kernels.registry import Array, kernel

ML = "ai.onnx.ml"


def labels_of(strings: Sequence[str], numbers: Sequence[int]) -> Array:
    """The one of two alternative attributes that is given."""
    if bool(strings) == bool(numbers):
        raise ValueError("it needs either a list of strings or a list of integers")
    return np.array(strings, object) if strings else np.array(numbers, np.int64)


@kernel("ArrayFeatureExtractor", domain=ML)
def extract_features(x: Array, indices: Array) -> Array:
    check_allocation((*x.shape[:-1], indices.size), x.dtype)
    return np.atleast_2d(x).take(indices.reshape(-1), -1)


@kernel("Binarizer", domain=ML)
def binarize(x: Array, *, threshold: float = 0.0) -> Array:
    return like(x > threshold, x)


@kernel("Scaler", domain=ML)
def scale_features(
    x: Array, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)
) -> Array:
    return np.asarray((x - np.array(offset, np.float32)) * np.array(scale, np.float32), np.float32)


@kernel("Normalizer", domain=ML)
def normalize_rows(x: Array, *, norm: str = "MAX") -> Array:
    check_choice("norm", norm, ("MAX", "L1", "L2"))
    rows = x.astype(np.float32)
    if norm == "MAX":
        divisor = rows.max(-1, keepdims=True)
    else:
        divisor = np.linalg.norm(rows, int(norm[1]), -1, keepdims=True)
    return like(rows / np.where(divisor == 0, 1, divisor), rows)


@kernel("Imputer", domain=ML)
def impute(
    x: Array,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Array:
    if bool(imputed_value_floats) == bool(imputed_value_int64s):
        raise ValueError("it needs either floats or integers to impute")
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64
    missing = np.isnan(x) if np.isnan(replaced) else x == replaced
    return np.where(missing, like(imputed_value_floats or imputed_value_int64s, x), x)


@kernel("OneHotEncoder", domain=ML)
def encode_one_hot(
    x: Array, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Array:
    categories = labels_of(cats_strings, cats_int64s)
    check_allocation((*x.shape, len(categories)), np.float32)
    hot = like(x, categories)[..., None] == categories
    if not zeros and not hot.any(-1).all():
        raise ValueError("a value is in none of the categories")
    return np.asarray(hot, np.float32)


def _look_up(x: Array, keys: Sequence[Any], values: Array, default: Any) -> Array:
    if len(keys) != len(values):
        raise ValueError(f"it has {len(keys)} keys and {len(values)} values")
    # NaN is a key like any other, but equals nothing, so None stands in for it.
    table = {key if key == key else None: at for at, key in enumerate(keys)}
    found = [table.get(key if key == key else None, -1) for key in x.reshape(-1).tolist()]
    return np.append(values, like(default, values))[found].reshape(x.shape)


@kernel("CategoryMapper", domain=ML)
def map_categories(
    x: Array,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Array:
    if x.dtype == object:
        return _look_up(x, cats_strings, np.array(cats_int64s, np.int64), default_int64)
    return _look_up(x, cats_int64s, np.array(cats_strings, object), default_string)


@kernel("LabelEncoder", domain=ML)
def encode_classes(
    x: Array,
    *,
    classes_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Array:
    return map_categories(
        x,
        cats_int64s=range(len(classes_strings)),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


@kernel("LabelEncoder", since=2, domain=ML)
def encode_labels(
    x: Array,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    keys_floats: Sequence[float] = (),
    keys_int64s: Sequence[int] = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Array | None = None,
    values_floats: Sequence[float] = (),
    values_int64s: Sequence[int] = (),
    values_strings: Sequence[str] = (),
    values_tensor: Array | None = None,
) -> Array:
    keys = keys_floats or keys_int64s or keys_strings
    if values_tensor is not None:
        values = values_tensor
    elif values_floats:
        values = np.array(values_floats, np.float32)
    else:
        values = labels_of(values_strings, values_int64s)
    default = {"f": default_float, "O": default_string}.get(values.dtype.kind, default_int64)
    return _look_up(
        x,
        keys if keys_tensor is None else keys_tensor.tolist(),
        values,
        default if default_tensor is None else default_tensor.item(),
    )


@kernel("FeatureVectorizer", domain=ML)
def join_features(*tensors: Array, inputdimensions: Sequence[int]) -> Array:
    """Each input is cut, or padded with zeros, to its declared width."""
    rows = [np.atleast_2d(tensor) for tensor in tensors]
    check_allocation(shape := (len(rows[0]), sum(inputdimensions)), np.float32)
    result, start = np.zeros(shape, np.float32), 0
    for features, width in zip(rows, inputdimensions, strict=True):
        kept = features.reshape(len(features), -1)[:, :width]
        result[:, start : start + kept.shape[1]] = kept
        start += width
    return result


@kernel("ZipMap", domain=ML)
def zip_map(
    x: Array, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> list[Mapping[Any, float]]:
    labels = labels_of(classlabels_strings, classlabels_int64s).tolist()
    if x.shape[-1] != len(labels):
        raise ValueError(f"it has {len(labels)} labels for {x.shape[-1]} columns")
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()]
