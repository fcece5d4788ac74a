"""Lets models, steps and traces draw themselves in a notebook."""

from __future__ import annotations

import importlib


class Displayable:
    __slots__ = ()

    def _repr_html_(self) -> str:
        # Looked up by name when a notebook asks: the engine must work without the drawing code.
        return str(importlib.import_module("passlens.viz.reports.notebook").to_html(self))
