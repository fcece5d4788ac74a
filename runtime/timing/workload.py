"""What a model is run on: for a decoder a prompt, one decoding step or a greedy loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from passlens.runtime.checking.verdict import Feeds
from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.execution.feeds import FeedChecker, accepts
from passlens.runtime.execution.onnxruntime_options import for_verifying
from passlens.runtime.execution.options import Options
from passlens.runtime.execution.providers import BUILTIN
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.model import Model
from passlens.runtime.inputs.decoders import Decoder, find_decoder
from passlens.runtime.inputs.decoding import next_inputs, step_inputs
from passlens.runtime.inputs.dimensions import Dims, symbolic_axes
from passlens.runtime.inputs.fitting import fit
from passlens.runtime.inputs.roles import input_roles
from passlens.runtime.inputs.sizes import size_relations
from passlens.runtime.timing.shared_inputs import check_names, shared_inputs
from passlens.runtime.wording import counted

PROMPT, DECODE, GENERATE = KINDS = ("prompt", "decode", "generate")
CONTEXT, NEW_TOKENS = 64, 16

RunOnce: TypeAlias = Callable[[Model, Feeds], Mapping[str, Any]]


@dataclass(frozen=True)
class WorkloadChoice:
    """What the user asked for. None leaves it to the model and to the inputs given."""

    kind: str | None = None
    context: int | None = None
    """The length of the prompt, or of the cache before a decoding step."""
    new_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.kind is not None and self.kind not in KINDS:
            raise unknown_name("workload", str(self.kind), KINDS)
        counts = {"context": (self.context, 1), "number of new tokens": (self.new_tokens, 2)}
        for what, (count, least) in counts.items():
            if count is not None and not (isinstance(count, Integral) and count >= least):
                raise PasslensError(f"The {what} must be a whole number from {least} up.")
        if self.new_tokens and self.kind not in (None, GENERATE):
            raise PasslensError(f'Only the workload "{GENERATE}" takes a number of new tokens.')


AUTOMATIC = WorkloadChoice()


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    """In words. It is empty for a model that is no decoder."""
    feeds: Sequence[Feeds]
    """For each model."""
    decoder: Decoder | None = None
    new_tokens: int = 0
    """How many a greedy loop is to generate. With none, the workload is one run."""

    def decoder_of(self, model: Model) -> Decoder:
        """What the first model shows holds for its optimized forms, however they are fused."""
        inputs = {value.name for value in model.graph.required_inputs}
        outputs = {value.name for value in model.graph.outputs}
        first = self.decoder
        needed = {first.logits, *(cache.present for cache in first.caches)} if first else set()
        if first and inputs == self.feeds[0].keys() and needed <= outputs:
            return first
        return _decoder_of(model, generating=True)


def run_once_on(provider: str = BUILTIN, options: Options = None) -> RunOnce:
    """Its results become inputs, which are not worth compiling for."""
    return lambda model, feeds: Run(
        model, feeds, provider, for_verifying(provider, options)
    ).outputs()


def offered_kinds(decoder: Decoder) -> list[str]:
    possible = {PROMPT: decoder.reads_prompts, DECODE: decoder.caches, GENERATE: decoder.logits}
    return [kind for kind in KINDS if possible[kind]]


def each_choice(
    model: Model, given: Mapping[str, Any], dims: Dims, choice: WorkloadChoice
) -> list[WorkloadChoice]:
    """Every workload of a decoder with a cache, unless the user has narrowed them to one."""
    decoder = find_decoder(model)
    if choice.kind or not decoder or not decoder.caches or decoder.is_sized_by(given, dims):
        return [choice]
    return [
        WorkloadChoice(kind, choice.context, choice.new_tokens if kind == GENERATE else None)
        for kind in offered_kinds(decoder)
    ]


def make_workload(
    models: Sequence[Model],
    given: Mapping[str, Any],
    dims: Dims,
    choice: WorkloadChoice,
    run: RunOnce,
) -> Workload:
    """The same work for each of `models`. `run` fills the cache from a prompt that was given."""
    first = models[0]
    decoder = find_decoder(first) if choice == AUTOMATIC else _decoder_of(first)
    if decoder is None:
        return Workload("", shared_inputs(models, given, dims))
    check_names(models, given)
    own = {v.name: given[v.name] for v in first.graph.inputs if v.name in given}
    own = FeedChecker(first.graph).converted(own)
    kind = choice.kind or (GENERATE if choice.new_tokens else None)
    if kind == GENERATE:
        _decoder_of(first, generating=True)
    if kind and kind not in offered_kinds(decoder):
        lack = "has no cache" if kind == DECODE else "takes a fixed number of tokens"
        raise PasslensError(f'The model {lack}, so it has no workload "{kind}".')
    count = (choice.new_tokens or NEW_TOKENS) if kind == GENERATE else 0

    is_sized = decoder.is_sized_by(own, dims)
    if is_sized and (choice.context or kind in (PROMPT, DECODE)):
        raise PasslensError(
            "The inputs or sizes given already set the decoder's lengths. Leave those out, "
            "or leave out the workload and the context."
        )
    feeds: Sequence[Feeds]
    if is_sized or (choice == AUTOMATIC and not decoder.caches):
        feeds = shared_inputs(models, given, dims)
    else:
        ours = _start(first, decoder, own, dims, replace(choice, kind=kind), count, run)
        feeds = [ours, *(_like(model, first, decoder, ours, given) for model in models[1:])]
    return Workload(_name(decoder, feeds[0], count), feeds, decoder, count)


def _decoder_of(model: Model, *, generating: bool = False) -> Decoder:
    if (decoder := find_decoder(model)) is None:
        raise PasslensError(
            "Workloads are for decoders, and this model has neither a cache that grows with its "
            "tokens nor a score for each token of a vocabulary."
        )
    if generating and not decoder.logits:
        raise PasslensError("To generate, a model must take token ids and give logits.")
    return decoder


def _start(
    model: Model,
    decoder: Decoder,
    given: Mapping[str, Any],
    dims: Dims,
    choice: WorkloadChoice,
    count: int,
    run: RunOnce,
) -> Feeds:
    """The inputs of the workload's first run."""
    is_step = choice.kind == DECODE or not decoder.reads_prompts
    is_prompted = decoder.tokens.name in given and decoder.reads_prompts
    added = is_step + max(count - 1, 0)
    if is_prompted:
        context = np.shape(given[decoder.tokens.name])[1]
        if choice.context not in (None, context):
            raise PasslensError(
                f"The prompt given has {counted(context, 'token')}, "
                f"but the context is to be {choice.context:,}."
            )
    elif choice.context:
        context = choice.context
    else:
        shorter = (n for n in range(CONTEXT, 0, -1) if _fits(model, decoder, n + max(added, 1)))
        context = next(shorter, CONTEXT)
    if _fits(model, decoder, 2) and not _fits(model, decoder, context + added):
        raise PasslensError(
            f"The model has no positions for {counted(context + added, 'token')}. "
            "Choose a shorter context, or fewer new tokens."
        )
    if is_step and not is_prompted:
        unsized = {cache.past.name for cache in decoder.growing}
        own = {name: value for name, value in given.items() if name not in unsized}
        return step_inputs(model, decoder, 1, context, own, dims)
    feeds = step_inputs(model, decoder, context, 0, given, dims)
    if not is_step:
        return feeds
    _decoder_of(model, generating=True)
    outputs = run(model, feeds)
    return next_inputs(decoder, feeds, outputs, decoder.likeliest(outputs))


def _fits(model: Model, decoder: Decoder, total: int) -> bool:
    """Whether the model's tables reach as far as `total` tokens."""
    lengths = {cache.length_name: total - 1 for cache in decoder.growing}
    lengths[decoder.length_name] = 1 if decoder.caches else total
    relations, roles = size_relations(model), input_roles(model)
    sizes = relations.complete({n: lengths[n] for n in symbolic_axes(model) if n in lengths})
    tables = (roles[value.name] for value in decoder.positions if roles[value.name].tables)
    ends = [role.high for role in tables if isinstance(role.high, int)]
    return relations.allow(sizes) and all(total <= end for end in ends)


def _like(
    model: Model, first: Model, decoder: Decoder, feeds: Feeds, given: Mapping[str, Any]
) -> Feeds:
    """The same step for another model, which may be another export with other inputs."""
    if model.graph.required_inputs == first.graph.required_inputs:
        return feeds
    theirs = _decoder_of(model)
    declared = {value.name: value for value in model.graph.inputs}
    passed = {n: a for n, a in {**given, **feeds}.items() if n in declared}
    passed = {name: array for name, array in passed.items() if accepts(declared[name], array)}
    passed[theirs.tokens.name] = tokens = fit(feeds[decoder.tokens.name], theirs.tokens)
    return step_inputs(model, theirs, tokens.shape[1], decoder.past_length(feeds), passed, {})


def _name(decoder: Decoder, feeds: Feeds, count: int) -> str:
    batch, new = np.shape(feeds[decoder.tokens.name])[:2]
    past = decoder.past_length(feeds)
    if count:
        name = f"Generating {counted(count, 'token')} after {past + new:,}"
        name += "" if decoder.caches else ", without a cache"
    elif not past:
        name = f"Reading a prompt of {counted(new, 'token')}"
    elif new == 1:
        name = f"One decoding step after {counted(past, 'token')}"
    else:
        name = f"Reading {counted(new, 'token')} after {past:,}"
    return f"{name}, in a batch of {batch:,}" if batch > 1 else name
