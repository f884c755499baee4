"""Lay the rows of each list out as rings of bytes, which `kernels.byte_filter` scans."""

from typing import Any

import numpy as np

from nearkin.arrays import Array, Longs, Mask, Singles, aligned_empty
from nearkin.kernels import byte_codes
from nearkin.kernels.byte_bounds import PANELS_AT_ONCE
from nearkin.kernels.byte_codes import ByteFormat, ByteLists
from nearkin.kernels.products import distances_to_centres
from nearkin.kernels.registry import processor
from nearkin.parallel import block_slices, run_tasks
from nearkin.search import saved
from nearkin.search.cpu.kmeans import nearest_centres
from nearkin.search.storage import BLOCK_VALUES

_BOUNDLESS = 2.0**20  # as an error, far more than the longest code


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
    return _lay_out(points, centres, *sort_into_rings(points, centres, threads), threads)


def build_product_list(points: Array, clipped: Mask, threads: int) -> ByteLists:
    """Make the one list for inner products, with the longest points first.

    A query then meets its best rows early, and stops where the rest are too short to match them, as
    in LEMP (Teflioudi, Gemulla and Mykytiuk, 2015). Points that were `clipped` always pass.
    """
    origin = np.zeros((1, points.shape[1]), np.int16)
    order, sizes = sort_into_rings(points, origin, threads)
    order = order[::-1]
    if len(clipped):
        order = order[(~clipped[order]).argsort(kind="stable")]
    lists = _lay_out(points, origin, order, sizes, threads)
    lists.squares[lists.members >= 0] = lists.panels[byte_codes.INNER_RADIUS] = 0
    unbounded = -(-np.count_nonzero(clipped) // lists.members.shape[1])
    lists.panels[byte_codes.ERROR, :unbounded] = _BOUNDLESS
    return lists._replace(by_product=True)


def _lay_out(points: Array, centres: Array, order: Longs, sizes: Longs, threads: int) -> ByteLists:
    axes, width = points.shape[1], processor().byte_panel_rows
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


def read_lists(fields: dict[str, Any], centres: Array, positions: int) -> ByteLists | None:
    """Take back saved lists, unless their bytes were laid out for another kind of processor."""
    axes, width = centres.shape[1], processor().byte_panel_rows
    form = ByteFormat.of(processor(), axes)
    if (tuple(fields["format"]), fields["members"].shape[1]) != (form, width):
        return None
    members = saved.offsets(fields, "members", np.int32, range(-1, positions), None, width)
    panels, pairs = len(members), form.lane_pairs
    starts = saved.offsets(fields, "starts", np.int32, range(panels + 1), len(centres) + 1)
    saved.require((np.diff(starts) >= 0).all() and members.size >= positions, "lists")
    words = saved.array(fields, "words", np.int16, panels, axes // 2 // pairs, width * pairs)
    return ByteLists(
        form,
        centres,
        starts,
        members,
        saved.on_cache_lines(words),
        saved.array(fields, "squares", np.float32, panels, width),
        saved.array(fields, "panels", np.float32, 4, panels + PANELS_AT_ONCE),
        bool(fields["by_product"]),
    )


def list_radii(lists: ByteLists) -> Singles:
    """Return, for each list, a distance from its centre that none of its points exceeds."""
    if lists.by_product:  # the list is never skipped whole
        return np.full(1, np.inf, np.float32)
    outermost = lists.panels[byte_codes.OUTER_RADIUS] + lists.panels[byte_codes.ERROR]
    outermost[lists.starts[-1] :] = 0
    return np.maximum.reduceat(outermost, lists.starts[:-1]) * np.float32(1 + 2.0**-20)
