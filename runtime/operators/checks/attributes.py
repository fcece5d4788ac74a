"""Checks of attributes' values."""

from __future__ import annotations

from passlens.runtime.operators.enumerations import ENUMERATED, RECURRENT, WINDOWED, enumerations
from passlens.runtime.operators.registry import check_rule
from passlens.runtime.operators.shapes.facts import Call

_LEAST = {
    **dict.fromkeys(("strides", "dilations", "kernel_shape", "group", "num_groups"), 1),
    **dict.fromkeys(("blocksize", "hidden_size", "size"), 1),
    **dict.fromkeys(("pads", "output_padding"), 0),
}
_ACTIVATIONS = (
    "Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign "
    "Softplus"
)


@check_rule(ENUMERATED)
def known_values(call: Call) -> None:
    for name, values in enumerations(call.node.op, call.opset).items():
        if (value := call.get(name)) and value not in values:
            call.reject(f'has {name} = "{value}", but takes one of {", ".join(values)}')


@check_rule(f"{WINDOWED} {RECURRENT} DepthToSpace SpaceToDepth GroupNormalization LRN MaxUnpool")
def large_enough(call: Call) -> None:
    for name, least in _LEAST.items():
        value = call.get(name, ())
        for number in value if isinstance(value, tuple) else (value,):
            if number < least:
                call.reject(f"has {number} in {name}, but takes {least} or more")


@check_rule(RECURRENT)
def known_activations(call: Call) -> None:
    for name in call.get("activations", ()):
        if name.lower() not in _ACTIVATIONS.lower().split():
            call.reject(f'has the activation "{name}", but takes {", ".join(_ACTIVATIONS.split())}')


@check_rule("LpNormalization")
def norm_order(call: Call) -> None:
    if call.get("p", 2) not in (1, 2):
        call.reject(f"has p = {call.get('p')}, but takes 1 or 2")
