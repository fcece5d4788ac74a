"""Matrix products: into Gemm where they are plain matrices, and out of it where they are not."""

from __future__ import annotations

from dataclasses import replace

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.passes.extended.rounding import would_swamp
from passlens.runtime.passes.forms import permutation
from passlens.runtime.passes.operands import (
    FLOATS,
    broadcasts_into,
    made_by,
    product_rank,
    rank,
    same_dims,
    would_untie,
    wrong_type,
)
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_shape
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

PRODUCT = op(("MatMul", "Gemm"), "a", "b", as_="product")
"""A Gemm matches only without its third input."""
FLATTENING = ("Reshape", "Flatten")


@rule(op(("Add", "Sum"), PRODUCT, "c"), op("Sum", "c", PRODUCT))
def fuse_matmul_add(match: Match) -> Patch | Refusal | None:
    """Gemm multiplies two matrices and adds a bias in one step. It takes no other ranks."""
    graph, product, bias = match.graph, match["product"], match.value("c")
    if bias == product.outputs[0]:
        return None
    if refusal := _cannot_be_gemm(graph, product, since=7):
        return refusal
    shape, bias_shape = graph.shape(product.outputs[0]) or (None, None), graph.shape(bias)
    if bias_shape is None or not broadcasts_into(bias_shape, shape):
        return Refusal(
            f'"{bias}" {show_shape(bias_shape)} may enlarge the product {show_shape(shape)}, '
            "which the bias of a Gemm cannot."
        )
    offset = graph.constant(bias)
    if offset is not None and (refusal := would_swamp(offset, itemsize=offset.itemsize)):
        return refusal  # Gemm may add its bias first.
    inputs, outputs = (*product.inputs[:2], bias), match.root.outputs
    attributes = {key: value for key, value in product.attributes.items() if key != "beta"}
    gemm = replace(as_gemm(product), inputs=inputs, outputs=outputs, attributes=attributes)
    reason = f'{product} and {match.root} became one Gemm with the bias "{bias}".'
    return Patch(reason, remove=[product, match.root], add=[gemm])


@rule(op(("Gemm", "MatMul")))
def fold_transpose_into_gemm(match: Match) -> Patch | Refusal | None:
    """Gemm can read either matrix transposed, which saves copying it."""
    graph, product = match.graph, match.root
    for position, flag in enumerate(("transA", "transB")):
        transpose = made_by(graph, product.input(position), "Transpose")
        if not transpose or permutation(graph, transpose) != [1, 0]:
            continue
        readers = graph.consumers(transpose.outputs[0])
        if any(reader.op not in ("Gemm", "MatMul") for reader in readers):
            continue  # The copy is made anyway.
        if refusal := product.op == "MatMul" and _cannot_be_gemm(graph, product, since=11):
            return refusal
        inputs = list(product.inputs)
        inputs[position] = transpose.inputs[0]
        flipped = int(not product.attributes.get(flag))
        attributes = {**product.attributes, flag: flipped}
        gemm = replace(as_gemm(product), inputs=(*inputs,), attributes=attributes)
        reason = f'{gemm} reads "{inputs[position]}" with {flag}={flipped} in place of {transpose}.'
        return Patch(reason, remove=[product], add=[gemm])
    return None


@rule(op("Transpose", PRODUCT))
def fold_transpose_after_gemm(match: Match) -> Patch | Refusal | None:
    """The transpose of `A @ B` is `B.T @ A.T`, and Gemm transposes its inputs for free."""
    graph, product = match.graph, match["product"]
    a, b = product.inputs[:2]
    if permutation(graph, match.root) != [1, 0] or graph.tensor(b):
        return None  # Runtimes pack a constant ahead of time only when it comes second.
    if refusal := _cannot_be_gemm(graph, product, since=11):
        return refusal
    attributes = {
        **product.attributes,
        "transA": int(not product.attributes.get("transB")),
        "transB": int(not product.attributes.get("transA")),
    }
    outputs = match.root.outputs
    gemm = replace(as_gemm(product), inputs=(b, a), outputs=outputs, attributes=attributes)
    reason = f'{gemm} takes "{b}" and "{a}" swapped and transposed, in place of {match.root}.'
    return Patch(reason, remove=[product, match.root], add=[gemm])


@rule(op("Reshape", op(("Gemm", "MatMul"), op(FLATTENING, "x", ...), ..., as_="product"), ...))
def unflatten_gemm(match: Match) -> Patch | Refusal | None:
    """Exporters flatten a batch to fit it into Gemm, and restore it after. MatMul needs neither."""
    graph, product, x = match.graph, match["product"], match.value("x")
    weight, bias = product.input(1), product.input(2)
    before, flat = graph.shape(x), graph.shape(product.inputs[0])
    after = graph.shape(match.root.outputs[0])
    if not before or not after or not flat or len(flat) != 2 or rank(graph, weight) != 2:
        return None
    transposed = graph.attribute(product, "transB")
    depth, width = (graph.shape(weight) or ())[:: -1 if transposed else 1]
    if len(before) < 3 or not same_dims([before[-1], after[-1]], [depth, width]):
        return None
    if not same_dims(before[:-1], after[:-1]):
        shapes = f"{show_shape(before)} as {show_shape(after)}"
        return Refusal(f"{match.root} may not restore the batch: it gives {shapes}.")
    plain = {"alpha": 1, "beta": 1, "transA": 0}
    if changed := [key for key in plain if graph.attribute(product, key, plain[key]) != plain[key]]:
        return Refusal(f"MatMul has no {changed[0]}, which {product} uses.")
    if bias and (graph.opset < 7 or graph.shape(bias) not in ((), (1,), (width,), (1, width))):
        return Refusal(f"The bias of {product} is not the same for every row.")
    initializers: dict[str, Array] = {}
    if transposed:
        if (values := graph.constant(weight)) is None:
            return Refusal(f'{product} transposes "{weight}", which is not a constant.')
        if refusal := would_untie(graph, weight):
            return refusal
        weight = graph.fresh(f"{weight}_transposed")
        initializers[weight] = values.T
    (result,) = match.root.outputs
    middle = graph.fresh(f"{result}_product") if bias else result
    nodes = [Node("MatMul", (x, weight), (middle,), name=product.name, metadata=product.metadata)]
    if bias:
        nodes.append(Node("Add", (middle, bias), (result,), name=match.root.name))
    reason = f'{product} between two Reshapes became a MatMul of "{x}" {show_shape(before)} itself.'
    return Patch(reason, remove=[product, match.root], add=nodes, initializers=initializers)


def as_gemm(product: Node) -> Node:
    """A Gemm stays the same node; a MatMul is replaced by a new one."""
    return product if product.op == "Gemm" else replace(product, op_type="Gemm").with_new_id()


def _cannot_be_gemm(graph: Workspace, product: Node, since: int) -> Refusal | None:
    """`since` is the first opset with the form of Gemm that is wanted."""
    if product.op == "Gemm" and product_rank(graph, product) == 2:
        return None
    for name in product.inputs:
        if rank(graph, name) != 2:
            shape = show_shape(graph.shape(name))
            return Refusal(f'Gemm takes only matrices, and "{name}" is {shape}.')
    if graph.opset < since:
        return Refusal(f"Gemm has this form only from opset {since}; the model has {graph.opset}.")
    return wrong_type(graph, product.inputs[0], "Gemm", FLOATS)
