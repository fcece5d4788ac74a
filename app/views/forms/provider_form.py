"""Choosing providers and their options, within what a shared server allows."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import setitem

import streamlit as st

from passlens.app.settings import settings
from passlens.app.state import bound
from passlens.app.widgets import plain
from passlens.app.workbench import Workbench
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.builtin.kernel_choice import AUTO, COMPILED, KERNELS, NUMPY
from passlens.runtime.execution.onnxruntime_options import option_warnings
from passlens.runtime.execution.options import ProviderOptions
from passlens.runtime.execution.providers import (
    BUILTIN,
    available_providers,
    first_provider,
    short_provider,
)
from passlens.runtime.graph.model import Model

_KERNELS = {AUTO: "Automatic", COMPILED: "Compiled", NUMPY: "NumPy"}


def provider_menu(bench: Workbench, models: Sequence[Model]) -> dict[str, str]:
    """The tab's providers, or else the first that runs `models`, with their options as typed."""
    chosen = bench.providers or (first_provider(models),)
    typed = {provider: bench.provider_options.get(provider, "") for provider in chosen}
    menu = st.popover("Providers", icon=":material/memory:", key="providers", on_change="rerun")
    if menu.open:
        with menu, st.container(width=420):
            _form(bench, typed)
    return typed


def _form(bench: Workbench, typed: dict[str, str]) -> None:
    known = available_providers()
    st.pills(
        "Providers",
        known,
        selection_mode="multi",
        format_func=short_provider,
        **bound(
            "provider_names",
            list(typed),
            lambda new: setattr(bench, "providers", (*new,)),
            "default",
        ),
    )
    if BUILTIN in typed:
        with suppress(PasslensError):  # The page says what is wrong with the options.
            _kernels(bench, ProviderOptions(typed[BUILTIN]).get(KERNELS, AUTO).lower())
    for provider, text in typed.items():
        st.text_input(
            f"Options for {short_provider(provider)}",
            placeholder="threads=1" + ";graph_optimization_level=none" * (provider != BUILTIN),
            **bound(
                f"options_{provider}", text, partial(setitem, bench.provider_options, provider)
            ),
        )
    st.caption(
        "builtin is the runtime of passlens. The others are onnxruntime's."
        if len(known) > 1
        else "For onnxruntime's providers, install `passlens[onnxruntime]`."
    )


def _kernels(bench: Workbench, chosen: str) -> None:
    """Another way to type the option `kernels`."""

    def choose(name: str) -> None:
        with suppress(PasslensError):
            options = dict(ProviderOptions(bench.provider_options.get(BUILTIN)))
            options.pop(KERNELS, None)
            options |= {} if name == AUTO else {KERNELS: name}
            bench.provider_options[BUILTIN] = str(ProviderOptions(options))

    st.segmented_control(
        "Kernels of builtin",
        list(dict.fromkeys([*_KERNELS, chosen])),
        format_func=lambda name: _KERNELS.get(name, plain(name)),
        required=True,
        help="Automatic times kernels that are compiled for this CPU, and compares outputs on "
        "NumPy's, which are the reference.",
        **bound("kernels", chosen, choose, "default"),
    )


def parse_options(typed: Mapping[str, str]) -> dict[str, ProviderOptions]:
    providers = {provider: ProviderOptions(text) for provider, text in typed.items()}
    if settings().shared:
        cores = os.cpu_count() or 1
        for options in providers.values():
            options.refuse_files()
            if any((options.integer(key) or 0) > cores for key in options if "threads" in key):
                raise PasslensError(f"This shared server allows at most {cores} threads.")
    for provider, options in providers.items():
        for text in option_warnings(provider, options):
            st.warning(plain(text), icon=":material/warning:")
    return providers
