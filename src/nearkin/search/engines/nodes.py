"""Group a partition's leaves into nodes of up to eight children, one to a SIMD lane."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.runtime.compiling import inline, kernel
from nearkin.search.runtime.memory import read

Integers = NDArray[np.int32]

FAN = 8


class Nodes(NamedTuple):
    """Node 0 is the root, and the rest follow level by level."""

    edges: Integers  # nodes x 9: child c holds the positions edges[c] to edges[c + 1]
    children: (
        Integers  # nodes x 8: the child's node, or 0 for a leaf. Unused ones are empty leaves.
    )


def make_nodes(cuts: NDArray[np.uint8]) -> Nodes:
    """Build the nodes over a partition."""
    starts = np.concatenate([[0], np.flatnonzero(cuts != 0), [len(cuts)]])
    edges, children = (
        np.empty((len(starts), FAN + 1), np.int32),
        np.empty((len(starts), FAN), np.int32),
    )
    count = _group_leaves(cuts[starts[:-1]], edges, children)
    return Nodes(starts.astype(np.int32).take(edges[:count]), children[:count].copy())


@inline
def _halve_largest(depths: NDArray[np.uint8], edges: Integers, used: int) -> bool:
    """Undo the first cut of the child with the most leaves, unless it fills a node well."""
    largest = 0
    for child in range(1, used):
        if edges[child + 1] - edges[child] > edges[largest + 1] - edges[largest]:
            largest = child
    first, last = edges[largest], edges[largest + 1]
    if last - first <= FAN:
        return False
    shallowest = np.int64(255) << 32
    for leaf in range(first + 1, last):
        shallowest = min(shallowest, np.int64(read(depths, leaf)) << 32 | leaf)
    cut = shallowest & 0xFFFFFFFF
    for child in range(used, largest, -1):
        edges[child + 1] = edges[child]
    edges[largest + 1] = cut
    return True


@kernel
def _group_leaves(depths: NDArray[np.uint8], edges: Integers, children: Integers) -> int:
    """Fill in the nodes, with edges that count leaves, and return how many there are."""
    edges[0, 0], edges[0, 1] = 0, len(depths)
    node, count = 0, 1
    while node < count:
        own, used = edges[node], 1
        last = own[1]
        while used < FAN and _halve_largest(depths, own, used):
            used += 1
        for child in range(FAN):
            if used == 1 or child >= used:
                own[child + 1] = min(own[child] + 1, last)
            children[node, child] = 0
            if own[child + 1] - own[child] > 1:
                children[node, child] = count
                edges[count, 0], edges[count, 1] = own[child], own[child + 1]
                count += 1
        node += 1
    return count
