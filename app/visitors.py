"""Keeps each visitor's work across reloads of the page, and frees it when they have left."""

from __future__ import annotations

import gc
import threading
from dataclasses import dataclass, field

from streamlit import runtime

from passlens.app.settings import settings
from passlens.app.workbench import Workbench

COOKIE = "passlens_visitor"


@dataclass
class Visitor:
    workbench: Workbench | None = None
    connections: int = 0
    departures: int = 0
    sessions: set[str] = field(default_factory=set)
    """Streamlit starts a new session with each load of the page."""


class Visitors:
    def __init__(self) -> None:
        self._visitors: dict[str, Visitor] = {}
        self._lock = threading.Lock()

    def get(self, token: str) -> Visitor:
        with self._lock:
            return self._visitors.setdefault(token, Visitor())

    def arrive(self, token: str) -> None:
        self.get(token).connections += 1

    def depart(self, token: str) -> int:
        visitor = self.get(token)
        visitor.connections -= 1
        visitor.departures += 1
        return visitor.departures

    def forget(self, token: str, departure: int) -> None:
        """Free a visitor who has not been back since `departure`."""
        visitor = self._visitors.get(token)
        if visitor is None or visitor.connections or visitor.departures != departure:
            return
        for session_id in visitor.sessions:
            runtime.get_instance().close_session(session_id)
        visitor.sessions.clear()
        if visitor.workbench and visitor.workbench.has_edits and not settings().shared:
            return  # On the user's own machine, edits wait for as long as the app runs.
        with self._lock:
            del self._visitors[token]
        if visitor.workbench:
            visitor.workbench.close()
        del visitor
        gc.collect()


VISITORS = Visitors()
