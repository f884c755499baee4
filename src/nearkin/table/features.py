"""Features: the numbers and categories that a table's columns give.

A number gives its value, and a flag if it is ever missing. A date also gives its time of day, day
of the week and time of year, and the time since another date.

Everything learned about a feature is a *table* with a line for each of its knots, or levels. A
row's place between two knots says how to mix their lines.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.table.columns import Column
from nearkin.voting import Floats

_MOST_PAIRED = 4  # dates
_DAY, _YEAR = 86_400.0, 86_400.0 * 365.2425
_PARTS: dict[str, Callable[[Floats], Floats]] = {
    "value": lambda values: values,
    "missing": lambda values: np.isnan(values) * 1.0,
    "hour": lambda seconds: seconds % _DAY,
    "weekday": lambda seconds: (seconds // _DAY + 3) % 7,
    "season": lambda seconds: seconds // _DAY * _DAY % _YEAR,
}


class Feature(NamedTuple):
    column: int  # among those in use
    part: str  # one of `_PARTS`, or "level"
    knots: Floats  # rising; empty for a level
    fill: float = 0.0  # stands in for a missing value
    since: int | None = None  # another column, to subtract first

    @property
    def columns(self) -> list[int]:
        return [self.column] if self.since is None else [self.column, self.since]

    def renumbered(self, places: Any) -> "Feature":
        since = None if self.since is None else int(places[self.since])
        return self._replace(column=int(places[self.column]), since=since)

    def raw(self, values: Floats) -> Floats:
        own = values[:, self.column]
        return _PARTS[self.part](own if self.since is None else own - values[:, self.since])

    def numbers(self, values: Floats) -> Floats:
        numbers = self.raw(values)
        return np.where(np.isnan(numbers), self.fill, numbers)

    def locate(self, values: Floats, *, clamped: bool = True) -> tuple[NDArray[Any], Floats]:
        """Return each row's line, and how far it lies towards the next.

        Line 0 of a category's table is for unseen levels.
        """
        if self.part == "level":
            return values[:, self.column].astype(np.intp) + 1, np.zeros(len(values))
        numbers, knots = self.numbers(values), self.knots
        lines = np.searchsorted(knots[1:-1], numbers, "right")
        onward = (numbers - knots[lines]) / np.diff(knots)[lines]
        return lines, np.clip(onward, 0, 1) if clamped else onward


def look_up(table: NDArray[Any], lines: NDArray[Any], onward: NDArray[Any]) -> NDArray[Any]:
    """Mix each row's line of a table with the next."""
    found = table[lines]
    if onward.any():
        found += np.diff(table, axis=0)[lines] * (onward if table.ndim == 1 else onward[:, None])
    return found


def make_features(
    columns: list[Column], order: Any, values: Floats, place_knots: Callable[[Floats], Floats]
) -> list[Feature]:
    """List the features of the columns in `order`: those with knots first, and then the levels."""
    order, no_knots, numbers = list(map(int, order)), np.empty(0), []
    dates = [place for place in order if columns[place].kind == "date"]
    possible = [
        Feature(place, part, no_knots)
        for place in order
        if columns[place].kind != "category"
        for part in (_PARTS if place in dates else ("value", "missing"))
    ]
    pairs = combinations(dates[:_MOST_PAIRED], 2)
    for feature in possible + [
        Feature(one, "value", no_knots, since=other) for one, other in pairs
    ]:
        present = feature.raw(values)
        present = present[~np.isnan(present)]
        if len(present) and present.min() < present.max():
            filled = feature._replace(fill=float(np.median(present)))
            knots = (
                np.array([0.0, 1.0])
                if feature.part == "missing"
                else place_knots(filled.numbers(values))
            )
            numbers.append(filled._replace(knots=knots))
        elif feature.part == "value" and feature.since is None:  # every column has some feature
            only = float(present[0]) if len(present) else 0.0
            numbers.append(
                feature._replace(knots=np.array([only, only + 1 + abs(only)]), fill=only)
            )
    levels = [
        Feature(place, "level", no_knots) for place in order if columns[place].kind == "category"
    ]
    return numbers + levels
