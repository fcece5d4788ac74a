"""The explorer's script and styles, each joined from its files. There is no build step."""

from __future__ import annotations

from functools import cache
from pathlib import Path

_STATIC = Path(__file__).with_name("static")
_SCRIPTS = "dom api viewport drawing minimap canvas toolbar search timeline rewrites counts"
_SCRIPTS += " inspector keys explorer"
_STYLES = "frame toolbar timeline counts inspector drawing"


@cache
def script(host: str) -> str:
    """The files share one scope. `host` is "streamlit" or "offline"."""
    return _join([f"{name}.js" for name in (*_SCRIPTS.split(), f"host_{host}")])


@cache
def styles() -> str:
    return _join([f"{name}.css" for name in _STYLES.split()])


def _join(names: list[str]) -> str:
    return "\n".join((_STATIC / name).read_text(encoding="utf-8") for name in names)
