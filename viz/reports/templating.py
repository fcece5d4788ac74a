"""Rendering the HTML templates. Every value is escaped, unless a template marks it `safe`."""

from __future__ import annotations

from pathlib import Path

import jinja2


def visible(string: str) -> str:
    """XML cannot hold control characters at all, and elsewhere they would hide."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in string)


def _shown(value: object) -> object:
    if hasattr(value, "__html__"):
        return value
    return f"{value:,}" if isinstance(value, int) else visible(str(value))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
