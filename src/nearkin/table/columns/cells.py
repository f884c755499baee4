"""Read single cells: as the level of a category, as a number, or as a point in time."""

import re
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nearkin.arrays import Floats, Longs, Mask

_TRUTHS = {"true": 1.0, "false": 0.0}
_DECIMAL = re.compile(r"[-+]?(\d{1,30}\.?\d{0,60}|\.\d{1,60})(e-\d{1,2})?")
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)[t ](\d\d:\d\d.*)")
_ENDS_IN_OFFSET = r"[T ]\d[\d:.,]*\s*(?:Z|[+-]\d\d?(?::?\d\d)*)$"


def unpacked(cells: pd.Series) -> pd.Series:
    """Unpack Arrow's dictionaries and nested types, which pandas converts by the whole batch."""
    kind = getattr(cells.dtype, "pyarrow_dtype", None)
    if kind is None or not (pa.types.is_dictionary(kind) or pa.types.is_nested(kind)):
        return cells
    objects = np.fromiter(pa.array(cells).to_pylist(), object, len(cells))
    return pd.Series(objects, cells.index, object, cells.name)


def distinct(cells: pd.Series) -> tuple[Longs, list[Any]]:
    """Number the distinct cells, and list them. Missing ones get -1."""
    cells = unpacked(cells)
    try:
        codes, uniques = pd.factorize(cells)
    except (TypeError, NotImplementedError):  # lists, sets or dicts
        codes, uniques = pd.factorize(cells.astype(object).map(_hashable))
    return codes, list(uniques)


def _hashable(cell: Any) -> Any:
    if isinstance(cell, set | frozenset):  # whose own order changes with the process
        return str(sorted(cell, key=str))
    return cell if pd.api.types.is_hashable(cell) else str(cell)


def spelling(cell: Any, cased: bool) -> str:
    """Return a cell as a level: without stray spaces, and with 1.0 as 1."""
    whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
    text = " ".join(str(int(cell) if whole else cell).split())
    return text if cased else text.casefold()


def spellings(cells: pd.Series, cased: bool) -> tuple[Longs, list[str]]:
    """Return a code for each cell, and each code's level. The last, for code -1, is ""."""
    codes, uniques = distinct(cells)
    return codes, [*(spelling(cell, cased) for cell in uniques), ""]


def without_type(level: str) -> str:
    """Spell a level so that the dtype that it came from no longer shows.

    >>> [without_type(each) for each in ("True", "1.00", "0.10000000149", "2024-05-01 00:00:00")]
    ['1', '1', '0.1', '2024-05-01']
    """
    level = level.casefold()
    if level in _TRUTHS:
        return str(int(_TRUTHS[level]))
    if _DECIMAL.fullmatch(level):
        number = Decimal(level)
        return str(int(number) if number == int(number) else np.float32(float(number)))
    if timestamp := _TIMESTAMP.fullmatch(level):
        day, time = timestamp.groups()
        return f"{day} {time}" if time.strip("0:.") else day
    return level


def is_blank(cells: pd.Series) -> Mask:
    """Mark the cells that are missing, or hold only spaces."""
    codes, levels = spellings(cells, cased=True)
    return np.array([level == "" for level in levels])[codes]


def is_text(cells: pd.Series) -> bool:
    """Tell whether every cell that is present is a string."""
    return all(isinstance(cell, str) for cell in distinct(cells)[1])


def as_numbers(cells: pd.Series) -> Floats:
    """Return the cells as floats, with NaN for any that is no number."""
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(np.float64, na_value=np.nan)
    codes, uniques = distinct(cells)
    numerals = [
        cell if isinstance(cell, Real) else _TRUTHS.get(text := spelling(cell, False), text)
        for cell in [*uniques, np.nan]
    ]
    return pd.to_numeric(np.array(numerals, object), errors="coerce").astype(np.float64)[codes]


def as_seconds(cells: pd.Series) -> Floats:
    """Return durations or times of day in seconds, with NaN for any cell that is neither."""
    given = cells if cells.dtype.kind == "m" else cells.astype("string")
    seconds = pd.to_timedelta(given, errors="coerce").dt.total_seconds()
    return seconds.to_numpy(np.float64, na_value=np.nan)


def as_timestamps(cells: pd.Series) -> tuple[Floats, Mask]:
    """Return seconds since 1970, or NaN; and which cells have a time zone.

    A cell without a zone is counted as if in UTC, and a period from its start.
    """
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object)
    if cells.dtype == object and pd.api.types.infer_dtype(cells) in ("period", "mixed"):
        cells = cells.map(lambda cell: cell.start_time if isinstance(cell, pd.Period) else cell)
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.start_time
    if cells.dtype.kind == "M":
        if isinstance(cells.dtype, pd.ArrowDtype):
            cells = pa.array(cells).to_pandas(date_as_object=False)
        zoned = np.full(len(cells), cells.dt.tz is not None)
    else:
        if cells.dtype.kind == "f":  # as 20240131 becomes beside a missing value
            cells = cells.map(lambda cell: spelling(cell, cased=True), na_action="ignore")
        cells = unpacked(cells).astype("string").str.strip()
        zoned = cells.str.contains(_ENDS_IN_OFFSET).to_numpy(bool, na_value=False)
    dates = pd.to_datetime(cells, errors="coerce", utc=True, format="ISO8601")
    seconds = (dates - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds()
    return seconds.to_numpy(np.float64, na_value=np.nan), zoned


def number_text(value: float) -> str:
    """Spell a number for people: whole from 10,000 up, and otherwise to five digits."""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:,.5g}"
