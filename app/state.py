"""How a page reads and sets the state of its tab."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

import streamlit as st

from passlens.app.workbench import Workbench

T = TypeVar("T")
Start: TypeAlias = Literal["value", "default", None]
"""The parameter in which a widget takes its first value, if it can be given one."""


@dataclass
class Binding:
    shown: object
    store: Callable[[Any], None]


@dataclass
class SessionState:
    """The little that a reload may lose."""

    tab_id: str = ""
    is_new: bool = True
    """Whether the browser has yet to be sent a page."""
    pages: dict[str, st.Page] = field(default_factory=dict)
    link: dict[str, str] = field(default_factory=dict)
    """The query that the page was loaded with, or that Back led to, until it has been followed.

    That of any other run is no link: it lags behind the state while the browser catches up.
    """
    bindings: dict[str, Binding] = field(default_factory=dict)


def workbench() -> Workbench:
    bench: Workbench = st.session_state["workbench"]
    return bench


def session() -> SessionState:
    state: SessionState = st.session_state.setdefault("session", SessionState())
    return state


def go_to(page: str) -> None:
    """Switch to the page whose module under `views` is called `page`."""
    st.switch_page(session().pages[page])


def bound(key: str, value: T, store: Callable[[T], None], start: Start = "value") -> dict[str, Any]:
    """The arguments that make a widget show `value`, and pass what the user enters to `store`.

    `store` is called before the page runs. It must apply its one change to the state as it is
    then, since the user may have clicked again before the page was redrawn. In a popover, draw
    the widget only while that is open: a hidden one does not hear of a new value.

    A value that is set reaches the browser with that one run. If another run comes before the
    widget's script has loaded, the widget starts from its default and reports that as a change.
    So `value` is its default too, or else is set in every run.
    """
    if not start or key not in st.session_state or st.session_state[key] != value:
        st.session_state[key] = value
    session().bindings[key] = Binding(value, store)
    return {"key": key, "on_change": store_changes, **({start: value} if start else {})}


def bound_field(key: str, owner: object, name: str, start: Start = "value") -> dict[str, Any]:
    """`bound` to an attribute."""
    return bound(key, getattr(owner, name), lambda value: setattr(owner, name, value), start)


def bound_option(
    key: str, options: Iterable[T], value: T, store: Callable[[T], None]
) -> dict[str, Any]:
    """`bound` for a select box or radio buttons, with their options."""
    offered, arguments = list(options), bound(key, value, store)
    del arguments["value"]
    return arguments | {
        "options": offered,
        "index": offered.index(value) if value in offered else 0,
    }


def store_changes() -> None:
    """Also called at each run, as Streamlit drops the callbacks of a run that a click cuts off."""
    bindings = session().bindings
    for key, binding in list(bindings.items()):
        if key not in st.session_state:
            bindings.pop(key, None)
        elif (value := st.session_state[key]) != binding.shown:
            binding.shown = value
            binding.store(value)
