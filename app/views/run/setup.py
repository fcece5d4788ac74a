"""What the tabs of the Run page share: the trace, the providers and the inputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import streamlit as st

from passlens.app.jobs import Job
from passlens.app.settings import settings
from passlens.runtime.execution.onnxruntime_options import for_verifying
from passlens.runtime.execution.options import ProviderOptions
from passlens.runtime.execution.providers import short_provider
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.model import Model
from passlens.runtime.limits import RUN_SECONDS
from passlens.runtime.passes.trace import Trace
from passlens.runtime.timing.workload import NEW_TOKENS, Workload
from passlens.runtime.wording import show_kernels
from passlens.viz.charts.latency_steps import OPTIMIZED, ORIGINAL


@dataclass
class RunState:
    tab: str = "Outputs and latency"
    steps: list[str] = field(default_factory=lambda: [ORIGINAL, OPTIMIZED])
    """Those to time."""
    seconds: float = 3.0
    workload: str = ""
    chosen_at: int = -1
    """The revision of the input values when the workload was last shown."""
    context: int | None = None
    new_tokens: int = NEW_TOKENS


@dataclass(frozen=True)
class Setup:
    """Equal for as long as results that were computed with it still hold."""

    trace: Trace
    providers: dict[str, ProviderOptions]
    feeds_revision: int
    workload_name: str
    workload: Workload = field(compare=False)

    @property
    def feeds(self) -> Mapping[str, Any]:
        return self.workload.feeds[0]

    @property
    def first_provider(self) -> str:
        return next(iter(self.providers))

    def run(self, model: Model, job: Job[Any], provider: str | None = None) -> Run:
        """On the first of the providers, unless another is asked for."""
        provider = provider or self.first_provider
        options = self.providers.get(provider)
        return Run(model, self.feeds, provider, options, job.cancel, time_limit())

    def exact_run(self, model: Model, job: Job[Any], provider: str | None = None) -> Run:
        """For values that are compared or shown, and not timed."""
        run = self.run(model, job, provider)
        return replace(run, options=for_verifying(run.provider, run.options))


def runtime_label(provider: str, kernels: str) -> str:
    return short_provider(provider) + f" with {show_kernels(kernels)}" * bool(kernels)


def pick_provider(offered: list[str], key: str) -> str:
    """Asks only where there is a choice."""
    if len(offered) == 1:
        return offered[0]
    return st.segmented_control(
        "Provider",
        offered,
        default=offered[-1],
        required=True,
        format_func=short_provider,
        label_visibility="collapsed",
        key=key,
    )


def time_limit() -> float | None:
    """On a shared server, the longest run is also the longest benchmark."""
    return RUN_SECONDS.value if settings().shared else None
