"""Writes operators.md from the operator registry.
[Architecture](architecture.md#adding-an-operator) says how to add one. Run `python -m docs.generate_operators`."""

# ruff: noqa: E501 (a row of a Markdown table is one line)

from __future__ import annotations

import warnings
from collections import Counter
from pathlib import Path

import onnx
from onnx.backend.test.loader import load_model_tests

from passlens.runtime.execution.builtin.function_calls import has_standard_body
from passlens.runtime.graph.model import Node
from passlens.runtime.kernels.registry import find_kernel
from passlens.runtime.operators.registry import DEFAULT_DOMAIN_EXTENSIONS, MICROSOFT, OPERATORS
from passlens.runtime.operators.schema import NEWEST_OPSET, find_schema
from tests.kernels.known_failures import KNOWN_FAILURES, REASONS

PAGE = Path(__file__).with_name("operators.md")
OLDEST_OPSET = 7
BY_BODY, MISSING = "its function body", "**not supported**"

TEXT = """\
# Operators

The built-in runtime runs {supported} of the {standard} operators of the standard domain, from \
opset {oldest} to {newest}.
Constant folding uses the same kernels. It also runs {extensions} of
[onnxruntime's operators](#onnxruntimes-operators). A model with any other operator still opens,
draws and optimizes, and can run on an onnxruntime [provider](runtime.md).

`python -m docs.generate_operators` writes this page from the operator registry.
[Architecture](architecture.md#adding-an-operator) says how to add one.

## Conformance

{passing:,} of onnx's {cases:,} node cases pass ({share:.1%}), each at its own tolerance. To check, run
`pytest tests/kernels/test_node_cases.py`. The other {failing} are strict expected failures:

| Cases | Count | Reason |
|---|---|---|
{failures}

The other tests in `tests/kernels` compare with onnxruntime on old opsets, empty tensors, scalars,
negative axes and integer arithmetic.

## Choices and limits

| Operator | Behaviour |
|---|---|
| All | An unknown attribute or attribute value is an error. A result over [the tensor limit](limits.md) is refused. |
| `Div`, `Mod` | Integer division rounds toward zero. Dividing an integer by zero is an error. |
| `Attention` | Only minus infinity or `False` hides a key, so a row masked wholly with the lowest float is an ordinary row. A mask of one column broadcasts in opset 23, and hides the other keys from opset 24. |
| `BatchNormalization` | Before opset 14, its saved statistics as outputs are an error. |
| `Cast` | A float becomes a string with 8 significant digits, as in onnxruntime. |
| Random operators, `Dropout` | With a `seed`, a node gives the same values in every run of the model, and new ones in each turn of a `Loop`. They are not onnxruntime's values. |
| `Slice` | With a negative step, an end of the largest int32 or int64 means "to the beginning", as in onnxruntime. |
| `Resize` | Linear and cubic results of integer type are rounded to the nearest. At opset 10, `nearest` rounds down to grow and up to shrink. |
| `StringNormalizer` | Case follows Unicode's default rules. Turkish, Azerbaijani and Lithuanian locales are errors. |
| `DequantizePacked` | The seven codebook formats (`iq1_*`, `iq2_*`, `iq3_*`) are errors. The other 20 run. |
| `SVMClassifier` | A classifier without support vectors is an error. |
| `ImageDecoder` | Bytes that are not a whole image are an error, not an empty tensor. |

## onnxruntime's operators

These are what onnxruntime's optimizer at level extended, its quantizer and its genai builder write
for common models. Each has a kernel, a shape rule and a colour, and the products have a cost. None
of that needs onnxruntime. Where it is installed, the explorer and the editor show its own
documentation, input names and defaults, for every operator of `com.microsoft`.

Passes leave these nodes as they are, apart from removing unused ones. The first two rows are in
the default domain, where onnxruntime has them at every opset; they ignore unknown attributes, as
they do there. `tests/kernels/microsoft` compares results and shapes with its CPU provider.

| Operator | Runs by | Limits and choices |
|---|---|---|
{extension_rows}

{tables}
"""

EXTENSION_NOTES = {
    "LayerNormalization": "Before opset 17.",
    "Attention": "Refuses `do_rotary`, `past_present_share_buffer` and a mask of rank 4.",
    "QAttention": "As Attention.",
    "MultiHeadAttention": "Refuses packed keys and values, `past_sequence_length`, `cache_indirection`, the output `qk`, and `unidirectional` with unequal numbers of queries and new keys.",
    "GroupQueryAttention": "Refuses a quantized or windowed cache, `q_norm_weight`, `k_norm_weight`, `query_seqlens` and `qk_output`.",
    "RotaryEmbedding": "Refuses `is_packed_batching` and a `scale` other than 1.",
    "MatMulNBits": "2, 4 or 8 bits. At `accuracy_level` 4 it rounds each block of its input to int8, where onnxruntime does on x86-64; other levels are float32. Refuses `weight_prepacked`.",
    "GatherBlockQuantized": "An index out of range gives zeros.",
    "FusedGemm": "Refuses the activations ScaledTanh and ParametricSoftplus.",
}


def implementation(domain: str, op_type: str, version: int) -> str:
    if kernel := find_kernel(domain, op_type, version):
        file = kernel.function.__module__.partition(".kernels.")[2].replace(".", "/") + ".py"
        return f"[{file}](../runtime/kernels/{file})"
    node = Node(op_type, (), (), domain=domain)
    return BY_BODY if has_standard_body(node, {domain: version}) else MISSING


def operators(domain: str) -> dict[str, tuple[list[int], list[str]]]:
    """For each operator, the opsets at which it changes, and what runs it."""
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if s.domain == domain]
    oldest, newest = 1 if domain else OLDEST_OPSET, max(s.since_version for s in schemas)
    found = {}
    for name in sorted({schema.name for schema in schemas}):
        current = (find_schema(name, version, domain) for version in range(oldest, newest + 1))
        versions = sorted({max(s.since_version, oldest) for s in current if s})
        found[name] = (
            versions,
            list(dict.fromkeys(implementation(domain, name, v) for v in versions)),
        )
    return found


def table(domain: str) -> str:
    rows = [
        f"| {name} | {', '.join(map(str, versions))} | {', '.join(ways)} |"
        for name, (versions, ways) in operators(domain).items()
    ]
    heading = f"## {domain or 'The standard domain'}\n"
    return "\n".join([heading, "| Operator | Versions | Runs by |", "|---|---|---|", *rows])


def extension_rows() -> list[str]:
    microsoft = sorted(name for domain, name in OPERATORS if domain == MICROSOFT)
    keys = [
        *(("", name) for name in DEFAULT_DOMAIN_EXTENSIONS),
        *((MICROSOFT, n) for n in microsoft),
    ]
    return [
        f"| {name} | {implementation(domain, name, 1)} | {EXTENSION_NOTES.get(name, '')} |"
        for domain, name in keys
    ]


def render() -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = len({case.name for case in load_model_tests(kind="node")})
    standard = Counter(MISSING not in ways for _, ways in operators("").values())
    failures = [
        f"| `{names[0]}`{' and its like' * (len(names) > 1)} | {len(names)} | {reason} |"
        for reason, names in REASONS.items()
    ]
    return TEXT.format(
        supported=standard[True],
        standard=standard.total(),
        oldest=OLDEST_OPSET,
        newest=NEWEST_OPSET,
        extensions=len(extension_rows()),
        extension_rows="\n".join(extension_rows()),
        cases=cases,
        passing=cases - len(KNOWN_FAILURES),
        failing=len(KNOWN_FAILURES),
        share=1 - len(KNOWN_FAILURES) / cases,
        failures="\n".join(failures),
        tables="\n\n".join(map(table, sorted({s.domain for s in onnx.defs.get_all_schemas()}))),
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
