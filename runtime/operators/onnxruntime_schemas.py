"""The signatures and text of onnxruntime's own operators, read from the installed onnxruntime."""

from __future__ import annotations

import importlib
import os
from functools import cache
from typing import Any

from onnx import AttributeProto
from onnx.defs import OpSchema


@cache
def onnxruntime_definitions() -> dict[tuple[str, str], Any]:
    """The first version of each operator, by domain and name. Empty without onnxruntime."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read once, at import.
    try:
        bindings = importlib.import_module("onnxruntime.capi.onnxruntime_pybind11_state")
        found = bindings.get_all_operator_schema()
    except (ImportError, AttributeError):  # A build may leave the schemas out.
        return {}
    return {(s.domain, s.name): s for s in found if s.since_version == 1}


@cache
def onnxruntime_schema(domain: str, name: str) -> OpSchema | None:
    """As onnx's own type, so that forms and pages show it like a standard operator's."""
    source = onnxruntime_definitions().get((domain, name))
    if source is None:
        return None
    return OpSchema(
        name,
        domain,
        source.since_version,
        source.doc or "",
        inputs=[_parameter(parameter) for parameter in source.inputs],
        outputs=[_parameter(parameter) for parameter in source.outputs],
        type_constraints=[
            (c.type_param_str, c.allowed_type_strs, c.description) for c in source.type_constraints
        ],
        attributes=[_attribute(attribute) for attribute in source.attributes.values()],
    )


def _parameter(source: Any) -> OpSchema.FormalParameter:
    return OpSchema.FormalParameter(
        source.name,
        source.typeStr,
        source.description,
        param_option=getattr(OpSchema.FormalParameterOption, source.option.name),
        is_homogeneous=source.isHomogeneous,
    )


def _attribute(source: Any) -> OpSchema.Attribute:
    default = AttributeProto.FromString(source._default_value)
    if default.type:
        return OpSchema.Attribute(source.name, default, source.description)
    kind = getattr(OpSchema.AttrType, source.type.name)
    return OpSchema.Attribute(source.name, kind, source.description, required=source.required)
