"""Saving models."""

from __future__ import annotations

import os

from passlens.runtime.graph.atomic import write_file
from passlens.runtime.graph.model import Model


def save(model: Model, path: str | os.PathLike[str]) -> None:
    write_file(path, model.to_proto().SerializeToString())
