"""Lay the rows of each list out as rings of bytes, which `kernels.byte_filter` scans."""

import numpy as np

from nearkin.arrays import Array, Longs, Singles, aligned_empty
from nearkin.kernels import byte_codes
from nearkin.kernels.byte_bounds import PANELS_AT_ONCE
from nearkin.kernels.byte_codes import ByteFormat, ByteLists
from nearkin.kernels.products import distances_to_centres
from nearkin.kernels.registry import processor
from nearkin.parallel import block_slices, run_tasks
from nearkin.search.cpu.kmeans import nearest_centres
from nearkin.search.storage import BLOCK_VALUES


def sort_into_rings(points: Array, centres: Array, threads: int) -> tuple[Longs, Longs]:
    """Order the points by list, and in each by distance to its centre. Return the lists' sizes too.

    NumPy sorts 16-bit keys by radix, in linear time.
    """
    numbers, rings = nearest_centres(points, centres, threads), np.empty(len(points), np.uint16)
    run_tasks(
        lambda block: distances_to_centres(points[block], centres, numbers[block], rings[block]),
        block_slices(len(points), 8 * BLOCK_VALUES // points.shape[1]),
        threads,
    )
    order = rings.argsort(kind="stable")
    if len(centres) == 1:
        return order, np.array([len(points)])
    by_list = numbers.astype(np.uint16)[order].argsort(kind="stable")
    return order[by_list], np.bincount(numbers, minlength=len(centres))


def build_lists(points: Array, centres: Array, threads: int) -> ByteLists:
    """Put each 16-bit point in the list of its nearest centre."""
    axes, width = points.shape[1], processor().byte_panel_rows
    order, sizes = sort_into_rings(points, centres, threads)
    starts = np.r_[0, np.cumsum(-(-sizes // width))].astype(np.int32)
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
    for number, own in enumerate(np.split(order, np.cumsum(sizes)[:-1])):
        first, last = starts[number : number + 2].tolist()
        lists.members[first:].ravel()[: len(own)] = own
        spans = block_slices(last - first, 4 * BLOCK_VALUES // (axes * width))
        tasks += [(number, (first + span.start, first + span.stop)) for span in spans]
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
