"""The passes that take a model to its target, in the order in which they run."""

from __future__ import annotations

from passlens.runtime.passes.opset.downgrade import NAME
from passlens.runtime.passes.opset.set_opset import SetOpset
from passlens.runtime.passes.opset.spelling import SpellOut, spellings_in
from passlens.runtime.passes.opset.spellings import (
    attention,
    definitions,
    einsum,
    elementwise,
    forms,
    microsoft,
    microsoft_attention,
    normalization,
)

SPELL_OUT_EXTENSIONS = SpellOut(
    "spell_out_extensions",
    "none",
    "Writes onnxruntime's own operators in standard ones.",
    spellings_in(microsoft, microsoft_attention),
)
SPELL_OUT_OPERATORS = SpellOut(
    "spell_out_operators",
    "none",
    "Writes the operators that the target lacks, and their newer forms, in those that it has.",
    spellings_in(attention, normalization, elementwise, einsum, forms, definitions),
)
SET_OPSET = SetOpset(
    NAME, "none", "Gives the model the target's opset, keeping what every operator means."
)
TARGET_PASSES = (SPELL_OUT_EXTENSIONS, SPELL_OUT_OPERATORS, SET_OPSET)
