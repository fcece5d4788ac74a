"""What an edit of the text changed, so that a recipe leaves the rest of another export alone.

The changes are a JSON merge patch (RFC 7386) on protobuf's JSON form of the model. Such a patch
replaces a list whole, so nodes, weights and attributes are objects here, by name. Each says what
it comes "after", which keeps their order.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import onnx
from google.protobuf import json_format

from passlens.runtime.errors import ModelError, one_line

_NAMED_BY = {"node": "output", "initializer": "name", "attribute": "name", "functions": "name"}


def changes_between(old: onnx.ModelProto, new: onnx.ModelProto) -> dict[str, Any]:
    return _difference(_document(old), _document(new))


def with_changes(old: onnx.ModelProto, changes: dict[str, Any]) -> onnx.ModelProto:
    try:
        return json_format.ParseDict(_listed(_merged(_document(old), changes)), onnx.ModelProto())
    except (json_format.Error, AttributeError, RecursionError, TypeError, ValueError) as error:
        raise ModelError(f"The changes to the text are damaged: {one_line(error)}") from error


def _document(proto: onnx.ModelProto) -> Any:
    return _keyed(json_format.MessageToDict(proto, preserving_proto_field_name=True))


def _keyed(value: Any, field: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _keyed(member, name) for name, member in value.items()}
    if field not in _NAMED_BY or not all(isinstance(member, dict) for member in value):
        return value
    members: dict[str, Any] = {}
    previous = ""
    for member in value:
        name = member.get(_NAMED_BY[field], "")
        key = name if isinstance(name, str) else ",".join(name)
        while not key or key in members:
            key += "'"
        members[key], previous = _keyed(member) | {"after": previous}, key
    return members


def _listed(value: Any, field: str = "") -> Any:
    if not isinstance(value, dict):
        return value
    if field not in _NAMED_BY:
        return {name: _listed(member, name) for name, member in value.items() if name != "after"}
    followers = defaultdict(list)
    for key, member in value.items():
        if _NAMED_BY[field] not in member and member.keys() != {"after"}:
            raise ModelError(f'The edit changes the {field} "{key}", which this model lacks.')
        followers[member.get("after")].append(key)
    ordered: dict[str, Any] = {}
    pending = [*reversed(value), *followers[""]]  # What follows nothing that is here comes last.
    while pending:
        if (key := pending.pop()) not in ordered:
            ordered[key] = _listed(value[key])
            pending += followers[key]
    return list(filter(None, ordered.values()))


def _difference(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for key in {**old, **new}:
        was, now = old.get(key), new.get(key)
        if key in _NAMED_BY and isinstance(was, dict) and now is None:
            now = {}  # Only the members that were here go.
        if isinstance(was, dict) and isinstance(now, dict):
            if inner := _difference(was, now):
                changes[key] = inner
        elif repr(was) != repr(now):  # By repr, so that -0.0 is not 0.0.
            changes[key] = now
    return changes


def _merged(old: Any, changes: Any) -> Any:
    if not isinstance(changes, dict):
        return changes
    old = old if isinstance(old, dict) else {}
    merged = old | {key: _merged(old.get(key), change) for key, change in changes.items()}
    return {key: value for key, value in merged.items() if value is not None}
