"""The app's frame: navigation between the pages."""

from __future__ import annotations

import importlib
from functools import partial
from pathlib import Path

import streamlit as st

from passlens.app.state import session, store_changes
from passlens.app.tabs import enter_tab
from passlens.app.theme import PAGE_CSS
from passlens.app.views.forms.saved_list import saved_work_notices
from passlens.app.widgets import reporting_errors

PAGES = {
    "explore": ("Explore", ":material/account_tree:"),
    "model": ("Model", ":material/folder_open:"),
    "edit": ("Edit", ":material/edit:"),
    "quantize": ("Quantize", ":material/compress:"),
    "run": ("Run", ":material/speed:"),
    "compare": ("Compare", ":material/difference:"),
    "review": ("Review", ":material/fact_check:"),
    "learn": ("Learn", ":material/school:"),
}
VIEWS = Path(__file__).parent / "views"
LOGO = Path(__file__).parent / "static" / "logo.svg"


def main() -> None:
    st.set_page_config(page_title="passlens", page_icon=str(LOGO), layout="wide")
    st.logo(str(LOGO), size="large")
    st.html(f"<style>{PAGE_CSS}</style>")
    current = session()
    pages = current.pages = {
        name: st.Page(
            partial(_show, name), title=title, icon=icon, url_path=name, default=name == "explore"
        )
        for name, (title, icon) in PAGES.items()
    }
    page = st.navigation(list(pages.values()), position="top")
    store_changes()
    bench = enter_tab()
    try:
        saved_work_notices(bench)
        page.run()
    finally:
        current.is_new = False
        bench.keep()


def _show(name: str) -> None:
    """A page is imported when first shown, so the first picture does not wait for Plotly."""
    if name != "explore":
        session().link = {}
    module = f"{name}.page" if (VIEWS / name).is_dir() else name
    with reporting_errors():
        importlib.import_module(f"passlens.app.views.{module}").show()
