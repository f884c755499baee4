"""Scans that skip nothing: the flat engine's, and the write buffer's."""

import numpy as np

from nearkin.arrays import Floats, Integers, Longs
from nearkin.kernels import simd
from nearkin.kernels.arguments import Batch
from nearkin.kernels.candidates import push_panel
from nearkin.kernels.distances import Formula, exact_distances
from nearkin.kernels.panels import PANEL_ROWS, panel_at
from nearkin.kernels.reduced_distances import reduced_distances
from nearkin.kernels.refine import finish_query, resolve_near_ties, start_query
from nearkin.kernels.registry import kernel
from nearkin.kernels.runtime.blocks import BoundKernel
from nearkin.kernels.simd import load, store

Buffer = tuple[Floats, Longs, Integers]  # the values, a column at a time; the ids; the stamps


@kernel
def scan_panels(
    batch: Batch,
    chosen: Longs,
    widen: BoundKernel,
    span: tuple[int, int, int],
    block: Floats,
    starting: bool,
    finishing: bool,
) -> None:
    """Show each of the `chosen` queries a `span` of panels: its first, its end and its position.

    `narrow.widen` copies a `block` of them to float64 once, and that stays in cache for all the
    queries. A scan may take several calls, of which the first is `starting` and the last
    `finishing`.
    """
    queries, lists, refiner, _, cancelled = batch
    first, last, first_position = span
    panel_values = block.shape[1] * PANEL_ROWS
    if starting:
        for query in chosen:
            start_query(lists, query, queries, query)
    for start in range(first, last, len(block)):
        if simd.is_set(cancelled):
            return
        count = min(len(block), last - start)
        simd.call_kernel(widen, start * panel_values, count * panel_values)
        for query in chosen:
            point = queries.points[query]
            for number in range(count):
                position = first_position + (start - first + number) * PANEL_ROWS
                remaining = len(lists.rows) - position
                panel = panel_at(block, number * panel_values, PANEL_ROWS, remaining)
                reduced = reduced_distances(lists.bounds.reduced, panel, point)
                if push_panel(lists, query, reduced, position, panel.size):
                    resolve_near_ties(lists, query, refiner)
    if finishing:
        for query in chosen:
            finish_query(lists, query, refiner)


@kernel
def scan_write_buffer(
    formula: Formula,
    buffer: Buffer,
    queries: Floats,
    radii: Floats,
    distances: Floats,
    ids: Longs,
    spill: Floats,
    count: int,
    version: int,
) -> None:
    """Insert any nearer rows into sorted, padded results. They came last, so they lose ties.

    The buffer has `count` rows, less those that this `version` of its `tombstones` hides.
    """
    values, own_ids, stamps = buffer
    last = distances.shape[1] - 1
    for query in range(len(queries)):
        radius = radii[query] if len(radii) else np.inf
        for start in range(0, count, PANEL_ROWS):
            panel = panel_at(values, start, values.shape[1], count - start)
            nearer = (1 << panel.size) - 1
            if version:
                removed = load(stamps, start, PANEL_ROWS)
                nearer &= simd.movemask((removed == 0) | (removed > version))
                if not nearer:
                    continue
            exact = exact_distances(formula, panel, queries[query])
            if ids[query, last] < 0:
                nearer &= simd.movemask(exact <= radius)
            else:
                nearer &= simd.movemask(exact < distances[query, last])
            if nearer:
                store(spill, 0, exact)
            while nearer:
                lane = simd.trailing_zeros(nearer)
                nearer &= nearer - 1
                distance = simd.read(spill, lane)
                place = last + 1
                while place > 0 and (
                    distance < distances[query, place - 1] or ids[query, place - 1] < 0
                ):
                    place -= 1
                    if place < last:
                        distances[query, place + 1] = distances[query, place]
                        ids[query, place + 1] = ids[query, place]
                if place <= last:
                    distances[query, place] = distance
                    ids[query, place] = own_ids[start + lane]
