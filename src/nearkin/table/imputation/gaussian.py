"""A first guess at missing numbers: their conditional mean under a multivariate normal model.

It lets the imputer compare two rows with different missing values. Skipping those instead would
make a near-empty row close to everything.

With the precision matrix `P`, a row's missing z-scores `m` solve `P[m, m] z[m] = -P[m, o] z[o]`,
where `o` are the observed ones. Each row has its own `m`, so in place of a factorisation for each,
all the rows take a few conjugate gradient steps together.
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs
from nearkin.parallel import block_slices

_LARGEST_SCORE = 5.0  # z-scores are clipped here, so that one wild value does not spread
_STEPS = 8  # exact for up to this many missing values in a row, and a fair guess beyond
_BLOCK_VALUES = 1 << 17  # the arrays of a block stay in cache through the steps


class GaussianModel(NamedTuple):
    columns: Longs
    means: Floats
    spreads: Floats
    precision: Floats  # the inverse of the correlations

    @classmethod
    def of(cls, values: Floats, columns: Longs) -> "GaussianModel":
        eigenvalues, eigenvectors = np.linalg.eigh(correlations(values[:, columns]))
        # Pairs of columns are seen on different rows, so small eigenvalues are mostly noise.
        ridge = 0.01 + len(columns) / len(values) + max(-eigenvalues.min(initial=0), 0)
        precision = eigenvectors / (np.maximum(eigenvalues, 0) + ridge) @ eigenvectors.T
        return cls(columns, *_moments(values[:, columns]), precision)

    def without(self, removed: Floats, kept: Floats) -> "GaussianModel":
        """Replace any mean that is a removed row's own value, as when it had the only one."""
        lost = (removed[:, self.columns] == self.means).any(axis=0)
        if not lost.any():
            return self
        means, _ = _moments(kept[:, self.columns])
        return self._replace(means=np.where(lost, means, self.means))

    def fill(self, values: Floats) -> None:
        """Fill in the missing values of the model's columns, in place."""
        incomplete = np.flatnonzero(np.isnan(values[:, self.columns]).any(axis=1))
        for block in block_slices(len(incomplete), _BLOCK_VALUES // max(len(self.columns), 1)):
            cells = np.ix_(incomplete[block], self.columns)
            given = values[cells]
            missing = np.isnan(given)
            scores = _z_scores(given, self.means, self.spreads)
            direction = residual = np.where(missing, -(scores @ self.precision), 0)
            for _ in range(_STEPS):
                product = np.where(missing, direction @ self.precision, 0)
                square = _dots(residual, residual)
                step = square / (_dots(direction, product) + 1e-30)
                scores += step * direction
                residual = residual - step * product
                direction = residual + _dots(residual, residual) / (square + 1e-30) * direction
            values[cells] = np.where(missing, scores.round(9) * self.spreads + self.means, given)


def correlations(values: Floats, among: slice = slice(None)) -> Floats:
    """Correlate each column with those `among` them, on the rows that have both."""
    scores = _z_scores(values, *_moments(values))
    present = (~np.isnan(values)).astype(np.float64)
    return scores.T @ scores[:, among] / np.maximum(present.T @ present[:, among], 1)


def _dots(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->i", first, second)[:, None]


def _z_scores(values: Floats, means: Floats, spreads: Floats) -> Floats:
    return np.nan_to_num(np.clip((values - means) / spreads, -_LARGEST_SCORE, _LARGEST_SCORE))


def _moments(values: Floats) -> tuple[Floats, Floats]:
    """Return each column's mean and spread, over the rows that have it. No spread is 0."""
    counts = np.maximum((~np.isnan(values)).sum(axis=0), 1)
    means = np.nansum(values, axis=0) / counts
    spreads = np.sqrt(np.nansum((values - means) ** 2, axis=0) / counts)
    return means, np.where(spreads == 0, 1, spreads)
