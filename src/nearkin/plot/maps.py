"""Pictures of two columns: what is predicted where, and which neighbours vote."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import ListedColormap
from numpy.typing import ArrayLike
from scipy.spatial import Voronoi
from sklearn.base import BaseEstimator, clone, is_classifier

from nearkin.arrays import Array
from nearkin.neighbors import KNeighborsClassifier
from nearkin.plot import style
from nearkin.plot.style import Plane

_GRID_SIDE = 300  # cells, of a pixel or two each on the default figure; the cost is its square


def decision_regions(model: BaseEstimator, X: Any, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Fit a copy of any model to two columns, and colour the plane by what it predicts.

    Parameters
    ----------
    model : estimator
        Any classifier or regressor.
    X : array-like or frame of shape (rows, 2)
        Two numeric columns, with no missing values.
    y : array-like of shape (rows,)
        The classes or numbers.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import neighbors, plot
    >>> model = neighbors.KNeighborsClassifier(1)
    >>> ax = plot.decision_regions(model, [[0, 0], [1, 1]], ["a", "b"], ax=Figure().subplots())
    >>> ax.get_legend_handles_labels()[1]
    ['a', 'b']
    """
    plane = Plane.of(X)
    ax = style.axes(ax)
    y = np.asarray(y)
    limits = plane.limits()
    xs, ys = np.meshgrid(*(np.linspace(low, high, _GRID_SIDE) for low, high in limits))
    predicted = plane.fit_and_predict(model, y, np.column_stack([xs.ravel(), ys.ravel()]))
    if is_classifier(model):
        classes = np.unique(y)
        shades = ListedColormap([style.colour(number) for number in range(len(classes))])
        scale = {"cmap": shades, "vmin": -0.5, "vmax": len(classes) - 0.5, "alpha": 0.22}
        predicted = np.searchsorted(classes, predicted)
        plane.scatter(ax, y)
        style.legend(ax)
    else:
        scale = {"cmap": "viridis", "vmin": y.min(), "vmax": y.max()}
        dots = ax.scatter(*plane.points.T, c=y, s=16, edgecolors="white", linewidths=0.4, **scale)
        ax.figure.colorbar(dots, ax=ax, label="target")
    placement = {"extent": limits.ravel(), "origin": "lower", "aspect": "auto"}
    ax.imshow(predicted.reshape(xs.shape), interpolation="nearest", **placement, **scale)
    plane.label(ax, limits)
    return ax


def decision_panels(
    model: BaseEstimator,
    X: Any,
    y: ArrayLike,
    parameter: str = "n_neighbors",
    values: Sequence[Any] = (1, 7, 31),
    *,
    ax: Any = None,
) -> Array:
    """Draw `decision_regions` for each value of a parameter, side by side.

    Parameters
    ----------
    model, X, y : estimator and array-likes
        As for `decision_regions`.
    parameter : str, default "n_neighbors"
        The parameter to vary, such as "weights". In a pipeline, a plain name means the last step's.
    values : sequence, default (1, 7, 31)
        Its values.
    ax : sequence of matplotlib.axes.Axes, optional
        Where to draw each value. By default, on a new figure.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import neighbors, plot
    >>> model, X = neighbors.KNeighborsClassifier(), [[0, 0], [1, 1], [2, 0]]
    >>> axes = plot.decision_panels(model, X, [0, 1, 0], values=[1, 3], ax=Figure().subplots(1, 2))
    >>> [ax.get_title() for ax in axes]
    ['k = 1', 'k = 3']
    """
    if ax is None:
        size = 3.4 * len(values), 3.5
        _, ax = plt.subplots(1, len(values), figsize=size, sharey=True, layout="constrained")
    path = style.parameter_path(model, parameter)
    name = "k" if parameter == "n_neighbors" else parameter
    panels = np.ravel(ax)
    for panel, value in zip(panels, values, strict=True):
        decision_regions(clone(model).set_params(**{path: value}), X, y, ax=panel)
        panel.set_title(style.literal(f"{name} = {value}"))
        if panel is not panels[0]:
            panel.set_ylabel("")
            panel.legend([], [], frameon=False)
    return panels


def voronoi(X: Any, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw each row's Voronoi cell: the places to which it is the nearest row.

    Parameters
    ----------
    X : array-like or frame of shape (rows, 2)
        Two numeric columns, with no missing values. Distances are in their own units.
    y : array-like of shape (rows,)
        The classes, which colour the cells.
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
    >>> ax = plot.voronoi([[0, 0], [1, 1], [2, 0]], list("aba"), ax=Figure().subplots())
    >>> len(ax.collections[0].get_paths())
    3
    """
    plane = Plane.of(X)
    ax = style.axes(ax)
    limits = plane.limits()
    _, labels = np.unique(y, return_inverse=True)
    points, firsts = np.unique(plane.points, axis=0, return_index=True)
    # Four corners, ten picture widths away, close every cell beyond the edge of the picture.
    centre = limits.mean(axis=1)
    scale = 10 * np.ptp(limits, axis=1).max()
    cells = Voronoi(np.vstack([(points - centre) / scale, [[-1, -1], [-1, 1], [1, -1], [1, 1]]]))
    regions = cells.point_region[: len(points)]
    shapes = [cells.vertices[cells.regions[region]] * scale + centre for region in regions]
    faces = [(style.colour(label), 0.22) for label in labels[firsts]]
    ax.add_collection(PolyCollection(shapes, facecolors=faces, edgecolors="white", linewidths=0.9))
    plane.scatter(ax, y)
    plane.label(ax, limits)
    style.legend(ax)
    return ax


def neighbors(
    X: Any,
    y: ArrayLike,
    query: ArrayLike,
    k: int = 5,
    *,
    p: float = 2,
    weights: str = "uniform",
    scaled: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw one query, its `k` neighbours, the ball that holds them, and their vote.

    Parameters
    ----------
    X : array-like or frame of shape (rows, 2)
        Two numeric columns, with no missing values.
    y : array-like of shape (rows,)
        The classes.
    query : array-like of shape (2,)
        The point to classify.
    k : int, default 5
        How many rows vote.
    p : float, default 2
        The power of the Minkowski distance. The ball is a diamond for 1, and a circle for 2.
    weights : str, default "uniform"
        As for `nearkin.neighbors.KNeighborsClassifier`.
    scaled : bool, default False
        Whether to measure each column in its standard deviations.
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
    >>> X = [[0, 0], [1, 0], [0, 2], [9, 9]]
    >>> plot.neighbors(X, list("abba"), [0, 0.1], k=3, ax=Figure().subplots()).get_title()
    'k = 3 says b'
    """
    plane = Plane.of(X)
    ax = style.axes(ax)
    query = np.ravel(query).astype(float)
    deviations = plane.points.std(axis=0)
    units = np.where(deviations > 0, deviations, 1) if scaled else np.ones(2)
    model = KNeighborsClassifier(k, p=p, weights=weights).fit(plane.points / units, y)
    (distances,), (rows,) = model.kneighbors([query / units])
    (shares,) = model.predict_proba([query / units])
    if weights == "uniform":
        plane.scatter(ax, y, [f": {share * k:.0f} of {k}" for share in shares])
    else:
        plane.scatter(ax, y, [f": {share:.0%}" for share in shares])
    angles = np.linspace(0, 2 * np.pi, 361)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    ball = query + circle / np.linalg.norm(circle, p, axis=1)[:, None] * distances[-1] * units
    ax.fill(*ball.T, facecolor=(style.INK, 0.05), edgecolor=style.GREY, linestyle="--")
    spokes = [np.array([query, point]) for point in plane.points[rows]]
    ax.add_collection(LineCollection(spokes, colors=style.INK, linewidths=0.8))
    star = {"marker": "*", "s": 190, "color": style.INK, "edgecolors": "white"}
    ax.scatter(*query, **star, label="query", zorder=5)
    plane.label(ax, plane.limits(query))
    ax.set_title(style.literal(f"k = {k} says {model.classes_[shares.argmax()]}"))
    style.legend(ax)
    return ax
