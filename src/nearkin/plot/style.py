"""What the pictures share: their look, and how they read columns and fit models.

Classes differ by shape as well as by colour.
"""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from nearkin.arrays import Array, Floats
from nearkin.files.text import printable
from nearkin.table.frames import as_frame
from nearkin.table.inspection.novelty import UnfamiliarWarning

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#555555")
INK = "#222222"
GREY = "#999999"
_MARKERS = "o^sDvPX"


def axes(ax: Axes | None) -> Axes:
    ax = plt.subplots(figsize=(5.6, 4.2), layout="constrained")[1] if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(name: object) -> str:
    """Keep Matplotlib from reading a name as mathematics, or hiding it from a legend."""
    text = printable(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def legend(ax: Axes, **options: Any) -> None:
    ax.legend(fontsize="small", framealpha=0.9, edgecolor="none", **options)


def parameter_path(model: BaseEstimator, name: str) -> str:
    """Return a parameter's name for `set_params`. In a pipeline, a plain one is the last step's."""
    return f"{model.steps[-1][0]}__{name}" if hasattr(model, "steps") and "__" not in name else name


def ignoring_unfamiliar_rows() -> "warnings.catch_warnings[None]":
    """Pictures ask about places far from the data on purpose, so a table model need not warn."""
    return warnings.catch_warnings(action="ignore", category=UnfamiliarWarning)


class Plane(NamedTuple):
    """Numeric columns, in the user's own units."""

    points: Floats
    names: list[Any]
    named: bool  # whether they came as a frame

    @classmethod
    def of(cls, X: Any, columns: int = 2) -> "Plane":
        frame, origin = as_frame(X)
        if frame.shape[1] != columns or any(kind.kind not in "biuf" for kind in frame.dtypes):
            raise ValueError(f"This picture takes {columns} numeric columns; got {list(frame)}.")
        if (missing := frame.isna().any(axis=1)).any():
            raise ValueError(
                f"Row {missing.idxmax()!r} has a missing value, so it cannot be drawn."
            )
        return cls(frame.to_numpy(float), list(frame), origin.library != "array")

    def fit_and_predict(self, model: BaseEstimator, y: ArrayLike, grid: Floats) -> Array:
        """Fit a copy of a model to the points, and predict `grid`. Both get any column names."""
        as_given = partial(pd.DataFrame, columns=self.names) if self.named else np.asarray
        model = clone(model).fit(as_given(self.points), y)
        with ignoring_unfamiliar_rows():
            return model.predict(as_given(grid))

    def limits(self, *also: Floats) -> Floats:
        """Return (low, high) for each column, with a margin."""
        points = np.vstack([self.points, *also])
        margins = 0.06 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
        return np.column_stack([points.min(axis=0) - margins, points.max(axis=0) + margins])

    def label(self, ax: Axes, limits: Floats) -> None:
        x_name, y_name = (literal(name) if self.named else f"column {name}" for name in self.names)
        ax.set(xlabel=x_name, ylabel=y_name, xlim=limits[0], ylim=limits[1])

    def scatter(self, ax: Axes, y: ArrayLike, notes: Sequence[str] | None = None) -> None:
        """Draw each class, with any note on it in the legend."""
        size = float(np.clip(5000 / len(self.points), 5, 40))  # the more dots, the smaller
        for number, name in enumerate(np.unique(y)):
            ax.scatter(
                *self.points[np.asarray(y) == name].T,
                s=size,
                color=colour(number),
                marker=_MARKERS[number % len(_MARKERS)],
                edgecolors="white",
                linewidths=0.4,
                label=literal(name) + ("" if notes is None else notes[number]),
                zorder=3,
            )
