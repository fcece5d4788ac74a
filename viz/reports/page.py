"""The frame of the HTML files that passlens writes. Arguments called `html` are markup already."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

POLICY = """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; \
img-src data: blob:; style-src 'unsafe-inline'; script-src 'unsafe-inline'">"""
"""Whatever a model's strings hold, the file can reach for nothing outside itself."""


def visible(string: str) -> str:
    """XML cannot hold control characters at all, and elsewhere they would hide."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in string)


def text(string: str) -> str:
    return escape(visible(string))


def badge(status: str) -> str:
    return f'<span class="badge" data-status="{text(status)}">{text(status)}</span>'


def table(header: Sequence[str], html_rows: Iterable[Sequence[str]], kind: str = "numbers") -> str:
    head = "".join(f"<th>{text(title)}</th>" for title in header)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in html_rows)
    return (
        f'<div class="scrolls"><table class="{kind}">'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>"
    )


def page(title: str, subtitle_html: str, body_html: str) -> str:
    styles = (Path(__file__).with_name("static") / "report.css").read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
{POLICY}
<title>{text(title)}</title>
<style>{styles}</style>
</head>
<body class="report">
<header><h1>{text(title)}</h1><p>{subtitle_html}</p></header>
{body_html}
</body>
</html>
"""
