"""The linear models of ai.onnx.ml, and the transforms that end all of its models."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from passlens.runtime.kernels.activation import sigmoid
from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.ml_features import ML, labels_of
from passlens.runtime.kernels.narrow import like
from passlens.runtime.kernels.registry import Array, kernel

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def transformed(scores: Array, transform: str) -> Array:
    check_choice("post_transform", transform, TRANSFORMS)
    if transform == "NONE":
        return scores
    if transform == "LOGISTIC":
        return sigmoid(scores)
    if transform == "PROBIT":
        return like(np.vectorize(_probit, [float])(scores), scores)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    if transform == "SOFTMAX_ZERO":
        weights[scores == 0] = 0
    return like(weights / weights.sum(1, keepdims=True), scores)


def _probit(chance: float) -> float:
    if 0 < chance < 1:
        return NormalDist().inv_cdf(chance)
    return -np.inf if chance == 0 else np.inf if chance == 1 else np.nan


def _scores(x: Array, coefficients: Sequence[float], intercepts: Sequence[float]) -> Array:
    rows = np.atleast_2d(x).astype(np.float32)
    weights = np.array(coefficients, np.float32).reshape(-1, rows.shape[1])
    check_allocation((len(rows), len(weights)), np.float32)
    return np.asarray(rows @ weights.T + np.array(intercepts or 0, np.float32))


@kernel("LinearRegressor", domain=ML)
def linear_regressor(
    x: Array,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Array:
    scores = _scores(x, coefficients, intercepts)
    if scores.shape[1] != targets:
        raise ValueError(f"it has coefficients for {scores.shape[1]} targets, not {targets}")
    return transformed(scores, post_transform)


@kernel("LinearClassifier", domain=ML)
def linear_classifier(
    x: Array,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Array, Array]:
    """`multi_class` records how the model was trained; `post_transform` is what follows from it."""
    labels = labels_of(classlabels_strings, classlabels_ints)
    scores = _scores(x, coefficients, intercepts)
    if scores.shape[1] == 1 and len(labels) == 2:
        return labels[(scores[:, 0] > 0).astype(int)], _both_classes(scores, post_transform)
    if scores.shape[1] != len(labels):
        raise ValueError(f"it has {len(labels)} labels and coefficients for {scores.shape[1]}")
    return labels[scores.argmax(1)], transformed(scores, post_transform)


def _both_classes(scores: Array, transform: str) -> Array:
    """From the second class's scores. The standard leaves this open, so it is onnxruntime's way."""
    check_choice("post_transform", transform, TRANSFORMS)
    if transform == "PROBIT":
        raise ValueError("PROBIT needs a row of coefficients for each class")
    if transform == "LOGISTIC":
        return sigmoid(np.hstack([-scores, scores]))
    return np.hstack([1 - scores, scores])
