"""Stopping a run. The plan checks between nodes; a kernel that loops calls `checkpoint`."""

from __future__ import annotations

import math
import threading
import time
from contextvars import ContextVar
from typing import TypeAlias

from passlens.runtime.errors import LimitError, PasslensError
from passlens.runtime.limits import RUN_SECONDS

Allowance: TypeAlias = tuple[float, threading.Event | None, float | None]
"""The deadline on the monotonic clock, the event that cancels, and the caller's own timeout.
A plain tuple, because the smallest graphs run in the time it takes to make a few objects."""

ALLOWANCE: ContextVar[Allowance] = ContextVar("allowance", default=(math.inf, None, None))


class Interrupted(PasslensError):
    """The run was stopped from outside, through no fault of the node that it had reached."""


class Cancelled(Interrupted):
    """The caller set the run's `cancel` event."""


class TimedOut(Interrupted, LimitError):
    """The run passed its deadline."""


def interruption(allowance: Allowance) -> Interrupted | None:
    """Why a run with this allowance must stop now, if it must."""
    deadline, cancel, timeout = allowance
    if cancel is not None and cancel.is_set():
        return Cancelled("The run was cancelled.")
    if time.monotonic() <= deadline:
        return None
    if timeout is None:
        return TimedOut(str(RUN_SECONDS.exceeded("The run took too long")))
    return TimedOut(f"The run was stopped at its time limit of {timeout:g} seconds.")


def checkpoint(allowance: Allowance | None = None) -> None:
    """Raise if the current run was cancelled or is past its deadline."""
    if error := interruption(allowance or ALLOWANCE.get()):
        raise error
