"""What the server was started with."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.pipeline import Pipeline


@dataclass(frozen=True)
class Settings:
    model: Model | None = None
    """What every visitor starts with; a sample if None."""
    source: str = ""
    shared: bool = False
    """Visitors are strangers: they may not name server paths or hub addresses, or write files."""
    pipeline: Pipeline = field(default_factory=Pipeline)
    """What every tab starts with."""
    models: Path | None = None
    baselines: Path | None = None

    def __post_init__(self) -> None:
        if self.shared and self.pipeline.optimizers != self.pipeline.optimizer_names:
            raise PasslensError("A shared server runs no command on its visitors' models.")


_settings = Settings()


def settings() -> Settings:
    return _settings


def configure(chosen: Settings) -> None:
    global _settings
    _settings = chosen
