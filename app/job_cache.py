"""Results of background jobs, cached by their arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import streamlit as st

from passlens.app.jobs import Job
from passlens.app.state import workbench
from passlens.app.widgets import await_job, plain
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.tensor_summary import arrays_in
from passlens.runtime.graph.tensor import Tensor

T = TypeVar("T")


class Answer(Job[T]):
    def __init__(self, question: object, work: Callable[[Job[T]], T]) -> None:
        self.question = question
        super().__init__(work)


def current(name: str, question: object) -> Job[Any] | None:
    """The job of that name, unless it was started for another question: then it is stopped."""
    job = workbench().jobs.get(name)
    if isinstance(job, Answer) and job.question == question:
        return job
    forget(name)
    return None


def question_of(name: str) -> Any:
    """What the job of that name was started for, or None if there is none."""
    job = workbench().jobs.get(name)
    return job.question if isinstance(job, Answer) else None


def forget(name: str) -> None:
    if job := workbench().jobs.pop(name, None):
        job.cancel.set()


def start(name: str, question: object, work: Callable[[Job[T]], T]) -> Job[T]:
    forget(name)
    job = workbench().jobs[name] = Answer(question, work)
    return job


def outcome(job: Job[T], label: str) -> T | None:
    """Wait, with a Stop button. If there is no result, say why and return None."""
    try:
        return await_job(job, label, stoppable=True)
    except PasslensError as error:
        if job.cancel.is_set():
            st.info("Stopped.", icon=":material/stop_circle:")
        else:
            st.error(plain(error), icon=":material/error:")
        return None


def answer(name: str, question: object, work: Callable[[Job[T]], T], label: str) -> T | None:
    """The result of `work`, which starts by itself whenever the question is a new one."""
    job: Job[T] = current(name, question) or start(name, question, work)
    result = outcome(job, label)
    if result is None and job.cancel.is_set():
        st.button("Start again", key=f"again {name}", on_click=forget, args=(name,))
    return result


def digests(feeds: Mapping[str, Any]) -> tuple[object, ...]:
    """Generated inputs are new arrays each time, so they are recognized by their values."""
    return tuple(
        (name, *(Tensor.of(array).digest for array in arrays_in(value)))
        for name, value in feeds.items()
    )
