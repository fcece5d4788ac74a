"""The values and sizes that a visitor has chosen for a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from passlens.runtime.execution.inputs.distributions import Generator, generate
from passlens.runtime.execution.inputs.generation import dims_of, generate_inputs, symbolic_dims
from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import TensorType

Source: TypeAlias = str | Generator
"""Where values came from, in words, or the generator that can make them again at other sizes."""


class InputValues:
    """They outlive edits of the model, so each method is told the model as it now is."""

    def __init__(self, feeds: Mapping[str, Array] | None = None, source: str = "given") -> None:
        self.feeds = dict(feeds or {})
        self.sources: dict[str, Source] = dict.fromkeys(self.feeds, source)
        self.dims: dict[str, int] = {}

    @property
    def any_chosen(self) -> bool:
        return bool(self.feeds or self.dims)

    def fitting(self, model: Model) -> dict[str, Array]:
        """The values given, less those for an input that has since been changed or removed."""
        return {
            value.name: self.feeds[value.name]
            for value in model.graph.inputs
            if value.name in self.feeds and _fits(self.feeds[value.name], value)
        }

    def completed(self, model: Model) -> dict[str, Any]:
        """A value for each input that needs one. What was not given is made up."""
        free = symbolic_dims(model)
        dims = {name: size for name, size in self.dims.items() if name in free}
        return generate_inputs(model, dims, given=self.fitting(model))

    def settled_sizes(self, model: Model) -> dict[str, int]:
        """Generated values follow the sizes. All others set them."""
        fitting = self.fitting(model).items()
        return dims_of(model, {n: a for n, a in fitting if isinstance(self.sources[n], str)})

    def sizes(self, model: Model) -> dict[str, int]:
        chosen = {name: self.dims.get(name, size) for name, size in symbolic_dims(model).items()}
        return chosen | self.settled_sizes(model)

    def give(self, model: Model, feeds: Mapping[str, Array], source: Source) -> None:
        self.sources |= dict.fromkeys(feeds, source)
        self.feeds |= feeds
        self._regenerate(model)

    def reset(self, model: Model, name: str) -> None:
        del self.feeds[name]
        self._regenerate(model)

    def resize(self, model: Model, dims: Mapping[str, int]) -> None:
        self.dims |= dims
        self._regenerate(model)

    def _regenerate(self, model: Model) -> None:
        sizes = self.sizes(model)
        for value in model.graph.inputs:
            if value.name in self.feeds and isinstance(
                source := self.sources[value.name], Generator
            ):
                self.feeds[value.name] = generate(source, value, sizes)


def _fits(array: Array, value: Value) -> bool:
    if not isinstance(value.type, TensorType):
        return True
    declared = array.shape if value.type.shape is None else value.type.shape
    return (
        array.dtype == value.type.dtype
        and len(declared) == array.ndim
        and all(
            not isinstance(dim, int) or dim == size
            for dim, size in zip(declared, array.shape, strict=True)
        )
    )
