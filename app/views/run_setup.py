"""What a run takes besides the model: providers, their options and the inputs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from passlens.app.jobs import Job
from passlens.app.settings import settings
from passlens.runtime.execution.options import ProviderOptions
from passlens.runtime.execution.providers import BUILTIN, available_providers, first_provider
from passlens.runtime.execution.runs import Run
from passlens.runtime.execution.tensor_summary import arrays_in
from passlens.runtime.graph.errors import PasslensError
from passlens.runtime.graph.limits import RUN_SECONDS
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.passes.trace import Trace
from passlens.viz.latency_steps import short_provider


@dataclass(frozen=True)
class Setup:
    """Equal for as long as results that were computed with it still hold."""

    trace: Trace
    providers: dict[str, ProviderOptions]
    digests: tuple[object, ...]
    feeds: Mapping[str, Any] = field(compare=False)

    def run(self, model: Model, job: Job[Any], provider: str | None = None) -> Run:
        """On the first of the providers, unless another is asked for."""
        provider = provider or next(iter(self.providers))
        options = self.providers.get(provider)
        return Run(model, self.feeds, provider, options, job.cancel, time_limit())


def time_limit() -> float | None:
    """On a shared server, the longest run is also the longest benchmark."""
    return RUN_SECONDS.value if settings().shared else None


def digests(feeds: Mapping[str, Any]) -> tuple[object, ...]:
    """Generated inputs are new arrays each time, so they are recognized by their values."""
    return tuple(
        (name, *(Tensor.of(array).digest for array in arrays_in(value)))
        for name, value in feeds.items()
    )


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
