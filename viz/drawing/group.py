"""A group: several boxes drawn as one, which opens on a click."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

INTERFACE = {"i:": "inputs", "o:": "outputs"}


@dataclass(eq=False)
class Group:
    label: str
    children: list[Part]
    role: Literal["plain", "block", "instance", "side"] = "plain"
    """A repeated block, one instance of it, or what is set to the side of the main path."""
    instances: list[Group] = field(default_factory=list, repr=False)
    """Those of a block, which may lie in bands below it."""
    key: str = ""
    parent: Group | None = field(default=None, repr=False)

    @cached_property
    def members(self) -> list[str]:
        """The keys of everything inside, at any depth."""
        return [key for child in self.children for key in members_of(child)]

    @property
    def is_interface(self) -> bool:
        return all(key[:2] in INTERFACE for key in self.members)

    @property
    def stays_closed(self) -> bool:
        """Whether it takes a click of its own to open, however much room there is."""
        return self.role in ("block", "side") or self.is_interface


Part: TypeAlias = str | Group


def members_of(part: Part) -> Sequence[str]:
    return part.members if isinstance(part, Group) else (part,)
