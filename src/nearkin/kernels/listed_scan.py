"""Measure only the rows that a filter lists. One variant serves every metric and kind of row."""

from typing import NamedTuple

from nearkin.arrays import Floats, Integers, Longs
from nearkin.kernels.arguments import Results
from nearkin.kernels.registry import kernel
from nearkin.kernels.runtime.blocks import BoundKernel
from nearkin.kernels.simd import call_kernel, read
from nearkin.kernels.top_k import Heaps, finish_heaps, offer, start_heaps

BLOCK_ROWS = 256  # every query meets these before the next lot, so that they stay in cache


class Listed(NamedTuple):
    rows: Longs
    position_of: Integers  # by row number
    positions: Integers  # a block's; `measure` reads these, and fills the next
    distances: Floats
    measure: BoundKernel


@kernel
def scan_listed(
    listed: Listed, heaps: Heaps, results: Results, count: int, starting: int, finishing: int
) -> None:
    """Show each query the first `count` listed rows. A scan may take several calls."""
    if starting:
        start_heaps(heaps)
    for first in range(0, count, BLOCK_ROWS):
        size = min(count - first, BLOCK_ROWS)
        for at in range(size):
            listed.positions[at] = read(listed.position_of, read(listed.rows, first + at))
        for query in range(len(heaps.sizes)):
            call_kernel(listed.measure, query, 0, size)
            for at in range(size):
                if read(listed.distances, at) <= read(heaps.limits, query):
                    offer(heaps, query, read(listed.distances, at), read(listed.rows, first + at))
    if finishing:
        finish_heaps(heaps, results)
