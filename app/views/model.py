"""The Model page: open a model, and see what is in it."""

from __future__ import annotations

from typing import Any, Literal

import streamlit as st

from passlens.app.state import go_to, workbench
from passlens.app.views.forms.model_picker import model_picker
from passlens.app.views.forms.saved_list import saved_list
from passlens.app.widgets import await_job, columns_of, plain
from passlens.app.workbench import Workbench
from passlens.runtime.wording import show_bytes
from passlens.viz.model_summary import BLOCK_HEADER, block_rows, summarize

LISTED_PROBLEMS = 5


def show() -> None:
    bench = workbench()
    opening, facts = st.columns([1, 2.4], gap="large")
    with opening:
        _open(bench)
    with facts:
        _describe(bench)


def _open(bench: Workbench) -> None:
    st.subheader("Open a model", anchor=False)
    if picked := model_picker("open"):
        bench.open(picked)
        st.rerun()
    saved_list(bench)


def _describe(bench: Workbench) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.subheader(plain(bench.name), anchor=False)
        if st.button("Explore the passes", type="primary", icon=":material/account_tree:"):
            go_to("explore")
    model = bench.model
    facts = await_job(bench.jobs.get("facts", model, lambda _: summarize(model)), "Checking")
    if facts["doc"]:
        st.caption(plain(facts["doc"][:600]))
    with st.container(horizontal=True):
        st.metric("Nodes", f"{facts['nodes']:,}", border=True)
        st.metric("Parameters", f"{facts['parameters']:,}", border=True)
        st.metric("Weights", show_bytes(facts["weight_bytes"]), border=True)
        st.metric("Opset", bench.model.opset or "none", border=True)
    _list_problems(facts["problems"])
    if rows := block_rows(facts["blocks"]):
        height: int | Literal["content"] = "content" if len(rows) <= 6 else 250
        st.dataframe(columns_of(BLOCK_HEADER, rows), hide_index=True, height=height)

    interface, operators = st.columns([1.5, 1], gap="medium")
    with interface:
        inputs = [
            (v["name"], v["type"] + (", has a default" if v["has_default"] else ""))
            for v in facts["inputs"]
        ]
        _table(("Input", "Type"), inputs)
        _table(("Output", "Type"), [(v["name"], v["type"]) for v in facts["outputs"]])
        _table(("Property", "Value"), _properties(facts))
    with operators:
        counts = facts["operators"]
        most = max(counts.values(), default=1)
        st.dataframe(
            {"Operator": list(counts), "Count": list(counts.values())},
            column_config={"Count": st.column_config.ProgressColumn(format="%d", max_value=most)},
            hide_index=True,
            height="content" if len(counts) <= 18 else 620,
        )


def _list_problems(problems: list[str]) -> None:
    for problem in problems[:LISTED_PROBLEMS]:
        st.warning(plain(problem), icon=":material/warning:")
    if more := problems[LISTED_PROBLEMS:]:
        with st.expander(f"{len(more):,} more"):
            st.dataframe({"Problem": more}, hide_index=True)


def _properties(facts: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [
        ("Producer", facts["producer"]),
        ("IR version", str(facts["ir_version"])),
        *((f"Opset {domain}", str(version)) for domain, version in facts["opsets"].items()),
        *(("Function", name) for name in facts["functions"]),
        *facts["metadata"].items(),
    ]
    return [row for row in rows if row[1]]


def _table(header: tuple[str, str], rows: list[tuple[str, str]]) -> None:
    st.dataframe(columns_of(header, rows), hide_index=True)
