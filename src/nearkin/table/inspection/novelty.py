"""Whether a row is far from, or outside, what was stored; and the reason in words."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nearkin.arrays import Floats, Mask
from nearkin.table.columns.constants import Constants
from nearkin.table.columns.kinds import Category, Constant, UsedColumn
from nearkin.table.model.rows import StoredTable
from nearkin.table.model.training_set import TrainingSet

_PROBES = 1000
_FAR = 1.25  # times the gap that 99% of stored rows keep within
_OPEN = 0.01  # with this share of rows in levels of their own, a new level is no surprise
_MOST_REASONS = 3


class UnfamiliarWarning(UserWarning):
    """Many of the rows asked about are unlike those stored."""


class Novelty(NamedTuple):
    columns: list[UsedColumn]
    constants: Constants
    lows: Floats  # NaN for a column that was empty
    highs: Floats
    margins: Floats
    complete: Mask  # by column: whether it was never missing
    usual_gap: float

    @classmethod
    def of(cls, table: StoredTable, stored: TrainingSet) -> "Novelty":
        values, columns = table.values, table.used
        lows, highs = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
        # The fewer the rows, the more of the true range they miss.
        margins = (highs - lows) * max(0.1, 3 / len(values) ** 0.5)
        for position, column in enumerate(columns):
            if isinstance(column, Category):
                singles = (np.bincount(values[:, position].astype(int)) == 1).sum()
                margins[position] = np.inf if singles > _OPEN * len(values) else 0
        probes = stored.encoder.embed(values[stored.firsts[:_PROBES]])[0]
        distances = stored.index.query(probes, min(8, len(stored.index))).distances
        gaps = np.where(distances > 0, distances, np.inf).min(axis=1)
        gap = float(np.quantile(gaps[gaps < np.inf], 0.99)) if gaps.min() < np.inf else np.inf
        names = [column.name for column in table.columns if isinstance(column, Constant)]
        constants, complete = Constants.of(table.rows.frame, names), ~np.isnan(values.sum(axis=0))
        return cls(columns, constants, lows, highs, margins, complete, gap)

    def flags(self, frame: pd.DataFrame, values: Floats, nearest: Floats) -> Mask:
        """Judge rows, given each one's distance to the nearest that is stored."""
        flags = self._outside(values).any(axis=1) | (nearest > _FAR * self.usual_gap)
        for changed in self.constants.changes(frame).values():
            flags |= changed
        return flags

    def reason(self, row: pd.DataFrame, values: Floats, nearest: float) -> str:
        """Say what is unfamiliar about one row, or return ""."""
        odd, changes = np.flatnonzero(self._outside(values)).tolist(), self.constants.reasons(row)
        if not odd and not changes and nearest > _FAR * self.usual_gap:
            return (
                f"its nearest stored row is at distance {nearest:.3g}, where 99% of stored rows "
                f"have one within {self.usual_gap:.3g}"
            )
        reasons = [self._describe(each, values[each], row) for each in odd[:_MOST_REASONS]]
        reasons = (reasons + changes)[:_MOST_REASONS]
        if more := len(odd) + len(changes) - len(reasons):
            reasons.append(f"and {more} more columns")
        return "; ".join(reasons)

    def _outside(self, values: Floats) -> Mask:
        beyond = (values < self.lows - self.margins) | (values > self.highs + self.margins)
        missing = np.isnan(values)
        return beyond | np.where(missing, self.complete, np.isnan(self.lows))

    def _describe(self, position: int, value: float, row: pd.DataFrame) -> str:
        column, low, high = self.columns[position], self.lows[position], self.highs[position]
        cell = row[column.name].iloc[0]
        if np.isnan(value) or np.isnan(low) or isinstance(column, Category):
            if pd.isna(cell) is True:
                return f"{column.name} is missing, which it never was in the stored rows"
            return f"{column.name} {str(cell)!r} is not among the stored values"
        side = "above" if value > high else "below"
        stored = f"{column.text(low)} to {column.text(high)}"
        return f"{column.name} {column.text(value)} is {side} the stored {stored}"
