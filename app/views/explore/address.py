"""The address of the Explore page names the model and the pipeline, so that it can be shared."""

from __future__ import annotations

from collections.abc import Mapping

from passlens.app.document import sample_document
from passlens.app.workbench import Workbench
from passlens.runtime.errors import PasslensError
from passlens.viz.labels import clip


def address_of(bench: Workbench) -> dict[str, str]:
    sample = bench.document.sample
    return ({"sample": sample} if sample else {"model": bench.name}) | bench.pipeline.to_link()


def follow(bench: Workbench, link: Mapping[str, str]) -> None:
    """Raises PasslensError, and changes nothing, if the link names what there is not."""
    pipeline = bench.pipeline.following(link)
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
