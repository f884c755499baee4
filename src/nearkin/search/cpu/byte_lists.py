"""Lay the rows of each list out as rings of bytes, which `kernels.byte_filter` scans."""

import numpy as np

from nearkin.arrays import Array, Longs, Singles, aligned_empty
from nearkin.kernels import byte_codes
from nearkin.kernels.byte_codes import ByteFormat, ByteLists
from nearkin.kernels.byte_filter import PANELS_AT_ONCE
from nearkin.kernels.products import DISTANCE_BITS, POSITION_BITS, ring_keys
from nearkin.kernels.registry import processor
from nearkin.parallel import block_slices, run_tasks
from nearkin.search.cpu.kmeans import nearest_centres
from nearkin.search.storage import BLOCK_VALUES


def sort_into_rings(points: Array, centres: Array, threads: int) -> Longs:
    """Return the points' `ring_keys`, in order: by list, and in each by distance to the centre."""
    keys = nearest_centres(points, centres, threads)
    blocks = block_slices(len(points), 8 * BLOCK_VALUES // points.shape[1])
    run_tasks(lambda block: ring_keys(points, centres, block.start, keys[block]), blocks, threads)
    keys.sort()
    return keys


def positions_in(keys: Longs) -> Longs:
    return keys & (2**POSITION_BITS - 1)


def build_lists(points: Array, centres: Array, threads: int) -> ByteLists:
    """Put each 16-bit point in the list of its nearest centre."""
    axes, width = points.shape[1], processor().byte_panel_rows
    keys = sort_into_rings(points, centres, threads)
    edges = np.searchsorted(keys, np.arange(len(centres) + 1) << (DISTANCE_BITS + POSITION_BITS))
    starts = np.r_[0, np.cumsum(-(-np.diff(edges) // width))].astype(np.int32)
    panels, form = int(starts[-1]), ByteFormat.of(processor(), axes)
    lists = ByteLists(
        form,
        centres,
        starts,
        np.full((panels, width), -1, np.int32),
        aligned_empty((panels, axes // 2 // form.lane_pairs, width * form.lane_pairs), np.int16),
        aligned_empty((panels, width), np.float32),
        np.ones((4, panels + PANELS_AT_ONCE), np.float32),
    )
    tasks = []
    for number, first in enumerate(starts[:-1].tolist()):
        own = positions_in(keys[edges[number] : edges[number + 1]])
        lists.members[first:].ravel()[: len(own)] = own
        spans = block_slices(starts[number + 1] - first, 2 * BLOCK_VALUES // (axes * width))
        tasks += [(number, (first + span.start, first + int(span.stop))) for span in spans]
    run_tasks(
        lambda task: byte_codes.pack_bytes(lists, points, *task, np.empty(axes // 2, np.int16)),
        tasks,
        threads,
    )
    return lists


def list_radii(lists: ByteLists) -> Singles:
    """Return, for each list, a distance from its centre that none of its points exceeds."""
    outermost = lists.panels[byte_codes.OUTER_RADIUS] + lists.panels[byte_codes.ERROR]
    outermost[lists.starts[-1] :] = 0
    return np.maximum.reduceat(outermost, lists.starts[:-1]) * np.float32(1 + 2.0**-20)
