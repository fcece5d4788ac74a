"""The arguments and options that several commands share, and what they stand for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from passlens.app.cli.console import complain, progress
from passlens.runtime.errors import PasslensError, unknown_name

if TYPE_CHECKING:
    from passlens.runtime.checking.settings import CheckSettings
    from passlens.runtime.graph.model import Model
    from passlens.runtime.inputs.samples import Samples
    from passlens.runtime.inputs.tokenizer import Tokenizer
    from passlens.runtime.passes.pipeline import Pipeline
    from passlens.runtime.passes.rule import Rule
    from passlens.runtime.passes.trace import Trace

MODEL_HELP = "A model file, a zip, sample:NAME, hf://OWNER/REPO/PATH or its web address."

ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)]
Level = Annotated[
    str, typer.Option("--level", metavar="LEVEL", help="none, basic, extended or all.")
]
Passes = Annotated[
    str | None, typer.Option("--passes", metavar="A,B", help="Run these passes, in this order.")
]
Skip = Annotated[
    str | None, typer.Option("--skip", metavar="A,B", help="Leave out these passes or rules.")
]
Opset = Annotated[
    int | None, typer.Option("--opset", metavar="N", help="Raise or lower to exactly this opset.")
]
Operators = Annotated[
    Path | None,
    typer.Option("--operators", metavar="FILE", help="Use only the operators that it lists."),
]
Optimizer = Annotated[
    list[str] | None,
    typer.Option(
        "--optimizer",
        metavar="A,B",
        help="passlens, onnxruntime, onnxsim, onnxslim, onnxscript, or a command with {input} and "
        "{output}. Several run in turn.",
    ),
]
Rules = Annotated[
    list[Path] | None,
    typer.Option("--rules", metavar="FILE.py", help="Also run the rules in this Python file."),
]
Provider = Annotated[
    str,
    typer.Option(
        "--provider", metavar="NAME", help="builtin, or one of onnxruntime's: cpu, cuda..."
    ),
]
ProviderOptions = Annotated[
    str | None, typer.Option("--options", metavar="K=V;K=V", help="Options for the provider.")
]
Kernels = Annotated[
    str | None,
    typer.Option(
        "--kernels", metavar="NAME", help="For builtin: auto, compiled, numpy, or such as avx2."
    ),
]
Dims = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=N", help="The size of a symbolic dimension."),
]
InputFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--input", metavar="NAME=FILE", help="One input: .npy, .pb, JSON, CSV, image or sound."
    ),
]
InputArchive = Annotated[
    Path | None, typer.Option("--inputs", metavar="FILE", help="Inputs by name: .npz, JSON or CSV.")
]
Omitted = Annotated[
    list[str] | None, typer.Option("--omit", metavar="NAME", help="Leave an optional input out.")
]
OnlyGiven = Annotated[
    bool,
    typer.Option("--only-given-inputs", help="Verify on your own inputs or sizes, and no others."),
]
Normalization = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="For an image as input: unit, raw, signed or imagenet."),
]
Texts = Annotated[
    list[str] | None,
    typer.Option("--text", metavar="TEXT", help="Text as input. Repeat it for a batch."),
]
TokenizerPath = Annotated[
    Path | None,
    typer.Option(
        "--tokenizer", metavar="FILE", help="A tokenizer.json, if none is beside the model."
    ),
]
SampleRate = Annotated[
    int | None,
    typer.Option("--sample-rate", metavar="HZ", help="Resample sound to this, the model's rate."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def parse_pairs(pairs: Sequence[str] | None, form: str) -> dict[str, str]:
    """Repeated NAME=VALUE options as a mapping. `form` shows the expected form in errors."""
    parsed: dict[str, str] = {}
    for pair in pairs or ():
        name, _, value = pair.partition("=")
        if not name or not value:
            raise PasslensError(f'"{pair}" is not of the form {form}.')
        if name in parsed:
            raise PasslensError(f'"{name}" is given twice in {form}.')
        parsed[name] = value
    return parsed


def parse_dims(dims: Sequence[str] | None) -> dict[str, int]:
    pairs = parse_pairs(dims, "--dim NAME=N")
    for name, size in pairs.items():
        if not size.isdecimal() or len(size) > 18:
            raise PasslensError(f'The size of "{name}" must be a whole number, not "{size}".')
    return {name: int(size) for name, size in pairs.items()}


def parse_list(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def provider_options(provider: str, options: str | None, kernels: str | None) -> str | None:
    """--options, with --kernels as one of them."""
    if kernels is None:
        return options
    from passlens.runtime.execution.builtin.kernel_choice import CHOICES, KERNELS
    from passlens.runtime.execution.options import ProviderOptions
    from passlens.runtime.execution.providers import BUILTIN, resolve_provider

    if resolve_provider(provider) != BUILTIN:
        raise PasslensError(f'--kernels is for the provider builtin, not "{provider}".')
    if kernels.lower() not in CHOICES:
        raise unknown_name("choice of kernels called", kernels, CHOICES)
    if KERNELS in (given := ProviderOptions(options)):
        raise PasslensError("Choose the kernels with --kernels or with --options, not with both.")
    return str(given.updated({KERNELS: kernels}))


def rules_of(files: Sequence[Path] | None) -> list[Rule]:
    from passlens.runtime.passes.user_rules import load_rules

    return [rule for file in files or () for rule in load_rules(file)]


def pipeline_of(
    level: str,
    passes: str | None = None,
    rules: Sequence[Path] | None = None,
    skip: str | None = None,
    opset: int | None = None,
    operators: Path | None = None,
    optimizer: Sequence[str] | None = None,
) -> Pipeline:
    from passlens.runtime.passes.pipeline import make_pipeline

    left_out = parse_list(skip) or ()
    return make_pipeline(
        level, parse_list(passes), rules_of(rules), left_out, opset, operators, optimizer or None
    )


def trace_of(
    model: Model, pipeline: Pipeline, samples: Samples | None = None, *, keep_failure: bool = False
) -> Trace:
    from passlens.runtime.passes.manager import run_pipeline

    with progress("Optimizing") as report:
        return run_pipeline(
            model,
            pipeline,
            lambda step: report(None, f"Optimizing: {step.name}"),
            keep_failure=keep_failure,
            samples=samples,
            on_progress=report,
        )


def tokenizer_of(model: Model, texts: Sequence[str] | None, path: Path | None) -> Tokenizer | None:
    """None without --text or --tokenizer. `model` is as it was loaded."""
    if not texts and not path:
        return None
    from passlens.runtime.inputs.tokenizer import find_tokenizer

    return find_tokenizer(model, path)


def given_feeds(
    model: Model,
    archive: Path | None,
    files: Sequence[str] | None,
    dims: Sequence[str] | None = None,
    normalization: str | None = None,
    omitted: Sequence[str] | None = None,
    sample_rate: int | None = None,
    texts: Sequence[str] | None = None,
    tokenizer: Tokenizer | None = None,
) -> dict[str, Any]:
    """The inputs that the user gave with --text, --inputs and --input, and None for each --omit."""
    if not archive and not files and not omitted and not texts:
        return {}
    from passlens.runtime.formats.textfile import read_bytes
    from passlens.runtime.inputs.dimensions import dims_of
    from passlens.runtime.inputs.files import is_sound, read_feeds, read_tensor
    from passlens.runtime.inputs.images import ImageOptions
    from passlens.runtime.inputs.switches import optional_inputs
    from passlens.runtime.inputs.text import text_feeds

    def telling(file: Path | str) -> Callable[[str], None]:
        return lambda note: complain(f'"{file}": {note}', "Note")

    sizes = parse_dims(dims)
    image = ImageOptions(normalization=normalization) if normalization else None
    feeds: dict[str, Any] = {}
    read = partial(read_feeds, model=model, dims=sizes, image=image, sample_rate=sample_rate)
    if texts and tokenizer:
        feeds |= text_feeds(model, texts, tokenizer, sizes, lambda note: complain(note, "Note"))
    if archive:
        feeds |= read(archive, on_note=telling(archive))
    declared = {value.name: value for value in model.graph.inputs}
    for name, file in parse_pairs(files, "--input NAME=FILE").items():
        if name not in declared:
            raise unknown_name("input", name, declared)
        value, content, on_note = declared[name], read_bytes(file), telling(file)
        if is_sound(content, file):  # It may also set an input for its sample rate.
            feeds |= read(content, name=file, target=value, on_note=on_note)
        else:
            feeds[name] = read_tensor(
                content, value, name=file, dims=sizes, image=image, on_note=on_note
            )
    for name in dict.fromkeys(omitted or ()):
        if name not in declared:
            raise unknown_name("input", name, declared)
        if name not in optional_inputs(model):
            raise PasslensError(f'"{name}" cannot be left out: it is required, and has no default.')
        if name in feeds:
            raise PasslensError(f'"{name}" is both given a value and left out with --omit.')
        feeds[name] = None
    for name, size in dims_of(model, feeds).items():
        if sizes.get(name, size) != size:
            raise PasslensError(
                f'The values given make "{name}" {size}, but --dim makes it {sizes[name]}.'
            )
    return feeds


def check_settings(
    feeds: Mapping[str, Any],
    dims: Sequence[str] | None,
    only_given: bool,
    provider: str,
    options: str | None,
) -> CheckSettings:
    from passlens.runtime.checking.settings import CheckSettings

    inputs = [feeds] if feeds else []
    return CheckSettings(inputs, parse_dims(dims), only_given, provider=provider, options=options)


def check_output(path: Path, *suffixes: str) -> None:
    """Refuse a hopeless output path before the work. `suffixes` keep a typo off a model."""
    from passlens.runtime.formats.atomic import check_target

    if suffixes and path.suffix.lower() not in suffixes:
        raise PasslensError(f'Cannot write "{path}": its name must end in {" or ".join(suffixes)}.')
    check_target(path)
