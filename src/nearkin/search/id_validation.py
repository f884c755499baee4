"""The one entrance for ids and filters, in whatever container they come."""

from collections.abc import Iterator, Set
from numbers import Integral
from typing import Any

import numpy as np

from nearkin.arrays import Array, Longs, Mask, on_host
from nearkin.memory import check_fits


def check_allowed(allowed: Any, *, own_ids: bool = False) -> Longs | None:
    """Return the distinct ids, rising, that a filter lists or that its mask marks.

    With the user's `own_ids`, a frame's column of booleans may go by row, by label or by id.
    """
    if allowed is None:
        return None
    given = _as_array(allowed, "allowed")
    if given.ndim != 1 or (given.size and given.dtype.kind not in "biu"):
        raise ValueError(
            f"allowed must be a list of ids, or a boolean for each id, but it has shape "
            f"{given.shape} and type {given.dtype}."
        )
    if given.dtype.kind == "b":
        if own_ids and hasattr(allowed, "to_frame"):
            raise ValueError(
                "allowed is a Series of booleans, but this index has your own ids, and a mask goes "
                "by id, not by row. Pass the ids that it marks, as in frame.id[frame.in_stock]."
            )
        return np.flatnonzero(given)
    ids = given.astype(np.int64)
    if np.count_nonzero(ids[1:] <= ids[:-1]):
        ids.sort()
        ids = ids[np.r_[True, ids[1:] != ids[:-1]]]  # `unique` would import `numpy.ma`
    if len(ids) and ids[0] < 0:
        check_ids(given, "allowed")
    return ids


def check_mask(allowed: Any, rows: int) -> Mask | None:
    """Return a filter as a mask, where the ids are the numbers of the `rows`."""
    if (ids := check_allowed(allowed)) is None:
        return None
    mask = np.zeros(rows, bool)
    mask[ids[ids < rows]] = True
    return mask


def check_ids(given: Any, name: str = "ids") -> Longs:
    """Check one id or several, and return a copy."""
    ids = _as_array(given, name).ravel()
    if len(ids) == 0:
        return np.empty(0, np.int64)
    if ids.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must be whole numbers from 0 to 2**63 - 1, but their type is {ids.dtype}."
        )
    checked = ids.astype(np.int64)
    if checked.min() < 0:
        raise ValueError(f"{name} must be from 0 to 2**63 - 1; got {ids[checked.argmin()]}.")
    return checked


def check_ordered_ids(given: Any) -> Longs:
    """Check ids that go with rows, in order."""
    if isinstance(given, Set):
        raise ValueError("ids must be in the order of their rows, so they cannot be a set.")
    return check_ids(given)


def check_distinct_ids(given: Any, rows: int | None = None) -> Longs:
    """Check ids that are each to be changed once, and that go with any `rows` in order."""
    ids = check_ids(given) if rows is None else check_ordered_ids(given)
    if rows is not None and len(ids) != rows:
        raise ValueError(f"X has {rows:,} rows, but there are {len(ids):,} ids.")
    if len(ids) > 1:
        ordered = np.sort(ids)
        if len(repeats := ordered[1:][ordered[1:] == ordered[:-1]]):
            raise ValueError(f"The id {repeats[0]} is given more than once.")
    return ids


def _as_array(given: Any, name: str) -> Array:
    if isinstance(given, range):
        check_fits(8 * len(given), f"A list of {len(given):,} ids", "Pass a shorter range.")
        return np.arange(given.start, given.stop, given.step)
    if type(given) is not np.ndarray:
        given = list(given) if isinstance(given, Set | Iterator) else on_host(given)
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise ValueError(f"{name} must be one flat list.") from error
    if array.dtype.kind not in "fO" or array.ndim != 1 or len(array) == 0:
        return array
    return _from_objects(np.asarray(given, object).tolist(), array, name)


def _from_objects(cells: list[Any], array: Array, name: str) -> Array:
    """Find the integers or booleans that NumPy made an `array` of floats or objects from."""
    if all(isinstance(cell, bool | np.bool_) for cell in cells):
        return np.array(cells, bool)
    for place, cell in enumerate(cells):
        if cell is None or str(cell) in ("nan", "<NA>"):
            raise ValueError(f"{name} has a missing value, at position {place}.")
    if not all(isinstance(cell, Integral) and not isinstance(cell, bool) for cell in cells):
        return array
    for cell in min(cells), max(cells):
        if not 0 <= int(cell) < 2**63:
            raise ValueError(f"{name} must be from 0 to 2**63 - 1; got {cell}.")
    return np.array(list(map(int, cells)), np.int64)
