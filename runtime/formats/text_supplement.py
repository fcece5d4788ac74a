"""Comments that store what ONNX's text syntax lacks, such as doc strings and sparse tensors.

Each comment holds a path by names and the fields to add there, in protobuf's JSON form:

    #passlens 1 {"at": ["graph", "node", "y"], "add": {"docString": "The result."}}

Other readers skip them, and a comment whose place has been edited away is ignored.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf import json_format
from onnx import AttributeProto, TensorProto

from passlens.runtime.errors import ModelError, TextError, one_line
from passlens.runtime.graph.tensor import bits_per_element
from passlens.runtime.graph.value_types import ONNX_NAMES

VERSION = 1
_COMMENT = re.compile(r"^[ \t]*#[ \t]*passlens[ \t]+(\d+)[ \t]+(\{.*)$", re.MULTILINE)
_KEYWORDS = "|".join([*ONNX_NAMES.values(), "seq|map|optional|sparse_tensor|(?i:inf|infinity|nan)"])
_PLAIN_NAME = re.compile(rf"(?!({_KEYWORDS})$)[A-Za-z_]\w*", re.ASCII)
_VALUE_FIELDS = {f.name for f in TensorProto.DESCRIPTOR.fields if f.name.endswith("_data")} - {
    "external_data"
}


def remove_unprintable(message: Any) -> None:
    """Take out the attributes and initializers for which onnx prints text that it cannot parse.

    A subgraph whose name would be read as a string, a number or a type gets a plain one.
    """
    if isinstance(message, AttributeProto):
        for graph in (message.g, *message.graphs):
            if graph.name and not _PLAIN_NAME.fullmatch(graph.name):
                graph.name = "graph_" + re.sub(r"\W", "_", graph.name, flags=re.ASCII)
    for field in message.DESCRIPTOR.fields:
        if field.name in ("attribute", "attribute_proto", "initializer") and field.message_type:
            members = getattr(message, field.name)
            for at in reversed(range(len(members))):
                if not _is_printable(members[at]):
                    del members[at]
        if field.name in ("node", "attribute", "functions", "graphs") and field.message_type:
            for member in getattr(message, field.name):
                remove_unprintable(member)
        elif field.name in ("graph", "g") and message.HasField(field.name):
            remove_unprintable(getattr(message, field.name))


def write_supplement(original: onnx.ModelProto, parsed: onnx.ModelProto) -> str:
    """The comments that turn `parsed`, the printed text read back, into `original`."""
    return "".join(
        f"#passlens {VERSION} {json.dumps(entry)}\n" for entry in _lost(original, parsed, [])
    )


def apply_supplement(text: str, proto: onnx.ModelProto) -> None:
    indexes: dict[str, dict[str, Any]] = {}
    for comment in _COMMENT.finditer(text):
        try:
            if comment[1] != str(VERSION):
                raise ValueError(
                    f"its version is {comment[1]}, so it needs a newer passlens. Upgrade it."
                )
            entry = json.loads(comment[2])
            if (message := _find(proto, entry["at"], indexes)) is not None:
                message.MergeFrom(json_format.ParseDict(entry["add"], type(message)()))
        except (
            json_format.Error,
            AttributeError,
            LookupError,
            RecursionError,
            TypeError,
            ValueError,
        ) as error:
            line = text.count("\n", 0, comment.start()) + 1
            raise TextError(
                f"the #passlens comment is unusable: {one_line(error)}", line
            ) from error


def _is_printable(member: AttributeProto | TensorProto) -> bool:
    if isinstance(member, TensorProto):
        is_complex = member.data_type in (TensorProto.COMPLEX64, TensorProto.COMPLEX128)
        is_packed = bits_per_element(member.data_type) < 8
        return not (is_complex or is_packed) and all(map(_is_text, member.string_data))
    tensors = [member.t] if member.HasField("t") else member.tensors
    return (
        member.type not in (AttributeProto.SPARSE_TENSOR, AttributeProto.SPARSE_TENSORS)
        and all(map(_is_printable, tensors))
        and all(map(_is_text, (member.s, *member.strings)))
    )


def _is_text(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data and not re.search(b"[\0\r]", data)


def _lost(original: Any, parsed: Any, path: list[str]) -> Iterator[dict[str, Any]]:
    lost = {}
    present = {field.name: value for field, value in parsed.ListFields()}
    for field, value in original.ListFields():
        if field.name in _VALUE_FIELDS or value == "":
            continue  # The text has a tensor's values, in whichever field suits their type.
        if present.get(field.name, "") == "":
            lost[field.name] = value
        elif field.message_type and field.is_repeated:
            theirs = _by_key(present[field.name])
            for key, member in _by_key(value).items():
                if key in theirs:
                    yield from _lost(member, theirs[key], [*path, field.name, key])
                else:
                    lost.setdefault(field.name, []).append(member)
        elif field.message_type:
            yield from _lost(value, present[field.name], [*path, field.name])
        elif isinstance(original, onnx.GraphProto) and value != present[field.name]:
            lost[field.name] = value  # Its name, for which a plain one stands in.
        elif repr(value) != repr(present[field.name]):  # By repr, so that NaN equals itself.
            raise ModelError(f"ONNX text cannot hold {'/'.join([*path, field.name])} exactly.")
    if lost:
        yield {"at": path, "add": json_format.MessageToDict(type(original)(**lost))}


def _by_key(members: Any) -> dict[str, Any]:
    """Nodes go by their outputs, other things by their names, and repeats by a count besides."""
    keyed, seen = {}, Counter[str]()
    for member in members:
        is_node = isinstance(member, onnx.NodeProto)
        name = ",".join(member.output) if is_node else getattr(member, "name", "")
        keyed[f"{name}#{seen[name]}" if seen[name] or not name else name] = member
        seen[name] += 1
    return keyed


def _find(message: Any, path: list[str], indexes: dict[str, dict[str, Any]]) -> Any:
    steps = enumerate(path)
    for at, name in steps:
        field, message = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
        if field.is_repeated:
            if (place := json.dumps(path[: at + 1])) not in indexes:
                indexes[place] = _by_key(message)
            if (message := indexes[place].get(next(steps, (0, ""))[1])) is None:
                return None
    return message
