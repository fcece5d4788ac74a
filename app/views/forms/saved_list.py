"""The uploaded and edited models: their list, and the offer to go on after a restart."""

from __future__ import annotations

import time

import streamlit as st

from passlens.app.saved_work import WorkRecord
from passlens.app.widgets import plain, reporting_errors
from passlens.app.workbench import Workbench
from passlens.runtime.wording import counted, show_bytes
from passlens.viz.labels import clip


def saved_list(bench: Workbench) -> None:
    shelf, current = bench.shelf, bench.document
    if not (records := shelf.records()):
        return
    st.subheader("Your work", anchor=False)
    messages = st.container()
    for id, record in records.items():
        is_open = (id, record.stamp) == (current.id, current.stamp)
        with st.container(border=True, gap=None):
            with st.container(horizontal=True, vertical_alignment="center", wrap=False):
                st.markdown(f"**{plain(clip(record.name, 60))}**", width="stretch", wrap=True)
                label = "Current" if is_open else "Reopen"
                if st.button(label, key=f"reopen_{id}", disabled=is_open):
                    with messages:
                        _reopen(bench, id)
                with st.popover(":material/delete:", type="tertiary", disabled=is_open):
                    st.button("Remove it", key=f"remove_{id}", on_click=shelf.remove, args=(id,))
            last = f" Last: {clip(record.last_edit, 120)}" if record.edits else ""
            st.caption(plain(f"{_summary(record).capitalize()}, {_age(record)}.{last}"))
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        where = "Kept until you leave."
        if shelf.disk:
            where = f"Kept in {shelf.disk.root} ({show_bytes(shelf.disk.size())})."
        st.caption(plain(where), width="stretch", wrap=True)
        with st.popover("Clear"):
            st.caption("This removes every model and edit in the list, for good.")
            st.button("Remove all", type="primary", on_click=shelf.clear)


def saved_work_notices(bench: Workbench) -> None:
    """Above every page. The place is there even when empty, so that the page below stays put."""
    place, shelf = st.empty(), bench.shelf
    if bench.document.not_saved:
        warning = f"This work is not saved on disk. {bench.document.not_saved}"
        place.warning(plain(warning), icon=":material/save:")
    elif shelf.offered and bench.document.id not in shelf.offered:
        offered = [item for item in shelf.records().items() if item[0] in shelf.offered]
        if offered:
            with place.container():
                _offer(bench, *offered[0], len(offered) - 1)


def _offer(bench: Workbench, id: str, record: WorkRecord, others: int) -> None:
    row = st.container(horizontal=True, vertical_alignment="center", border=True)
    more = f" The Model page lists {others} more." if others else ""
    name = plain(clip(record.name, 60))
    row.markdown(f"From last time: **{name}** ({_summary(record)}).{more}", width="stretch")
    if row.button("Reopen", type="primary", key="reopen_offered"):
        _reopen(bench, id)
    row.button("Not now", on_click=bench.shelf.decline)


def _reopen(bench: Workbench, id: str) -> None:
    with reporting_errors(), st.spinner("Opening"):
        bench.open(bench.shelf.open(id))
        bench.shelf.offered.clear()
        st.rerun()


def _summary(record: WorkRecord) -> str:
    parts = [counted(record.edits, "edit")] * bool(record.edits) + ["a draft"] * bool(record.drafts)
    return " and ".join(parts) or ("uploaded" if record.upload else "saved")


def _age(record: WorkRecord) -> str:
    seconds = time.time() - record.time
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{counted(int(seconds // length), unit)} ago"
    return "just now"
