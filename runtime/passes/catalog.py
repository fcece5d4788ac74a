"""The built-in passes, in the order in which they run."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.runtime.passes.basic.chains import MERGE_CHAINS
from passlens.runtime.passes.basic.cse import CSE
from passlens.runtime.passes.basic.dead_code import DEAD_CODE
from passlens.runtime.passes.basic.folding import FOLD_CONSTANTS
from passlens.runtime.passes.basic.initializers import LIFT_CONSTANTS, MERGE_INITIALIZERS
from passlens.runtime.passes.basic.inlining import FOLD_BRANCHES, INLINE_FUNCTIONS
from passlens.runtime.passes.basic.no_ops import NO_OPS
from passlens.runtime.passes.basic.shape_folding import FOLD_SHAPES
from passlens.runtime.passes.basic.transposes import CANCEL_TRANSPOSES
from passlens.runtime.passes.extended.fusions import FUSIONS
from passlens.runtime.passes.rule import Pass, Rule
from passlens.runtime.passes.upgrade import UPGRADE

LEVELS = ("none", "basic", "extended", "all")

PASSES: tuple[Pass, ...] = (
    INLINE_FUNCTIONS,
    LIFT_CONSTANTS,
    DEAD_CODE,
    MERGE_INITIALIZERS,
    NO_OPS,
    CSE,
    FOLD_CONSTANTS,
    FOLD_SHAPES,
    FOLD_BRANCHES,
    MERGE_CHAINS,
    CANCEL_TRANSPOSES,
    *FUSIONS,
    UPGRADE,
)


def find_rule(name: str, rules: Sequence[Rule] = ()) -> Rule | None:
    """The rule of that name, among the user's `rules` and the built-in ones. An edit has none."""
    built_in = (rule for definition in PASSES for rule in definition.rules)
    return next((rule for rule in (*rules, *built_in) if rule.name == name), None)
