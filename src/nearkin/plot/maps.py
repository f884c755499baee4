"""Pictures of two columns: what is predicted where, and who votes."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import ListedColormap
from scipy.spatial import Voronoi
from sklearn.base import clone, is_classifier

from nearkin.neighbors import KNeighborsClassifier
from nearkin.plot import style
from nearkin.plot.style import Plane
from nearkin.table.inspection.novelty import UnfamiliarWarning

_CELLS = 300


def decision_regions(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Fit a copy of any model to two columns, and colour the plane by what it predicts."""
    plane, ax, y = Plane.of(X), style.axes(ax), np.asarray(y)
    limits = plane.limits()
    across, up = np.meshgrid(*(np.linspace(low, high, _CELLS) for low, high in limits))
    model = clone(model).fit(plane.like_given(plane.points), y)
    with warnings.catch_warnings(action="ignore", category=UnfamiliarWarning):
        predicted = model.predict(plane.like_given(np.column_stack([across.ravel(), up.ravel()])))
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
    placed: Any = {"extent": limits.ravel(), "origin": "lower", "aspect": "auto"}
    ax.imshow(predicted.reshape(across.shape), interpolation="nearest", **placed, **scale)
    plane.label(ax, limits)
    return ax


def decision_panels(
    model: Any,
    X: Any,
    y: Any,
    parameter: str = "n_neighbors",
    values: Sequence[Any] = (1, 7, 31),
    *,
    ax: Any = None,
) -> Any:
    """Draw `decision_regions` for each value of a parameter, such as `weights`, side by side.

    `ax` is one axes for each value. In a pipeline, the last step's parameter is meant.
    """
    if ax is None:
        size = 3.4 * len(values), 3.5
        ax = plt.subplots(1, len(values), figsize=size, sharey=True, layout="constrained")[1]
    in_step = hasattr(model, "steps") and "__" not in parameter
    path = f"{model.steps[-1][0]}__{parameter}" if in_step else parameter
    panels = np.ravel(ax)
    for panel, value in zip(panels, values, strict=True):
        decision_regions(clone(model).set_params(**{path: value}), X, y, ax=panel)
        panel.set_title(
            style.literal(f"{'k' if parameter == 'n_neighbors' else parameter} = {value}")
        )
        if panel is not panels[0]:
            panel.set_ylabel("")
            panel.legend([], [], frameon=False)
    return panels


def voronoi(X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each row's cell: the places to which it is the nearest, in the columns' own units."""
    plane, ax = Plane.of(X), style.axes(ax)
    limits, labels = plane.limits(), np.unique(y, return_inverse=True)[1]
    points, firsts = np.unique(plane.points, axis=0, return_index=True)
    centre, reach = limits.mean(axis=1), 10 * np.ptp(limits, axis=1).max()
    # Four far corners close every cell, beyond the edge of the picture.
    cells = Voronoi(np.vstack([(points - centre) / reach, [[-1, -1], [-1, 1], [1, -1], [1, 1]]]))
    shapes = [
        cells.vertices[cells.regions[own]] * reach + centre for own in cells.point_region[:-4]
    ]
    faces = [(style.colour(label), 0.22) for label in labels[firsts]]
    ax.add_collection(PolyCollection(shapes, facecolors=faces, edgecolors="white", linewidths=0.9))
    plane.scatter(ax, y)
    plane.label(ax, limits)
    style.legend(ax)
    return ax


def neighbors(
    X: Any,
    y: Any,
    query: Any,
    k: int = 5,
    *,
    p: float = 2,
    weights: str = "uniform",
    scaled: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw one query, its `k` neighbours, the outline that holds them, and their vote."""
    plane, ax, query = Plane.of(X), style.axes(ax), np.ravel(query).astype(float)
    spreads = plane.points.std(axis=0)
    units = np.where(spreads > 0, spreads, 1) if scaled else np.ones(2)
    model = KNeighborsClassifier(k, p=p, weights=weights).fit(plane.points / units, y)
    (distances,), (rows,) = model.kneighbors([query / units])
    shares = model.predict_proba([query / units])[0]
    votes = [
        f"{share * k:.0f} of {k}" if weights == "uniform" else f"{share:.0%}" for share in shares
    ]
    plane.scatter(ax, y, [f": {each}" for each in votes])
    angles = np.linspace(0, 2 * np.pi, 361)
    rim = np.column_stack([np.cos(angles), np.sin(angles)])
    rim = query + rim / np.linalg.norm(rim, p, axis=1)[:, None] * distances[-1] * units
    ax.fill(*rim.T, facecolor=(style.INK, 0.05), edgecolor=style.GREY, linestyle="--")
    spokes = [np.array([query, point]) for point in plane.points[rows]]
    ax.add_collection(LineCollection(spokes, colors=style.INK, linewidths=0.8))
    style.mark_query(ax, query)
    plane.label(ax, plane.limits(query))
    ax.set_title(style.literal(f"k = {k} says {model.classes_[shares.argmax()]}"))
    style.legend(ax)
    return ax
