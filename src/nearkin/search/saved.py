"""Check the arrays of a saved index before a kernel is let near them.

Kernels do not check their offsets. So each array's type and shape is checked, and so is every value
that is used as an offset. Damage to any other value can then make an answer wrong, but no more.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nearkin.arrays import Array, aligned_empty


class OtherLayoutError(Exception):
    """The engine is sound, but not as this release would lay it out. The rows still serve."""


def require(condition: Any, name: str) -> None:
    if not condition:
        raise ValueError(f"its {name} do not fit the rest")


def array(fields: dict[str, Any], name: str, dtype: DTypeLike, *shape: int | None) -> Array:
    """Return a field, which must have this type and shape. None stands for any length."""
    value = fields[name]
    require(isinstance(value, np.ndarray) and value.dtype == dtype, name)
    require(value.ndim == len(shape), name)
    require(all(each in (None, size) for each, size in zip(shape, value.shape, strict=True)), name)
    return np.require(np.asarray(value), requirements=["C", "A"])


def offsets(
    fields: dict[str, Any], name: str, dtype: DTypeLike, span: range, *shape: int | None
) -> Array:
    """Return a field whose values must also lie in a `span`."""
    value = array(fields, name, dtype, *shape)
    require(value.size == 0 or span.start <= value.min() <= value.max() < span.stop, name)
    return value


def on_cache_lines(value: Array) -> Array:
    """Realign an array that a pickle has shifted, unless it is shared with other processes."""
    if value.ctypes.data % 64 == 0 or not value.flags.writeable:
        return value
    moved = aligned_empty(value.shape, value.dtype)
    moved[...] = value
    return moved
