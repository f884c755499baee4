"""Check what comes with queries: k, radii, masks and ids."""

import operator
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.arrays import on_host


def check_k(k: Any, available: int, *, own_row_left_out: bool) -> int:
    """Check the number of neighbours asked for."""
    if type(k) is not int and (isinstance(k, bool) or not isinstance(k, Integral)):
        raise ValueError(f"k must be a whole number of neighbours; got {k!r}.")
    count = operator.index(k)
    if count < 1:
        raise ValueError(f"k must be at least 1; got {count}.")
    if count > available - own_row_left_out:
        own = ", and each leaves itself out" if own_row_left_out else ""
        raise ValueError(
            f"k={count} is more than there are: the index holds {available} rows{own}."
        )
    return count


def check_mask(allowed: Any, rows: int) -> NDArray[np.bool_] | None:
    """Check a mask of the rows that may be found."""
    if allowed is None:
        return None
    mask = np.asarray(on_host(allowed))
    if mask.dtype != np.bool_ or mask.shape != (rows,):
        raise ValueError(
            f"allowed must be {rows} booleans, one for each id, but it has shape {mask.shape} "
            f"and type {mask.dtype}."
        )
    return mask.copy()


def check_ids(given: Any) -> NDArray[np.int64]:
    """Check one id or several, and return the distinct ones."""
    ids = np.ravel(list(given) if isinstance(given, set) else on_host(given))
    if len(ids) and ids.dtype.kind not in "iu":
        raise ValueError(f"ids must be whole numbers, but their type is {ids.dtype}.")
    return np.unique(ids).astype(np.int64)


def check_radii(r: Any, queries: int, name: str = "r") -> NDArray[np.float64]:
    """Return a radius for each query, from one number or one per query."""
    radii = np.asarray(on_host(r))
    if radii.dtype.kind not in "iuf" or radii.shape not in ((), (queries,)):
        raise ValueError(
            f"{name} must be a number, or one for each of the {queries} queries; got {r!r}."
        )
    if not (radii >= 0).all():
        raise ValueError(f"{name} must be 0 or more; got {radii[~(radii >= 0)].flat[0]}.")
    return np.broadcast_to(radii.astype(np.float64, copy=False), (queries,))
