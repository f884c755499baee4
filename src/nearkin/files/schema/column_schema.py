"""The schema of one column."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ColumnSchema:
    """How to read a column's cells. A field that is None is one that no cell has yet settled."""

    kind: str  # "text", "number", "boolean", "date", "duration", or "other" to take cells as typed
    decimal: str | None = None  # "." or ","
    grouped: bool = False  # whether the other mark was seen as a thousands separator
    # A currency, "%" or a unit of measure, which a cell may leave off. "" stands for plain amounts
    # such as 45: new rows may give those a currency, but 45% or 45 kg would be something else.
    unit: str | None = None
    order: str | None = None  # of a date's fields, as "dmy"; or a duration's two, "h:m" or "m:s"
    zoned: bool | None = None  # whether times name their zone
    missing: tuple[str, ...] = ()  # more values that stand for a missing one
    keeps: tuple[str, ...] = ()  # usual markers that are values here, as NA is for Namibia
    # A percentage is a fraction: 45% is 0.45. A model from a version 1 file stored 45, so there,
    # percentages up to this size keep the number that was typed.
    points: float = 0.0
