"""Maps from stored rows to the points that engines search.

Weights, a covariance, the cosine and the sphere all become plain differences between points.
Each map also bounds its own rounding: `slack(queries, points)` is, for each query, how far the
error in its point and in any stored point can move a Euclidean or larger-p span, apart from a
share of that span no greater than `relative_error`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Embedding:
    """The identity map, which has no error. `dtype` is what an engine may store points as."""

    dtype: np.dtype[Any]

    @property
    def relative_error(self) -> float:
        return 0.0

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        return rows

    def slack(self, queries: Floats, points: Floats) -> Floats:
        return np.zeros(len(queries))

    def moves_rows(self) -> bool:
        """Tell whether points differ from rows, so that an engine has to keep both."""
        return type(self) is not Embedding


@dataclass(frozen=True)
class _Rounding(Embedding):
    """A map whose points are each off by at most `relative_error / 2` in every coordinate.

    A stored point is no longer than the query's point plus the span between them. So the error
    in both is within `relative_error` of the query's length, plus that share of the span. The
    sum of absolute values bounds the length for every p >= 1.
    """

    @property
    def relative_error(self) -> float:
        return 4 * float(np.finfo(self.dtype).eps)

    def slack(self, queries: Floats, points: Floats) -> Floats:
        underflow = points.shape[1] * float(np.finfo(self.dtype).tiny)
        return self.relative_error * np.abs(points).sum(axis=1) + underflow


@dataclass(frozen=True)
class Scaling(_Rounding):
    """Subtract a centre, then scale each column."""

    centre: Floats
    scales: Floats

    def __call__(self, rows: NDArray[Any]) -> Floats:
        points = rows - self.centre
        points *= self.scales
        return points


@dataclass(frozen=True)
class Whitening(_Rounding):
    """Subtract a centre, then project onto directions in which the data has equal spread."""

    centre: Floats
    directions: Floats  # rank x columns
    extent: Floats  # how far the stored rows reach from the centre, in each column

    def __call__(self, rows: NDArray[Any]) -> Floats:
        return (rows - self.centre) @ self.directions.T

    def slack(self, queries: Floats, points: Floats) -> Floats:
        # A dot product of n terms, in any order, is off by under n * EPSILON times the sum of
        # their sizes. That holds for both points, and again for the formula's own projection.
        sizes = (np.abs(queries - self.centre) + self.extent) @ np.abs(self.directions).sum(axis=0)
        return super().slack(queries, points) + 2 * (len(self.centre) + 2) * EPSILON * sizes


@dataclass(frozen=True)
class Normalising(Embedding):
    """Scale to length 1. Rows of zeros get an axis of their own, at right angles to all."""

    centred: bool = False

    def __call__(self, rows: NDArray[Any]) -> Floats:
        points = np.empty((len(rows), rows.shape[1] + 1))
        directions = points[:, :-1]
        directions[:] = rows
        if self.centred:  # `cumsum` adds in the formula's order, so both centre to the same bits
            directions -= directions[:, :1].copy()
            directions -= np.cumsum(directions, axis=1)[:, -1:] / rows.shape[1]
        lengths = np.sqrt(np.einsum("ij,ij->i", directions, directions))
        points[:, -1] = empty = lengths == 0
        directions *= 1 / (lengths + empty)[:, None]
        return points

    def slack(self, queries: Floats, points: Floats) -> Floats:
        # Every point has length 1. Lengths are off by under n * EPSILON, here and in the
        # formula. Its 1 - cos is off by as much, and is used only for spans above 2**-4.5.
        error = 2 * float(np.finfo(self.dtype).eps) + 128 * (points.shape[1] + 2) * EPSILON
        return np.full(len(queries), error)


@dataclass(frozen=True)
class Sphere(Embedding):
    """Place (latitude, longitude) on the unit sphere, where chords rank as angles do."""

    def __call__(self, rows: NDArray[Any]) -> Floats:
        latitude, longitude = np.ascontiguousarray(rows.T, np.float64)
        ring = np.cos(latitude)
        return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], 1)

    def slack(self, queries: Floats, points: Floats) -> Floats:
        # Sines are within a few EPSILON, and so are differences of angles up to 4 pi.
        return np.full(len(queries), 128 * EPSILON)
