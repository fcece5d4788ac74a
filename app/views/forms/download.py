"""The button that downloads a model."""

from __future__ import annotations

from functools import partial
from pathlib import PurePath

import streamlit as st

from passlens.runtime.formats.writing import download_bytes, download_name
from passlens.runtime.graph.model import Model


def download_model(label: str, model: Model | None, source: str, change: str) -> None:
    """The file is `model` itself, whatever the state has become by the time of the click.

    It is named after `source` and its `change`. With no model, the button is disabled.
    """
    st.download_button(
        label,
        partial(download_bytes, model) if model else b"",
        download_name(model, f"{PurePath(source).stem}.{change}") if model else None,
        "application/octet-stream",
        key=f"download_{change}",
        icon=":material/download:",
        on_click="ignore",
        type="primary" if model else "secondary",
        disabled=model is None,
    )
