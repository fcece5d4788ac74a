"""Ensembles of decision trees. Every row descends every tree at once, one level a step.

The hit rates that the operators carry are hints about speed, and cannot change a result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.interruption import checkpoint
from passlens.runtime.kernels.ml_features import ML, labels_of
from passlens.runtime.kernels.ml_linear import TRANSFORMS, transformed
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import Array, kernel

_COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
_MODES = {f"BRANCH_{name}": at for at, name in enumerate(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"))}
_MEMBER = len(_COMPARISONS)
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


@dataclass(frozen=True)
class _Forest:
    """Arrays with an entry for each node. A reference to leaf n is written ~n, so is negative."""

    roots: Array
    features: Array
    modes: Array
    splits: Array
    if_true: Array
    if_false: Array
    missing_is_true: Sequence[int]
    members: Sequence[Array] = field(default=())

    def leaves(self, x: Array) -> Array:
        """The leaf that each [row, tree] ends in."""
        rows = np.atleast_2d(x)
        check_allocation((len(rows), len(self.roots)), np.int64)
        at = np.tile(self.roots, (len(rows), 1))
        missing = np.broadcast_to(np.array(self.missing_is_true or 0, bool), self.modes.shape)
        for _ in range(len(self.modes) + 1):
            checkpoint()
            if not (inner := at >= 0).any():
                return ~at
            nodes = at[inner]
            values = rows[inner.nonzero()[0], self.features[nodes]]
            holds = self._test(nodes, values) | (np.isnan(values) & missing[nodes])
            at[inner] = np.where(holds, self.if_true[nodes], self.if_false[nodes])
        raise ValueError("a tree has a cycle")

    def _test(self, nodes: Array, values: Array) -> Array:
        modes, splits, holds = self.modes[nodes], self.splits[nodes], np.zeros(len(nodes), bool)
        for mode, compare in enumerate(_COMPARISONS):
            if (chosen := modes == mode).any():
                compare(values, splits, out=holds, where=chosen)
        for node, members in zip(np.flatnonzero(self.modes == _MEMBER), self.members, strict=True):
            holds[nodes == node] = np.isin(values[nodes == node], members)
        return holds


def _aggregate(
    reached: Array, votes: tuple[Array, Array, Array], leaves: int, targets: int, function: str
) -> Array:
    """Combine the `votes`, as (leaf, target, weight), of the leaves that each row reached."""
    check_choice("aggregate_function", function, _AGGREGATES)
    check_allocation((max(leaves, reached.size), targets), np.float64)
    ufunc, neutral = {"MIN": (np.fmin, np.nan), "MAX": (np.fmax, np.nan)}.get(function, (np.add, 0))
    table = np.full((leaves, targets), neutral, votes[2].dtype)
    ufunc.at(table, votes[:2], votes[2])
    scores: Array = ufunc.reduce(table[reached], 1)
    if function in ("MIN", "MAX"):
        return np.where(np.isnan(scores), 0, scores)  # A target without a vote scores zero.
    return scores / reached.shape[1] if function == "AVERAGE" else scores


@kernel("TreeEnsemble", since=5, domain=ML)
def tree_ensemble(
    x: Array,
    *,
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    n_targets: int,
    nodes_falseleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: Sequence[int],
    nodes_truenodeids: Sequence[int],
    tree_roots: Sequence[int],
    aggregate_function: int = 1,
    membership_values: Array | None = None,
    nodes_hitrates: Array | None = None,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    post_transform: int = 0,
) -> Array:
    check_choice("aggregate_function", aggregate_function, range(len(_AGGREGATES)))
    check_choice("post_transform", post_transform, range(len(TRANSFORMS)))
    check_choice("a mode", nodes_modes.max(initial=0), range(_MEMBER + 1))
    sets = np.zeros(0) if membership_values is None else membership_values
    members = np.split(sets, np.flatnonzero(np.isnan(sets)))
    forest = _Forest(
        np.array(tree_roots),
        np.array(nodes_featureids),
        nodes_modes,
        nodes_splits,
        np.where(nodes_trueleafs, np.invert(nodes_truenodeids), nodes_truenodeids),
        np.where(nodes_falseleafs, np.invert(nodes_falsenodeids), nodes_falsenodeids),
        nodes_missing_value_tracks_true,
        members[: np.count_nonzero(nodes_modes == _MEMBER)],
    )
    votes = (np.arange(len(leaf_weights)), np.array(leaf_targetids), widened(leaf_weights))
    function = _AGGREGATES[aggregate_function]
    scores = _aggregate(forest.leaves(x), votes, len(leaf_weights), n_targets, function)
    return like(transformed(scores, TRANSFORMS[post_transform]), x)


@dataclass(frozen=True, kw_only=True)
class ListedTrees:
    """The older operators name a node by its tree and its id, and list leaves among the nodes."""

    nodes_falsenodeids: Sequence[int]
    nodes_featureids: Sequence[int]
    nodes_modes: Sequence[str]
    nodes_nodeids: Sequence[int]
    nodes_treeids: Sequence[int]
    nodes_truenodeids: Sequence[int]
    base_values: Sequence[float] = ()
    base_values_as_tensor: Array | None = None
    nodes_hitrates: Sequence[float] = ()
    nodes_hitrates_as_tensor: Array | None = None
    nodes_missing_value_tracks_true: Sequence[int] = ()
    nodes_values: Sequence[float] = ()
    nodes_values_as_tensor: Array | None = None


def _scores_by_id(
    x: Array,
    trees: ListedTrees,
    votes: tuple[Sequence[int], Sequence[int], Sequence[int], Array],
    targets: int,
    function: str = "SUM",
) -> Array:
    homes, modes = trees.nodes_treeids, trees.nodes_modes
    for mode in set(modes):
        check_choice("a mode", mode, (*_MODES, "LEAF"))
    codes = np.array([_MODES.get(mode, -1) for mode in modes])
    keys = (np.array(homes) << 32) + trees.nodes_nodeids
    order = keys.argsort()

    def position(tree: Sequence[int], node: Sequence[int], unused: Array | bool = False) -> Array:
        wanted = (np.array(tree) << 32) + node
        found = order[keys.searchsorted(wanted, sorter=order).clip(max=len(keys) - 1)]
        if not ((keys[found] == wanted) | unused).all():
            raise ValueError("a tree refers to a node that it does not have")
        return np.asarray(found)

    leaf = codes < 0
    references = np.where(leaf, ~np.arange(len(codes)), np.arange(len(codes)))
    roots = references[np.unique(homes, return_index=True)[1]]
    forest = _Forest(
        roots,
        np.array(trees.nodes_featureids),
        codes,
        _either(trees.nodes_values_as_tensor, trees.nodes_values),
        references[position(homes, trees.nodes_truenodeids, leaf)],
        references[position(homes, trees.nodes_falsenodeids, leaf)],
        trees.nodes_missing_value_tracks_true,
    )
    # As in onnxruntime, only float64 inputs get float64 sums. Near ties then fall the same way.
    weights = votes[3].astype(np.float64 if x.dtype == np.float64 else np.float32)
    placed = (position(*votes[:2]), np.array(votes[2]), weights)
    scores = _aggregate(forest.leaves(x), placed, len(codes), targets, function)
    scores += _either(trees.base_values_as_tensor, trees.base_values or [0])
    return scores


def _either(tensor: Array | None, floats: Sequence[float]) -> Array:
    return np.array(floats, np.float32) if tensor is None else tensor


@kernel("TreeEnsembleRegressor", domain=ML)
def tree_regressor(
    x: Array,
    *,
    trees: ListedTrees,
    n_targets: int,
    target_ids: Sequence[int],
    target_nodeids: Sequence[int],
    target_treeids: Sequence[int],
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    target_weights: Sequence[float] = (),
    target_weights_as_tensor: Array | None = None,
) -> Array:
    weights = _either(target_weights_as_tensor, target_weights)
    votes = (target_treeids, target_nodeids, target_ids, weights)
    scores = _scores_by_id(x, trees, votes, n_targets, aggregate_function)
    return transformed(scores, post_transform).astype(np.float32)


@kernel("TreeEnsembleClassifier", domain=ML)
def tree_classifier(
    x: Array,
    *,
    trees: ListedTrees,
    class_ids: Sequence[int],
    class_nodeids: Sequence[int],
    class_treeids: Sequence[int],
    class_weights: Sequence[float] = (),
    class_weights_as_tensor: Array | None = None,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
) -> tuple[Array, Array]:
    labels = labels_of(classlabels_strings, classlabels_int64s)
    weights = _either(class_weights_as_tensor, class_weights)
    votes = (class_treeids, class_nodeids, class_ids, weights)
    scores = _scores_by_id(x, trees, votes, len(labels))
    if len(labels) == 2 and len(set(class_ids)) == 1:
        # Converters give a binary model one score, that of the second label. The standard is
        # silent; as in onnxruntime, it is a probability if it cannot be one of log-odds.
        score = scores[:, class_ids[0]]
        probability = post_transform == "NONE" and (weights >= 0).all()
        scores = np.stack([1 - score if probability else -score, score], 1)
    return labels[scores.argmax(1)], transformed(scores, post_transform).astype(np.float32)
