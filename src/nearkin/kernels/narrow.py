"""Rows of float16, int8 or uint8, which are widened only as they are read.

Float32 holds all three without loss, so the exact formulas need no variants for them.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Integers, Singles
from nearkin.kernels import simd
from nearkin.kernels.exact import REFINED_AT_ONCE, VALUES_AT_ONCE, load_values, prefetch_row
from nearkin.kernels.registry import kernel
from nearkin.kernels.runtime.blocks import BoundKernel
from nearkin.kernels.simd import Vector, convert, load, read, store

SIGNED, UNSIGNED, HALF = range(3)
SPARE_BYTES = 2 * VALUES_AT_ONCE

_PREFETCHED_BYTES = 1024


class NarrowRows(NamedTuple):
    values: Array  # the rows' bytes as int8, one row after another, and then `SPARE_BYTES`
    kind: int
    columns: int

    def load_values(self, offset: int, count: int) -> Vector:
        if self.kind == HALF:
            bits = load(self.values, 2 * offset, SPARE_BYTES)
            singles = simd.widen_halves(simd.reinterpret(bits, np.int16))
        elif self.kind == UNSIGNED:
            integers = convert(load(self.values, offset, VALUES_AT_ONCE), np.int32)
            singles = convert(integers & 255, np.float32)
        else:
            singles = convert(load(self.values, offset, VALUES_AT_ONCE), np.float32)
        if count >= VALUES_AT_ONCE:
            return singles
        return simd.where(simd.lane_indices(np.int32, VALUES_AT_ONCE) < count, singles, 0.0)

    def prefetch_row(self, position: int) -> None:
        size = self.columns << (self.kind == HALF)
        for at in range(0, min(size, _PREFETCHED_BYTES), 64):
            simd.prefetch(self.values, position * size + at)


class Staging(NamedTuple):
    """A few rows in float32, and `exact.measure` bound to those."""

    rows: Singles  # REFINED_AT_ONCE x columns, padded to whole vectors
    measure: BoundKernel
    distances: Floats


@kernel
def measure_narrow(
    stored: NarrowRows,
    staging: Staging,
    entries: Integers,
    distances: Floats,
    query: int,
    start: int,
    size: int,
) -> None:
    """Do what `exact.measure` does."""
    for first in range(0, size, REFINED_AT_ONCE):
        count = min(size - first, REFINED_AT_ONCE)
        for at in range(first, first + count):
            prefetch_row(stored, read(entries, start + min(at + REFINED_AT_ONCE, size - 1)))
            source = read(entries, start + at) * stored.columns
            target = (at - first) * staging.rows.shape[1]
            for column in range(0, stored.columns, VALUES_AT_ONCE):
                values = load_values(stored, source + column, VALUES_AT_ONCE)
                store(staging.rows, target + column, values)
        simd.call_kernel(staging.measure, query, 0, count)
        store(distances, first, load(staging.distances, 0, REFINED_AT_ONCE))


@kernel
def widen(stored: Any, wide: Array, start: int, count: int) -> None:
    """Copy whole vectors of values from `start` on, of any dense rows, into wider floats."""
    for at in range(0, count, VALUES_AT_ONCE):
        store(wide, at, convert(load_values(stored, start + at, VALUES_AT_ONCE), wide.dtype))
