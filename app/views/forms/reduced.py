"""The button that reduces a failure, and offers the small model with its inputs."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath
from threading import Event

import streamlit as st

from passlens.app.jobs import Job
from passlens.app.widgets import computed, plain
from passlens.runtime.editing.reduce.reproducer import Reproducer
from passlens.runtime.execution.results import named_arrays, save_arrays
from passlens.runtime.wording import listed

MOST_OPERATORS = 8


def reduce_menu(
    source: str, key: object, search: Callable[[Callable[[str], None], Event], Reproducer]
) -> None:
    """Opening it starts `search(on_progress, cancel)`. `key` holds all that its result hangs on."""

    def work(job: Job[Reproducer]) -> Reproducer:
        def on_progress(text: str) -> None:
            job.stop_if_cancelled()
            job.report(None, text)

        return search(on_progress, job.cancel)

    menu = st.popover("Reduce", icon=":material/compress:", key="reduce_menu", on_change="rerun")
    if not menu.open:
        return
    with menu, st.container(width=420):
        st.caption("A smallest model that fails in the same way, for a bug report.")
        if not (case := computed("reduce", key, work, "Reducing")):
            return
        operators = [op for op, _ in case.model.op_counts().most_common(MOST_OPERATORS)]
        st.markdown(f"**{plain(case)}:** {plain(listed(operators))}")
        st.download_button(
            "Download the model and its inputs",
            partial(_zipped, case),
            f"{PurePath(source).stem}.reduced.zip",
            "application/zip",
            icon=":material/download:",
            on_click="ignore",
            type="primary",
        )


def _zipped(case: Reproducer) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        (files := Path(folder, "reduced")).mkdir()
        case.model.save(files / "model.onnx")
        save_arrays(named_arrays(case.feeds), files / "inputs.npz")
        return Path(shutil.make_archive(str(files), "zip", files)).read_bytes()
