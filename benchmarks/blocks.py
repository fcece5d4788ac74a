"""The repeated blocks that are found with no help from names or order, and how long that takes.

Method: each model loses its metadata, has its nodes and values renamed, and its nodes shuffled. The
time is the processor time of one `find_blocks`, and is set against that of sorting the same nodes
topologically, which is linear.
"""

import argparse
import random
import time
from dataclasses import replace
from pathlib import Path

import passlens
from benchmarks.models import fetch
from benchmarks.tables import print_table
from passlens.runtime.graph.order import sort_nodes
from tests.disguise import disguised

MODELS = ("minilm", "distilgpt2", "vit", "dinov2_small", "smollm2", "resnet50", "mobilenetv2")


def stripped(model):
    graph = disguised(model).graph
    nodes = [replace(node, name="", doc="", metadata=()) for node in graph.nodes]
    random.Random(0).shuffle(nodes)
    return replace(model, graph=replace(graph, nodes=tuple(nodes), value_info=()), metadata=())


def timed(function, argument):
    started = time.process_time()
    return function(argument), time.process_time() - started


def row(name, folder):
    model = stripped(passlens.load(fetch(name, folder)))
    (first, *_), seconds = timed(passlens.find_blocks, model)
    _, sorting = timed(sort_nodes, model.graph.nodes)
    return {
        "Model": name,
        "Nodes": f"{len(model.graph.nodes):,}",
        "First block": f"{first.count} × {len(first.usual)} nodes",
        "Instances that differ": sum(map(bool, first.differences)),
        "Time": f"{seconds * 1000:.0f} ms",
        "Over sorting": f"{seconds / sorting:.1f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", type=Path, metavar="DIR")
    folder = parser.parse_args().models
    print_table("Repeated blocks", [row(name, folder) for name in MODELS])


if __name__ == "__main__":
    main()
