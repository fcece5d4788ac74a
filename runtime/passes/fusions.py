"""The passes of level extended, in the order in which they run."""

from __future__ import annotations

from passlens.runtime.passes.rule import Pass

FUSIONS: tuple[Pass, ...] = ()
