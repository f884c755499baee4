"""Round points to half precision, and bound what that can hide.

A point is centred, scaled by a power of two, and clipped, so that it cannot overflow. Clipping
never moves two points apart. For points `x`, `q` and their halves `X`, `Q`, with `s = |X - Q|`::

    |x - q|  >=  s - rounding(x) - rounding(q)

Each rounding is measured. A stored row's is at most the largest of any row, and also at most
`EPSILON * |X| + tiny`, where `|X| <= |Q| + s`. The second bound holds when a wild row spoils the
first. `tiny` covers values too small for a normal half, which become zero here.

Tensor cores multiply halves exactly, but their float32 sums may truncate, in an unstated order
(Fasi, Higham, Mikaitis and Pranesh, "Numerical Behavior of NVIDIA Tensor Cores", 2021). Each
addition is then off by at most 2**-23 of the sum of the terms' sizes. With `sum_error` twice that
for every addition, a computed `|X|^2 / 2 - X.Q` is off by under `sum_error * (|X|^2 + |Q|^2 / 2)`.
A row's `bias` is therefore `|X|^2 * (1/2 - sum_error)`, and with `score = bias - X.Q` as computed::

    s^2  >=  2 * score + |Q|^2 * (1 - sum_error)
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nearkin.kernels.error_bounds import SMALLEST_DISTANCE
from nearkin.search.gpu.distances import GpuFormula

MOST_AXES = 1 << 18  # keeps `sum_error` small
WHOLE_WIDTH, STEP = 128, 64  # axes that are multiplied at once: all of them, or in steps

_EPSILON = 1.01 * 2.0**-11  # rounding goes through float32 first
_SMALLEST, _LARGEST, _USUAL = 2.0**-14, 2.0**15, 2.0**8
_SAFETY = 1e-9  # far above every relative error of float64 arithmetic on `MOST_AXES` columns
# A metric's distance is `factor * d ** power`, for a Euclidean distance `d` between points.
_FROM_POINT_DISTANCE = {"euclidean": (1, 1), "sqeuclidean": (2, 1), "cosine": (2, 0.5)}


class HalfPoints(NamedTuple):
    values: Tensor  # points x axes, padded with zeros
    squares: Tensor
    rounding: Tensor


class HalfQuantizer(NamedTuple):
    """The map from rows to halves."""

    formula: GpuFormula
    zero_axis: bool  # for cosine, an axis for rows of zeros; the origin is a looser stand-in
    centre: Tensor
    scale: float

    @classmethod
    def fit(cls, formula: GpuFormula, sample: Tensor) -> "HalfQuantizer":
        """Make most of the sample's points reach to about `_USUAL`."""
        quantizer = cls(formula, formula.kind == "cosine" and not sample.any(1).all(), sample, 1.0)
        ordered = quantizer.directed(sample).sort(0).values  # deterministic mode refuses `median`
        quantizer = quantizer._replace(centre=ordered[(len(sample) - 1) // 2].clone())
        extents = quantizer.centred(sample).abs().amax(1)
        extents = extents[extents > 0].sort().values
        usual = float(extents[len(extents) * 9 // 10]) if len(extents) else 1.0
        return quantizer._replace(scale=_USUAL * 2.0 ** -max(math.frexp(usual)[1], -400))

    @property
    def width(self) -> int:
        axes = len(self.centre)
        return max(16, 1 << (axes - 1).bit_length()) if axes <= WHOLE_WIDTH else axes + -axes % STEP

    @property
    def sum_error(self) -> float:
        return (self.width + 16) * 2.0**-22

    def encode(self, rows: Tensor) -> HalfPoints:
        """Round float64 rows."""
        return self.round((self.centred(rows) * self.scale).clamp_(-_LARGEST, _LARGEST))

    def encode_queries(self, queries: Tensor) -> HalfPoints:
        return self.encode(queries)

    def round(self, points: Tensor) -> HalfPoints:
        """Round points. The rounding of one that must be clipped includes that."""
        clipped = points.clamp(-_LARGEST, _LARGEST)
        halves = torch.where(points.abs() < _SMALLEST, 0, clipped).float().half()
        rounded = halves.double()
        squares = (rounded * rounded).sum(1)
        rounding = (points - rounded).norm(dim=1) * (1 + _SAFETY) + _SAFETY * (squares.sqrt() + 1)
        padded = torch.nn.functional.pad(halves, (0, self.width - halves.shape[1]))
        return HalfPoints(padded, squares, rounding)

    def most_rounding(self, length: Any) -> Any:
        """Bound the rounding of a point that was not clipped, by its length before or after."""
        return _EPSILON * length + _SMALLEST * math.sqrt(self.width)

    def biases(self, rows: HalfPoints) -> Tensor:
        return (rows.squares * (0.5 - self.sum_error)).float()

    def lower_bounds(self, scores: Tensor, queries: HalfPoints, most_rounding: float) -> Tensor:
        """Return, for each query, a distance that any row with this score or more must exceed."""
        squares = 2 * scores.double() + queries.squares * (1 - self.sum_error)
        coarse = squares.clamp(min=0).sqrt()
        by_size = coarse - self.most_rounding(coarse + queries.squares.sqrt())
        distances = (torch.maximum(coarse - most_rounding, by_size) - queries.rounding) / self.scale
        # What is left is the formula's own error: see `Normalizing`, and `SMALLEST_DISTANCE`.
        is_cosine = self.formula.kind == "cosine"
        absolute_error = 128 * (self.width + 2) * 2.0**-52 if is_cosine else SMALLEST_DISTANCE
        distances = distances * (1 - _SAFETY) - absolute_error
        power, factor = _FROM_POINT_DISTANCE[self.formula.kind]
        return torch.where(distances > absolute_error, distances**power * factor, -1.0)

    def directed(self, rows: Tensor) -> Tensor:
        if self.formula.kind != "cosine":
            return rows
        lengths = rows.norm(dim=1, keepdim=True)
        directions = rows / (lengths + (lengths == 0))
        return torch.cat([directions, (lengths == 0).double()], 1) if self.zero_axis else directions

    def centred(self, rows: Tensor) -> Tensor:
        points, weights = self.directed(rows) - self.centre, self.formula.weights
        return points if weights is None else points * weights.sqrt()


def has_coarse_scan(formula: GpuFormula, columns: int) -> bool:
    return formula.kind in (*_FROM_POINT_DISTANCE, "inner_product") and columns <= MOST_AXES
