"""Keeps each visitor's tabs across reloads, and frees them when the visitor has left."""

from __future__ import annotations

import gc
import threading
from dataclasses import dataclass, field
from functools import cache

from passlens.app.saved_work import SavedWork, work_folder
from passlens.app.settings import settings
from passlens.app.shelf import Shelf
from passlens.app.streamlit_internals import close_session, is_connected
from passlens.app.workbench import Workbench

COOKIE = "passlens_visitor"
CLOSED_TABS = 8
"""The browser may bring a closed tab back, so the state of this many stays."""


@cache
def _own_shelf() -> Shelf:
    """On the user's own machine every visitor is that user."""
    return Shelf(SavedWork(work_folder()))


@dataclass
class Tab:
    workbench: Workbench
    sessions: list[str] = field(default_factory=list)
    """Streamlit starts a new session with each load of the page."""

    @property
    def is_open(self) -> bool:
        return any(map(is_connected, self.sessions))

    def release(self) -> None:
        while self.sessions:
            close_session(self.sessions.pop())
        self.workbench.release()


@dataclass
class Visitor:
    """One browser."""

    shelf: Shelf = field(default_factory=lambda: Shelf() if settings().shared else _own_shelf())
    tabs: dict[str, Tab] = field(default_factory=dict)
    latest: Workbench | None = None
    """That of the tab that was used last, of which a new tab gets a copy."""
    connections: int = 0
    departures: int = 0


@dataclass(frozen=True)
class Departure:
    token: str
    number: int
    closed: dict[str, list[str]]
    """The tabs that were closed at that time, with their sessions."""


class Visitors:
    def __init__(self) -> None:
        self._visitors: dict[str, Visitor] = {}
        self._lock = threading.Lock()

    def get(self, token: str) -> Visitor:
        with self._lock:
            return self._visitors.setdefault(token, Visitor())

    def arrive(self, token: str) -> None:
        self.get(token).connections += 1

    def depart(self, token: str) -> Departure:
        visitor = self.get(token)
        visitor.connections -= 1
        visitor.departures += 1
        tabs = visitor.tabs.copy().items()
        closed = {id: tab.sessions.copy() for id, tab in tabs if not tab.is_open}
        return Departure(token, visitor.departures, closed)

    def forget(self, departure: Departure) -> None:
        """Free the tabs that have not been back since, and the visitor if none has."""
        if self._free(departure):
            gc.collect()

    def _free(self, departure: Departure) -> bool:
        if (visitor := self._visitors.get(departure.token)) is None:
            return False
        closed = [
            id
            for id, sessions in departure.closed.items()
            if (tab := visitor.tabs.get(id)) and tab.sessions == sessions and not tab.is_open
        ]
        for id in closed:
            visitor.tabs[id].release()
        for id in closed[:-CLOSED_TABS]:
            del visitor.tabs[id]
        if visitor.connections or visitor.departures != departure.number:
            return False
        if visitor.latest and visitor.latest.document.has_edits and not settings().shared:
            return False  # On the user's own machine, edits stay open for as long as the app runs.
        with self._lock:
            del self._visitors[departure.token]
        for tab in visitor.tabs.values():
            tab.release()
        return True


VISITORS = Visitors()
