"""Inferred types for drawing, worked out in the background so that no picture waits for them."""

from __future__ import annotations

import logging
import threading
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Model, Scope
from passlens.runtime.graph.value_types import ValueType
from passlens.runtime.graph.wiring import FUNCTION_BODY
from passlens.runtime.operators.shapes.model_types import Types, infer_types, visible_in

T = TypeVar("T")

QUICK_NODES = 1500
"""Up to this size inference is worth a short wait, which saves drawing the view twice."""

types_of = derived(infer_types)
types_if_known = types_of.known.get


def visible_types(types: Types, scope: Scope) -> Mapping[str, ValueType]:
    """Those of the graph at `scope` and of the graphs around it."""
    if not scope:
        return types.get((), {})
    if any(name == FUNCTION_BODY for _, name in scope):
        return {}  # A function's names are its own, and their types differ from call to call.
    return visible_in(types, scope)


class Background(Generic[T]):
    """One thread at most, which takes the latest wishes first and ends when there are none."""

    def __init__(self, results: derived[Model, T], nothing: T) -> None:
        """However invalid a model is, it is still drawn: its result is then `nothing`."""
        self._results, self._nothing = results, nothing
        self._wanted: list[Model] = []
        self._progress = threading.Condition()
        self._running = False

    def request(self, models: Sequence[Model], wait: float | None = 0) -> list[T | None]:
        """The results that are there after `wait` seconds. With None it waits for all."""
        known = self._results.known
        if wait is None:
            return list(map(self._compute, models))
        with self._progress:
            missing = [model for model in dict.fromkeys(models) if model not in known]
            self._wanted = [*missing, *(m for m in self._wanted if m not in missing)][:4]
            if missing and not self._running:
                self._running = True
                threading.Thread(target=self._work, name="shape inference", daemon=True).start()
            self._progress.wait_for(lambda: all(model in known for model in missing), wait)
        return list(map(known.get, models))

    def _work(self) -> None:
        while True:
            with self._progress:
                self._progress.notify_all()
                if not self._wanted:
                    self._running = False
                    return
                model = self._wanted.pop(0)
            self._compute(model)

    def _compute(self, model: Model) -> T:
        try:
            return self._results(model)
        except Exception as error:
            if not isinstance(error, PasslensError):
                logging.getLogger(__name__).exception("Shape inference failed.")
            return self._results.known.setdefault(model, self._nothing)
