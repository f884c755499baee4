"""Project 16-bit codes onto their principal axes, in a way that never lengthens a distance.

Let `P` be any matrix whose largest singular value is at most 1. Then `I - P'P = R'R` for some `R`,
and `|x|^2 = |Px|^2 + |Rx|^2` for every `x`. As `|Rx - Rq| >= | |Rx| - |Rq| |`, the map::

    x  ->  (Px, sqrt(|x|^2 - |Px|^2))

never moves two points apart (Hwang, Han and Ahn, "A Fast Nearest Neighbor Search Algorithm by
Nonlinear Embedding", 2012). So the axes need not be exact, or even orthogonal. They are rounded to
16 bits, which makes `Px` exact, and scaled by Gershgorin's bound on the largest singular value.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, aligned_empty
from nearkin.kernels.products import Factors, finish_projection, multiply
from nearkin.parallel import block_slices, run_tasks
from nearkin.search.cpu.factors import make_factors, products_with
from nearkin.search.storage import BLOCK_VALUES

_UNIT = 32_767  # a direction's length, which keeps its product with any code within 31 bits


class Projection(NamedTuple):
    directions: Array  # axes x the codes' axes, in 16 bits. The last is zero
    scale: float
    factors: Factors  # the directions, in panels

    @classmethod
    def onto(cls, axes: Floats) -> "Projection":
        """Take orthonormal `axes`, one fewer than a multiple of 8.

        A cosine transform mixes them, so that their unequal spreads do not waste the bytes' range.
        """
        count = len(axes)
        mixing = np.cos(np.outer(*[np.arange(count) + 0.5] * 2) * (np.pi / count))
        mixed = mixing @ axes
        mixed *= _UNIT / max(np.linalg.norm(mixed, axis=1).max(), 1.0)
        rounded = np.rint(np.r_[mixed, np.zeros((1, axes.shape[1]))])
        largest = np.abs(rounded @ rounded.T).sum(axis=1).max()  # exact: these are small integers
        return cls.of(rounded.astype(np.int16), (1 - 2.0**-40) / math.sqrt(max(largest, 1.0)))

    @classmethod
    def of(cls, directions: Array, scale: float) -> "Projection":
        return cls(directions, scale, make_factors(directions))

    @property
    def error(self) -> float:
        """How much rounding can lengthen the distance between two projected codes.

        Each axis of each moves by half a step. Cancellation adds under 0.1 to each remainder.
        """
        return math.sqrt(len(self.directions)) + 0.2

    def apply(self, codes: Array, threads: int) -> Array:
        projected = aligned_empty((len(codes), len(self.directions)), np.int16)

        def fill(block: slice) -> None:
            products = products_with(codes[block], self.factors)
            finish_projection(codes[block], self._origin(), products, self.scale, projected[block])

        run_tasks(fill, block_slices(len(codes), BLOCK_VALUES // len(self.factors.biases)), threads)
        return projected

    def bind(self, codes: Array, projected: Array) -> Callable[[], None]:
        """Each call of the result projects whatever `codes`, a tile or more, then hold."""
        products = np.empty((len(codes), len(self.factors.biases)), np.int32)
        first = multiply.bind(codes.view(np.int32), self.factors, products)
        second = finish_projection.bind(codes, self._origin(), products, self.scale, projected)

        def project() -> None:
            first()
            second()

        return project

    def _origin(self) -> Array:
        return self.directions[-1:]


def principal_axes(sample: Array, count: int) -> Floats:
    """Return about the first `count` principal axes of a centred float32 sample, in order.

    Where they are few beside the columns, two steps of subspace iteration from some of the rows
    find them (Halko, Martinsson and Tropp, "Finding Structure with Randomness", 2011).
    """
    if sample.shape[1] <= 1.5 * count:
        _, vectors = np.linalg.eigh((sample.T @ sample).astype(np.float64))
        return vectors[:, ::-1][:, :count].T
    axes = sample[:count]
    for _ in range(2):
        images = ((axes.astype(np.float32) @ sample.T) @ sample).astype(np.float64)
        squares, vectors = np.linalg.eigh(images @ images.T)
        lengths = np.sqrt(np.maximum(squares, 1e-12 * squares[-1]) + 1)  # the rank may be lower
        axes = ((vectors / lengths).T @ images)[::-1]
    return axes
