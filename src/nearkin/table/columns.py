"""Read each kind of column as one number a row, the same way in training and in queries."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from nearkin.search.validation import LARGEST_VALUE
from nearkin.table.frames import listed
from nearkin.voting import Floats

_TRUTHS = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Column:
    """What is done with one of the user's columns."""

    name: Any
    kind: str  # "number", "boolean", "date", "duration", "time", "ordered", "category", "ignored"
    note: str = ""
    levels: tuple[str, ...] = ()  # of a category, where "" is missing; or in their order
    cased: bool = False  # whether letter case tells levels apart
    blanks: tuple[str, ...] = ()  # text that stands for a missing number

    def read(self, cells: pd.Series) -> Floats:
        """Return numbers, seconds, or the places of levels. NaN is missing, but for a category."""
        if self.kind in ("category", "ordered"):
            codes, keys = spellings(cells, self.cased)
            places = pd.Index(self.levels, dtype=object).get_indexer(keys)[codes].astype(np.float64)
            return places if self.kind == "category" else np.where(places < 0, np.nan, places)
        values, unread = as_numbers(cells, self.kind)
        if unread.any():
            codes, keys = spellings(cells[unread], cased=False)
            unread[unread] = ~np.isin(keys, ["", *self.blanks])[codes]
        if (bad := unread | (np.abs(values) > LARGEST_VALUE)).any():
            row = int(bad.argmax())
            problem = f"not a {self.kind}" if unread[row] else "infinite or too large"
            raise ValueError(
                f"Column {self.name!r} has {listed(cells.iloc[[row]].astype(str))} in row "
                f"{listed(cells.index[[row]])}, which is {problem}."
            )
        return values


def read_columns(columns: list[Column], frame: pd.DataFrame) -> Floats:
    """Return rows x columns, with each column kept together in memory."""
    if absent := [column.name for column in columns if column.name not in frame.columns]:
        raise ValueError(f"The table lacks these training columns: {listed(absent)}.")
    values = np.empty((len(columns), len(frame)))
    for line, column in zip(values, columns, strict=True):
        line[:] = column.read(frame[column.name])
    return values.T


def distinct(cells: pd.Series) -> tuple[Any, list[Any]]:
    """Number the distinct cells. Missing ones get -1."""
    try:
        codes, uniques = pd.factorize(cells)
    except (TypeError, NotImplementedError):  # lists or dicts
        codes, uniques = pd.factorize(cells.astype(object).map(str, na_action="ignore"))
    return codes, list(uniques)


def spelling(cell: Any, cased: bool) -> str:
    """Return a cell as a level: without stray spaces, and with 1.0 as 1."""
    whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
    text = " ".join(str(int(cell) if whole else cell).split())
    return text if cased else text.casefold()


def spellings(cells: pd.Series, cased: bool) -> tuple[Any, list[str]]:
    """Return a code for each cell, and each code's level. The last, for code -1, is ""."""
    codes, uniques = distinct(cells)
    return codes, [*(spelling(cell, cased) for cell in uniques), ""]


def as_numbers(cells: pd.Series, kind: str) -> tuple[Floats, Any]:
    """Return the cells as floats, and a mask of those that are present but of another kind."""
    if kind in ("number", "boolean"):
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(np.float64, na_value=np.nan), np.zeros(len(cells), bool)
        codes, uniques = distinct(cells)
        plain = [
            cell if isinstance(cell, Real) else _TRUTHS.get(text := spelling(cell, False), text)
            for cell in [*uniques, np.nan]
        ]
        values = pd.to_numeric(np.array(plain, object), errors="coerce").astype(np.float64)[codes]
    else:
        values = _seconds(cells, kind).to_numpy(np.float64, na_value=np.nan)
    return values, np.isnan(values) & cells.notna().to_numpy()


def _seconds(cells: pd.Series, kind: str) -> pd.Series:
    if kind == "date":
        given = cells if cells.dtype.kind == "M" else cells.astype("string").str.strip()
        dates = pd.to_datetime(given, errors="coerce", utc=True, format="ISO8601")
        return (dates - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds()
    given = cells if cells.dtype.kind == "m" else cells.astype("string")
    return pd.to_timedelta(given, errors="coerce").dt.total_seconds()
