"""The optimizers that a pipeline can name."""

from __future__ import annotations

from collections.abc import Iterable

from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.passes.external.command import CommandOptimizer
from passlens.runtime.passes.external.libraries import Onnxscript, Onnxsim, Onnxslim
from passlens.runtime.passes.external.onnxruntime import OnnxRuntimeOptimizer
from passlens.runtime.passes.external.optimizer import ExternalOptimizer

OURS = "passlens"
_LIBRARIES = {library.name: library for library in (Onnxsim, Onnxslim, Onnxscript)}
OPTIMIZERS = (OURS, OnnxRuntimeOptimizer.name, *_LIBRARIES)
USUAL_CHAINS = (*((name,) for name in OPTIMIZERS), (OURS, OnnxRuntimeOptimizer.name))


def parse_optimizers(given: str | Iterable[str]) -> tuple[str | CommandOptimizer, ...]:
    """Each text is names with commas between them, or a command with `{input}` and `{output}`.

    Only for what the user typed: a link or a file goes through `check_names`.
    """
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    chain: list[str | CommandOptimizer] = []
    for text in texts:
        if not isinstance(text, str):
            raise PasslensError(f'An optimizer is a name, as in "onnxruntime", not {text!r}.')
        if "{input}" in text or "{output}" in text:
            count = sum(isinstance(link, CommandOptimizer) for link in chain)
            chain.append(CommandOptimizer(text, f"command{count + 1}" if count else "command"))
        else:
            chain += check_names(name.strip().lower() for name in text.split(",") if name.strip())
    if not chain:
        raise PasslensError(f"No optimizer is named. Choose from {', '.join(OPTIMIZERS)}.")
    return tuple(chain)


def check_names(names: Iterable[str]) -> tuple[str, ...]:
    for name in (names := tuple(names)):
        if name not in OPTIMIZERS:
            raise PasslensError(
                f"{unknown_name('optimizer', name, OPTIMIZERS)} "
                "A command needs {input} and {output}."
            )
    return names


def name_of(optimizer: str | CommandOptimizer) -> str:
    return optimizer if isinstance(optimizer, str) else optimizer.name


def external_optimizer(optimizer: str | CommandOptimizer, level: str) -> ExternalOptimizer:
    """Raises PasslensError, which says how to install it, for one that is missing."""
    if isinstance(optimizer, CommandOptimizer):
        return optimizer
    if optimizer in _LIBRARIES:
        return _LIBRARIES[optimizer]()
    if optimizer == OnnxRuntimeOptimizer.name:
        return OnnxRuntimeOptimizer(level)
    raise PasslensError(
        f'The optimizer "{optimizer}" is a command, which a file or a link cannot supply. '
        "Give the same --optimizer again."
    )
