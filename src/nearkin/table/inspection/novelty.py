"""Novelty detection: whether a row is far from, or outside, what was stored; and why, in words."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from nearkin.arrays import Floats, Mask
from nearkin.table.columns.cells import is_blank
from nearkin.table.columns.inference import category
from nearkin.table.columns.kinds import Category, Constant
from nearkin.table.model.rows import StoredTable
from nearkin.table.model.training_set import TrainingSet

_PROBES = 1000  # stored rows whose gaps are measured, which leaves ten beyond the 99th percentile
_FAR = 1.25  # times that percentile, so that well under 1% of ordinary rows are flagged
_OPEN = 0.01  # with this share of rows in levels of their own, a new level is no surprise
_MOST_REASONS = 3  # so that they fit in a sentence


class UnfamiliarWarning(UserWarning):
    """Many of the rows asked about are unlike those stored.

    A classifier or a regressor gives this warning once for a call in which over a tenth of the
    rows are unfamiliar. Its `why_unfamiliar` has the reason for each row.

    Examples
    --------
    >>> import warnings
    >>> import nearkin
    >>> model = nearkin.Regressor().fit([[1], [2], [3], [4]], [10, 20, 30, 40])
    >>> with warnings.catch_warnings(action="ignore", category=nearkin.UnfamiliarWarning):
    ...     model.predict([[1000]]).shape
    (1,)
    """


class ConstantColumns:
    """Columns that hold one value in the stored rows. No distance can show a change in them."""

    def __init__(self, table: StoredTable, also: Iterable[Hashable] = ()) -> None:
        names = [column.name for column in table.columns if isinstance(column, Constant)]
        self.columns = [category(name, table.rows.frame[name]) for name in [*names, *also]]

    def changes(self, frame: pd.DataFrame) -> dict[Any, Mask]:
        """Mark, by column, the rows with another value. An absent or missing one is no change."""
        changes = {}
        for column in self.columns:
            if column.name not in frame.columns:
                continue
            changed = column.locate(frame[column.name]) < 0
            if changed.any():
                changed[changed] = ~is_blank(frame[column.name][changed])
                changes[column.name] = changed
        return changes

    def reasons(self, row: pd.DataFrame) -> list[str]:
        """Describe the changes in one row."""
        changed = {name for name, marks in self.changes(row).items() if marks.any()}
        return [
            f"{column.name} is {str(row[column.name].iloc[0])!r}, where it was always "
            + (" or ".join(map(repr, filter(None, column.levels))) or "missing")
            for column in self.columns
            if column.name in changed
        ]


class Novelty:
    """What the stored rows cover: each column's range, and the usual gap to a nearest row.

    A range is widened by a tenth, and by more in a small table, which misses more of the true
    range. The share of rows in levels of their own is the Good-Turing estimate of how often a new
    level will come.
    """

    def __init__(self, table: StoredTable, stored: TrainingSet) -> None:
        values = table.values
        self.columns = table.used
        self.constants = ConstantColumns(table)
        self.never_missing = ~np.isnan(values.sum(axis=0))
        self.lows, self.highs = np.fmin.reduce(values), np.fmax.reduce(values)  # NaN if empty
        self.margins = (self.highs - self.lows) * max(0.1, 3 / len(values) ** 0.5)
        for position, column in enumerate(self.columns):
            if isinstance(column, Category):
                singles = (np.bincount(values[:, position].astype(int)) == 1).sum()
                self.margins[position] = np.inf if singles > _OPEN * len(values) else 0
        probes = stored.encoder.encode(values[stored.first_rows[:_PROBES]]).points
        distances = stored.index.query(probes, min(8, len(stored.index))).distances
        gaps = distances.min(axis=1, where=distances > 0, initial=np.inf)
        gaps = gaps[gaps < np.inf]
        self.usual_gap = float(np.quantile(gaps, 0.99)) if len(gaps) else np.inf

    def flags(self, frame: pd.DataFrame, values: Floats, nearest: Floats) -> Mask:
        """Judge rows, given each one's distance to the nearest that is stored."""
        flags = self._outside(values).any(axis=1) | (nearest > _FAR * self.usual_gap)
        for changed in self.constants.changes(frame).values():
            flags |= changed
        return flags

    def reason(self, frame: pd.DataFrame, values: Floats, row: int, nearest: float) -> str:
        """Say what is unfamiliar about one of some rows, or return ""."""
        cells = frame.iloc[row : row + 1]
        outside = np.flatnonzero(self._outside(values[row])).tolist()
        changes = self.constants.reasons(cells)
        if not outside and not changes and nearest > _FAR * self.usual_gap:
            return (
                f"its nearest stored row is at distance {nearest:.3g}, where 99% of stored rows "
                f"have one within {self.usual_gap:.3g}"
            )
        reasons = [self._describe(at, values[row, at], cells) for at in outside[:_MOST_REASONS]]
        reasons = (reasons + changes)[:_MOST_REASONS]
        if more := len(outside) + len(changes) - len(reasons):
            reasons.append(f"and {more} more columns")
        return "; ".join(reasons)

    def _outside(self, values: Floats) -> Mask:
        beyond = (values < self.lows - self.margins) | (values > self.highs + self.margins)
        return beyond | np.where(np.isnan(values), self.never_missing, np.isnan(self.lows))

    def _describe(self, position: int, value: float, row: pd.DataFrame) -> str:
        column = self.columns[position]
        low, high = self.lows[position], self.highs[position]
        cell = row[column.name].iloc[0]
        if np.isnan(value) or np.isnan(low) or isinstance(column, Category):
            if pd.isna(cell) is True:
                return f"{column.name} is missing, which it never was in the stored rows"
            return f"{column.name} {str(cell)!r} is not among the stored values"
        side = "above" if value > high else "below"
        stored = f"{column.text(low)} to {column.text(high)}"
        return f"{column.name} {column.text(value)} is {side} the stored {stored}"
