"""The leaves of an index's tree, and which of them one query visits: for drawing."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.search.engines.tree import KdTree, Tree
from nearkin.search.index import Index


class Leaf(NamedTuple):
    """A box has its centre and half of each side. A ball has its radius as every half."""

    centre: Any
    halves: Any
    rows: Any
    visited: bool


def leaves_of(index: Index, query: Any, k: int) -> list[Leaf]:
    """Retrace the engine's walk for one Euclidean query, nearest child first."""
    tree = getattr(index._holdings.segments[0].whole, "engine", None)
    if not isinstance(tree, Tree):
        raise ValueError("Only an index with algorithm='kd_tree' or 'ball_tree' has leaves.")
    (edges, children), bounds, table = tree.layout.nodes, tree.layout.bounds, tree.stored.table()
    nearest, leaves = np.full(k, np.inf), []

    def walk(node: int, reached: bool) -> None:
        nonlocal nearest
        used = np.flatnonzero(np.diff(edges[node]))
        if isinstance(tree, KdTree):
            lows, highs = bounds.sides[node][:, :, used].transpose(1, 2, 0)
            centres, halves = (lows + highs) / 2, (highs - lows) / 2
            gaps = turns = np.linalg.norm(np.clip(query, lows, highs) - query, axis=1)
        else:
            centres = bounds.centres[node].T[used]
            halves = bounds.radii[node, used, None] * np.ones(len(query))
            spans = np.linalg.norm(centres - query, axis=1)
            gaps = spans - halves[:, 0]
            turns = np.where(gaps > 0, gaps, -1 / (spans + 1e-150))
        for place in np.argsort(turns, kind="stable"):
            child, visited = used[place], reached and bool(gaps[place] <= nearest[-1])
            if children[node, child]:
                walk(children[node, child], visited)
                continue
            own = slice(edges[node, child], edges[node, child + 1])
            if visited:
                nearest = np.sort(np.r_[nearest, np.linalg.norm(table[own] - query, axis=1)])[:k]
            leaves.append(Leaf(centres[place], halves[place], tree.stored.rows[own], visited))

    walk(0, reached=True)
    return leaves
