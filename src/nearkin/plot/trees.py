"""The leaves of nearkin's own trees, and the ones that a query has to open."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Patch, Rectangle

from nearkin.plot import style
from nearkin.plot.tree_walk import leaves_of
from nearkin.search import Index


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
    ax.scatter(
        *query, marker="+", s=50, color=style.INK, label=f"query, and its {k} nearest", zorder=5
    )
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
