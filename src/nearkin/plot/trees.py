"""The leaves of nearkin's own trees, and the ones that a query has to open."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Patch, Rectangle

from nearkin.arrays import Floats, Integers
from nearkin.plot import style
from nearkin.search import Index, tree_of


def tree(
    X: Any, query: Any, k: int = 5, algorithm: str = "kd_tree", *, ax: Axes | None = None
) -> Axes:
    """Draw a tree's leaves, and mark those that the search for one query has to visit.

    Parameters
    ----------
    X : array-like or frame of shape (rows, 2)
        Two numeric columns, with no missing values.
    query : array-like of shape (2,)
        The point whose neighbours are sought.
    k : int, default 5
        How many neighbours.
    algorithm : {"kd_tree", "ball_tree"}, default "kd_tree"
        Whether the leaves are boxes or balls.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import plot
    >>> X = [[x, x] for x in range(256)]
    >>> plot.tree(X, [10, 10], ax=Figure().subplots()).get_title()
    'kd-tree: looked at 28 of 256 rows'
    """
    plane = style.Plane.of(X)
    ax = style.axes(ax)
    query = np.ravel(query).astype(float)
    index = Index(plane.points, algorithm=algorithm)
    (distances,), _ = index.query([query], k)
    leaves = leaves_of(index, query, k)
    looks: dict[bool, dict[str, Any]] = {
        True: {"facecolor": (style.colour(1), 0.25), "edgecolor": style.colour(5), "zorder": 2},
        False: {"facecolor": "none", "edgecolor": style.GREY, "linewidth": 0.6},
    }
    for centre, halves, _, visited in leaves:
        if algorithm == "kd_tree":
            ax.add_patch(Rectangle(centre - halves, *2 * halves, **looks[visited]))
        else:
            ax.add_patch(Circle(centre, halves[0], **looks[visited]))
    ax.scatter(*plane.points.T, s=4, color=style.colour(0), linewidths=0, zorder=3)
    ax.add_patch(Circle(query.tolist(), distances[-1], fill=False, color=style.INK, zorder=4))
    label = f"query, and its {k} nearest"
    ax.scatter(*query, marker="+", s=50, color=style.INK, label=label, zorder=5)
    opened = [leaf for leaf in leaves if leaf.visited]
    keys = [
        Patch(label=f"visited: {len(opened)}", **looks[True]),
        Patch(label=f"skipped: {len(leaves) - len(opened)}", **looks[False]),
    ]
    style.legend(
        ax,
        handles=[*keys, ax.collections[-1]],
        loc="upper center",
        bbox_to_anchor=(0.5, -0.14),
        ncols=3,
    )
    plane.label(ax, plane.limits(query))
    looked = sum(len(leaf.rows) for leaf in opened)
    name = "kd-tree" if algorithm == "kd_tree" else "ball tree"
    ax.set_title(f"{name}: looked at {looked:,} of {len(index):,} rows")
    return ax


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
