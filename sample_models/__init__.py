"""Small models that ship with passlens. `passlens.load("sample:NAME")` opens one."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Sample:
    name: str
    path: Path
    description: str


def _text_sample(path: Path) -> Sample:
    """The comment at the top of the file is its description."""
    lines = path.read_text(encoding="utf-8").splitlines()
    comment = takewhile(lambda line: line.startswith("#"), lines)
    return Sample(path.stem, path, " ".join(line.lstrip("# ") for line in comment))


_BINARY = {
    "digits_cnn": "A small CNN with BatchNormalization, trained to read 8×8 handwritten digits.",
    "tiny_transformer": "Two untrained transformer layers, spelled out as exporters write them.",
}
_TEXT = [*sorted(FOLDER.glob("*.onnxtxt")), *sorted(FOLDER.glob("lessons/*.onnxtxt"))]

SAMPLES: dict[str, Sample] = {
    **{name: Sample(name, FOLDER / f"{name}.onnx", text) for name, text in _BINARY.items()},
    **{path.stem: _text_sample(path) for path in _TEXT},
}


def sample_inputs(name: str) -> dict[str, NDArray[Any]] | None:
    """The inputs that come with a sample, or None where generated ones do as well."""
    import numpy as np

    if name not in SAMPLES or not (path := SAMPLES[name].path.with_suffix(".npz")).exists():
        return None
    with np.load(path) as archive:
        return dict(archive)


def sample_calibration(name: str) -> Path | None:
    """The zip of real inputs to quantize a sample on, if it has one."""
    path = SAMPLES[name].path.with_suffix(".samples.zip") if name in SAMPLES else None
    return path if path and path.exists() else None
