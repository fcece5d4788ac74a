"""Trains digits_cnn.onnx: `python -m passlens.sample_models.make_digits_cnn` (needs scikit-learn).

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak, from the UCI Machine Learning Repository. digits_cnn.npz holds ten of its images, the
digits 0 to 9 in order, and digits_cnn.samples.zip 128 to calibrate on. None was trained on.
"""

from __future__ import annotations

import zipfile
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from passlens.sample_models import FOLDER

Array: TypeAlias = NDArray[Any]
Weights: TypeAlias = dict[str, Array]

BLOCKS = {"block1": (1, 8), "block2": (8, 16)}
"""The channels in and out of each Conv, BatchNormalization and Relu."""
FEATURES = 16 * 4 * 4
EPSILON = 1e-5
EPOCHS, BATCH, RATE, DROPOUT = 20, 32, 0.02, 0.2
PER_CHANNEL = (0, 1, 2)  # Training keeps the channels last.

GRAPH = """
<ir_version: 8, opset_import: ["" : 17], producer_name: "passlens">
digits_cnn (float[batch,1,8,8] image) => (float[batch,10] probabilities) {
  [conv1] convolved1 = Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (image, "block1.kernel")
  [norm1] normalized1 = BatchNormalization (
    convolved1, "block1.scale", "block1.bias", "block1.mean", "block1.variance")
  [relu1] features1 = Relu (normalized1)
  [conv2] convolved2 = Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (
    features1, "block2.kernel")
  [norm2] normalized2 = BatchNormalization (
    convolved2, "block2.scale", "block2.bias", "block2.mean", "block2.variance")
  [relu2] features2 = Relu (normalized2)
  [pool] pooled = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (features2)
  [flatten] flat = Flatten (pooled)
  [dropout] kept = Dropout (flat)
  [dense] product = MatMul (kept, "dense.weight")
  [dense_bias] logits = Add (product, "dense.bias")
  [softmax] probabilities = Softmax (logits)
}
"""


def windows(x: Array) -> Array:
    """[N,H,W,C] -> the padded 3x3 neighbourhood of each pixel, [N,H,W,C,3,3]."""
    return sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))


def convolve(x: Array, kernel: Array) -> Array:
    return np.tensordot(windows(x), kernel, ([3, 4, 5], [1, 2, 3]))


def initial_weights(rng: np.random.Generator) -> Weights:
    weights = {"dense.weight": rng.normal(0, 0.05, (FEATURES, 10)), "dense.bias": np.zeros(10)}
    for block, (into, out) in BLOCKS.items():
        weights[f"{block}.kernel"] = rng.normal(0, (2 / (9 * into)) ** 0.5, (out, into, 3, 3))
        weights |= {f"{block}.{name}": np.ones(out) for name in ("scale", "variance")}
        weights |= {f"{block}.{name}": np.zeros(out) for name in ("bias", "mean")}
    return weights


def gradients(weights: Weights, x: Array, labels: Array, rng: np.random.Generator) -> Weights:
    """Of the cross-entropy on one batch. The running means and variances move on the way."""
    tape = []
    for block in BLOCKS:
        convolved = convolve(x, weights[f"{block}.kernel"])
        mean, variance = convolved.mean(PER_CHANNEL), convolved.var(PER_CHANNEL)
        weights[f"{block}.mean"] += 0.05 * (mean - weights[f"{block}.mean"])
        weights[f"{block}.variance"] += 0.05 * (variance - weights[f"{block}.variance"])
        spread = np.sqrt(variance + EPSILON)
        normal = (convolved - mean) / spread
        y = np.maximum(normal * weights[f"{block}.scale"] + weights[f"{block}.bias"], 0)
        tape.append((block, x, normal, spread, y > 0))
        x = y
    flat = x.reshape(-1, 4, 2, 4, 2, 16).mean((2, 4)).transpose(0, 3, 1, 2).reshape(-1, FEATURES)
    keep = (rng.random(flat.shape) > DROPOUT) / (1 - DROPOUT)
    logits = (flat * keep) @ weights["dense.weight"] + weights["dense.bias"]
    odds = np.exp(logits - logits.max(1, keepdims=True))

    slope = (odds / odds.sum(1, keepdims=True) - np.eye(10)[labels]) / len(labels)
    found = {"dense.weight": (flat * keep).T @ slope, "dense.bias": slope.sum(0)}
    slope = (slope @ weights["dense.weight"].T * keep).reshape(-1, 16, 4, 4)
    slope = slope.transpose(0, 2, 3, 1).repeat(2, 1).repeat(2, 2) / 4
    for block, x, normal, spread, active in reversed(tape):
        slope = slope * active
        found[f"{block}.scale"] = (slope * normal).sum(PER_CHANNEL)
        found[f"{block}.bias"] = slope.sum(PER_CHANNEL)
        slope = slope - slope.mean(PER_CHANNEL) - normal * (slope * normal).mean(PER_CHANNEL)
        slope = slope * weights[f"{block}.scale"] / spread
        found[f"{block}.kernel"] = np.tensordot(slope, windows(x), (PER_CHANNEL, PER_CHANNEL))
        slope = convolve(slope, weights[f"{block}.kernel"].swapaxes(0, 1)[..., ::-1, ::-1])
    return found


def train(images: Array, labels: Array, rng: np.random.Generator) -> Weights:
    """Stochastic gradient descent with momentum, at a rate that falls to nothing."""
    weights = initial_weights(rng)
    velocity = {name: np.zeros_like(values) for name, values in weights.items()}
    for epoch in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(labels)), len(labels) // BATCH):
            x = images[batch].transpose(0, 2, 3, 1)
            for name, slope in gradients(weights, x, labels[batch], rng).items():
                velocity[name] = 0.9 * velocity[name] + slope
                weights[name] -= RATE * (1 - epoch / EPOCHS) * velocity[name]
    return weights


def write_samples(images: Array) -> None:
    with zipfile.ZipFile(FOLDER / "digits_cnn.samples.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number, image in enumerate(images):
            with archive.open(f"{number:03}.npy", "w") as file:
                np.save(file, image[None])


def main() -> None:
    from onnx.reference import ReferenceEvaluator
    from sklearn.datasets import load_digits

    rng = np.random.default_rng(0)
    digits = load_digits()
    images, labels = (digits.images[:, None] / 16).astype(np.float32), digits.target
    held_out, seen = np.split(rng.permutation(len(labels)), [360])

    model = onnx.parser.parse_model(GRAPH)
    for name, values in train(images[seen], labels[seen], rng).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("f4"), name))
    model.doc_string = (
        "Reads an 8x8 digit, with paper as 0 and ink as 1. Trained on Optical Recognition of "
        "Handwritten Digits (E. Alpaydin and C. Kaynak, UCI Machine Learning Repository)."
    )
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, FOLDER / "digits_cnn.onnx")
    one_of_each = [held_out[labels[held_out] == digit][0] for digit in range(10)]
    np.savez_compressed(FOLDER / "digits_cnn.npz", image=images[one_of_each])
    write_samples(images[held_out[-128:]])

    outputs: Any = ReferenceEvaluator(model).run(None, {"image": images[held_out]})
    right = np.sum(outputs[0].argmax(1) == labels[held_out])
    print(f"{right} of {len(held_out)} held-out digits are read correctly.")


if __name__ == "__main__":
    main()
