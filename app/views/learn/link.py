"""The Learn page keeps its state in the address. Its controls only change that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import streamlit as st

from passlens.app.state import workbench
from passlens.viz.lessons.tour import Stop


@dataclass
class LearnState:
    next_due: float | None = None
    """While the rewrites play: the time at which the next one is shown."""
    selection: tuple[Stop | None, int | None, str | None] = (None, None, None)
    """The stop on show, the node that its link led to, and the node now in the address."""


def learn_state() -> LearnState:
    return workbench().page(LearnState)


def change_link(fields: Mapping[str, str | None]) -> None:
    """Set fields of the address, or remove those that are None."""
    link: dict[str, str | None] = {**st.query_params.to_dict(), **fields}
    if "rewrite" in fields:  # Another picture, so the selection and the playing end.
        link["node"] = None
        learn_state().next_due = None
    st.query_params.from_dict({name: value for name, value in link.items() if value is not None})


def link_toggle(
    label: str, field: str, value: str = "1", also: Mapping[str, str] | None = None
) -> bool:
    """A switch that is on while `field` has `value`. Using it sets the fields in `also` too."""
    key = f"lesson_{field}_{value}"
    is_on = st.session_state[key] = st.query_params.get(field) == value
    fields = {field: None if is_on else value, **(also or {})}
    return st.toggle(label, key=key, on_change=change_link, args=(fields,))
