"""Gives every constant one form and one copy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import graph_rule, rule
from passlens.runtime.passes.wording import show_names, show_tensor
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace
from passlens.runtime.wording import show_bytes

SAMPLED = 64


@rule(op("Constant"))
def constant_to_initializer(match: Match) -> Patch | Refusal | None:
    """A Constant node computes nothing, so its value is stored with the other weights."""
    node = match.root
    if (tensor := constant_tensor(node)) is None:
        return None
    if "sparse_value" in node.attributes:
        return Refusal(f"{node} is sparse; stored in full it takes {show_bytes(tensor.nbytes)}.")
    return Patch(
        f'{node} holds {show_tensor(tensor)}, which becomes the initializer "{node.outputs[0]}".',
        remove=[node],
        initializers={node.outputs[0]: tensor},
    )


@graph_rule
def merge_equal_initializers(graph: Workspace) -> Iterator[Patch]:
    """Initializers of the same type, shape and bits are stored once.

    Bits, not values: 0.0 and -0.0 stay apart. So do graph outputs and the defaults of inputs.
    """
    tensors = {
        name: tensor
        for name, tensor in graph.initializers.items()
        if name not in graph.inputs and name not in graph.outputs and not tensor.unavailable
    }
    for first, *copies in _equal_groups(tensors):
        yield Patch(
            f"{show_names([first, *copies])} each hold {show_tensor(tensors[first])}, "
            f'so only "{first}" is kept.',
            rewire=dict.fromkeys(copies, first),
            remove_initializers=copies,
        )


def _equal_groups(tensors: dict[str, Tensor]) -> list[list[str]]:
    """Splits by ever dearer keys, so that a weight is read in full only if it has a look-alike."""
    groups = [list(tensors)]
    for key in (_type, _sample, _digest):
        split: defaultdict[Hashable, list[str]] = defaultdict(list)
        for number, group in enumerate(groups):
            for name in group:
                split[number, key(tensors[name])].append(name)
        groups = [group for group in split.values() if len(group) > 1]
    return groups


def _type(tensor: Tensor) -> Hashable:
    return tensor.elem_type, tensor.shape


def _sample(tensor: Tensor) -> Hashable:
    sample = tensor.array.flat[:SAMPLED]
    return tuple(sample) if sample.dtype == object else sample.tobytes()


def _digest(tensor: Tensor) -> Hashable:
    return tensor.size > SAMPLED and tensor.digest
