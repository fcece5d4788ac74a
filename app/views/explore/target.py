"""The toolbar's menus for the target to optimize for, and for the cautions about the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import streamlit as st

from passlens.app.state import bound, bound_option
from passlens.app.widgets import plain
from passlens.app.workbench import Workbench
from passlens.runtime.errors import PasslensError
from passlens.runtime.formats.textfile import decode_text
from passlens.runtime.operators.schema import NEWEST_OPSET
from passlens.runtime.passes.deployment.cautions import Caution
from passlens.runtime.passes.operator_list import parse_operators
from passlens.runtime.passes.target import OLDEST_TARGET
from passlens.runtime.wording import counted

MOST_SHOWN = 50


@dataclass
class TargetState:
    refused: str = ""
    """Text that is no list of operators, kept so that it can be mended."""
    error: str = ""
    uploads: int = 0


def target_menu(bench: Workbench) -> None:
    menu = st.popover("Target", icon=":material/target:", key="target_menu", on_change="rerun")
    if not menu.open:
        return
    state, target = bench.page(TargetState), bench.pipeline.target
    own = f"The model's own ({bench.model.opset})"
    listed = state.refused or ", ".join(sorted(target.operators or ()))
    opsets = [0, *range(NEWEST_OPSET, OLDEST_TARGET - 1, -1)]
    with menu, st.container(width=380):
        st.selectbox(
            "Opset",
            format_func=lambda opset: str(opset or own),
            help="The result has exactly this opset. What it lacks is spelled out.",
            **bound_option("target_opset", opsets, target.opset or 0, partial(_set_opset, bench)),
        )
        st.text_area(
            "Operators that the device supports",
            placeholder="All. Or list them: Conv, Relu, Add, MatMul",
            help="No pass makes any other, and the rest is spelled out where it can be.",
            **bound("target_operators", listed, partial(_set_operators, bench)),
        )
        if state.error:
            st.error(plain(state.error))
        if file := st.file_uploader("Or a file that lists them", key=f"operators_{state.uploads}"):
            state.uploads += 1
            _set_operators(bench, decode_text(file.getvalue()))
            st.rerun()


def cautions_menu(bench: Workbench, cautions: Sequence[Caution]) -> None:
    if not cautions:
        return
    color = "red" if any(caution.misses_target for caution in cautions) else "orange"
    label = f":{color}[:material/warning: {counted(len(cautions), 'caution')}]"
    with st.popover(label), st.container(width=460):
        for at, caution in enumerate(cautions[:MOST_SHOWN]):
            st.markdown(f"**{caution.kind.capitalize()}.** {plain(caution.reason)}")
            if caution.skip:
                remedy = plain(f"Skip {', '.join(caution.skip)}")
                st.button(remedy, key=f"remedy_{at}", on_click=_skip, args=(bench, caution.skip))
            elif caution.opset:
                remedy, args = f"Target opset {caution.opset}", (bench, caution.opset)
                st.button(remedy, key=f"remedy_{at}", on_click=_set_opset, args=args)
        if len(cautions) > MOST_SHOWN:
            st.caption(f"And {len(cautions) - MOST_SHOWN:,} more, which `passlens optimize` lists.")


def _skip(bench: Workbench, names: Sequence[str]) -> None:
    bench.pipeline = replace(bench.pipeline, skip=(*sorted({*bench.pipeline.skip, *names}),))


def _retarget(bench: Workbench, **changes: Any) -> None:
    bench.pipeline = replace(bench.pipeline, target=replace(bench.pipeline.target, **changes))


def _set_opset(bench: Workbench, opset: int) -> None:
    _retarget(bench, opset=opset or None)


def _set_operators(bench: Workbench, text: str) -> None:
    state = bench.page(TargetState)
    try:
        _retarget(bench, operators=parse_operators(text) if text.strip() else None)
    except PasslensError as error:
        state.refused, state.error = text, str(error)
    else:
        state.refused = state.error = ""
