"""Turn a raw table into points whose Manhattan distance treats its columns alike."""

from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_MOST_LEVELS = 64  # rarer categories share one "other" level
_NEAR_UNIQUE = 0.9
_CLIP = 5.0


def as_frame(table: Any) -> pd.DataFrame:
    """Return a pandas, polars or Arrow table, or an array, as a pandas frame."""
    if isinstance(table, pd.DataFrame):
        return table.infer_objects()
    wrapped = nw.from_native(table, eager_only=True, pass_through=True)
    if isinstance(wrapped, nw.DataFrame):
        return wrapped.to_pandas()
    if np.ndim(table) != 2:
        raise ValueError(f"Expected a table of rows x columns, but got shape {np.shape(table)}.")
    return pd.DataFrame(table).infer_objects()


def _numbers(column: pd.Series) -> Floats:
    if column.dtype.kind in "mM":
        origin = pd.Timestamp(0, tz=column.dt.tz) if column.dtype.kind == "M" else pd.Timedelta(0)
        column = (column - origin).dt.total_seconds()
    try:
        values = column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {column.name!r} held numbers in training: {error}") from None
    if np.isinf(values).any():
        raise ValueError(f"Column {column.name!r} is infinite at row {np.isinf(values).argmax()}.")
    return values


def _spellings(column: pd.Series) -> pd.Series:
    return column.astype("string").str.strip().str.casefold().fillna("")


@dataclass(frozen=True)
class _Number:
    """A clipped z-score, which is 0 where the value is missing, and a flag that says so."""

    mean: float
    spread: float
    flagged: bool

    def __call__(self, column: pd.Series) -> Floats:
        scores = np.clip((_numbers(column) - self.mean) / self.spread, -_CLIP, _CLIP)
        return np.column_stack([np.nan_to_num(scores), *[np.isnan(scores)] * self.flagged])


@dataclass(frozen=True)
class _Category:
    """An axis for each level, scaled so that two levels are at distance 1."""

    levels: list[str]

    def __call__(self, column: pd.Series) -> Floats:
        codes = pd.Index(self.levels).get_indexer(_spellings(column))
        return 0.5 * (codes[:, None] == np.arange(-1, len(self.levels)))


def _fit_column(column: pd.Series) -> _Number | _Category | str:
    """Return the column's encoder, or the reason to leave it out."""
    if column.nunique(dropna=False) < 2:
        return "constant"
    if column.dtype.kind in "biufmM":
        values = _numbers(column)
        if column.dtype.kind in "iu" and len(values) > 30 and (np.diff(np.sort(values)) == 1).all():
            return "a row number"
        return _Number(
            float(np.nanmean(values)), float(np.nanstd(values)) or 1.0, bool(np.isnan(values).any())
        )
    counts = (
        _spellings(column).value_counts().sort_index().sort_values(ascending=False, kind="stable")
    )
    if len(counts) > max(30, _NEAR_UNIQUE * len(column)):
        return "nearly unique text"
    return _Category(list(counts.index[:_MOST_LEVELS]))


class Encoding:
    """The encoder of each usable column, by name."""

    def __init__(self, frame: pd.DataFrame) -> None:
        if frame.columns.has_duplicates:
            raise ValueError(
                f"Column {frame.columns[frame.columns.duplicated()][0]!r} is repeated."
            )
        fitted = {name: _fit_column(frame[name]) for name in sorted(frame.columns, key=str)}
        self.left_out = {name: why for name, why in fitted.items() if isinstance(why, str)}
        self.encoders = {name: how for name, how in fitted.items() if not isinstance(how, str)}
        if not self.encoders:
            raise ValueError(f"No column can tell the rows apart: {self.left_out}.")

    def __call__(self, frame: pd.DataFrame) -> Floats:
        if absent := [name for name in self.encoders if name not in frame.columns]:
            raise ValueError(f"The table lacks the training columns {absent}.")
        return np.hstack([encode(frame[name]) for name, encode in self.encoders.items()])
