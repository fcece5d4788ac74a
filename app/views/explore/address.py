"""The address of the Explore page names the model and the pipeline, so that it can be shared."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from passlens.app.document import sample_document
from passlens.app.settings import settings
from passlens.app.workbench import Workbench
from passlens.runtime.errors import PasslensError
from passlens.runtime.passes.external.catalog import OURS, check_names
from passlens.runtime.passes.pipeline import Pipeline, make_pipeline
from passlens.viz.labels import clip

_PIPELINE_FIELDS = {"sample", "model", "level", "optimizer", "passes", "skip", "opset", "operators"}


def address_of(bench: Workbench) -> dict[str, str]:
    sample = bench.document.sample
    return ({"sample": sample} if sample else {"model": bench.name}) | link_to_pipeline(
        bench.pipeline
    )


def follow(bench: Workbench, link: Mapping[str, str]) -> None:
    """Raises PasslensError, and changes nothing, if the link names what there is not."""
    pipeline = linked_pipeline(bench.pipeline, link)
    if link.get("sample", bench.document.sample) != bench.document.sample:
        bench.open(sample_document(link["sample"]))
    elif (name := link.get("model", bench.name)) != bench.name:
        records = bench.shelf.records()
        if not (id := next((id for id in records if records[id].name == name), None)):
            raise PasslensError(
                f'The link is for the model "{clip(name, 80)}", which is not here. '
                "Open that model, and follow the link again."
            )
        bench.open(bench.shelf.open(id))
    bench.pipeline = pipeline


def link_to_pipeline(pipeline: Pipeline) -> dict[str, str]:
    link = {
        "level": pipeline.level,
        "optimizer": "" if pipeline.optimizers == (OURS,) else ",".join(pipeline.optimizer_names),
        "skip": ",".join(pipeline.skip),
        "opset": str(pipeline.target.opset or ""),
        "operators": ",".join(sorted(pipeline.target.operators or ())),
    }
    given = {key: value for key, value in link.items() if value}
    return given if pipeline.passes is None else given | {"passes": ",".join(pipeline.passes)}


def linked_pipeline(pipeline: Pipeline, link: Mapping[str, str]) -> Pipeline:
    if not link.keys() & _PIPELINE_FIELDS:
        return pipeline
    lists = {key: [*dict.fromkeys(filter(None, value.split(",")))] for key, value in link.items()}
    opset = link.get("opset", "")
    if opset and not (opset.isdecimal() and len(opset) < 9):
        raise PasslensError(f'The opset must be a whole number, not "{clip(opset, 80)}".')
    linked = make_pipeline(
        link.get("level", pipeline.level),
        lists.get("passes"),
        pipeline.loaded_rules,
        lists.get("skip", ()),
        int(opset) if opset else None,
        lists.get("operators"),
    )
    # A link can name a command that the server was started with, and can spell out none.
    started = settings().pipeline
    known = dict(zip(started.optimizer_names, started.optimizers, strict=True))
    names = [*filter(None, link.get("optimizer", "").split(","))] or [OURS]
    check_names(clip(name, 80) for name in names if name not in known)
    return replace(linked, optimizers=tuple(known.get(name, name) for name in names))
