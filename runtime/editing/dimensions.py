"""Edits of the inputs' shapes."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

from passlens.runtime.editing.resize.fixed_size import check_relations, settle_sizes
from passlens.runtime.editing.resize.free_size import resize
from passlens.runtime.editing.resize.input_shapes import input_shapes, with_shapes
from passlens.runtime.editing.surgery import Edited
from passlens.runtime.errors import ModelError, unknown_name
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.type_text import to_dim
from passlens.runtime.graph.value_types import Dim, Shape, format_shape
from passlens.runtime.inputs.dimensions import dim_name


def set_dim(model: Model, dim: str | int, size: str | int | None) -> Edited:
    shapes = {name: shape for name, shape in input_shapes(model).items() if shape}
    if isinstance(dim, str):
        axes = {(n, at) for n, shape in shapes.items() for at, d in enumerate(shape) if d == dim}
        if not axes:
            symbols = (d for shape in shapes.values() for d in shape if isinstance(d, str))
            error = unknown_name("symbolic dimension", dim, dict.fromkeys(symbols))
            raise ModelError(f"{error} For a fixed or unnamed one, give its axis, such as 0.")
    else:
        required = [value.name for value in model.graph.required_inputs]
        sizes = {n: shapes[n][dim] for n in required if 0 <= dim < len(shapes.get(n, ()))}
        if not sizes:
            raise ModelError(f"No input has an axis {dim}.")
        axes = {(name, dim) for name, old in sizes.items() if old == next(iter(sizes.values()))}
    new = {
        name: [to_dim(size) if (name, at) in axes else old for at, old in enumerate(shape)]
        for name, shape in shapes.items()
    }
    return set_shapes(model, new)


def set_shapes(model: Model, shapes: dict[str, list[str | int | None]]) -> Edited:
    current = input_shapes(model)
    wanted: dict[str, Shape] = {}
    for name, given in shapes.items():
        if name not in current:
            raise unknown_name("tensor input", name, current)
        # A name that the model has already may be one that `to_dim` would not take, such as "2*n".
        shape = tuple(dim if dim in (current[name] or ()) else to_dim(dim) for dim in given)
        if shape != current[name]:
            wanted[name] = shape
    if not wanted:  # No refusal: a script or a recipe may meet a model that needs no change.
        return Edited(replace(model), "The inputs have those shapes already.")

    # A size that was not fixed is hard-coded nowhere, so it only needs declaring.
    fixed: defaultdict[tuple[int, Dim], list[tuple[str, int]]] = defaultdict(list)
    declared, chosen, before = dict(wanted), {}, model
    for name, shape in wanted.items():
        if (was := current[name]) is not None and len(was) == len(shape):
            pairs = list(zip(was, shape, strict=True))
            declared[name] = tuple(
                old if isinstance(old, int) and old else new for old, new in pairs
            )
            for axis, (old, new) in enumerate(pairs):
                if isinstance(old, int) and old and old != new:
                    fixed[old, new].append((name, axis))
                elif isinstance(new, int) and not isinstance(old, int):
                    chosen[dim_name(old, axis)] = new
    model = with_shapes(model, declared)

    sentences = [f'"{name}" is now {format_shape(shape)}.' for name, shape in wanted.items()]
    for (old, new), axes in fixed.items():
        resized = resize(model, axes, old, new)
        model = resized.model
        if counts := Counter(node.op for node in resized.mended):
            listed = ", ".join(f"{count} {op}" for op, count in counts.items())
            sentences.append(f"Mended what hard-coded the size {old}: {listed}.")
        sentences.append(resized.evidence)
    sentences.append(check_relations(before, model, chosen))
    settled = settle_sizes(before, model)
    return Edited(settled.model, " ".join(filter(None, [*sentences, settled.reason])))


def dimension_choices(model: Model) -> dict[str | int, str]:
    """What `set_dim` can be given, each with a description."""
    choices: dict[str | int, str] = {}
    required = {value.name for value in model.graph.required_inputs}
    seen: set[int] = set()
    for name, shape in input_shapes(model).items():
        for axis, dim in enumerate(shape or ()) if name in required else ():
            if isinstance(dim, str):
                choices[dim] = dim
            elif axis not in seen:
                choices[axis] = f"Axis {axis}, now {'?' if dim is None else dim}"
            seen.add(axis)
    return choices
