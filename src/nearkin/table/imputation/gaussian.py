"""A linear guess at missing numbers, from the numbers that the same row has.

It lets the imputer compare two rows with different missing values. Skipping those instead would
make a near-empty row close to everything.
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs
from nearkin.parallel import block_slices

_CLIP = 5.0
_STEPS = 8
_BLOCK_VALUES = 1 << 17


class Completer(NamedTuple):
    """A normal distribution over some columns."""

    places: Longs
    means: Floats
    spreads: Floats
    precision: Floats  # the inverse of the correlations

    @classmethod
    def of(cls, values: Floats, places: Longs) -> "Completer":
        chosen = values[:, places]
        means, spreads = moments(chosen)
        sizes, directions = np.linalg.eigh(correlations(chosen))
        # Pairs of columns are seen on different rows, so small eigenvalues are mostly noise.
        floor = 0.01 + len(places) / len(values) + max(-sizes.min(initial=0), 0)
        return cls(
            places, means, spreads, directions / (np.maximum(sizes, 0) + floor) @ directions.T
        )

    def without(self, removed: Floats, kept: Floats) -> "Completer":
        """Replace any mean that is a removed row's own value, as when it had the only one."""
        lost = (removed[:, self.places] == self.means).any(axis=0)
        if not lost.any():
            return self
        return self._replace(means=np.where(lost, moments(kept[:, self.places])[0], self.means))

    def __call__(self, values: Floats) -> None:
        """Fill in the likeliest values, by conjugate gradients on all rows at once."""
        needy = np.flatnonzero(np.isnan(values[:, self.places]).any(axis=1))
        for block in block_slices(len(needy), _BLOCK_VALUES // max(len(self.places), 1)):
            cells = np.ix_(needy[block], self.places)
            given = values[cells]
            missing, scores = np.isnan(given), _scores(given, self.means, self.spreads)
            direction = residual = -(scores @ self.precision) * missing
            for _ in range(_STEPS):
                pushed, size = direction @ self.precision * missing, _dots(residual, residual)
                step = size / (_dots(direction, pushed) + 1e-30)
                scores, residual = scores + step * direction, residual - step * pushed
                direction = residual + _dots(residual, residual) / (size + 1e-30) * direction
            values[cells] = np.where(missing, scores.round(9) * self.spreads + self.means, given)


def _dots(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->i", first, second)[:, None]


def _scores(values: Floats, means: Floats, spreads: Floats) -> Floats:
    return np.nan_to_num(np.clip((values - means) / spreads, -_CLIP, _CLIP))


def moments(values: Floats) -> tuple[Floats, Floats]:
    """Return each column's mean and spread, over the rows that have it. No spread is 0."""
    counts = np.maximum((~np.isnan(values)).sum(axis=0), 1)
    means = np.nansum(values, axis=0) / counts
    spreads = np.sqrt(np.nansum((values - means) ** 2, axis=0) / counts)
    return means, spreads + (spreads == 0)


def correlations(values: Floats, among: slice = slice(None)) -> Floats:
    """Correlate each column with those `among` them, on the rows that have both."""
    scores, present = _scores(values, *moments(values)), ~np.isnan(values) * 1.0
    return scores.T @ scores[:, among] / np.maximum(present.T @ present[:, among], 1)
