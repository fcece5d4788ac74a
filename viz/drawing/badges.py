"""The label and the colour that tell on which provider a box runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from passlens.runtime.wording import counted

_OWN_HUES = (150, 245, 195, 290)
_FALLBACK_HUE = 35


@dataclass(frozen=True)
class Badge:
    provider: str
    partition: int
    shade: int | None
    """None for a node that falls back."""


class DrawnBadge(TypedDict):
    text: str
    hue: int
    fallback: bool


def draw_badge(badges: Sequence[Badge]) -> DrawnBadge:
    """For a node, or for all of a group. One node that falls back colours its group."""
    if fallen := [badge.provider for badge in badges if badge.shade is None]:
        share = f"{len(fallen):,} " * (len(badges) > 1)
        text = f"{share}↓ {', '.join(dict.fromkeys(fallen))}"
        return DrawnBadge(text=text, hue=_FALLBACK_HUE, fallback=True)
    first, count = badges[0], len(set(badges))
    which = f"#{first.partition}" if count == 1 else counted(count, "partition")
    hue = _OWN_HUES[(first.shade or 0) % len(_OWN_HUES)]
    return DrawnBadge(text=f"{first.provider} {which}", hue=hue, fallback=False)
