"""The look that all pictures share. Classes differ by shape as well as by colour."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from nearkin.files.text import printable
from nearkin.table.frames import as_frame

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#555555")
INK, GREY = "#222222", "#999999"
_MARKERS = "o^sDvPX"


def axes(ax: Axes | None, size: tuple[float, float] = (5.6, 4.2)) -> Axes:
    ax = plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: Any) -> str:
    """Keep Matplotlib from reading a name as mathematics, or hiding it from a legend."""
    text = printable(text).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def legend(ax: Axes, **options: Any) -> None:
    ax.legend(fontsize="small", framealpha=0.9, edgecolor="none", **options)


class Plane(NamedTuple):
    """Numeric columns, in the user's own units."""

    points: Any
    names: list[Any]
    named: bool

    @classmethod
    def of(cls, X: Any, columns: int = 2) -> "Plane":
        frame, origin = as_frame(X)
        if frame.shape[1] != columns or any(kind.kind not in "biuf" for kind in frame.dtypes):
            raise ValueError(f"This picture takes {columns} numeric columns; got {list(frame)}.")
        if (holes := frame.isna().any(axis=1)).any():
            raise ValueError(f"Row {holes.idxmax()!r} has a missing value, so it cannot be drawn.")
        return cls(frame.to_numpy(float), list(frame), origin.library != "array")

    def like_given(self, points: Any) -> Any:
        return pd.DataFrame(points, columns=self.names) if self.named else points

    def limits(self, *also: Any) -> Any:
        """Return (low, high) for each column, with a margin."""
        points = np.vstack([self.points, *also])
        margins = 0.06 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
        return np.column_stack([points.min(axis=0) - margins, points.max(axis=0) + margins])

    def label(self, ax: Axes, limits: Any) -> None:
        across, up = (literal(name) if self.named else f"column {name}" for name in self.names)
        ax.set(xlabel=across, ylabel=up, xlim=limits[0], ylim=limits[1])

    def scatter(self, ax: Axes, y: Any, notes: Any = None) -> None:
        """Draw each class, with any note on it in the legend."""
        size = float(np.clip(5000 / len(self.points), 5, 40))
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


def mark_query(ax: Axes, query: Any) -> None:
    ax.scatter(*query, marker="*", s=190, color=INK, edgecolors="white", label="query", zorder=5)
