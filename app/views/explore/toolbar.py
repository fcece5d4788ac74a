"""The row above the explorer: the model, the level, the passes and the download."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePath

import streamlit as st

from passlens.app.state import workbench
from passlens.app.views.forms.model_picker import model_picker
from passlens.app.widgets import plain
from passlens.app.workbench import Workbench
from passlens.runtime.formats.writing import download_bytes, download_name
from passlens.runtime.passes.catalog import LEVELS
from passlens.runtime.passes.manager import pipeline
from passlens.runtime.wording import counted
from passlens.viz.labels import clip

LEVEL_HELP = (
    "**basic** removes work. **extended** also fuses, within the model's opset. "
    "**all** also raises the opset where a fusion needs it."
)


def toolbar(*, has_result: bool) -> None:
    bench = workbench()
    with st.container(horizontal=True, vertical_alignment="center"):
        _model_menu(bench)
        st.caption("Level", width="content")
        st.session_state["level"] = bench.level if bench.passes is None else None
        st.segmented_control(
            "Level", LEVELS, key="level", on_change=_set_level, label_visibility="collapsed"
        )
        _passes_menu(bench)
        if edits := len(bench.editor.steps):
            st.badge(counted(edits, "edit"), icon=":material/edit:", color="orange")
        st.space("stretch")
        st.download_button(
            "Download optimized model",
            lambda: download_bytes(bench.tracing().result().model),
            download_name(bench.model, f"{PurePath(bench.name).stem}.optimized"),
            "application/octet-stream",
            icon=":material/download:",
            on_click="ignore",
            type="primary",
            disabled=not has_result,
        )


def pipeline_link(bench: Workbench) -> dict[str, str]:
    link = {"sample": bench.sample} if bench.sample else {}
    link["level"] = bench.level
    return link if bench.passes is None else link | {"passes": ",".join(bench.passes)}


def restore_pipeline(link: Mapping[str, str]) -> None:
    """Raises PasslensError, and changes nothing, if the link names what there is not."""
    bench = workbench()
    level = link.get("level", bench.level)
    passes = (
        tuple(dict.fromkeys(filter(None, link["passes"].split(",")))) if "passes" in link else None
    )
    pipeline(level, passes, bench.rules)
    if link.get("sample", bench.sample) != bench.sample:
        bench.open_sample(link["sample"])
    if link.keys() & {"sample", "level", "passes"}:
        bench.level, bench.passes = level, passes


def _model_menu(bench: Workbench) -> None:
    label = plain(clip(bench.name, 40))
    menu = st.popover(label, icon=":material/folder_open:", key="model_menu", on_change="rerun")
    if menu.open:
        with menu, st.container(width=420):
            if chosen := model_picker("explore"):
                bench.open(*chosen)
                del st.session_state["model_menu"]
                st.rerun()


def _set_level() -> None:
    bench = workbench()
    bench.level, bench.passes = st.session_state["level"] or bench.level, None


def _passes_menu(bench: Workbench) -> None:
    known = {definition.name: definition for definition in pipeline("all", None, bench.rules)}
    running = [definition.name for definition in pipeline(bench.level, bench.passes, bench.rules)]
    label = f"Passes: {len(running)} of {len(known)}"
    menu = st.popover(label, icon=":material/tune:", key="passes_menu", on_change="rerun")
    if not menu.open:
        return
    with menu, st.container(width=380, gap=None):
        st.caption(f"{LEVEL_HELP} Switch passes off or reorder them here.")
        st.space("small")
        listed = _with_idle(running, list(known))
        for name in listed:
            with st.container(horizontal=True, vertical_alignment="center", gap="small"):
                st.session_state[f"pass_{name}"] = name in running
                switched = [n for n in listed if (n in running) != (n == name)]
                st.checkbox(
                    plain(name),
                    key=f"pass_{name}",
                    help=plain(known[name].summary),
                    width="stretch",
                    on_change=_set_passes,
                    args=(switched,),
                )
                _move_button(running, name, -1)
                _move_button(running, name, 1)


def _with_idle(running: list[str], known: list[str]) -> list[str]:
    """A pass that is off keeps its place, after the one that it usually follows."""
    listed = running.copy()
    for at, name in enumerate(known):
        if name not in listed:
            listed.insert(listed.index(known[at - 1]) + 1 if at else 0, name)
    return listed


def _move_button(running: list[str], name: str, by: int) -> None:
    moved = running.copy()
    if name in moved and 0 <= (to := moved.index(name) + by) < len(moved):
        moved.insert(to, moved.pop(to - by))
    way = "up" if by < 0 else "down"
    st.button(
        f":material/keyboard_arrow_{way}:",
        key=f"move_{way}_{name}",
        type="tertiary",
        disabled=moved == running,
        on_click=_set_passes,
        args=(moved,),
    )


def _set_passes(names: list[str]) -> None:
    bench = workbench()
    usual = [definition.name for definition in pipeline(bench.level, None, bench.rules)]
    bench.passes = None if names == usual else tuple(names)
