"""The only imports from `graph` to the layers above it, for the public methods that need them.

Each is made only when it is called, so the engine works without the drawing code.
"""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING

import onnx

if TYPE_CHECKING:
    from passlens.runtime.graph.model import Model


class Displayable:
    """Lets models, steps and traces draw themselves in a notebook."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        # By name, since an import would put the whole project into one cycle for type checkers.
        importlib.import_module("passlens.viz.drawing.graphviz_pool").warm_up()
        return str(importlib.import_module("passlens.viz.reports.notebook").to_html(self))


def to_proto(model: Model) -> onnx.ModelProto:
    from passlens.runtime.graph.encoding import encode_model

    return encode_model(model)


def save(model: Model, path: str | os.PathLike[str]) -> None:
    from passlens.runtime.formats import writing

    writing.save(model, path)
