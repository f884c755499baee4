"""What a reader can be told about a file, and the limits on what it reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

MOST_COLUMNS = 20_000
MOST_CELLS = 200_000_000  # in a table that is read whole
LONGEST_ROW = 1 << 24  # characters
# An archive may unpack to this many bytes, and this many more for each of its own.
UNPACKING_ALLOWANCE, UNPACKING_RATIO = 1 << 27, 200

Say = Callable[[str], None]  # takes a note on something skipped or assumed


@dataclass(frozen=True)
class Options:
    """`read_table` describes these."""

    header: bool | int = True
    sheet: str | int | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[str] = ()
    text: Sequence[str] = ()
    number: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, allowed in ("decimal", (".", ",")), ("dates", ("dmy", "mdy", "ymd")):
            if getattr(self, name) not in (None, *allowed):
                raise ValueError(f"{name} must be one of {allowed}; got {getattr(self, name)!r}.")
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or mark in '"\r\n\0'):
            raise ValueError(f"delimiter must be one character, and no quote; got {mark!r}.")


def option(name: str, value: str) -> str:
    """Spell an option for both kinds of user."""
    return f"--{name} {value} ({name}= in Python)"


def check_size(rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(f"has {columns:,} columns, but the limit is {MOST_COLUMNS:,}.")
    if rows * columns > MOST_CELLS:
        raise ValueError(f"has more than {MOST_CELLS:,} cells, the limit for a table read whole.")
