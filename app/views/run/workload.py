"""Choosing what a decoder does on the Run page."""

from __future__ import annotations

from functools import partial

import streamlit as st

from passlens.app.jobs import Job
from passlens.app.state import bound, bound_field, workbench
from passlens.app.views.run.setup import RunState, time_limit
from passlens.app.widgets import computed
from passlens.runtime.execution.options import ProviderOptions
from passlens.runtime.execution.runs import Run
from passlens.runtime.inputs.decoders import find_decoder
from passlens.runtime.timing.workload import (
    DECODE,
    GENERATE,
    PROMPT,
    Workload,
    WorkloadChoice,
    make_workload,
    offered_kinds,
)

AS_GIVEN = "given"
LABELS = {
    AS_GIVEN: "As under Inputs",
    PROMPT: "Prompt",
    DECODE: "Decoding step",
    GENERATE: "Greedy loop",
}


def chosen_workload(providers: dict[str, ProviderOptions]) -> Workload | None:
    """Shows the controls, for a decoder. If the choice cannot be met, says why and gives None."""
    bench = workbench()
    model, state = bench.model, bench.page(RunState)
    if (decoder := find_decoder(model)) is None:
        return Workload("", [bench.inputs()])
    settings = bench.values.check_settings(model)
    given, dims = next(iter(settings.inputs), {}), settings.dims
    is_fixed = decoder.is_sized_by(given, {})  # Sizes can give way to a workload, but values not.
    kinds = [kind for kind in offered_kinds(decoder) if kind == GENERATE or not is_fixed]
    if decoder.is_sized_by(given, dims) or not decoder.caches:
        kinds.insert(0, AS_GIVEN)
        if state.chosen_at != bench.values.revision and state.workload != GENERATE:
            state.workload = AS_GIVEN  # New sizes or values are meant to be used.
    state.chosen_at = bench.values.revision
    kind = state.workload if state.workload in kinds else kinds[0]
    has_length = kind == AS_GIVEN or decoder.tokens.name in given or is_fixed

    with st.container(horizontal=True, vertical_alignment="center"):
        st.segmented_control(
            _beside("Workload"),
            kinds,
            format_func=LABELS.__getitem__,
            required=True,
            label_visibility="collapsed",
            **bound("workload", kind, partial(setattr, state, "workload"), "default"),
        )
        if not has_length:
            st.number_input(
                _beside("Context (tokens)"),
                1,
                label_visibility="collapsed",
                placeholder="Automatic",
                width=170,
                **bound_field("context", state, "context", None),  # A default forbids emptying.
            )
        if kind == GENERATE:
            st.number_input(
                _beside("New tokens"),
                2,
                label_visibility="collapsed",
                width=150,
                **bound_field("new_tokens", state, "new_tokens"),
            )
    choice = WorkloadChoice()
    if kind != AS_GIVEN:
        count = state.new_tokens if kind == GENERATE else None
        choice = WorkloadChoice(kind, None if has_length else state.context, count)
        dims = {name: size for name, size in dims.items() if name not in decoder.length_names}
    provider, options = next(iter(providers.items()))

    def work(job: Job[Workload]) -> Workload:
        run = partial(Run, provider=provider, options=options, cancel=job.cancel)
        return make_workload(
            [model], given, dims, choice, lambda *step: run(*step, timeout=time_limit()).outputs()
        )

    key = model, bench.values.revision, choice, providers
    return computed("workload", key, work, "Preparing the inputs")


def _beside(label: str) -> str:
    """Writes a widget's label to its left, which saves a line above the results."""
    st.caption(label, width="content")
    return label
