"""The options of a quantization, which `quantize`, `report`, `render` and `check` share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from passlens.app.cli.console import progress
from passlens.runtime.errors import PasslensError

if TYPE_CHECKING:
    from passlens.runtime.graph.model import Model
    from passlens.runtime.inputs.samples import Samples
    from passlens.runtime.passes.precision.settings import QuantizeSettings

Precision = Annotated[
    str | None,
    typer.Option("--quantize", metavar="TYPE", help="Then quantize to float16, int8 or int4."),
]
SamplePaths = Annotated[
    list[Path] | None,
    typer.Option("--calibration", metavar="DIR", help="A folder or zip of samples, one a file."),
]
MinSqnr = Annotated[
    float | None,
    typer.Option(
        "--min-sqnr", metavar="DB", help="Keep the fewest bytes in float that give this SQNR."
    ),
]
Keep = Annotated[
    list[str] | None,
    typer.Option(
        "--keep", metavar="NODE", help="Keep a node, group, pattern or operator in float."
    ),
]
Activations = Annotated[
    str,
    typer.Option("--activations", metavar="KIND", help="For int8: auto, static (Q/DQ) or dynamic."),
]


def quantize_settings(
    to: str | None, min_sqnr: float | None, keep: Sequence[str] | None, activations: str
) -> QuantizeSettings | None:
    from passlens.runtime.passes.precision.settings import QuantizeSettings

    if to is not None:
        return QuantizeSettings(to, min_sqnr, tuple(keep or ()), activations)
    if min_sqnr is not None or keep or activations != "auto":
        raise PasslensError("--min-sqnr, --keep and --activations need --quantize.")
    return None


def samples_of(
    model: Model,
    settings: QuantizeSettings | None,
    paths: Sequence[Path] | None,
    dims: Mapping[str, int],
    normalization: str | None = None,
    sample_rate: int | None = None,
    tokenizer: Path | None = None,
) -> Samples | None:
    """Generated ones without `paths`, and None if nothing is quantized."""
    from passlens.runtime.inputs.images import ImageOptions
    from passlens.runtime.inputs.samples import generated_samples, read_samples

    if settings is None:
        if paths:
            raise PasslensError("--calibration needs --quantize.")
        return None
    if not paths:
        return generated_samples(model, dims)
    with progress("Reading the samples") as report:
        return read_samples(
            paths[0] if len(paths) == 1 else paths,
            model,
            dims=dims,
            image=ImageOptions(normalization=normalization) if normalization else None,
            sample_rate=sample_rate,
            tokenizer=tokenizer,
            on_progress=report,
        )
