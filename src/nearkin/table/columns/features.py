"""Features: the numbers and levels that a table's columns give.

A number gives its value, and a flag if it is ever missing. A date also gives its time of day, day
of the week and time of year, and the time since another date. A latitude and a longitude give a
point on the unit sphere, so that the straight distance between two places rises with the
great-circle one.

Everything learned about a feature is a linear spline, kept as a *lookup table* with one *slot* for
each knot. With knots at 0, 10 and 30, the number 15 is in slot 1 with the fraction 0.25, and gets
`0.75 * table[1] + 0.25 * table[2]`. A category has slot 0 for unseen levels, and then one slot for
each level.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Longs

# Along the Earth's axis; and in the equator's plane, across the central meridian and towards it.
PLACE_AXES = ("north", "east", "front")

_DAY = 86_400.0
_YEAR = _DAY * 365.2425
_PARTS: dict[str, Callable[[Floats], Floats]] = {
    "value": lambda values: values,
    "missing": lambda values: np.isnan(values).astype(np.float64),
    "hour": lambda seconds: seconds % _DAY,
    "weekday": lambda seconds: (seconds // _DAY + 3) % 7,  # 1 January 1970 was a Thursday
    "season": lambda seconds: seconds // _DAY * _DAY % _YEAR,
}


class Interpolation(NamedTuple):
    """Where each of some values falls in a lookup table."""

    slots: Array
    fractions: Array  # of the way to the next slot

    @classmethod
    def of(cls, knots: Floats, numbers: Floats, *, clamped: bool) -> "Interpolation":
        """Locate numbers. Those beyond the knots stop at the end if `clamped`, or extrapolate."""
        slots = np.searchsorted(knots[1:-1], numbers, "right")
        fractions = (numbers - knots[slots]) / np.diff(knots)[slots]
        return cls(slots, np.clip(fractions, 0, 1) if clamped else fractions)

    def look_up(self, table: Array) -> Array:
        found = table[self.slots]
        if self.fractions.any():
            fractions = self.fractions if table.ndim == 1 else self.fractions[:, None]
            found += np.diff(table, axis=0)[self.slots] * fractions
        return found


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

    @property
    def is_level(self) -> bool:
        return self.part == "level"

    @property
    def is_amount(self) -> bool:
        """Whether its knots are values from the rows, and not levels or a missing flag's 0, 1."""
        return self.part not in ("level", "missing")

    def renumbered(self, positions: Longs) -> "Feature":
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

    def filled(self, values: Floats) -> Floats:
        raw = self.raw(values)
        return np.where(np.isnan(raw), self.fill, raw)

    def locate(self, values: Floats, *, clamped: bool = True) -> Interpolation:
        if self.is_level:
            return Interpolation(values[:, self.column].astype(np.intp) + 1, np.zeros(len(values)))
        return Interpolation.of(self.knots, self.filled(values), clamped=clamped)


def knots_for_constant(only: float) -> Floats:
    """Return two knots that differ at any magnitude, for a feature that has one value."""
    return np.array([only, only + 1 + abs(only)])


def evenly_picked(values: Floats, count: int) -> Floats:
    """Return `count` of some sorted values at even ranks, the first and the last among them."""
    return values[np.linspace(0, len(values) - 1, count).round().astype(int)]


def _on_sphere(axis: str, latitudes: Floats, longitudes: Floats) -> Floats:
    latitudes, longitudes = np.radians(latitudes), np.radians(longitudes)
    if axis == "north":
        return np.sin(latitudes)
    if axis == "east":
        return np.cos(latitudes) * np.sin(longitudes)
    return np.cos(latitudes) * np.cos(np.nan_to_num(longitudes))
