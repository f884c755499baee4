"""Features: the numbers and levels that a table's columns give.

A number gives its value, and a flag if it is ever missing. A date also gives its time of day, day
of the week and time of year, and the time since another date. A latitude and a longitude give a
point on the unit sphere, so that the straight distance between two places rises with the
great-circle one.

Everything learned about a feature is a piecewise linear function: a *table* with a line for each
of its knots, or levels. A row's position between two knots says how to mix their lines.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats

# Along the Earth's axis; and in the equator's plane, across the central meridian and towards it.
PLACE_AXES = ("north", "east", "front")

_DAY, _YEAR = 86_400.0, 86_400.0 * 365.2425
_PARTS: dict[str, Callable[[Floats], Floats]] = {
    "value": lambda values: values,
    "missing": lambda values: np.isnan(values).astype(np.float64),
    "hour": lambda seconds: seconds % _DAY,
    "weekday": lambda seconds: (seconds // _DAY + 3) % 7,
    "season": lambda seconds: seconds // _DAY * _DAY % _YEAR,
}


class Feature(NamedTuple):
    column: int  # among those in use
    part: str  # one of `_PARTS` or `PLACE_AXES`, or "level"
    knots: Floats = np.empty(0)  # rising; empty for a level
    fill: float = 0.0  # stands in for a missing value
    other: int | None = None  # the date to subtract first, or a longitude's latitude
    meridian: float = 0.0  # of a place

    @property
    def columns(self) -> list[int]:
        return [self.column] if self.other is None else [self.column, self.other]

    def renumbered(self, positions: Any) -> "Feature":
        other = None if self.other is None else int(positions[self.other])
        return self._replace(column=int(positions[self.column]), other=other)

    def raw(self, values: Floats) -> Floats:
        """Return the feature of each row, with NaN where it is missing."""
        own = values[:, self.column]
        if self.part in PLACE_AXES:
            return _on_sphere(self.part, values[:, self.other], own - self.meridian)
        return _PARTS[self.part](own if self.other is None else own - values[:, self.other])

    def present(self, values: Floats) -> Floats:
        raw = self.raw(values)
        return raw[~np.isnan(raw)]

    def numbers(self, values: Floats) -> Floats:
        numbers = self.raw(values)
        return np.where(np.isnan(numbers), self.fill, numbers)

    def locate(self, values: Floats, *, clamped: bool = True) -> tuple[Array, Floats]:
        """Return each row's line, and how far it lies towards the next.

        Line 0 of a category's table is for unseen levels.
        """
        if self.part == "level":
            return values[:, self.column].astype(np.intp) + 1, np.zeros(len(values))
        return between_knots(self.knots, self.numbers(values), clamped=clamped)


def between_knots(knots: Floats, numbers: Floats, *, clamped: bool) -> tuple[Array, Floats]:
    lines = np.searchsorted(knots[1:-1], numbers, "right")
    onward = (numbers - knots[lines]) / np.diff(knots)[lines]
    return lines, np.clip(onward, 0, 1) if clamped else onward


def look_up(table: Array, lines: Array, onward: Array) -> Array:
    """Mix each row's line of a table with the next."""
    found = table[lines]
    if onward.any():
        found += np.diff(table, axis=0)[lines] * (onward if table.ndim == 1 else onward[:, None])
    return found


def knots_for_constant(only: float) -> Floats:
    return np.array([only, only + 1 + abs(only)])


def _on_sphere(axis: str, latitudes: Floats, longitudes: Floats) -> Floats:
    latitudes, longitudes = np.radians(latitudes), np.radians(longitudes)
    if axis == "north":
        return np.sin(latitudes)
    if axis == "east":
        return np.cos(latitudes) * np.sin(longitudes)
    return np.cos(latitudes) * np.cos(np.nan_to_num(longitudes))
