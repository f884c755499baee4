"""Walk a kd-tree once for a *packet* of eight nearby queries, its *members*.

This is the packet traversal of ray tracers (Wald, Slusallek, Benthin and Wagner, "Interactive
Rendering with Coherent Ray Tracing", 2001). A box is entered if any member can reach it, and a
leaf's rows are then shown to all of them, with one member in each SIMD lane.

There is no list of candidates. Each member keeps its k + 2 lowest *keys* in order, and minima and
maxima insert a row for all members at once, without a branch. A key is a squared distance in
float32, with the row's number within the packet in its low bits. If the last key is beyond the
member's *limit*, the others hold all of its neighbours, and are refined. If not, as among ties, the
member is left to the ordinary search.

Coordinates are rounded to float32 after the first member's are taken off. For a member at `r` from
that one, a row at a true distance `g` has a key whose root `s` obeys::

    |s - g| <= (2**-12 + 2**-20) * g + e,  with  e = 2**-22 * r + 2**-60

The terms cover the low bits and the sums, the coordinates, and underflow. With the `factor` f and
the absolute error `a` of `error_bounds`, each applied in both directions, no neighbour is beyond::

    w * (kth s + 3 * (e + a)),  with  w = f**2 * (1 + 2**-11 + 2**-18)

The limit is at least the square of that, since `(x + y)**2 <= x**2 * (1 + h) + y**2 * (1 + 1 / h)`.
Rounding is monotonic, so no row's squared distance is below that of its box.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Floats, Integers, Singles, aligned_empty
from nearkin.kernels import simd
from nearkin.kernels.arguments import Batch, QueryBlock
from nearkin.kernels.candidates import Candidates
from nearkin.kernels.error_bounds import ErrorBounds, threshold_for_distance
from nearkin.kernels.panels import PANEL_ROWS
from nearkin.kernels.registry import inline, kernel
from nearkin.kernels.runtime.blocks import BoundKernel
from nearkin.kernels.simd import Vector, convert, load, maximum, minimum, read, reinterpret, store
from nearkin.kernels.tree_bounds import KdTreeArrays, gap
from nearkin.kernels.tree_build import FAN_OUT, MAX_DEPTH
from nearkin.kernels.tree_search import TraversalStack, prefetch_answer

MEMBERS, MOST_K = 8, 64
MOST_AXES = 3  # with more, even the nearest queries need too few of the same leaves

_SPARE_KEYS = 2
_INSERTED_KEYS = 4 * MEMBERS  # at once
NUMBERS = 1 << 12  # a row's number is its leaf's among those that gave keys, and its own in that
_MOST_STEPS = 1024
_INFINITE_KEY, _VISITED = 0x7F800000, 2**31 - 1
_LARGEST = 1e36  # a limit this high may have lost rows to overflow
_SQUARED_WIDENING = 1 + 2.0**-10 + 2.0**-12 + 2.0**-15  # `w**2 * (1 + h) / f**4`, with h = 2**-12
_LEAST_VISIT_COST = 1.3
_LONGEST_REST = 1024  # queries


class Packet(NamedTuple):
    """Working space. Where there are fewer than three axes, the others stay zero."""

    visit_cost: float  # of a leaf, beside what one query takes for it
    origin: Floats
    points: Singles  # axes x members, from the origin
    errors: Singles  # by member: what is added to its limit
    radii: Singles  # by member: the highest that its limit may be
    limits: Singles
    leaf: Singles  # axes x a leaf's rows, from the origin
    arrivals: Integers  # rows x members: the keys of a leaf's rows that are within some limit
    keys: Integers  # (k + 2) x members
    starts: Integers  # the first position of each leaf that gave keys
    bounds: Singles  # depth x members x children: the squared distances to the boxes
    ranks: Integers  # depth x children: the lower goes first, and has its lane in the low bits

    @classmethod
    def empty(cls, axes: int, k: int) -> "Packet":
        errors, radii, limits = np.empty((3, MEMBERS), np.float32)
        return cls(
            _LEAST_VISIT_COST + 40 / (k + 40),  # a query's own list gets dearer with k
            np.empty(axes),
            np.zeros((MOST_AXES, MEMBERS), np.float32),
            errors,
            radii,
            limits,
            np.zeros((MOST_AXES, PANEL_ROWS), np.float32),
            aligned_empty((PANEL_ROWS + 4, MEMBERS), np.int32),
            aligned_empty((k + _SPARE_KEYS, MEMBERS), np.int32),
            np.zeros(NUMBERS // PANEL_ROWS, np.int32),
            aligned_empty((MAX_DEPTH, MEMBERS, FAN_OUT), np.float32),
            aligned_empty((MAX_DEPTH, FAN_OUT), np.int32),
        )


@inline
def _widening(margins: ErrorBounds) -> float:
    return margins.factor**4 * _SQUARED_WIDENING


@inline
def _gather_members(packet: Packet, queries: QueryBlock, margins: ErrorBounds, first: int) -> bool:
    """Start on the queries from `first`, and tell whether they fit in float32. The last repeats."""
    last, axes = len(queries.destinations) - 1, len(packet.origin)
    members = minimum(simd.lane_indices(np.int64, MEMBERS) + first, last)
    offsets = simd.splat(0.0, MEMBERS)  # summed over the axes, which is no less than `r`
    for axis in range(axes):
        origin = read(queries.points, first * axes + axis)
        values = simd.gather(queries.points, members * axes, axis) - origin
        store(packet.origin, axis, origin)
        store(packet.points, axis * MEMBERS, convert(values, np.float32))
        offsets += simd.absolute(values)
    errors = offsets * 2.0**-22 + 2.0**-60 + simd.gather(queries.absolute_errors, members, 0)
    errors = errors * errors * (9 * 2.0**12 * _widening(margins))
    store(packet.errors, 0, convert(errors, np.float32))
    store(packet.radii, 0, simd.splat(np.float32(_LARGEST), MEMBERS))
    for member in range(MEMBERS if len(queries.radii) else 0):
        query = min(first + member, last)
        error = read(queries.absolute_errors, query)
        radius = threshold_for_distance(margins, read(queries.radii, query), error)
        radius = radius * _widening(margins) + read(packet.errors, member)
        store(packet.radii, member, min(radius, _LARGEST))
    store(packet.limits, 0, load(packet.radii, 0, MEMBERS))
    for at in range(0, packet.keys.size, MEMBERS):
        store(packet.keys, at, simd.splat(np.int32(_INFINITE_KEY), MEMBERS))
    return not simd.any_lane(offsets * offsets + errors >= _LARGEST)


@inline
def _from_origin(packet: Packet, axis: int, values: Vector) -> Vector:
    return convert(convert(values, np.float64) - read(packet.origin, axis), np.float32)


@inline
def _enter(packet: Packet, tree: KdTreeArrays, node: int, depth: int) -> None:
    """Measure a node's boxes from every member. They are visited by the sum of those bounds."""
    simd.prefetch(tree.children, node * FAN_OUT)
    simd.prefetch(tree.edges, node * (FAN_OUT + 1) + FAN_OUT // 2)
    x, y, z = (
        _sides(packet, tree, node, 0),
        _sides(packet, tree, node, 1),
        _sides(packet, tree, node, 2),
    )
    total = simd.splat(np.float32(0), FAN_OUT)
    for member in range(MEMBERS):
        bounds = _sum_of_squares(
            gap(x[0], x[1], read(packet.points, member)),
            gap(y[0], y[1], read(packet.points, MEMBERS + member)),
            gap(z[0], z[1], read(packet.points, 2 * MEMBERS + member)),
        )
        store(packet.bounds, (depth * MEMBERS + member) * FAN_OUT, bounds)
        total += bounds
    ranks = (reinterpret(total, np.int32) & -FAN_OUT) | simd.lane_indices(np.int32, FAN_OUT)
    store(packet.ranks, depth * FAN_OUT, ranks)


@inline
def _sides(packet: Packet, tree: KdTreeArrays, node: int, axis: int) -> tuple[Vector, Vector]:
    if axis >= len(packet.origin):
        return simd.splat(np.float32(0), FAN_OUT), simd.splat(np.float32(0), FAN_OUT)
    at = (node * len(packet.origin) + axis) * 2 * FAN_OUT
    lows, highs = load(tree.sides, at, FAN_OUT), load(tree.sides, at + FAN_OUT, FAN_OUT)
    return _from_origin(packet, axis, lows), _from_origin(packet, axis, highs)


@inline
def _sum_of_squares(x: Vector, y: Vector, z: Vector) -> Vector:
    return simd.multiply_add(x, x, simd.multiply_add(y, y, z * z))


@inline
def _next_child(packet: Packet, depth: int) -> Any:
    """Take the first child that some member still needs, and return its rank; or `_VISITED`."""
    at = depth * MEMBERS * FAN_OUT
    needed = load(packet.bounds, at, FAN_OUT) <= read(packet.limits, 0)
    for member in range(1, MEMBERS):
        bounds = load(packet.bounds, at + member * FAN_OUT, FAN_OUT)
        needed = needed | (bounds <= read(packet.limits, member))
    ranks = simd.where(needed, load(packet.ranks, depth * FAN_OUT, FAN_OUT), _VISITED)
    rank = simd.reduce_min(ranks)
    store(packet.ranks, depth * FAN_OUT, simd.where(ranks == rank, _VISITED, ranks))
    return np.int64(rank)


@inline
def _list_arrivals(
    packet: Packet, tree: KdTreeArrays, lists: Candidates, start: int, size: int, number: int
) -> int:
    """List the keys of a leaf's visible rows that are within some limit, and count them."""
    for axis in range(len(packet.origin)):
        values = load(tree.points, axis * tree.points.shape[1] + start, PANEL_ROWS)
        store(packet.leaf, axis * PANEL_ROWS, _from_origin(packet, axis, values))
    for row in range(size if lists.masked else 0):
        if read(lists.rows, start + row) < 0:
            store(packet.leaf, row, np.inf)
    x, y = load(packet.points, 0, MEMBERS), load(packet.points, MEMBERS, MEMBERS)
    z, limits = load(packet.points, 2 * MEMBERS, MEMBERS), load(packet.limits, 0, MEMBERS)
    numbers, end = simd.splat(np.int32(number), MEMBERS), 0
    for row in range(size):
        squares = _sum_of_squares(
            x - read(packet.leaf, row),
            y - read(packet.leaf, PANEL_ROWS + row),
            z - read(packet.leaf, 2 * PANEL_ROWS + row),
        )
        store(packet.arrivals, end, (reinterpret(squares, np.int32) & -NUMBERS) | numbers)
        numbers += 1
        end += (simd.movemask(squares <= limits) != 0) * MEMBERS
    store(packet.arrivals, end, simd.splat(np.int32(_INFINITE_KEY), _INSERTED_KEYS))
    return end // MEMBERS


@inline
def _insert_arrivals(packet: Packet, margins: ErrorBounds, count: int) -> None:
    """Four keys at a time go down the sorted ones. Each leaves the lower, and takes the higher."""
    for first in range(0, count * MEMBERS, _INSERTED_KEYS):
        a = load(packet.arrivals, first, MEMBERS)
        b = load(packet.arrivals, first + MEMBERS, MEMBERS)
        c = load(packet.arrivals, first + 2 * MEMBERS, MEMBERS)
        d = load(packet.arrivals, first + 3 * MEMBERS, MEMBERS)
        for at in range(0, len(packet.keys) * MEMBERS, MEMBERS):
            kept = load(packet.keys, at, MEMBERS)
            kept, a = minimum(kept, a), maximum(kept, a)
            kept, b = minimum(kept, b), maximum(kept, b)
            kept, c = minimum(kept, c), maximum(kept, c)
            kept, d = minimum(kept, d), maximum(kept, d)
            store(packet.keys, at, kept)
    kth = load(packet.keys, (len(packet.keys) - _SPARE_KEYS - 1) * MEMBERS, MEMBERS)
    limits = reinterpret(kth, np.float32) * _widening(margins) + load(packet.errors, 0, MEMBERS)
    store(packet.limits, 0, minimum(limits, load(packet.radii, 0, MEMBERS)))


@inline
def _members_needing(packet: Packet, depth: int, lane: int) -> int:
    starts = simd.lane_indices(np.int64, MEMBERS) * FAN_OUT
    bounds = simd.gather(packet.bounds, starts, depth * MEMBERS * FAN_OUT + lane)
    return simd.popcount(simd.movemask(bounds <= load(packet.limits, 0, MEMBERS)))


@inline
def _walk(
    packet: Packet, tree: KdTreeArrays, lists: Candidates, stack: TraversalStack
) -> tuple[int, int]:
    """Fill the keys, depth first. Count the leaves visited, and the members that needed each.

    The second count is -1 if it gave up, because the members are too far apart.
    """
    node = depth = leaves = visits = needs = 0
    _enter(packet, tree, 0, 0)
    for _ in range(_MOST_STEPS):
        rank = _next_child(packet, depth)
        if rank == _VISITED:
            if depth == 0:
                return visits, needs
            depth -= 1
            node = read(stack.nodes, depth)
            continue
        lane = rank & (FAN_OUT - 1)
        child: Any = np.int64(read(tree.children, node * FAN_OUT + lane))
        if child:
            store(stack.nodes, depth, node)
            node, depth = child, depth + 1
            _enter(packet, tree, node, depth)
            continue
        if leaves == len(packet.starts):
            break
        edge = node * (FAN_OUT + 1) + lane
        start, stop = int(read(tree.edges, edge)), int(read(tree.edges, edge + 1))
        simd.prefetch(lists.rows, start + PANEL_ROWS // 4)
        store(packet.starts, leaves, start)
        visits += 1
        needs += _members_needing(packet, depth, lane)
        count = _list_arrivals(packet, tree, lists, start, stop - start, leaves * PANEL_ROWS)
        _insert_arrivals(packet, lists.bounds, count)
        leaves += count > 0
    return visits, -1


@inline
def highest_keys(packet: Packet) -> Vector:
    """Return the highest key that each member's limit allows."""
    return reinterpret(load(packet.limits, 0, MEMBERS), np.int32) | (NUMBERS - 1)


@inline
def _members_with_all_neighbours(packet: Packet) -> int:
    last = load(packet.keys, (len(packet.keys) - 1) * MEMBERS, MEMBERS)
    is_finite = load(packet.limits, 0, MEMBERS) <= _LARGEST / 2
    return simd.movemask((last > highest_keys(packet)) & is_finite)


@kernel
def search_packets(
    batch: Batch, tree: KdTreeArrays, stack: TraversalStack, packet: Packet, refine: BoundKernel
) -> int:
    """Answer what queries packets can. Put the others in `stack.queries`, and count those.

    `refine` is a kernel of `packet_results`. The *balance* is a fading sum of what packets have
    saved on each leaf. While it is negative, ever longer runs of queries are not tried.
    """
    queries, lists, _, results, _ = batch
    left = rest = resume = 0
    balance = 0.0
    for first in range(0, len(queries.destinations), MEMBERS):
        stop, visits, needs = min(first + MEMBERS, len(queries.destinations)), 1, -1
        if first >= resume and _gather_members(packet, queries, lists.bounds, first):
            for query in range(first, stop):
                prefetch_answer(results, read(queries.destinations, query))
            visits, needs = _walk(packet, tree, lists, stack)
        everyone = (1 << (stop - first)) - 1
        answered = _members_with_all_neighbours(packet) & everyone if needs >= 0 else 0
        if answered:
            simd.call_kernel(refine, first, answered)
        for member in range(stop - first if answered != everyone else 0):
            store(stack.queries, left, first + member)
            left += 1 - (answered >> member & 1)
        if first >= resume:
            sharing = needs / max(visits, 1) * simd.popcount(answered) / MEMBERS
            balance = 0.8 * balance + sharing - packet.visit_cost
            rest = min(2 * rest + MEMBERS, _LONGEST_REST) if balance < 0 else 0
            resume = first + rest
    return left
