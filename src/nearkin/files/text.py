"""Keep users' text as text in a terminal and in a spreadsheet, and match the names they type."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(value: object) -> str:
    """Spell out the control characters that a terminal would obey."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))


def name_key(name: Any) -> str:
    """Return a column's name without its letter case or its way of spacing words."""
    return " ".join(str(name).replace("_", " ").split()).casefold()


def find_column(wanted: str, names: Iterable[Any]) -> Any:
    """Return the name that `wanted` stands for, or suggest one."""
    exact = {str(name): name for name in names}
    loose = {name_key(name): name for name in exact.values()}
    for found, key in (exact, wanted), (loose, name_key(wanted)), (loose, f"column {wanted}"):
        if key in found:
            return found[key]
    close = get_close_matches(name_key(wanted), loose, n=1)
    listing = ", ".join(list(exact)[:12]) + (" ..." if len(exact) > 12 else "")
    hint = f"Did you mean {loose[close[0]]!r}?" if close else f"The columns are: {listing}."
    raise ValueError(f"There is no column {wanted!r}. {hint}")
