"""All that passlens needs of Streamlit beyond its public API.

Any release may change these, so pyproject.toml bounds Streamlit's version. The selectors in the
app's CSS and in static/tab.js are as private; the browser tests cover them.
"""

from __future__ import annotations

from collections.abc import Sequence

from streamlit import runtime
from streamlit.delta_generator import DeltaGenerator as Container
from streamlit.runtime.scriptrunner import get_script_run_ctx
from streamlit.typing import UploadedFile

__all__ = ["Container", "close_session", "current_session", "is_connected", "release_uploads"]


def current_session() -> str:
    """The id of the session whose script this thread runs, if it runs one."""
    context = get_script_run_ctx()
    return context.session_id if context else ""


def is_connected(session_id: str) -> bool:
    return runtime.get_instance().is_active_session(session_id)


def close_session(session_id: str) -> None:
    runtime.get_instance().close_session(session_id)


def release_uploads(files: Sequence[UploadedFile]) -> None:
    """Streamlit would hold a second copy of each until the session ends."""
    if context := get_script_run_ctx():
        for file in files:
            context.uploaded_file_mgr.remove_file(context.session_id, file.file_id)  # type: ignore[attr-defined]
