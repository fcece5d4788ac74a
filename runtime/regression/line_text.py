"""The lines of a canonical form as text, written and read. docs/regression.md has the spellings."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph import value_types as types
from passlens.runtime.graph.value_types import Dim, SparseType, TensorType, ValueType
from passlens.runtime.limits import NESTING
from passlens.runtime.regression import lines
from passlens.runtime.regression.fingerprint import TOLERANCES, Fingerprint, Real, sketch_digits
from passlens.runtime.regression.lines import Line, LineTerm, Symbol, Wire

_ESCAPE = re.compile(r"\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|\\U000[0-9a-f]{5}|\\U0010[0-9a-f]{4}")
_CONSTANT = re.compile(r"(\w+\[[-\d,]*\])\{([^{}]*)\}")
_ELEM_TYPES = {name: code for code, name in types.ELEM_NAMES.items()}
_SETTINGS = {
    lines.HOME: r"%\w+",
    lines.ARITY: r"\d{1,5}",
    lines.OUTPUTS: r"\[(\d{1,5}(,\d{1,5})*)?\]",
}


def escape(text: str, keep: str = "") -> str:
    """`text` without any character that means something in the form, a terminal or a diff."""

    def code(match: re.Match[str]) -> str:
        n = ord(match[0])
        return f"\\x{n:02x}" if n < 256 else f"\\u{n:04x}" if n < 65536 else f"\\U{n:08x}"

    return re.sub(rf"[^\w./:+*{re.escape(keep)}-]", code, text, flags=re.ASCII)


def unescape(word: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[0][2:], 16)), word)


def format_line(line: Line) -> str:
    call = f"{format_term(line.op)}({', '.join(map(format_term, line.inputs))})"
    return " ".join([call, *(f"{format_term(k)}={format_term(v)}" for k, v in line.attributes)])


def format_term(term: LineTerm) -> str:
    match term:
        case Symbol(name, sigil):
            return sigil + escape(name)
        case Wire(label, index):
            return f"%{label}" if index is None else f"%{label}#{index}"
        case Fingerprint():
            return f"{term.type}{{{_format_contents(term)}}}"
        case (lines.SPARSE, *parts):
            return f"sparse{format_term(tuple(parts))}"
        case tuple():
            return f"[{','.join(map(format_term, term))}]"
        case float():
            return str(np.float32(term))
        case int():
            return str(term)
        case str():
            return f'"{escape(term)}"'
    return escape(str(with_dims(term, _format_dim)), keep="[](),?\\")


def _format_contents(constant: Fingerprint) -> str:
    elem_type, digest = constant.type.elem_type, constant.digest and f"#{constant.digest}"
    if constant.values is not None:
        return ",".join(
            map(str if elem_type == TensorProto.DOUBLE else format_term, constant.values)
        )
    digits = sketch_digits(elem_type)
    sketches = ";".join(",".join(f"{x:.{digits}g}" for x in row) for row in constant.sketches)
    return f"~{sketches}{digest}" if sketches else digest or "?"


def _format_dim(dim: Dim) -> Dim:
    """A name does not start with a digit or a dot, so that none passes for a size or for `...`."""
    if not isinstance(dim, str):
        return dim
    return re.sub(r"^[\d.]", lambda first: f"\\x{ord(first[0]):02x}", escape(dim))


def with_dims(value_type: ValueType | None, change: Callable[[Dim], Dim]) -> ValueType | None:
    match value_type:
        case TensorType(shape=tuple(shape)) | SparseType(shape=tuple(shape)):
            return replace(value_type, shape=tuple(map(change, shape)))
        case types.SequenceType() | types.OptionalType() | types.MapType():
            return replace(value_type, element=with_dims(value_type.element, change))
        case types.OpaqueType(domain, name):  # Its text does not tell where the domain ends.
            return types.OpaqueType(*f"{domain}.{name}".rpartition(".")[::2])
    return value_type


def parse_line(text: str, weights: Mapping[str, Fingerprint]) -> Line:
    """Raises ValueError for a text that is no line."""
    call, _, settings = text.partition(")")
    op, inputs = call.split("(")
    is_declaration = _symbol(op) in (lines.INPUT, lines.OUTPUT)
    attributes: dict[Symbol, LineTerm] = {}
    for name, word in (pair.split("=") for pair in settings.split()):
        if not re.fullmatch(_SETTINGS.get(key := _symbol(name), ".*"), word):
            raise ValueError(word)
        if key == lines.NAME or (is_declaration and key == lines.VALUE_NAME):
            attributes[key] = Symbol(unescape(word))
        elif is_declaration and key == lines.VALUE_TYPE:
            attributes[key] = _type(word, 0) or lines.UNDEFINED
        elif is_declaration or _symbol(op) == lines.MODEL:
            attributes[key] = int(word)
        else:
            attributes[key] = _term(word, weights, 0)
    read = tuple(_term(word, weights, 0) for word in inputs.split(", ") if inputs)
    return Line(_symbol(op), read, tuple(attributes.items()))


def _symbol(word: str) -> Symbol:
    sigil = word[0] if word.startswith(("$", "@", "#")) else ""
    return Symbol(unescape(word.removeprefix(sigil)), sigil)


def _term(word: str, weights: Mapping[str, Fingerprint], depth: int) -> LineTerm:
    NESTING.check(depth, "A baseline's nesting")
    if word.startswith("&"):
        if word not in weights:
            raise PasslensError(f"nothing defines {word[:40]}")
        return weights[word]
    if wire := re.fullmatch(r"%(\w+)(?:#(\d+))?", word):
        return Wire(wire[1], int(wire[2]) if wire[2] else None)
    if listed := re.fullmatch(r"(sparse)?\[(.*)\]", word):
        items = tuple(_term(item, weights, depth + 1) for item in _items(listed[2]))
        return (lines.SPARSE, *items) if listed[1] else items
    if string := re.fullmatch('"(.*)"', word):
        return unescape(string[1])
    if word.endswith("}"):
        return parse_constant(word)
    if word in ("-", "?"):
        return Symbol("", word)
    if word.startswith(("$", "@", "#")):
        return _symbol(word)
    return int(word) if re.fullmatch(r"-?\d+", word) else Real(word)


def _items(text: str) -> Iterator[str]:
    """The parts between the commas that no brackets enclose."""
    start = depth = 0
    for at, character in enumerate(text and f"{text},"):
        depth += (character in "[{") - (character in "]}")
        if character == "," and not depth:
            yield text[start:at]
            start = at + 1


def parse_constant(word: str) -> Fingerprint:
    if not (match := _CONSTANT.fullmatch(word)):
        raise ValueError(word)
    name, _, sizes = match[1][:-1].partition("[")
    declared = TensorType(_elem_type(name), tuple(map(int, _items(sizes))))
    numbers, _, digest = match[2].partition("#")
    if numbers.startswith("~"):
        sketches = tuple(tuple(map(Real, row.split(","))) for row in numbers[1:].split(";"))
        return Fingerprint(declared, sketches=sketches, digest=digest)
    if digest or numbers == "?":
        return Fingerprint(declared, digest=digest)
    number = Real if declared.elem_type in TOLERANCES else int
    return Fingerprint(declared, tuple(number(item) for item in _items(numbers)))


def _type(word: str, depth: int) -> ValueType | None:
    NESTING.check(depth, "A baseline's nesting")
    match word.removesuffix(")").partition("("):
        case "?", "", "":
            return None
        case "sequence", _, inside:
            return types.SequenceType(_type(inside, depth + 1))
        case "optional", _, inside:
            return types.OptionalType(_type(inside, depth + 1))
        case "map", _, inside:
            key, element = inside.split(",\\x20", 1)
            return types.MapType(_elem_type(key), _type(element, depth + 1))
        case "opaque", _, inside:
            return types.OpaqueType(*unescape(inside).rpartition(".")[::2])
    name, sizes = word.removeprefix("sparse(").rstrip(")").removesuffix("]").split("[")
    dims = (int(d) if d.isdigit() else None if d == "?" else unescape(d) for d in _items(sizes))
    kind = SparseType if word.startswith("sparse(") else TensorType
    return kind(_elem_type(name), None if sizes == "..." else tuple(dims))


def _elem_type(name: str) -> int:
    return _ELEM_TYPES[name] if name in _ELEM_TYPES else int(name.removeprefix("type"))
