"""Features: the numbers and categories that a table's columns give.

A number gives its value, and a flag if it is ever missing. A date also gives its time of day, day
of the week and time of year. Everything learned about a feature is a *table* with a line for each
of its knots, or levels; a row's place between two knots says how to mix their lines.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.table.columns import Column
from nearkin.voting import Floats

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

    def numbers(self, values: Floats) -> Floats:
        numbers = _PARTS[self.part](values[:, self.column])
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
    numbers, levels = [], []
    for place in map(int, order):
        if columns[place].kind == "category":
            levels.append(Feature(place, "level", np.empty(0)))
            continue
        for part in _PARTS if columns[place].kind == "date" else ("value", "missing"):
            present = _PARTS[part](values[:, place])
            present = present[~np.isnan(present)]
            if len(present) and present.min() < present.max():
                feature = Feature(place, part, np.empty(0), float(np.median(present)))
                numbers.append(feature._replace(knots=place_knots(feature.numbers(values))))
            elif part == "value":
                only = float(present[0]) if len(present) else 0.0
                numbers.append(Feature(place, part, np.array([only, only + 1 + abs(only)]), only))
    return numbers + levels
