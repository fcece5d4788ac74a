"""The values and sizes that a visitor has chosen for a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from typing import Any, TypeAlias

from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.feeds import accepts
from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.inputs.dimensions import dims_of, symbolic_axes
from passlens.runtime.inputs.distributions import Generator, generate
from passlens.runtime.inputs.fitting import fit
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.inputs.sizes import size_relations
from passlens.runtime.inputs.switches import optional_inputs
from passlens.runtime.inputs.tokenizer import Tokenizer

ValueOrigin: TypeAlias = str | Generator
"""Where values came from, in words, or the generator that can make them again at other sizes."""
FROM_TEXT = "from the text"


class InputValues:
    """They outlive edits of the model, so each method is told the model as it now is."""

    def __init__(self) -> None:
        self.feeds: dict[str, Array] = {}
        self.sources: dict[str, ValueOrigin] = {}
        self.dims: dict[str, int] = {}
        self.notes: dict[str, str] = {}
        """What was used of the file or the text that an input's values come from."""
        self.tokenizer: Tokenizer | None = None
        """That of the last text, which also spells the model's tokens."""
        self.omitted: set[str] = set()
        self.only_given = False
        """Whether verification uses these values and sizes, and no others."""
        self._names: list[str] = []
        """Of the model's inputs when it was last seen."""
        self.revision = 0
        """Counts the changes, so that a result can tell which values it was computed from."""

    def __copy__(self) -> InputValues:
        twin = InputValues()
        vars(twin).update((name, copy(value)) for name, value in vars(self).items())
        return twin

    def any_chosen(self, model: Model) -> bool:
        return bool(self._given(model) or self._dims(model))

    def check_settings(self, model: Model) -> CheckSettings:
        given, only_given = self._given(model), self.only_given and self.any_chosen(model)
        return CheckSettings([given] if given else (), self._dims(model), only_given)

    def is_omitted(self, model: Model, name: str) -> bool:
        return name in self.omitted and name in optional_inputs(model)

    def fitting(self, model: Model) -> dict[str, Array]:
        """The values given, as the inputs now take them, less those that no longer can be."""
        self._follow_renaming(model)
        fitted = ((v.name, self._fit(v)) for v in model.graph.inputs if v.name in self.feeds)
        return {name: values for name, values in fitted if values is not None}

    def generated(self, model: Model) -> list[str]:
        """The inputs whose values are no real data."""
        given, required = self._given(model), model.graph.required_inputs
        drawn = [name for name in self.fitting(model) if isinstance(self.sources[name], Generator)]
        return drawn + [value.name for value in required if value.name not in given]

    def origin(self, model: Model, value: Value) -> str:
        """Where the values that `completed` gives an input come from, in words."""
        if value.name in self.fitting(model):
            source = self.sources[value.name]
            return source if isinstance(source, str) else f"generated: {source}"
        if self.is_omitted(model, value.name) and value in model.graph.required_inputs:
            return "left out"
        if value.name in self.feeds:
            return "generated, as the values given no longer fit"
        return "generated" if value in model.graph.required_inputs else "the model's default"

    def completed(self, model: Model) -> dict[str, Any]:
        """A value for each input that needs one. What was not given is made up."""
        return generate_inputs(model, self._dims(model), given=self._given(model))

    def settled_sizes(self, model: Model) -> dict[str, int]:
        """Generated values follow the sizes. All others set them."""
        fitting = self.fitting(model).items()
        return dims_of(model, {n: a for n, a in fitting if isinstance(self.sources[n], str)})

    def sizes(self, model: Model) -> dict[str, int]:
        return size_relations(model).complete(self._dims(model) | self.settled_sizes(model))

    def give(
        self, model: Model, feeds: Mapping[str, Array], source: ValueOrigin, note: str = ""
    ) -> None:
        self._follow_renaming(model)
        self.notes |= dict.fromkeys(feeds, note)
        self.omitted -= feeds.keys()
        self.sources |= dict.fromkeys(feeds, source)
        self.feeds |= feeds
        self._regenerate(model)

    def give_text(
        self, model: Model, feeds: Mapping[str, Array], tokenizer: Tokenizer, note: str
    ) -> None:
        self.tokenizer = tokenizer
        self.give(model, feeds, FROM_TEXT, note)

    def reset(self, model: Model, name: str) -> None:
        """What one text filled goes together: its mask is of no use without its ids."""
        from_text = [other for other in self.feeds if self.sources[other] == FROM_TEXT]
        for other in from_text if name in from_text else [name]:
            del self.feeds[other]
        self._regenerate(model)

    def resize(self, model: Model, dims: Mapping[str, int]) -> None:
        """Sizes that were chosen earlier give way where the model cannot take them all."""
        earlier = {name: size for name, size in self.dims.items() if name not in dims}
        relations, self.dims = size_relations(model), {**earlier, **dims}
        if relations.allow(relations.complete(dims)):
            for name in earlier:
                if not relations.allow(self.sizes(model)):
                    del self.dims[name]
        self._regenerate(model)

    def omit(self, model: Model, name: str, omitted: bool) -> None:
        self.omitted = self.omitted | {name} if omitted else self.omitted - {name}
        self.feeds.pop(name, None)
        self._regenerate(model)

    def verify_alone(self, only_given: bool) -> None:
        self.only_given = only_given
        self.revision += 1

    def _given(self, model: Model) -> dict[str, Any]:
        omitted = (name for name in optional_inputs(model) if name in self.omitted)
        return {**self.fitting(model), **dict.fromkeys(omitted)}

    def _dims(self, model: Model) -> dict[str, int]:
        return {name: size for name, size in self.dims.items() if name in symbolic_axes(model)}

    def _regenerate(self, model: Model) -> None:
        self.revision += 1
        sizes = self.sizes(model)
        for value in model.graph.inputs:
            if value.name in self.feeds and isinstance(
                source := self.sources[value.name], Generator
            ):
                self.feeds[value.name] = generate(source, value, sizes)

    def _follow_renaming(self, model: Model) -> None:
        """A new name in the place of one that has gone is the same input."""
        before, self._names = self._names, [value.name for value in model.graph.inputs]
        if len(before) != len(self._names):
            return
        for old, new in zip(before, self._names, strict=True):
            if old in self.feeds and old not in self._names and new not in before:
                self.feeds[new], self.sources[new] = self.feeds.pop(old), self.sources.pop(old)

    def _fit(self, value: Value) -> Array | None:
        given = self.feeds[value.name]
        try:
            return given if accepts(value, given) else fit(given, value)
        except PasslensError:
            return None
