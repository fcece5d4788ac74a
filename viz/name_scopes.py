"""The modules that an exporter says nodes came from, and the names that they give to groups."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from passlens.runtime.blocks.finding import Block
from passlens.runtime.graph.model import Node

Path: TypeAlias = tuple[str, ...]

_MAX_DEPTH = 8
_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"
"""What PyTorch's exporter writes for a node that came from no module."""
_MAJORITY = 0.7
_SAMPLED_NODES = 24


def scope_path(node: Node) -> Path:
    """The modules that the exporter says the node came from, outermost first."""
    for name, text in node.metadata:
        if name == "pkg.torch.onnx.name_scopes":
            modules = [m for m in re.findall(r"'([^']*)'", text) if m not in ("", _NO_MODULE)][:-1]
            outers = ["", *modules]
            short = (m.removeprefix(f"{o}.") for o, m in zip(outers, modules, strict=False))
            return tuple(short)[:_MAX_DEPTH]
    if "/" not in node.label:
        return ()
    return tuple(filter(None, node.label.split("/")[:-1]))[:_MAX_DEPTH]


def common_scope(nodes: Sequence[Node]) -> Path:
    """The innermost scope that holds most of the nodes that have one."""
    paths = list(filter(None, map(scope_path, nodes[:: len(nodes) // _SAMPLED_NODES + 1])))
    counts = Counter(path[:depth] for path in paths for depth in range(1, len(path) + 1))
    held = (scope for scope, count in counts.items() if count >= _MAJORITY * len(paths))
    return max(held, key=len, default=())


def instance_names(block: Block) -> list[str]:
    """The exporter's names, such as `layer.3`, if they tell all instances apart. Else `layer 3`."""
    scopes = [common_scope(nodes) for nodes in block.instances]
    names = ["/".join(part for part in scope if re.search(r"\d", part)) for scope in scopes]
    if all(names) and len(set(names)) == len(names):
        return names
    return [f"{block.noun} {at}" for at in range(block.count)]
