"""Einsum, in Transpose, ReduceSum and MatMul."""

from __future__ import annotations

from passlens.runtime.passes.opset.builder import Builder, CannotSpell
from passlens.runtime.passes.opset.spelling import spelling

_UNNAMED = "0123456789"
"""Stand for the axes of an ellipsis, aligned on the right."""


@spelling("Einsum")
def spell_out_einsum(build: Builder) -> str:
    """Einsum multiplies its operands in turn, each time by one MatMul over the shared axes."""
    terms, result = _parse(build)
    operands = []
    for x, axes in zip(build.node.inputs, terms, strict=True):
        # Einsum broadcasts an axis that it sums over, and MatMul does not.
        longer = "".join(axis for at, axis in enumerate(axes) if build.fixed_size(x, at) != 1)
        operands.append(_summed(build, x, axes, longer + result))
    (x, axes), *others = operands
    for at, (y, y_axes) in enumerate(others):
        later = result + "".join(term for _, term in others[at + 1 :])
        x, axes = _product(
            build,
            *_summed(build, x, axes, y_axes + later),
            *_summed(build, y, y_axes, axes + later),
            later,
        )
    return _arranged(build, *_summed(build, x, axes, result), result)


def _parse(build: Builder) -> tuple[list[str], str]:
    left, arrow, result = build.get("equation").replace(" ", "").partition("->")
    terms, widest = [], ""
    for term, name in zip(left.split(","), build.node.inputs, strict=True):
        count = build.rank(name) - len(term) + 3 if "..." in term else 0
        unnamed = _UNNAMED[len(_UNNAMED) - count :]
        widest = max(widest, unnamed, key=len)
        terms.append(term.replace("...", unnamed))
    if any(len(set(term)) < len(term) for term in terms):
        raise CannotSpell("takes a diagonal")
    if not arrow:
        result = "..." + "".join(sorted(a for a in left if a.isalpha() and left.count(a) == 1))
    return terms, result.replace("...", widest)


def _summed(build: Builder, x: str, axes: str, needed: str) -> tuple[str, str]:
    gone = [at for at, axis in enumerate(axes) if axis not in needed]
    kept = "".join(axis for axis in axes if axis in needed)
    return build("ReduceSum", x, axes=gone, keepdims=0) if gone else x, kept


def _arranged(build: Builder, x: str, axes: str, order: str) -> str:
    """With its axes in `order`, and of size 1 where it lacks one."""
    perm = [axes.index(axis) for axis in order if axis in axes]
    x = build("Transpose", x, perm=perm) if perm != sorted(perm) else x
    lacking = [at for at, axis in enumerate(order) if axis not in axes]
    return build("Unsqueeze", x, axes=lacking) if lacking else x


def _product(
    build: Builder, a: str, a_axes: str, b: str, b_axes: str, later: str
) -> tuple[str, str]:
    """One shared axis is contracted. MatMul broadcasts all but one row and one column axis."""
    every = "".join(dict.fromkeys(a_axes + b_axes))
    inner = next((axis for axis in reversed(every) if axis not in later), "")
    if not inner:
        return build(
            "Mul", _arranged(build, a, a_axes, every), _arranged(build, b, b_axes, every)
        ), every
    row = next((axis for axis in reversed(a_axes) if axis not in b_axes), "<")
    column = next((axis for axis in reversed(b_axes) if axis not in a_axes), ">")
    batch = "".join(axis for axis in every if axis not in (row, inner, column))
    left = _arranged(build, a, a_axes, batch + row + inner)
    right = _arranged(build, b, b_axes, batch + inner + column)
    return _summed(build, build("MatMul", left, right), batch + row + column, later)
