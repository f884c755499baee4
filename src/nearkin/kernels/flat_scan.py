"""Scans that skip nothing: the flat engine's, and the write buffer's."""

import numpy as np

from nearkin.arrays import Array, Floats, Longs
from nearkin.kernels import simd
from nearkin.kernels.arguments import Batch
from nearkin.kernels.candidates import push_panel
from nearkin.kernels.distances import Formula, exact_distances
from nearkin.kernels.panels import PANEL_ROWS, panel_at
from nearkin.kernels.reduced_distances import reduced_distances
from nearkin.kernels.refine import finish_query, resolve_near_ties, start_query
from nearkin.kernels.registry import kernel
from nearkin.kernels.simd import convert, load, store

Buffer = tuple[Floats, int, int]  # the values, a column at a time; the first id; how many rows


@kernel
def scan_panels(
    batch: Batch,
    chosen: Longs,
    panels: Array,
    first: int,
    block: Floats,
    starting: bool,
    finishing: bool,
) -> None:
    """Show each of the `chosen` queries the panels, which start at position `first`.

    A `block` of them is widened to float64 once, and stays in cache for all the queries. A scan
    may take several calls, of which the first is `starting` and the last `finishing`.
    """
    queries, lists, refiner, _, cancelled = batch
    panel_values = panels.shape[1] * PANEL_ROWS
    if starting:
        for query in chosen:
            start_query(lists, query, queries, query)
    for start in range(0, len(panels), len(block)):
        if simd.is_set(cancelled):
            return
        count = min(len(block), len(panels) - start)
        for at in range(0, count * panel_values, PANEL_ROWS):
            values = load(panels, start * panel_values + at, PANEL_ROWS)
            store(block, at, convert(values, np.float64))
        for query in chosen:
            point = queries.points[query]
            for number in range(count):
                position = first + (start + number) * PANEL_ROWS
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
    formula: Formula, buffer: Buffer, queries: Floats, distances: Floats, ids: Longs, spill: Floats
) -> None:
    """Insert any nearer rows into sorted results. Their ids are the highest, so they lose ties."""
    values, first_id, count = buffer
    last = distances.shape[1] - 1
    for query in range(len(queries)):
        for start in range(0, count, PANEL_ROWS):
            panel = panel_at(values, start, values.shape[1], count - start)
            exact = exact_distances(formula, panel, queries[query])
            nearer = simd.movemask(exact < distances[query, last]) & ((1 << panel.size) - 1)
            if nearer:
                store(spill, 0, exact)
            while nearer:
                lane = simd.trailing_zeros(nearer)
                nearer &= nearer - 1
                distance = simd.read(spill, lane)
                place = last + 1
                while place > 0 and distance < distances[query, place - 1]:
                    place -= 1
                    if place < last:
                        distances[query, place + 1] = distances[query, place]
                        ids[query, place + 1] = ids[query, place]
                if place <= last:
                    distances[query, place] = distance
                    ids[query, place] = first_id + start + lane
