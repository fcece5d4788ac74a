import numpy as np
import pytest

from tests.kernels.single_node import (
    assert_agrees_with_onnxruntime,
    build,
    case,
    each,
    f32,
    floats,
    i64,
    run,
    strings,
)
from tests.oracle import run_onnxruntime

X = f32([[0, 0], [1, np.nan], [0.5, 3], [np.nan, -1], [2, 1]])
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
KERNELS = ("LINEAR", "POLY", "RBF", "SIGMOID")
FOREST = {
    "nodes_treeids": [0, 0, 0, 0, 0, 1, 1, 1, 2],
    "nodes_nodeids": [0, 1, 2, 3, 4, 0, 1, 2, 0],
    "nodes_featureids": [0, 0, 1, 0, 0, 1, 0, 0, 0],
    "nodes_modes": "BRANCH_LEQ LEAF BRANCH_GT LEAF LEAF BRANCH_NEQ LEAF LEAF LEAF".split(),  # noqa: SIM905
    "nodes_values": [0.5, 0, 0, 0, 0, 1, 0, 0, 0],
    "nodes_truenodeids": [1, 0, 3, 0, 0, 1, 0, 0, 0],
    "nodes_falsenodeids": [2, 0, 4, 0, 0, 2, 0, 0, 0],
    "nodes_missing_value_tracks_true": [0, 0, 1, 0, 0, 0, 0, 0, 0],
}
WEIGHTS = [0.1, 0.4, 0.25, 0.05, 0.3, 0.02]
SIGNED = [-0.7, 0.4, 0.25, 0.05, 0.3, -0.2]


def ml(op, *inputs, opset=1, **attributes):
    return case(f"ai.onnx.ml.{op}", opset, *inputs, **attributes)


def votes(prefix, ids, weights):
    lists = {"treeids": [0, 0, 0, 1, 1, 2], "nodeids": [1, 3, 4, 1, 2, 0], "ids": ids}
    return FOREST | {f"{prefix}_{k}": v for k, v in (lists | {"weights": weights}).items()}


def classifier(ids, weights, **attributes):
    return ml("TreeEnsembleClassifier", X, outputs=2, **votes("class", ids, weights), **attributes)


def machine(classes, probabilities, **attributes):
    pairs, vectors = classes * (classes - 1) // 2, 2 * classes
    if probabilities:
        attributes |= {"prob_a": [-1.5] * pairs, "prob_b": WEIGHTS[:pairs]}
    return ml(
        *("SVMClassifier", floats(20, 3)),
        classlabels_ints=list(range(classes)),
        coefficients=floats((classes - 1) * vectors).tolist(),
        rho=SIGNED[:pairs],
        vectors_per_class=[1, 3, 2, 2][:classes],
        support_vectors=floats(3 * vectors).tolist(),
        kernel_params=[0.3, 0.5, 2.0],
        outputs=2,
        **attributes,
    )


CASES = [
    *(machine(**a) for a in each(classes=(2, 4), probabilities=(0, 1), kernel_type=KERNELS)),
    *(
        ml(
            *("SVMRegressor", floats(9, 3)),
            coefficients=SIGNED[:2],
            rho=[0.1],
            n_supports=2,
            support_vectors=SIGNED,
            kernel_params=[0.3, 0.5, 2.0],
            **a,
        )
        for a in each(kernel_type=KERNELS, one_class=(0, 1))
    ),
    ml(
        "SVMRegressor",
        floats(9, 3),
        coefficients=SIGNED[:3],
        rho=[0.1],
        n_supports=0,
        support_vectors=[0.0],
        kernel_params=[0.0] * 3,
    ),
    ml("ArrayFeatureExtractor", floats(4), i64([3, 0])),
    ml("Binarizer", floats(2, 3), threshold=0.2),
    ml("Scaler", i64([[1, 2]]), offset=[0.5, 1.0], scale=[2.0, 3.0]),
    *(ml("Normalizer", f32([[1, -3], [0, 0]]), norm=norm) for norm in ("MAX", "L1", "L2")),
    ml("Imputer", X, imputed_value_floats=[7.0, 8.0], replaced_value_float=np.nan),
    ml("Imputer", i64([[1, 2]]), imputed_value_int64s=[9], replaced_value_int64=2),
    ml("OneHotEncoder", strings([["b"], ["z"]]), cats_strings=["a", "b"]),
    ml("OneHotEncoder", f32([4, 1]), cats_int64s=[1, 4]),
    ml("CategoryMapper", i64([5, 6]), cats_int64s=[5], cats_strings=["five"]),
    ml("LabelEncoder", strings(["b", "z"]), classes_strings=["a", "b"]),
    ml("LabelEncoder", X, opset=4, keys_floats=[np.nan, 1.0], values_strings=["none", "one"]),
    ml("LabelEncoder", i64([1, 2]), opset=2, keys_int64s=[1], values_floats=[0.5]),
    ml("FeatureVectorizer", floats(2, 3), floats(2, 1), inputdimensions=[2, 2]),
    ml("LinearRegressor", floats(3, 2), coefficients=SIGNED, intercepts=WEIGHTS[:3], targets=3),
    *(
        ml(
            *("LinearClassifier", floats(5, 2)),
            coefficients=SIGNED,
            intercepts=WEIGHTS[:3],
            classlabels_strings=["a", "b", "c"],
            post_transform=transform,
            outputs=2,
        )
        for transform in TRANSFORMS
    ),
    *(
        ml("TreeEnsembleRegressor", X, **votes("target", [0, 1, 0, 1, 0, 0], SIGNED), **a)
        for a in each(
            aggregate_function=("SUM", "AVERAGE", "MIN", "MAX"),
            base_values=[[1.0, 2.0]],
            n_targets=[2],
        )
    ),
    *(
        classifier([0, 1, 2, 1, 2, 0], WEIGHTS, classlabels_int64s=[4, 5, 6], post_transform=t)
        for t in TRANSFORMS
    ),
    classifier([0] * 6, WEIGHTS, classlabels_int64s=[0, 1]),
    classifier([0] * 6, SIGNED, classlabels_strings=["no", "yes"]),
    classifier(
        [0] * 6, SIGNED, classlabels_int64s=[0, 1], post_transform="LOGISTIC", base_values=[0.1]
    ),
]


@pytest.mark.parametrize("description", CASES)
def test_agrees_with_onnxruntime(description):
    assert_agrees_with_onnxruntime(description)


def test_zip_map_gives_a_dict_for_each_row():
    arguments, labels = ("ai.onnx.ml.ZipMap", 1, floats(3, 2)), {"classlabels_strings": ["a", "b"]}
    assert [run(*arguments, **labels)] == run_onnxruntime(*build(*arguments, **labels))


def test_votes_are_summed_in_float32_as_onnxruntime_does():
    trees = list(range(10))
    zeros = [0] * len(trees)
    leaves = {f"nodes_{name}": zeros for name in ("nodeids", "featureids")}
    leaves |= {f"nodes_{name}nodeids": zeros for name in ("true", "false")}
    leaves |= {"nodes_treeids": trees, "nodes_modes": ["LEAF"] * 10, "nodes_values": [0.0] * 10}
    votes = {"target_treeids": trees, "target_nodeids": zeros, "target_ids": zeros}
    arguments = ("ai.onnx.ml.TreeEnsembleRegressor", 1, X[:1])
    forest = {"n_targets": 2, "target_weights": [0.1] * 10, **leaves, **votes}
    (expected,) = run_onnxruntime(*build(*arguments, **forest))
    assert run(*arguments, **forest)[0, 0] == expected[0, 0] > 1
