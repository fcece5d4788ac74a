"""Opens a model for a judge: the built-in runtime here, and onnxruntime in another process."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.trials import Evaluate
from passlens.runtime.execution.isolated import IsolatedSession
from passlens.runtime.execution.onnxruntime_options import for_verifying, warn_of_options
from passlens.runtime.execution.providers import BUILTIN, resolve_provider
from passlens.runtime.execution.session import Session
from passlens.runtime.graph.model import Model


@contextmanager
def open_model(
    model: Model, settings: CheckSettings, outputs: Sequence[str] = (), *, draws: bool = False
) -> Iterator[Evaluate]:
    """Yields a function from feeds to `outputs`, or to all of them.

    If the model `draws` random numbers from seeds, each run gets the same ones.
    """
    provider, cancel = settings.provider, settings.cancel
    options = for_verifying(provider, settings.options)
    if resolve_provider(provider) == BUILTIN:
        session = Session(model, provider, options)
        yield partial(session.run, outputs, cancel=cancel)
        return
    warn_of_options(resolve_provider(provider), options)
    with closing(IsolatedSession(model, provider, options, cancel)) as isolated:
        # onnxruntime's generators go on from where the last run left them.
        yield partial(isolated.run, outputs, reload=draws)
