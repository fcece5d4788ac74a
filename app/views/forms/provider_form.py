"""Choosing providers and their options, within what a shared server allows."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

import streamlit as st

from passlens.app.settings import settings
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.options import ProviderOptions
from passlens.runtime.execution.providers import BUILTIN, available_providers, first_provider
from passlens.runtime.graph.model import Model
from passlens.viz.charts.latency_steps import short_provider


def provider_form(key: str, models: Sequence[Model], *, several: bool) -> dict[str, str]:
    """The providers chosen to run `models`, with their options as typed."""
    known, first = available_providers(), first_provider(models)
    if several:
        chosen = st.pills(
            "Providers",
            known,
            selection_mode="multi",
            default=[first],
            format_func=short_provider,
            key=f"{key}_providers_{first}",
            persist_state="session",
        )
    else:
        one = st.selectbox(
            "Provider",
            known,
            known.index(first),
            short_provider,
            key=f"{key}_one_{first}",
            persist_state="session",
        )
        chosen = [one]
    typed = {
        provider: st.text_input(
            f"Options for {short_provider(provider)}",
            placeholder="threads=1" + ";graph_optimization_level=none" * (provider != BUILTIN),
            key=f"{key}_options_{provider}",
            persist_state="session",
        )
        for provider in chosen or [first]
    }
    st.caption(
        "builtin is the NumPy runtime of passlens. The others are onnxruntime's."
        if len(known) > 1
        else "For onnxruntime's providers, install `passlens[onnxruntime]`."
    )
    return typed


def parse_options(typed: Mapping[str, str]) -> dict[str, ProviderOptions]:
    providers = {provider: ProviderOptions(text) for provider, text in typed.items()}
    if settings().shared:
        cores = os.cpu_count() or 1
        for options in providers.values():
            options.refuse_files()
            if any((options.integer(key) or 0) > cores for key in options if "threads" in key):
                raise PasslensError(f"This shared server allows at most {cores} threads.")
    return providers
