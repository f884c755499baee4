"""Find the pairs of columns that are a latitude and a longitude."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nearkin.arrays import Floats
from nearkin.table.columns.kinds import Column, Latitude, Longitude, Number
from nearkin.table.columns.names import words_of
from nearkin.table.frames import listed

_LATITUDE = re.compile(r"latitude|lat\b")
_LONGITUDE = re.compile(r"longitude|(lon|lng|long)\b")
_DEGREES = {"deg", "degree", "degrees", "dd"}


def with_places(
    columns: list[Column], frame: pd.DataFrame, asked: Mapping[Any, Any]
) -> list[Column]:
    """Turn pairs of numbers into places: those `asked` for, and those that are named as such."""
    by_name = {column.name: column for column in columns}
    numbers = {name: column for name, column in by_name.items() if type(column) is Number}
    unasked = [name for name in numbers if name not in asked]
    for first, second in _asked_pairs(asked) + _named_pairs(unasked):
        latitudes, longitudes = (numbers[name].read(frame[name]) for name in (first, second))
        if not ((np.abs(latitudes) > 90).any() or (np.abs(longitudes - 90) > 270).any()):
            by_name[first] = Latitude(**_paired(numbers[first], second))
            meridian = _central_meridian(longitudes)
            by_name[second] = Longitude(**_paired(numbers[second], first), meridian=meridian)
        elif first in asked:
            raise ValueError(
                f"Columns {first!r} and {second!r} are no place in degrees: a latitude lies within "
                "-90 to 90, and a longitude within -180 to 360."
            )
    return list(by_name.values())


def _asked_pairs(asked: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    latitudes = [name for name, kind in asked.items() if kind == Latitude.kind]
    longitudes = [name for name, kind in asked.items() if kind == Longitude.kind]
    if len(latitudes) != len(longitudes):
        raise ValueError(
            f'columns needs one "longitude" for each "latitude", but has only '
            f"{listed(latitudes + longitudes)}."
        )
    return list(zip(latitudes, longitudes, strict=True))


def _named_pairs(names: list[Any]) -> list[tuple[Any, Any]]:
    """Pair `pickup_lat` with `pickup_lon`, unless a third column could be either."""
    latitudes: dict[tuple[str, ...], list[Any]] = defaultdict(list)
    longitudes: dict[tuple[str, ...], list[Any]] = defaultdict(list)
    for name in names:
        for pattern, by_place in (_LATITUDE, latitudes), (_LONGITUDE, longitudes):
            rest, found = pattern.subn("", words_of(name))
            if found:
                by_place[tuple(word for word in rest.split() if word not in _DEGREES)].append(name)
                break
    whole = (place for place in latitudes if len(latitudes[place]) == len(longitudes[place]) == 1)
    return [(latitudes[place][0], longitudes[place][0]) for place in whole]


def _paired(column: Number, partner: Any) -> dict[str, Any]:
    note = "; ".join(filter(None, [column.note, f"one place with {partner!r}"]))
    return vars(column) | {"note": note, "partner": partner}


def _central_meridian(longitudes: Floats) -> float:
    """Return the circular mean, in whole degrees."""
    angles = np.radians(np.sort(longitudes[~np.isnan(longitudes)]))
    return float(np.degrees(np.arctan2(np.sin(angles).sum(), np.cos(angles).sum())).round())
