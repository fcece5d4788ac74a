"""Parsing numbers as people and spreadsheets write them."""

from __future__ import annotations

import math
import re
import unicodedata

_WORDS: dict[str, int | float] = {
    "true": 1,
    "false": 0,
    **{sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("nan", "inf")},
    **{sign + "infinity": float(sign + "inf") for sign in ("", "+", "-")},
}
_SPELLINGS = {
    mark: re.compile(
        rf"([+-]?)(\d*|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)([{mark}]\d*)?(e[+-]?\d+)?", re.ASCII
    )
    for mark, group in (".,", ",.")
}
_NUMBER_WITH_TYPO = re.compile(r"\W*\d[\W\d]*[a-z]?[\W\d]*|#?n/?a|null|none|#.*[!?]", re.IGNORECASE)
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))


def tidy(cell: str) -> str:
    """Without padding, and with plain digits, spaces and signs for their typographic twins."""
    if not cell.isascii() and not any(unicodedata.category(c) == "No" for c in cell):  # Not 10².
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-").translate(_INVISIBLE)
    return cell.strip()


def parse_number(text: str, mark: str = ".") -> int | float | None:
    """The value of `text` if `mark` is the decimal mark. Integers stay exact."""
    text = text.lower()
    if text in _WORDS:
        return _WORDS[text]
    if not (match := _SPELLINGS[mark].fullmatch(text)):
        return None
    sign, whole, fraction, exponent = match.groups("")
    if not whole.isdigit():
        whole = re.sub(r"\D", "", whole)
    if not whole and not fraction[1:]:
        return None
    if not exponent and not fraction[1:].strip("0") and whole.strip("0") and len(whole) <= 20:
        return int(sign + whole)
    number = float(f"{sign}{whole}.{fraction[1:]}{exponent}")
    return number if math.isfinite(number) else None


def is_number(text: str) -> bool:
    """With either decimal mark."""
    return parse_number(text) is not None or parse_number(text, ",") is not None


def resembles_number(cell: str) -> bool:
    """A value with a slip in it must be reported, never dropped as if it were a label."""
    is_date = re.match(r"\d{4}-\d\d-\d\d", cell)
    return is_number(cell) or bool(not is_date and _NUMBER_WITH_TYPO.fullmatch(cell[:60]))


def quoted(text: str) -> str:
    """Part of a user's file, short and printable enough for a message."""
    shown = "".join(c if c.isprintable() else "?" for c in text[:40])
    return f'"{shown}..."' if len(text) > 40 else f'"{shown}"'
