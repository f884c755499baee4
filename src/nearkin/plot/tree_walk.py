"""The leaves of an index's tree, and which of them one query visits."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Floats, Integers
from nearkin.search import Index, tree_of


class Leaf(NamedTuple):
    """A box has its centre and half of each side. A ball has its radius as every half."""

    centre: Floats
    halves: Floats
    rows: Integers
    visited: bool


def leaves_of(index: Index, query: Floats, k: int) -> list[Leaf]:
    """Retrace the engine's walk for one Euclidean query, nearest child first."""
    tree, rows = tree_of(index)
    nearest = np.full(k, np.inf)
    leaves = []

    def walk(node: int, is_reached: bool) -> None:
        nonlocal nearest
        used = np.flatnonzero(np.diff(tree.edges[node]))
        if index.algorithm == "kd_tree":
            lows, highs = tree.sides[node][:, :, used].transpose(1, 2, 0)
            centres, halves = (lows + highs) / 2, (highs - lows) / 2
            gaps = priorities = np.linalg.norm(np.clip(query, lows, highs) - query, axis=1)
        else:
            centres = tree.centres[node].T[used]
            halves = tree.radii[node, used, None] * np.ones(len(query))
            distances = np.linalg.norm(centres - query, axis=1)
            gaps = distances - halves[:, 0]
            priorities = np.where(gaps > 0, gaps, -1 / (distances + 1e-150))
        for place in np.argsort(priorities, kind="stable"):
            child = used[place]
            visited = is_reached and bool(gaps[place] <= nearest[-1])
            if tree.children[node, child]:
                walk(tree.children[node, child], visited)
                continue
            own = slice(tree.edges[node, child], tree.edges[node, child + 1])
            if visited:
                distances = np.linalg.norm(tree.points[:, own].T - query, axis=1)
                nearest = np.sort(np.r_[nearest, distances])[:k]
            leaves.append(Leaf(centres[place], halves[place], rows[own], visited))

    walk(0, is_reached=True)
    return leaves
