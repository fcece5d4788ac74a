"""Editing a whole model as ONNX text."""

from __future__ import annotations

import re
from dataclasses import replace

from passlens.runtime.editing.surgery import Outcome, with_main
from passlens.runtime.graph.encoding import encode_node
from passlens.runtime.graph.errors import ModelError, PasslensError
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.graph.text import parse_model, print_model

MOST_NODES, MOST_NUMBERS = 2_000, 50_000
"""Past these, the text is too long for a person to edit and for a browser's text box."""


def editable_text(model: Model) -> str:
    """Raises ModelError, with the reason, for a model that cannot be edited as text."""
    tensors = list(stored_tensors(model))
    if missing := next((tensor.unavailable for tensor in tensors if tensor.unavailable), ""):
        raise ModelError(missing)
    nodes, numbers = model.op_counts().total(), sum(tensor.size for tensor in tensors)
    if nodes > MOST_NODES or numbers > MOST_NUMBERS:
        raise ModelError(
            f"The model has {nodes:,} nodes and {numbers:,} stored numbers; text is for up to "
            f"{MOST_NODES:,} and {MOST_NUMBERS:,}. Extract the part that you want first."
        )
    return print_model(model)


def set_text(model: Model, text: str) -> Outcome:
    new = parse_model(text)
    try:
        shown = parse_model(editable_text(model))
    except PasslensError:
        shown = None
    if shown:
        new = replace(new, graph=_carried_over(model.graph, shown.graph, new.graph))
        if shown.rest == new.rest:
            new = replace(new, rest=model.rest)
    return Outcome(with_main(new), "Edited the model as text.")


def line_of(text: str, node: Node | None, message: str) -> int:
    """The line that defines `node`, or else has the first name in `message`; 0 if none does."""
    if node and (result := next(filter(None, node.outputs), "")):
        name_part, op_part = re.escape(result), re.escape(node.op_type)
        pattern = rf'(?<![\w.]){name_part}"?\s*(,[^=()\n]*)?=\s*"?[\w.]*{op_part}\b'
    elif name := re.search(r'"([^"]+)"', message):
        pattern = rf"(?<!\w){re.escape(name[1])}(?!\w)"
    else:
        return 0
    starts = [match.start() for match in re.finditer(pattern, text)]
    # Of two definitions, the second is the one at fault.
    return text.count("\n", 0, starts[-1 if node else 0]) + 1 if starts else 0


def excerpt(text: str, line: int) -> str:
    """The numbered lines around `line`, which is marked."""
    around = list(enumerate(text.split("\n"), 1))[max(line - 2, 0) : line + 1]
    return "\n".join(f"{'>' if at == line else ' '}{at:4} {row[:200]}" for at, row in around)


def _carried_over(old: Graph, shown: Graph, new: Graph) -> Graph:
    """`new` with what the text cannot show, such as doc strings and node ids, taken from `old`.

    `shown` is `old` printed and parsed again: whatever still equals it was not edited.
    """
    if len(old.nodes) != len(shown.nodes):
        return new
    pairs = {node.outputs: (node, same) for node, same in zip(old.nodes, shown.nodes, strict=True)}
    nodes = []
    for node in new.nodes:
        if pair := pairs.pop(node.outputs, None):
            original, printed = pair
            if encode_node(printed) == encode_node(node):
                node = original
            elif original.op == node.op:
                graphs = {
                    key: _carried_over(original.subgraphs[key], printed.subgraphs[key], graph)
                    for key, graph in node.subgraphs.items()
                    if key in original.subgraphs and key in printed.subgraphs
                }
                node = node.with_subgraphs(graphs)
                node = replace(node, id=original.id, doc=original.doc, metadata=original.metadata)
        nodes.append(node)

    def values(before: tuple[Value, ...], after: tuple[Value, ...]) -> tuple[Value, ...]:
        known = {value.name: value for value in before}
        return tuple(replace(known.get(v.name, v), type=v.type) for v in after)

    unedited = {
        name: old.initializers[name]
        for name, tensor in new.initializers.items()
        if name in old.initializers
        and (same := shown.initializers.get(name))
        and same.digest == tensor.digest
    }
    return replace(
        new,
        nodes=tuple(nodes),
        inputs=values(old.inputs, new.inputs),
        outputs=values(old.outputs, new.outputs),
        initializers={**new.initializers, **unedited},
        sparse_initializers=old.sparse_initializers,
        doc=old.doc,
        rest=old.rest,
    )
