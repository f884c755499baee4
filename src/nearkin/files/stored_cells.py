"""Any Python object in a table as plain values that JSON can hold, and back.

None, booleans, integers, floats and text stand for themselves. Anything else is a list that starts
with a tag:

>>> pack_cell((1, Decimal("2.50")))
['tuple', 1, ['Decimal', '2.50']]

A category's level is the text of its cell, so a cell always comes back with the same `str`. An
object of a class that is not listed here cannot be rebuilt without running its code. It comes back
as a stand-in that prints the same: a named tuple as a tuple, an `IntEnum` as an integer, and
others as their text.
"""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

_PLAIN = frozenset({type(None), bool, int, float, str})
_COLLECTIONS = list, tuple, set, frozenset


class _StandIn:
    """A built-in value that prints as the object that it replaces."""

    texts: tuple[str, str]

    def __str__(self) -> str:
        return self.texts[0]

    def __repr__(self) -> str:
        return self.texts[1]

    def __reduce_ex__(self, protocol: Any) -> Any:
        base = type(self).__bases__[1]
        return _stand_in, (str.__str__(self) if base is str else base(self), *self.texts)


_STAND_INS = {
    base: type(base.__name__, (_StandIn, base), {})
    for base in (int, float, str, dict, *_COLLECTIONS)
}


def _stand_in(value: Any, text: str, representation: str) -> Any:
    cell = _STAND_INS[type(value)](value)
    cell.texts = text, representation
    return cell


def _zone_parts(cell: datetime | time) -> list[Any]:
    """Keep the offset as well as the zone, whose rules may differ on another machine."""
    zone = cell.tzinfo.key if isinstance(cell.tzinfo, ZoneInfo) else None
    offset = cell.utcoffset()
    return [None if offset is None else offset.total_seconds(), zone]


def _clock_parts(cell: datetime | time) -> list[Any]:
    return [cell.replace(tzinfo=None).isoformat(), cell.fold, *_zone_parts(cell)]


def _on_clock(naive: Any, fold: int, seconds: float | None, zone: str | None) -> Any:
    offset = None if seconds is None else timedelta(seconds=seconds)
    if (known := _zone_named(zone)) is not None:
        zoned = naive.replace(tzinfo=known, fold=fold)
        if zoned.utcoffset() == offset:
            return zoned
    return naive.replace(tzinfo=None if offset is None else timezone(offset), fold=fold)


def _timestamp_parts(cell: pd.Timestamp) -> list[Any]:
    return [cell.asm8, *_zone_parts(cell)]


def _timestamp(utc: np.datetime64, seconds: float | None, zone: str | None) -> pd.Timestamp:
    if seconds is None:
        return pd.Timestamp(utc)
    offset, instant = timedelta(seconds=seconds), pd.Timestamp(utc).tz_localize("UTC")
    zoned = instant.tz_convert(_zone_named(zone) or timezone(offset))
    return zoned if zoned.utcoffset() == offset else instant.tz_convert(timezone(offset))


def _zone_named(key: str | None) -> ZoneInfo | None:
    """Return a time zone, if this machine's database has it."""
    try:
        return None if key is None else ZoneInfo(key)
    except (ZoneInfoNotFoundError, ValueError):
        return None


def _array_parts(cell: Any) -> list[Any]:
    if cell.dtype.kind == "O":
        return [cell.dtype.str, cell.shape, *cell.flat]
    if cell.dtype.char in "gG":  # a long double's bytes differ between processors
        return [cell.dtype.char, cell.shape, *map(str, cell.flat)]
    return [cell.dtype.str, cell.shape, np.asarray(cell).tobytes()]


def _array(name: str, shape: tuple[int, ...], *items: Any) -> Any:
    if name in ("|O", "g", "G"):
        return np.fromiter(items, object).astype(name).reshape(shape)
    return np.frombuffer(items[0], name).reshape(shape).copy()


# For each tag: the class, how to take one apart into simpler cells, and how to build it from those.
_FORMS: dict[str, tuple[type, Callable[[Any], Any], Callable[..., Any]]] = {
    "list": (list, iter, lambda *items: list(items)),
    "tuple": (tuple, iter, lambda *items: items),
    "set": (set, iter, lambda *items: set(items)),
    "frozenset": (frozenset, iter, lambda *items: frozenset(items)),
    "dict": (
        dict,
        lambda cell: chain.from_iterable(cell.items()),
        lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    ),
    "bytes": (bytes, lambda cell: [cell.hex()], bytes.fromhex),
    "complex": (complex, lambda cell: [cell.real, cell.imag], complex),
    "Decimal": (Decimal, lambda cell: [str(cell)], Decimal),
    "Fraction": (Fraction, Fraction.as_integer_ratio, lambda over, under: Fraction(over, under)),
    "UUID": (UUID, lambda cell: [str(cell)], UUID),
    "date": (date, lambda cell: [cell.isoformat()], date.fromisoformat),
    "time": (time, _clock_parts, lambda text, *zone: _on_clock(time.fromisoformat(text), *zone)),
    "datetime": (
        datetime,
        _clock_parts,
        lambda text, *zone: _on_clock(datetime.fromisoformat(text), *zone),
    ),
    "timedelta": (timedelta, lambda cell: [cell.days, cell.seconds, cell.microseconds], timedelta),
    "ndarray": (np.ndarray, _array_parts, _array),
    "scalar": (np.generic, lambda cell: _array_parts(np.array(cell)), lambda *of: _array(*of)[()]),
    "NA": (type(pd.NA), lambda _: [], lambda: pd.NA),
    "NaT": (type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "Timestamp": (pd.Timestamp, _timestamp_parts, _timestamp),
    "Timedelta": (pd.Timedelta, lambda cell: [cell.asm8], pd.Timedelta),
    "Period": (
        pd.Period,
        lambda cell: [cell.ordinal, cell.freqstr],
        lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    ),
    "Interval": (pd.Interval, lambda cell: [cell.left, cell.right, cell.closed], pd.Interval),
}
_TAGS = {kind: tag for tag, (kind, _, _) in _FORMS.items()}
_ALWAYS_EXACT = _PLAIN | {bytes, Decimal, UUID, date}


def pack_cell(cell: Any) -> Any:
    """Return a cell, or the label of a row or a column, as plain values and lists."""
    packed = _packed(cell)
    if type(cell) in _ALWAYS_EXACT or str(unpack_cell(packed)) == str(cell):
        return packed
    return _packed_stand_in(cell)


def unpack_cell(packed: Any) -> Any:
    if not isinstance(packed, list):
        return packed
    tag, *parts = packed
    build = _stand_in if tag == "stand-in" else _FORMS[tag][2]
    return build(*map(unpack_cell, parts))


def _packed(cell: Any) -> Any:
    if type(cell) in _PLAIN:
        return cell
    if isinstance(cell, _StandIn) or _tag_of(cell) is None:
        return _packed_stand_in(cell)
    if type(cell) in (set, frozenset) and len(cell) > 1:  # its order changes with the process
        return _packed_stand_in(cell)
    return _tagged(cell)


def _tag_of(cell: Any) -> str | None:
    """Name the form of a cell's class, or else of the nearest base class that has one."""
    if isinstance(cell, np.generic | np.ndarray) and cell.dtype.kind in "VT":
        return None  # records and variable-width text are more than their bytes
    if isinstance(cell, np.generic):
        return "scalar"
    if type(cell) not in _TAGS and isinstance(cell, tuple(_STAND_INS)):
        return None
    return next((_TAGS[kind] for kind in type(cell).__mro__ if kind in _TAGS), None)


def _tagged(cell: Any) -> list[Any]:
    tag = _tag_of(cell) or ""
    return [tag, *map(_packed, _FORMS[tag][1](cell))]


def _packed_stand_in(cell: Any) -> list[Any]:
    base = next((base for base in _STAND_INS if isinstance(cell, base)), None)
    if base is None or base is str:
        value: Any = str.__str__(cell if base else str(cell))
    else:
        value = base(cell) if base in _PLAIN else _tagged(base(cell))
    return ["stand-in", value, str(cell), repr(cell)]
