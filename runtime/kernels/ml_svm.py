"""Support vector machines, laid out as libsvm stores them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from passlens.runtime.kernels.activation import sigmoid
from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.ml_features import ML, labels_of
from passlens.runtime.kernels.ml_linear import transformed
from passlens.runtime.kernels.registry import Array, kernel


def _similarities(
    x: Array, vectors: Sequence[float], kind: str, parameters: Sequence[float]
) -> Array:
    """Of each [row, support vector]."""
    check_choice("kernel_type", kind, ("LINEAR", "POLY", "RBF", "SIGMOID"))
    if not vectors:
        raise ValueError("a machine without support vectors is not supported")
    gamma, offset, degree = parameters or (0, 0, 0)
    rows = np.atleast_2d(x).astype(np.float64)
    supports = np.array(vectors).reshape(-1, rows.shape[1])
    check_allocation((len(rows), len(supports)), np.float64)
    products: Array = rows @ supports.T
    if kind == "RBF":
        distances = (rows**2).sum(1)[:, None] + (supports**2).sum(1) - 2 * products
        return np.asarray(np.exp(-gamma * distances))
    if kind == "POLY":
        return (gamma * products + offset) ** degree
    return np.tanh(gamma * products + offset) if kind == "SIGMOID" else products


@kernel("SVMRegressor", domain=ML)
def svm_regressor(
    x: Array,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Sequence[float] = (),
) -> Array:
    if n_supports:
        scores = _similarities(x, support_vectors, kernel_type, kernel_params) @ coefficients
    else:
        scores = np.atleast_2d(x) @ coefficients
    scores = scores[:, None] + rho[0]
    if one_class:
        scores = np.where(scores > 0, 1.0, -1.0)
    return transformed(scores, post_transform).astype(np.float32)


@kernel("SVMClassifier", domain=ML)
def svm_classifier(
    x: Array,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
) -> tuple[Array, Array]:
    """Each pair of classes has a machine, and the class that wins most often is the label."""
    labels = labels_of(classlabels_strings, classlabels_ints)
    similar = _similarities(x, support_vectors, kernel_type, kernel_params)
    check_allocation((len(similar), len(labels), len(labels)), np.float64)
    weights = np.array(coefficients).reshape(len(labels) - 1, similar.shape[1])
    own = [slice(*ends) for ends in itertools.pairwise(np.cumsum([0, *vectors_per_class]))]
    first, second = np.triu_indices(len(labels), 1)
    margins = [
        similar[:, own[i]] @ weights[j - 1, own[i]] + similar[:, own[j]] @ weights[i, own[j]]
        for i, j in zip(first, second, strict=True)
    ]
    scores = np.stack(margins, 1) + rho
    votes = np.zeros((len(scores), len(labels)), int)
    np.add.at(votes, (np.arange(len(scores))[:, None], np.where(scores > 0, first, second)), 1)
    if prob_a:
        wins = np.zeros((len(scores), len(labels), len(labels)))
        wins[:, first, second] = sigmoid(-(scores * prob_a + prob_b)).clip(1e-7, 1 - 1e-7)
        wins[:, second, first] = 1 - wins[:, first, second]
        scores = _couple(wins)
    elif len(labels) == 2:
        scores = np.hstack([-scores, scores])
    return labels[votes.argmax(1)], transformed(scores, post_transform).astype(np.float32)


def _couple(wins: Array) -> Array:
    """The chance of each class, from the chance [row, i, j] that class i beats class j.

    This is Wu, Lin and Weng's second method. It stops where libsvm does, short of the exact
    minimum, because that is what the trained model's own library answers.
    """
    count = wins.shape[1]
    q = -wins * wins.swapaxes(1, 2)
    q[:, range(count), range(count)] = (wins**2).sum(1)
    chances = np.full(wins.shape[:2], 1 / count)

    def excess() -> Array:
        gradient = np.einsum("nij,nj->ni", q, chances)
        return np.asarray(gradient - (chances * gradient).sum(1, keepdims=True))

    for _ in range(100):
        if not (unsettled := np.abs(excess()).max(1) >= 0.005 / count).any():
            break
        for at in range(count):
            chances[:, at] -= unsettled * excess()[:, at] / q[:, at, at]
            chances /= chances.sum(1, keepdims=True)
    return chances
