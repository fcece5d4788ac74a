"""RNN, GRU and LSTM: three cells, and one loop over time that drives them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from passlens.runtime.kernels import activation
from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.interruption import checkpoint
from passlens.runtime.kernels.layout import reverse_sequence
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import Array, kernel

Activation: TypeAlias = Callable[[Array], Array]
Cell: TypeAlias = Callable[[int, Array, list[Array]], list[Array]]
"""From the direction's index, one step's projected input and the states, the next states."""

_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (activation.sigmoid, ()),
    "affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, ("alpha", "beta")),
    "leakyrelu": (activation.leaky_relu, ("alpha",)),
    "thresholdedrelu": (activation.thresholded_relu, ("alpha",)),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x), ("alpha", "beta")),
    "hardsigmoid": (activation.hard_sigmoid, ("alpha", "beta")),
    "elu": (activation.elu, ("alpha",)),
    "softsign": (activation.softsign, ()),
    "softplus": (activation.softplus, ()),
}


@dataclass(frozen=True, kw_only=True)
class Recurrence:
    """The attributes that all three operators have."""

    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int = 0
    layout: int = 0


def _activations(names: Sequence[str], settings: Recurrence) -> list[Activation]:
    """Each function that has an alpha or a beta takes the next one from the list."""
    remaining = {"alpha": iter(settings.activation_alpha), "beta": iter(settings.activation_beta)}
    functions: list[Activation] = []
    for name in names:
        check_choice("an activation", name.lower(), _ACTIVATIONS)
        function, takes = _ACTIVATIONS[name.lower()]
        given = {key: value for key in takes if (value := next(remaining[key], None)) is not None}
        functions.append(partial(function, **given))
    return functions


def _clipped(x: Array, settings: Recurrence) -> Array:
    return x if settings.clip is None else x.clip(-settings.clip, settings.clip)


def _biases(w: Array, b: Array | None) -> tuple[Array, Array]:
    """Those of the input and those of the recurrence."""
    both = np.zeros((len(w), 2 * w.shape[1]), widened(w[:0]).dtype) if b is None else widened(b)
    return both[:, : w.shape[1]], both[:, w.shape[1] :]


def _unroll(
    cell: Cell,
    x: Array,
    w: Array,
    bias: Array,
    lengths: Array | None,
    initial: list[Array | None],
    hidden: int,
    settings: Recurrence,
) -> tuple[Array, ...]:
    """The hidden state at every step, and then the last value of each state."""
    direction, layout = settings.direction, settings.layout
    check_choice("direction", direction, ("forward", "reverse", "bidirectional"))
    check_choice("layout", layout, (0, 1))
    backward = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    if len(w) != len(backward):
        raise ValueError(f"the weights are for {len(w)} directions, not {len(backward)}")
    steps = widened(x).swapaxes(0, layout)
    count, batch, features = steps.shape
    check_allocation((count, batch, w.shape[1]), steps.dtype)
    lengths = np.full(batch, count) if lengths is None else lengths
    if ((lengths < 0) | (lengths > count)).any():
        raise ValueError(f"a sequence length is outside 0 to {count}")
    shortest = lengths.min(initial=count)
    y = np.zeros((count, len(w), batch, hidden), steps.dtype)
    last = np.zeros((len(initial), *y.shape[1:]), steps.dtype)
    for state, given in zip(last, initial, strict=True):
        if given is not None:
            state[...] = given.swapaxes(0, layout)

    for side, reverse in enumerate(backward):
        source = reverse_sequence(steps, lengths) if reverse else steps
        # The input's share of every step is one large product, which BLAS does best.
        projected = source.reshape(-1, features) @ widened(w[side]).T + bias[side]
        states = list(last[:, side])
        for step, gates in enumerate(projected.reshape(count, batch, w.shape[1])):
            checkpoint()
            following = cell(side, gates, states)
            if step < shortest:
                states, y[step, side] = following, following[0]
            else:
                active = (step < lengths)[:, None]
                states = list(np.where(active, following, states))
                y[step, side] = np.where(active, following[0], 0)
        last[:, side] = states
        if reverse:
            y[:, side] = reverse_sequence(y[:, side], lengths)
    last[:, :, lengths == 0] = 0
    results = [y.transpose(2, 0, 1, 3) if layout else y, *(s.swapaxes(0, layout) for s in last)]
    return tuple(like(result, x) for result in results)


def _hidden_size(r: Array, declared: int) -> int:
    if declared and declared != r.shape[2]:
        raise ValueError(f"hidden_size is {declared}, but the weights are for {r.shape[2]}")
    return int(r.shape[2])


@kernel("RNN", since=7)
def rnn(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    *,
    settings: Recurrence,
    activations: Sequence[str] = ("Tanh", "Tanh"),
) -> tuple[Array, ...]:
    functions = _activations(activations, settings)
    hidden, recurrence = _hidden_size(r, settings.hidden_size), widened(r).swapaxes(1, 2)

    def cell(side: int, projected: Array, states: list[Array]) -> list[Array]:
        return [functions[side](_clipped(projected + states[0] @ recurrence[side], settings))]

    bias = np.add(*_biases(w, b))
    return _unroll(cell, x, w, bias, lengths, [initial_h], hidden, settings)


@kernel("GRU", since=7)
def gru(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    *,
    settings: Recurrence,
    activations: Sequence[str] = ("Sigmoid", "Tanh") * 2,
    linear_before_reset: int = 0,
) -> tuple[Array, ...]:
    functions = _activations(activations, settings)
    n, recurrence = _hidden_size(r, settings.hidden_size), widened(r).swapaxes(1, 2)
    input_bias, state_bias = _biases(w, b)
    to_gates, to_candidate = np.split(recurrence, [2 * n], 2)
    gate_bias, candidate_bias = np.split(state_bias, [2 * n], 1)

    def cell(side: int, projected: Array, states: list[Array]) -> list[Array]:
        (f, g), (h,) = functions[2 * side : 2 * side + 2], states
        gates = f(_clipped(projected[:, : 2 * n] + h @ to_gates[side] + gate_bias[side], settings))
        update, reset = gates[:, :n], gates[:, n:]
        if linear_before_reset:
            recalled = reset * (h @ to_candidate[side] + candidate_bias[side])
        else:
            recalled = (reset * h) @ to_candidate[side] + candidate_bias[side]
        candidate = g(_clipped(projected[:, 2 * n :] + recalled, settings))
        return [(1 - update) * candidate + update * h]

    return _unroll(cell, x, w, input_bias, lengths, [initial_h], n, settings)


@kernel("LSTM", since=7)
def lstm(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    peepholes: Array | None = None,
    *,
    settings: Recurrence,
    activations: Sequence[str] = ("Sigmoid", "Tanh", "Tanh") * 2,
    input_forget: int = 0,
) -> tuple[Array, ...]:
    optional = (b, lengths, initial_h, initial_c, peepholes)
    return run_lstm(x, w, r, optional, settings, activations, input_forget)


def run_lstm(
    x: Array,
    w: Array,
    r: Array,
    optional: Sequence[Array | None],
    settings: Recurrence,
    activations: Sequence[str],
    input_forget: int,
    recalled: Activation = lambda h: h,
) -> tuple[Array, ...]:
    """`recalled` gives what the recurrence sees of the hidden state."""
    b, lengths, initial_h, initial_c, peepholes = optional
    functions = _activations(activations, settings)
    n, recurrence = _hidden_size(r, settings.hidden_size), widened(r).swapaxes(1, 2)
    peeps = None if peepholes is None else widened(peepholes).reshape(len(w), 3, n)

    def cell(side: int, projected: Array, states: list[Array]) -> list[Array]:
        (f, g, squash), (h, c) = functions[3 * side : 3 * side + 3], states
        sums = (projected + recalled(h) @ recurrence[side]).reshape(len(h), 4, n)

        def gate(which: int, memory: Array) -> Array:
            """0 is the input gate, 1 the output gate and 2 the forget gate."""
            total = (
                sums[:, which] if peeps is None else sums[:, which] + peeps[side, which] * memory
            )
            return f(_clipped(total, settings))

        admit = gate(0, c)
        keep = 1 - admit if input_forget else gate(2, c)
        c = keep * c + admit * g(_clipped(sums[:, 3], settings))
        return [gate(1, c) * squash(c), c]

    bias = np.add(*_biases(w, b))
    return _unroll(cell, x, w, bias, lengths, [initial_h, initial_c], n, settings)
