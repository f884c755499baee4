"""Single instructions on integers, which Numba has no name for."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def choose(_typing: Any, condition: Any, chosen: Any, other: Any) -> Any:
    """Pick one of two integers without a branch, for conditions that cannot be predicted."""

    def emit(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        selection = builder.select(*values)
        selection.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selection

    return types.int64(types.boolean, types.int64, types.int64), emit


@intrinsic
def first_bit(_typing: Any, word: Any) -> Any:
    """Return the place of the lowest set bit of a word that is not zero."""
    return types.int64(types.int64), lambda _context, builder, _, values: builder.cttz(
        values[0], cgutils.true_bit
    )


@intrinsic
def count_bits(_typing: Any, word: Any) -> Any:
    """Return how many bits of a word are set."""
    return types.int64(types.int64), lambda _context, builder, _, values: builder.ctpop(values[0])
