"""One step of an optimizer. The inputs and the outputs are grouped by role, not by weight."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.registry import Array, kernel

_DOMAIN = "ai.onnx.preview.training"


def _for_each_weight(
    update: Callable[..., tuple[Array, ...]], tensors: tuple[Array, ...], roles: int
) -> tuple[Array, ...]:
    count, extra = divmod(len(tensors), roles)
    if extra:
        raise ValueError(f"it needs {roles} tensors for each weight")
    updated = [update(*tensors[at::count]) for at in range(count)]
    return tuple(tensor for role in zip(*updated, strict=True) for tensor in role)


@kernel("Adagrad", domain=_DOMAIN)
def adagrad(
    rate: Array,
    step: Array,
    *tensors: Array,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> tuple[Array, ...]:
    decayed = rate.item() / (1 + step.item() * decay_factor)

    def update(x: Array, gradient: Array, squares: Array) -> tuple[Array, ...]:
        gradient = gradient + norm_coefficient * x
        squares = squares + gradient * gradient
        return x - decayed * gradient / (np.sqrt(squares) + epsilon), squares

    return _for_each_weight(update, tensors, 3)


@kernel("Adam", domain=_DOMAIN)
def adam(
    rate: Array,
    step: Array,
    *tensors: Array,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> tuple[Array, ...]:
    t = step.item()
    corrected = rate.item() * (math.sqrt(1 - beta**t) / (1 - alpha**t) if t > 0 else 1)

    def update(x: Array, gradient: Array, mean: Array, squares: Array) -> tuple[Array, ...]:
        gradient = gradient + norm_coefficient * x
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        moved = x - corrected * mean / (np.sqrt(squares) + epsilon)
        return (1 - norm_coefficient_post) * moved, mean, squares

    return _for_each_weight(update, tensors, 4)


@kernel("Momentum", domain=_DOMAIN)
def momentum(
    rate: Array,
    step: Array,
    *tensors: Array,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> tuple[Array, ...]:
    check_choice("mode", mode, ("standard", "nesterov"))

    def update(x: Array, gradient: Array, velocity: Array) -> tuple[Array, ...]:
        gradient = gradient + norm_coefficient * x
        velocity = alpha * velocity + (beta if step.item() > 0 else 1) * gradient
        direction = gradient + alpha * velocity if mode == "nesterov" else velocity
        return x - rate.item() * direction, velocity

    return _for_each_weight(update, tensors, 3)
