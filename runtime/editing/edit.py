"""An edit as data: what to do and with which arguments. Recipes are lists of these."""

from __future__ import annotations

import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from types import UnionType
from typing import Any

from passlens.runtime.editing import dimensions, interface, nodes, text, weights
from passlens.runtime.editing.references import find_node
from passlens.runtime.editing.surgery import Edited
from passlens.runtime.errors import ModelError, unknown_name
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.references import drop_dangling

_FUNCTIONS: list[Callable[..., Edited]] = [
    nodes.set_attributes,
    nodes.set_op,
    nodes.rename_node,
    nodes.rewire,
    nodes.add_node,
    nodes.insert_node,
    nodes.delete_node,
    nodes.delete_dependents,
    nodes.add_domain,
    weights.add_weight,
    weights.set_weight,
    weights.weight_to_input,
    weights.input_to_weight,
    interface.rename_value,
    interface.add_input,
    interface.remove_input,
    interface.add_output,
    interface.remove_output,
    interface.set_element_type,
    interface.extract,
    dimensions.set_dim,
    dimensions.set_shapes,
    text.set_text,
]
KINDS = {function.__name__: function for function in _FUNCTIONS}
"""These names, and those of each function's parameters, are part of the recipe format."""


@dataclass(frozen=True)
class Edit:
    kind: str
    arguments: Mapping[str, Any]
    expects: str = ""
    """The op of the node that the edit was made on. Exporters number names, and numbers shift."""

    @classmethod
    def of(cls, kind: str, given: Mapping[str, Any], expects: str = "") -> Edit:
        """Checks the arguments against the function's annotations. Missing ones are empty."""
        if kind not in KINDS:
            raise unknown_name("edit", kind, KINDS)
        parameters = _parameters(kind)
        for name in given.keys() - parameters.keys():
            raise unknown_name(f"argument of {kind} called", name, parameters)
        arguments = {}
        for name, hint in parameters.items():
            container = typing.get_origin(hint)
            empty = container() if container in (list, dict) else None
            arguments[name] = value = given.get(name, empty)
            if not _fits(value, hint):
                problem = f"cannot be {repr(value)[:60]}" if name in given else "is missing"
                advice = " It takes a list." if container is list else ""
                raise ModelError(f'The "{name}" of {kind} {problem}.{advice}')
            _check_storable(value)
        return cls(kind, arguments, expects)

    def apply(self, model: Model, earlier: Sequence[Model]) -> Edited:
        """The edit made to `model`, unchecked. `earlier` is the history that led to it."""
        if self.expects and "node" in self.arguments:
            _, node = find_node(model, self.arguments["node"])
            if node.op != self.expects:
                raise ModelError(f"The edit was made on a {self.expects}, but finds {node} here.")
        history = {"earlier": earlier} if self.kind == "input_to_weight" else {}
        edited: Edited = KINDS[self.kind](model, **self.arguments, **history)
        result, gone = drop_dangling(model, edited.model)
        if not gone:
            return edited
        names = ", ".join(f'"{name}"' for name in gone)
        note = f"The quantization annotations and training steps that named {names} went too."
        return replace(edited, model=result, reason=f"{edited.reason} {note}")


@cache
def _parameters(kind: str) -> dict[str, Any]:
    hints = typing.get_type_hints(KINDS[kind])
    return {
        name: hint for name, hint in hints.items() if name not in ("model", "earlier", "return")
    }


def _fits(value: Any, hint: Any) -> bool:
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin is UnionType:
        return any(_fits(value, option) for option in inner)
    if origin is list:
        return isinstance(value, list) and all(_fits(element, inner[0]) for element in value)
    if origin is dict:
        return isinstance(value, dict) and all(
            _fits(key, inner[0]) and _fits(entry, inner[1]) for key, entry in value.items()
        )
    return hint is Any or (isinstance(value, hint) and not isinstance(value, bool))


def _check_storable(value: Any) -> None:
    """Protobuf takes only 64-bit integers, and text that has a UTF-8 form."""
    if isinstance(value, dict | list):
        for element in (*value, *value.values()) if isinstance(value, dict) else value:
            _check_storable(element)
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ModelError("ONNX cannot store a whole number of more than 64 bits.")
    elif isinstance(value, str) and value.encode(errors="ignore").decode() != value:
        raise ModelError(f"{value[:60]!a} is not valid Unicode text.")
