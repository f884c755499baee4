"""Variances and covariances, estimated from rows or given, as weights and directions."""

import numpy as np

from nearkin.arrays import Array, Floats
from nearkin.parallel import block_slices

_BLOCK_VALUES = 1 << 20  # 8 MB; a cluster sums in the same blocks, so as to get the same bits
_NOISE = 1e-13  # eigenvalues below this fraction of the largest are rounding error, not spread
_NEGATIVE = 1e-6  # a matrix computed in float32 can have eigenvalues this far below zero


def estimate_covariance(rows: Array, *, full: bool) -> Floats:
    """Return the sample covariance matrix, or only the variances, in bounded memory.

    This is the two-pass algorithm. Measuring from the first row gives a constant column a variance
    of exactly zero.
    """
    blocks = [rows[block] for block in block_slices(len(rows), block_rows(rows.shape[1]))]
    first = rows[0].astype(np.float64)
    mean = np.asarray(sum(offset_sum(block, first) for block in blocks)) / len(rows)
    total = sum(product_sum(block, first, mean, full) for block in blocks)
    return np.asarray(total) / max(len(rows) - 1, 1)


def block_rows(columns: int) -> int:
    return max(_BLOCK_VALUES // columns, 1)


def offset_sum(block: Array, first: Floats) -> Floats:
    """The order of NumPy's sums follows the layout, so that is fixed."""
    return np.subtract(block, first, order="C").sum(axis=0)


def product_sum(block: Array, first: Floats, mean: Floats, full: bool) -> Floats:
    centred = np.subtract(block, first, order="C") - mean
    return centred.T @ centred if full else (centred * centred).sum(axis=0)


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
