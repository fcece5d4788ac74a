"""The button that downloads a model."""

from __future__ import annotations

from functools import partial
from pathlib import PurePath

import streamlit as st

from passlens.app.widgets import plain
from passlens.runtime.checking.verdict import Verdict
from passlens.runtime.formats.writing import download_bytes, download_name
from passlens.runtime.graph.model import Model


def download_model(
    label: str, model: Model | None, verdict: Verdict | None, source: str, change: str
) -> None:
    """The file is `model` itself, whatever the state has become by the time of the click.

    It is named after `source` and its `change`. The button is disabled until there is a model,
    with the gate's `verdict` on it, and stays so if that refuses it.
    """
    if verdict is None:
        model, hint = None, "The model is being verified." if model else None
    else:
        model = None if verdict.refuses else model
        hint = "\n\n".join(map(plain, (verdict, *verdict.details)))
    st.download_button(
        label,
        partial(download_bytes, model) if model else b"",
        download_name(model, f"{PurePath(source).stem}.{change}") if model else None,
        "application/octet-stream",
        key=f"download_{change}",
        help=hint,
        icon=":material/download:",
        on_click="ignore",
        type="primary" if model else "secondary",
        disabled=model is None,
    )
