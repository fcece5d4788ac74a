"""The built-in passes, in the order in which they run."""

from __future__ import annotations

from passlens.runtime.passes.fusions import FUSIONS
from passlens.runtime.passes.rule import Pass

LEVELS = ("none", "basic", "extended", "all")

PASSES: tuple[Pass, ...] = (*FUSIONS,)
