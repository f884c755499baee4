"""Variances and covariances, estimated from rows or given, as weights and directions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.search.runtime.threads import spans

Floats = NDArray[np.float64]

_BLOCK_VALUES = 1 << 20
_NOISE = 1e-13  # eigenvalues below this share of the largest are rounding error, not spread
_NEGATIVE = 1e-6  # a matrix computed in float32 can have eigenvalues this far below zero


def estimate_spread(rows: NDArray[Any], *, full: bool) -> Floats:
    """Return the sample covariance matrix, or only the variances, in bounded memory.

    Measuring from the first row gives a constant column a variance of exactly zero.
    """
    blocks = spans(len(rows), _BLOCK_VALUES // rows.shape[1])
    first = rows[0].astype(np.float64)
    mean = sum((rows[block] - first).sum(axis=0) for block in blocks) / len(rows)
    centred = (rows[block] - first - mean for block in blocks)
    total = sum(part.T @ part if full else (part * part).sum(axis=0) for part in centred)
    return np.asarray(total) / max(len(rows) - 1, 1)


def whitening(matrix: Floats, name: str, *, inverted: bool) -> Floats:
    """Return directions `W`, rank x columns, such that `W.T @ W` inverts the covariance.

    Directions without spread are left out. The matrix is first scaled to a unit diagonal, so
    which ones those are does not depend on the columns' units.
    """
    sizes = np.sqrt(np.abs(np.diag(matrix)))
    shrink = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 * shrink * shrink[:, None])
    if values[0] < -_NEGATIVE * values[-1]:
        raise ValueError(
            f"{name} is not positive semi-definite, so it would give negative squared distances. "
            "If it is the inverse of a singular covariance, pass the covariance itself as V."
        )
    kept = values > _NOISE * values[-1]
    if not kept.any():
        return np.zeros((1, len(matrix)))
    roots, directions = np.sqrt(values[kept])[:, None], vectors.T[kept]
    scaled = directions * roots * sizes if inverted else directions / roots * shrink
    return np.ascontiguousarray(scaled)
