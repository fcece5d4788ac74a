"""Editing a whole model as ONNX text."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import onnx

from passlens.runtime.editing.checking import same_tensor
from passlens.runtime.editing.surgery import Edited, with_main, without
from passlens.runtime.editing.text_changes import changes_between, with_changes
from passlens.runtime.errors import ModelError, PasslensError, TextError
from passlens.runtime.formats.text import parse_proto
from passlens.runtime.formats.text_supplement import remove_unprintable
from passlens.runtime.graph.constants import weights_of
from passlens.runtime.graph.decoding import decode_model
from passlens.runtime.graph.encoding import encode_model, encode_node, mark_external
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.operators.declarations import inferred_types, undeclared
from passlens.runtime.wording import listed

LARGEST_SHOWN = 64
"""A larger weight is shown as `["kept": "its name"]`, and keeps its values."""
MOST_NODES, MOST_NUMBERS = 2_000, 50_000
"""Past these, the text is too long for a person to edit and for a browser's text box."""

_AFTER_A_WEIGHT = re.compile(r'"(?:[^"\\]|\\.)*"|(?<=[}\]])(, )(?=\w+[\[ ])')


def editable_text(model: Model) -> str:
    """The model without its large weights, or the declarations that can be inferred.

    Raises ModelError, with the reason, for a model that cannot be edited as text.
    """
    weights = model.graph.initializers
    kept = {t: name for name, t in weights.items() if t.size > LARGEST_SHOWN or t.unavailable}
    shown = [tensor for tensor in stored_tensors(model) if tensor not in kept]
    if missing := next((tensor.unavailable for tensor in shown if tensor.unavailable), ""):
        raise ModelError(missing)
    nodes, numbers = model.op_counts().total(), sum(tensor.size for tensor in shown)
    if nodes > MOST_NODES or numbers > MOST_NUMBERS:
        raise ModelError(
            f"The model has {nodes:,} nodes with {numbers:,} numbers in them; text is for up to "
            f"{MOST_NODES:,} and {MOST_NUMBERS:,}. Extract the part that you want first."
        )

    def leave_out(tensor: Tensor, proto: onnx.TensorProto) -> bool:
        if tensor in kept:
            mark_external(proto, kept=kept[tensor])
        return tensor in kept

    brief = replace(model.graph, value_info=undeclared(model).graph.value_info)
    remove_unprintable(proto := encode_model(replace(model, graph=brief), leave_out))
    text = onnx.printer.to_text(proto)
    return _AFTER_A_WEIGHT.sub(lambda match: ",\n    " if match[1] else match[0], text)


def set_text(model: Model, text: str | None, changes: dict[str, Any] | None) -> Edited:
    """Takes a whole `text`, or the `changes` that one made to the model's own."""
    if text is not None:
        proto = parse_proto(text)
    elif changes is not None:
        proto = with_changes(parse_proto(editable_text(model)), changes)
    else:
        raise ModelError('The "text" of set_text is missing.')
    try:
        old = parse_proto(editable_text(model))
        shown = _decode(old, model, "")
    except PasslensError:
        new = with_main(_decode(proto, model, text or ""))
        return Edited(new, "Replaced the model by text.", warning=_overwritten(model, new))
    _keep_renamed(old, proto)
    new = _decode(proto, model, text or "")
    whole = text is not None and model.graph.nodes
    record = {"text": None, "changes": changes_between(old, proto)} if whole else None
    warning = _overwritten(shown, new) if whole else ""
    new = with_main(replace(new, graph=_carried_over(model.graph, shown.graph, new.graph)))
    if _functions(shown) == _functions(new):
        new = replace(new, functions=model.functions)
    if shown.rest == new.rest:
        new = replace(new, rest=model.rest)
    was, now = inferred_types(model)[()], inferred_types(new)[()]
    in_text = {value.name for value in (*shown.graph.value_info, *new.graph.value_info)}
    if all(now.get(name, old) == old for name, old in was.items()):
        hidden = (v for v in model.graph.value_info if v.name in now and v.name not in in_text)
        new = with_main(new, value_info=(*new.graph.value_info, *hidden))
    return Edited(new, "Edited the model as text.", record, warning)


def _keep_renamed(old: onnx.ModelProto, new: onnx.ModelProto) -> None:
    """Mark the weights that only got another name as kept, so that their values go unrecorded."""

    def content(tensor: onnx.TensorProto) -> bytes:
        (nameless := onnx.TensorProto()).CopyFrom(tensor)
        nameless.ClearField("name")
        return bytes(nameless.SerializeToString())

    was, now = ({t.name: t for t in proto.graph.initializer} for proto in (old, new))
    gone = {content(t): name for name, t in was.items() if name not in now}
    for name, tensor in now.items():
        if name not in was and not tensor.external_data and content(tensor) in gone:
            mark_external(tensor, kept=gone.pop(content(tensor)))


def _overwritten(old: Model, new: Model) -> str:
    """A warning that names the weights of `old` to which a whole text gives other values."""
    was, now = (
        {name: t for _, graph in m.graph.scopes() for name, t in weights_of(graph).items()}
        for m in (old, new)
    )
    names = [f'"{n}"' for n, t in now.items() if n in was and not same_tensor(was[n], t)]
    if not names:
        return ""
    return (
        f"Its text puts its own values into {listed([*names[:5], *['more'][: len(names[5:])]])}. "
        "If this model was trained again, those are the old ones: undo, and edit its text anew."
    )


def _functions(model: Model) -> list[onnx.FunctionProto]:
    return list(encode_model(replace(model, graph=Graph())).functions)


def _decode(parsed: onnx.ModelProto, model: Model, text: str) -> Model:
    """The model that was `parsed` from `text`, with the weights that it keeps from `model`."""
    (proto := onnx.ModelProto()).CopyFrom(parsed)
    sources = {
        tensor.name: entry.value
        for tensor in proto.graph.initializer
        for entry in tensor.external_data
        if entry.key == "kept"
    }
    for tensor in proto.graph.initializer:
        if tensor.name in sources:
            mark_external(tensor, location="kept")
    new = decode_model(proto)
    _check_values(new, text)
    weights = dict(new.graph.initializers)
    for name, source in sources.items():
        old = model.graph.initializers.get(source)
        if old is None or old.type != weights[name].type:
            message = f'"{name}" keeps a {weights[name].type} "{source}", which the model lacks.'
            raise TextError(message, line_of(text, None, name))
        weights[name] = old
    return replace(new, graph=replace(new.graph, initializers=weights))


def _check_values(model: Model, text: str) -> None:
    """The parser takes any number of values for a tensor."""
    for _, graph in model.graph.scopes():
        places: list[tuple[Node | None, str, Any]] = [
            *((None, name, tensor) for name, tensor in graph.initializers.items()),
            *((n, n.label, value) for n in graph.nodes for value in n.attributes.values()),
        ]
        for node, name, tensor in places:
            try:
                if isinstance(tensor, Tensor) and not tensor.unavailable:
                    _ = tensor.array
            except ModelError as error:
                message = f'The values of "{name}" do not make a {tensor.type}. {error}'
                raise TextError(message, line_of(text, node, name)) from error


def first_changed_line(model: Model, text: str) -> int:
    """Where to look for a fault that names no node and no value."""
    try:
        shown = set(editable_text(model).split("\n"))
    except ModelError:
        return 1
    return next((at for at, line in enumerate(text.split("\n"), 1) if line not in shown), 1)


def line_of(text: str, node: Node | None, value: str) -> int:
    """The line that defines `node`, or else first names `value`; 0 if none does."""
    if node and (result := next(filter(None, node.outputs), "")):
        name_part, op_part = re.escape(result), re.escape(node.op_type)
        pattern = rf'(?<![\w.]){name_part}"?\s*(,[^=()\n]*)?=\s*"?[\w.]*{op_part}\b'
    elif value:
        pattern = rf"(?<!\w){re.escape(value)}(?!\w)"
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
                unseen = without(original.attributes, printed.attributes)
                node = replace(node, attributes={**unseen, **node.attributes})
                node = node.with_subgraphs(graphs)
                node = replace(node, id=original.id, doc=original.doc, metadata=original.metadata)
        nodes.append(node)

    def values(before: tuple[Value, ...], after: tuple[Value, ...]) -> tuple[Value, ...]:
        known = {value.name: value for value in before}
        return tuple(replace(known.get(v.name, v), type=v.type) for v in after)

    unseen_weights = without(old.initializers, [*shown.initializers, *new.defined])
    unseen_sparse = without(old.sparse_initializers, new.defined)
    unedited = {
        name: old.initializers[name]
        for name, tensor in new.initializers.items()
        if name in old.initializers
        and not old.initializers[name].unavailable
        and (same := shown.initializers.get(name))
        and (same is tensor or (not tensor.unavailable and same.digest == tensor.digest))
    }
    return replace(
        new,
        nodes=tuple(nodes),
        inputs=values(old.inputs, new.inputs),
        outputs=values(old.outputs, new.outputs),
        initializers={**unseen_weights, **new.initializers, **unedited},
        sparse_initializers={**unseen_sparse, **new.sparse_initializers},
        name=old.name if new.name == shown.name else new.name,
        doc=new.doc or old.doc,
        rest=old.rest,
    )
