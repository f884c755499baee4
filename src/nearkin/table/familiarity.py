"""Whether a row is far from, or outside, what was stored; and the reason in words."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearkin.table.columns import Column
from nearkin.table.memory import Memory, in_use
from nearkin.voting import Floats

_PROBES = 1000
_FAR = 1.25  # times the gap that 99% of stored rows keep within
_OPEN = 0.01  # with this share of rows in levels of their own, a new level is no surprise


class UnfamiliarWarning(UserWarning):
    """Many of the rows asked about are unlike those stored."""


class Familiarity(NamedTuple):
    columns: list[Column]
    lows: Floats  # NaN for a column that was empty
    highs: Floats
    margins: Floats
    complete: Any  # by column: whether it was never missing
    usual_gap: float

    @classmethod
    def of(cls, memory: Memory) -> "Familiarity":
        values, columns = memory.values, in_use(memory.columns)
        lows, highs = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
        # The fewer the rows, the more of the true range they miss.
        margins = (highs - lows) * max(0.1, 3 / len(values) ** 0.5)
        for place, column in enumerate(columns):
            if column.kind == "category":
                singles = (np.bincount(values[:, place].astype(int)) == 1).sum()
                margins[place] = np.inf if singles > _OPEN * len(values) else 0
        probes = memory.space.embed(values[memory.firsts[:_PROBES]])[0]
        distances = memory.index.query(probes, min(8, len(memory.index))).distances
        gaps = np.where(distances > 0, distances, np.inf).min(axis=1)
        gap = float(np.quantile(gaps[gaps < np.inf], 0.99)) if gaps.min() < np.inf else np.inf
        return cls(columns, lows, highs, margins, ~np.isnan(values).any(axis=0), gap)

    def flags(self, values: Floats, nearest: Floats) -> Any:
        """Judge rows, given each one's distance to the nearest that is stored."""
        return self._outside(values).any(axis=1) | (nearest > _FAR * self.usual_gap)

    def reason(self, values: Floats, nearest: float, row: pd.DataFrame) -> str:
        """Say what is unfamiliar about one row, or return ""."""
        odd = np.flatnonzero(self._outside(values)).tolist()
        reasons = [self._describe(place, values[place], row) for place in odd[:3]]
        if not reasons and nearest > _FAR * self.usual_gap:
            return (
                f"its nearest stored row is at distance {nearest:.3g}, where 99% of stored rows "
                f"have one within {self.usual_gap:.3g}"
            )
        return "; ".join(reasons + [f"and {len(odd) - 3} more columns"] * (len(odd) > 3))

    def _outside(self, values: Floats) -> Any:
        beyond = (values < self.lows - self.margins) | (values > self.highs + self.margins)
        return beyond | (np.isnan(values) & self.complete)

    def _describe(self, place: int, value: float, row: pd.DataFrame) -> str:
        column = self.columns[place]
        cell = row[column.name].iloc[0]
        if np.isnan(value) or column.kind == "category":
            if pd.isna(cell):
                return f"{column.name} is missing, which it never was in the stored rows"
            return f"{column.name} {str(cell)!r} is not among the stored values"
        given, low, high = (_shown(column, v) for v in (value, self.lows[place], self.highs[place]))
        side = "above" if value > self.highs[place] else "below"
        return f"{column.name} {given} is {side} the stored {low} to {high}"


def _shown(column: Column, value: float) -> str:
    if column.kind == "date":
        return str(np.datetime64(int(value), "s")).replace("T", " ").removesuffix(" 00:00:00")
    if column.kind in ("duration", "time"):
        return str(pd.Timedelta(int(value), "s")).removeprefix("0 days ")
    return column.levels[int(value)] if column.levels else number_text(value)


def number_text(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:,.5g}"
