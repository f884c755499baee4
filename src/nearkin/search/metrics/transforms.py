"""Transforms from stored rows to the points that engines search.

Weights, a covariance, the cosine and the sphere all become plain differences between points. Each
transform also bounds its own rounding. For a query and any stored row, with `d` the Euclidean or
larger-p distance between their true points, rounding moves `d` by at most::

    absolute_errors(queries, points) + relative_error * d
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nearkin.arrays import Array, Floats, Matrix, is_sparse
from nearkin.search import saved

EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class Transform:
    """The identity, which has no error. `dtype` is what an engine may store points as."""

    dtype: np.dtype[Any]

    @property
    def relative_error(self) -> float:
        return 0.0

    def __call__(self, rows: Matrix) -> Matrix:
        return rows if rows.dtype.itemsize >= 4 else rows.astype(self.dtype)

    def absolute_errors(self, queries: Floats, points: Floats) -> Floats:
        return np.zeros(queries.shape[0])

    @property
    def is_identity(self) -> bool:
        """Whether points are the rows themselves, so that an engine need not keep both."""
        return type(self) in (Transform, ForProducts)

    def to_arrays(self) -> dict[str, Array]:
        """Give up the fields that may depend on the order in which the rows came."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def with_arrays(self, fields: dict[str, Any]) -> Self:
        """Take those back."""
        own = self.to_arrays().items()
        taken: Any = {name: saved.array(fields, name, np.float64, *old.shape) for name, old in own}
        return replace(self, **taken)


@dataclass(frozen=True, eq=False)
class ForProducts(Transform):
    """The identity, with the error of an inner product. That cancels, so no relative bound holds.

    A dot product of `n` terms, in any order, is off by under `n * EPSILON / 2` times the sum of
    their sizes. That holds for the reduced distance, and again for the formula.
    """

    largest: Floats  # one number: the largest size of any stored value

    def absolute_errors(self, queries: Matrix, points: Matrix) -> Floats:
        terms = most_entries(queries) if is_sparse(queries) else queries.shape[1]
        return abs(queries).sum(axis=1) * (2 * (terms + 4) * EPSILON * self.largest[0])


@dataclass(frozen=True, eq=False)
class _Rounding(Transform):
    """A transform whose points are each off by at most `relative_error / 2` in every coordinate.

    A stored point is no longer than the query's point plus the distance between them. So the error
    in both is within `relative_error` of the query's length, plus that share of the distance. The
    sum of absolute values bounds the length for every p >= 1.
    """

    @property
    def relative_error(self) -> float:
        return 4 * float(np.finfo(self.dtype).eps)

    def absolute_errors(self, queries: Floats, points: Floats) -> Floats:
        underflow = points.shape[1] * float(np.finfo(self.dtype).tiny)
        return self.relative_error * np.abs(points).sum(axis=1) + underflow


@dataclass(frozen=True, eq=False)
class Scaling(_Rounding):
    """Subtract a centre, then scale each column."""

    centre: Floats
    scales: Floats

    def __call__(self, rows: Array) -> Floats:
        points = rows - self.centre
        points *= self.scales
        return points


@dataclass(frozen=True, eq=False)
class Whitening(_Rounding):
    """Subtract a centre, then project onto directions in which the data has equal spread."""

    centre: Floats
    directions: Floats  # rank x columns
    extent: Floats  # how far the stored rows reach from the centre, in each column

    def __call__(self, rows: Array) -> Floats:
        return (rows - self.centre) @ self.directions.T

    def with_arrays(self, fields: dict[str, Any]) -> Self:
        """The margins need the formula's own directions, which another LAPACK rounds otherwise."""
        if not np.array_equal(fields["directions"], self.directions):
            raise saved.OtherLayoutError
        return super().with_arrays(fields)

    def absolute_errors(self, queries: Floats, points: Floats) -> Floats:
        # A dot product of n terms, in any order, is off by under n * EPSILON times the sum of
        # their sizes. That holds for both points, and again for the formula's own projection.
        sizes = (np.abs(queries - self.centre) + self.extent) @ np.abs(self.directions).sum(axis=0)
        summing = 2 * (len(self.centre) + 2) * EPSILON * sizes
        return super().absolute_errors(queries, points) + summing


@dataclass(frozen=True, eq=False)
class Normalizing(Transform):
    """Scale to length 1. Rows of zeros get an axis of their own, at right angles to all."""

    centred: bool = False

    def __call__(self, rows: Array) -> Floats:
        points = np.empty((len(rows), rows.shape[1] + 1))
        directions = points[:, :-1]
        directions[:] = rows
        if self.centred:  # `cumsum` adds in the formula's order, so both centre to the same bits
            directions -= directions[:, :1].copy()
            directions -= np.cumsum(directions, axis=1)[:, -1:] / rows.shape[1]
        lengths = np.sqrt(np.einsum("ij,ij->i", directions, directions))
        points[:, -1] = empty = lengths == 0
        directions *= 1 / np.where(empty, 1.0, lengths)[:, None]
        return points

    def absolute_errors(self, queries: Floats, points: Floats) -> Floats:
        # Every point has length 1. Lengths are off by under n * EPSILON, here and in the
        # formula. Its 1 - cos is off by as much, and is used only for distances above 2**-4.5.
        error = 2 * float(np.finfo(self.dtype).eps) + 128 * (points.shape[1] + 2) * EPSILON
        return np.full(len(queries), error)


@dataclass(frozen=True, eq=False)
class SparseNormalizing(Transform):
    """Scale to length 1. Empty rows get a column of their own, as dense rows of zeros do."""

    sum_error: float  # over the longest stored row

    def __call__(self, rows: Matrix) -> Matrix:
        counts = np.diff(rows.indptr)
        owners = np.arange(len(counts)).repeat(counts)
        values = rows.data.astype(np.float64)
        values /= np.sqrt(np.bincount(owners, values * values, len(counts)))[owners]
        return _marking_empty_rows(rows, values)

    def absolute_errors(self, queries: Matrix, points: Matrix) -> Floats:
        """As for dense rows, with the longest row and the longest query for the width."""
        return np.full(queries.shape[0], 256 * (self.sum_error + most_entries(queries) * EPSILON))


@dataclass(frozen=True, eq=False)
class SparseMembership(Transform):
    """Make every value 1. Empty rows get a column of their own, so that they match each other."""

    def __call__(self, rows: Matrix) -> Matrix:
        return _marking_empty_rows(rows, np.ones(len(rows.data)))


def _marking_empty_rows(rows: Matrix, values: Floats) -> Matrix:
    """Return the rows with other `values`, and one more column that is 1 for those without any."""
    counts = np.diff(rows.indptr)
    empty_starts = rows.indptr[np.flatnonzero(counts == 0)]
    values = np.insert(values, empty_starts, 1.0)
    columns = np.insert(rows.indices, empty_starts, rows.shape[1])
    starts = np.r_[0, np.cumsum(np.maximum(counts, 1))]
    return type(rows)((values, columns, starts), (len(counts), rows.shape[1] + 1))


def most_entries(rows: Matrix) -> int:
    """Return how many values the longest row of a CSR array has."""
    return int(np.diff(rows.indptr).max(initial=0))


@dataclass(frozen=True, eq=False)
class Sphere(Transform):
    """Place (latitude, longitude) on the unit sphere, where chords rank as angles do."""

    def __call__(self, rows: Array) -> Floats:
        latitude, longitude = np.ascontiguousarray(rows.T, np.float64)
        ring = np.cos(latitude)
        return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], 1)

    def absolute_errors(self, queries: Floats, points: Floats) -> Floats:
        # Sines are within a few EPSILON, and so are differences of angles up to 4 pi.
        return np.full(len(queries), 128 * EPSILON)
