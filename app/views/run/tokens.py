"""A language model's likeliest tokens, as text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import streamlit as st

from passlens.app.state import workbench
from passlens.app.views.run.setup import Setup
from passlens.app.widgets import columns_of
from passlens.runtime.inputs.text import top_tokens
from passlens.viz.charts.latency_steps import OPTIMIZED, ORIGINAL


def show_top_tokens(setup: Setup, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    if (tokenizer := workbench().values.tokenizer) is None:
        return
    before, after = (
        top_tokens(setup.trace.original, tokenizer, setup.feeds, outputs) for outputs in (old, new)
    )
    # The two differ in number only if an output has changed its shape, which the verdict says.
    rows = [(a.place, str(a), str(b)) for a, b in zip(before, after, strict=False)]
    if rows:
        st.dataframe(columns_of(("Likeliest tokens", ORIGINAL, OPTIMIZED), rows), hide_index=True)
