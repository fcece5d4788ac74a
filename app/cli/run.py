"""`passlens run`"""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from passlens.app.cli import options as shared
from passlens.app.cli.console import print_json, print_table, progress, say
from passlens.app.cli.workloads import ContextLength, NewTokens, WorkloadKind
from passlens.runtime.wording import counted, show_kernels

if TYPE_CHECKING:
    from passlens.runtime.timing.greedy import Generation

PREVIEWED = 10


def run(
    model: shared.ModelArgument,
    archive: shared.InputArchive = None,
    files: shared.InputFiles = None,
    dims: shared.Dims = None,
    normalization: shared.Normalization = None,
    sample_rate: shared.SampleRate = None,
    texts: shared.Texts = None,
    tokenizer_path: shared.TokenizerPath = None,
    omitted: shared.Omitted = None,
    workload: WorkloadKind = None,
    context: ContextLength = None,
    new_tokens: NewTokens = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT.npz", help="Save the outputs.")
    ] = None,
    level: shared.Level = "none",
    provider: shared.Provider = "builtin",
    options: shared.ProviderOptions = None,
    kernels: shared.Kernels = None,
    as_json: shared.Json = False,
) -> None:
    """Run a model once. Inputs that you do not give are generated."""
    from passlens.runtime.execution.builtin.kernel_choice import NUMPY
    from passlens.runtime.execution.results import describe_arrays, named_arrays, save_arrays
    from passlens.runtime.execution.session import Session
    from passlens.runtime.formats.reading import load
    from passlens.runtime.inputs.text import top_tokens
    from passlens.runtime.timing.greedy import generate
    from passlens.runtime.timing.one_path import for_timing
    from passlens.runtime.timing.workload import WorkloadChoice, make_workload, run_once_on

    options = shared.provider_options(provider, options, kernels)
    choice = WorkloadChoice(workload, context, new_tokens)
    if output:
        shared.check_output(output, ".npz")
    original = load(model)
    loaded = shared.trace_of(original, shared.pipeline_of(level)).model
    session = Session(loaded, provider, options)
    tokenizer = shared.tokenizer_of(original, texts, tokenizer_path)
    given = shared.given_feeds(
        loaded, archive, files, dims, normalization, omitted, sample_rate, texts, tokenizer
    )
    with progress("Running"):
        sizes = shared.parse_dims(dims)
        work = make_workload([loaded], given, sizes, choice, run_once_on(provider, options))
        feeds, generation, is_warm = work.feeds[0], None, False
        if work.new_tokens:
            session = Session(loaded, provider, for_timing(provider, options))
            loop = partial(generate, session, work.decoder_of(loaded), feeds)
            if is_warm := session.kernels not in ("", NUMPY):
                loop(2)  # Else the speeds would be the compiler's.
            generation = loop(work.new_tokens).spelled(tokenizer)
            arrays = {"tokens": generation.tokens}
        else:
            results = zip(loaded.graph.outputs, session.run(None, feeds), strict=True)
            arrays = named_arrays({value.name: result for value, result in results})
    if output:
        save_arrays(arrays, output)

    generated = describe_arrays(named_arrays({n: v for n, v in feeds.items() if n not in given}))
    outputs = describe_arrays(arrays)
    likeliest = top_tokens(loaded, tokenizer, feeds, arrays) if tokenizer and not generation else []
    if as_json:
        record = {"generated_inputs": [*generated], "outputs": outputs, "output": output}
        about = {"workload": work.name, "generation": generation and generation.record()}
        about["kernels"] = session.kernels
        tokens = {"top_tokens": [asdict(top) for top in likeliest]}
        print_json(record | {key: value for key, value in {**about, **tokens}.items() if value})
        return
    if work.name:
        say(work.name, "bold")
    # A decoder has dozens of these, which would bury the rest.
    caches = work.decoder.caches if work.decoder else ()
    cached = {name for cache in caches for name in (cache.past.name, cache.present)}
    for name, facts in generated.items():
        if name not in cached:
            say(f'Generated the input "{name}": {facts["type"]}')
    if caches:
        say(f"Not listed: {counted(len(caches), 'pair')} of past and present.", "dim")
    if generation:
        _print_generation(generation, is_warm=is_warm)
    else:
        _print_outputs({name: facts for name, facts in outputs.items() if name not in cached})
    for top in likeliest:
        say(f"Likeliest in {top.place}: {top}")
    if session.kernels:
        say(f"The built-in runtime ran {show_kernels(session.kernels)}.", "dim")
    if output:
        say(f"Wrote {output}")


def _print_generation(generation: Generation, *, is_warm: bool) -> None:
    from passlens.runtime.timing.statistics import format_seconds

    for tokens in generation.shown:
        say(f"Tokens: {tokens}")
    first, rate = format_seconds(generation.first_token), generation.tokens_per_second
    warmth = "after two tokens to warm up" if is_warm else "with no warm-up"
    say(f"The first token took {first}, and then came {rate:,.1f} a second, {warmth}.")


def _print_outputs(outputs: dict[str, dict[str, Any]]) -> None:
    rows = [
        (name, facts["type"], *(_number(facts[key]) for key in ("min", "max")), _preview(facts))
        for name, facts in outputs.items()
    ]
    print_table(["Output", "Type", "Min", "Max", "Values"], rows)


def _preview(facts: dict[str, Any]) -> str:
    shown = " ".join(map(_number, facts["values"][:PREVIEWED]))
    return shown + (" ..." if facts["size"] > PREVIEWED else "")


def _number(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else "" if value is None else str(value)
