"""Round points to half precision, and bound what that can hide.

A point is centred, scaled by a power of two, and clipped, so that it cannot overflow. Clipping
never moves two points apart. For points `x`, `q` and their halves `X`, `Q`, with `s = |X - Q|`::

    |x - q|  >=  s - rounding(x) - rounding(q)

Each rounding is measured. A stored row's is at most the largest of any row, and also at most
`EPSILON * |X| + tiny`, where `|X| <= |Q| + s`. The second bound holds when a wild row spoils the
first. `tiny` covers values too small for a normal half, which become zero here.

Tensor cores multiply halves exactly, but their float32 sums may truncate, in an unstated order.
Each addition is then off by at most 2**-23 of the sum of the terms' sizes. With `drift` twice that
for every addition, a computed `|X|^2 / 2 - X.Q` is off by under `drift * (|X|^2 + |Q|^2 / 2)`.
A row's `start` is therefore `|X|^2 * (1/2 - drift)`, and with `score = start - X.Q` as computed::

    s^2  >=  2 * score + |Q|^2 * (1 - drift)
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from nearkin.search.gpu.formulas import Formula

MOST_AXES = 1 << 18  # keeps `drift` small
WHOLE_WIDTH, STEP = 128, 64  # the screen multiplies this many axes at once, or goes in steps

_EPSILON = 1.01 * 2.0**-11
_SMALLEST, _LARGEST, _USUAL = 2.0**-14, 2.0**15, 2.0**8
_SAFETY = 1e-9  # far above every relative error of float64 arithmetic on `MOST_AXES` columns


class Halves(NamedTuple):
    values: Tensor  # points x axes, padded with zeros
    squares: Tensor
    rounding: Tensor


class Frame(NamedTuple):
    """The map from rows to halves."""

    formula: Formula
    blank_axis: bool  # for cosine, an axis for rows of zeros; the origin is a looser stand-in
    centre: Tensor
    scale: float

    @classmethod
    def fit(cls, formula: Formula, sample: Tensor) -> "Frame":
        """Make most of the sample's points reach to about `_USUAL`."""
        frame = cls(formula, formula.kind == "cosine" and not sample.any(1).all(), sample, 1.0)
        ordered = frame._directed(sample).sort(0).values  # deterministic mode refuses `median`
        frame = frame._replace(centre=ordered[(len(sample) - 1) // 2].clone())
        reaches = frame._centred(sample).abs().amax(1)
        reaches = reaches[reaches > 0].sort().values
        usual = float(reaches[len(reaches) * 9 // 10]) if len(reaches) else 1.0
        return frame._replace(scale=_USUAL * 2.0 ** -max(math.frexp(usual)[1], -400))

    @property
    def width(self) -> int:
        axes = len(self.centre)
        return max(16, 1 << (axes - 1).bit_length()) if axes <= WHOLE_WIDTH else axes + -axes % STEP

    @property
    def drift(self) -> float:
        return (self.width + 16) * 2.0**-22

    def encode(self, rows: Tensor) -> Halves:
        """Round float64 rows."""
        points = (self._centred(rows) * self.scale).clamp_(-_LARGEST, _LARGEST)
        halves = torch.where(points.abs() < _SMALLEST, 0, points).float().half()
        rounded = halves.double()
        squares = (rounded * rounded).sum(1)
        rounding = (points - rounded).norm(dim=1) * (1 + _SAFETY) + _SAFETY * (squares.sqrt() + 1)
        padded = torch.nn.functional.pad(halves, (0, self.width - halves.shape[1]))
        return Halves(padded, squares, rounding)

    def starts(self, rows: Halves) -> Tensor:
        return (rows.squares * (0.5 - self.drift)).float()

    def floors(self, scores: Tensor, queries: Halves, most_rounding: float) -> Tensor:
        """Return, for each query, a distance that any row with this score or more must exceed."""
        apart = (2 * scores.double() + queries.squares * (1 - self.drift)).clamp(min=0).sqrt()
        tiny = _SMALLEST * math.sqrt(self.width)
        by_size = apart * (1 - _EPSILON) - _EPSILON * queries.squares.sqrt() - tiny
        spans = (torch.maximum(apart - most_rounding, by_size) - queries.rounding) / self.scale
        # What is left is the formula's own error: see `Normalising.slack`, and `SPAN_FLOOR`.
        slack = 128 * (self.width + 2) * 2.0**-52 if self.formula.kind == "cosine" else 1e-150
        spans = spans * (1 - _SAFETY) - slack
        power, factor = {"euclidean": (1, 1), "sqeuclidean": (2, 1), "cosine": (2, 0.5)}[
            self.formula.kind
        ]
        return torch.where(spans > slack, spans**power * factor, -1.0)

    def _directed(self, rows: Tensor) -> Tensor:
        if self.formula.kind != "cosine":
            return rows
        lengths = rows.norm(dim=1, keepdim=True)
        directions = rows / (lengths + (lengths == 0))
        return (
            torch.cat([directions, (lengths == 0).double()], 1) if self.blank_axis else directions
        )

    def _centred(self, rows: Tensor) -> Tensor:
        points, weights = self._directed(rows) - self.centre, self.formula.weights
        return points if weights is None else points * weights.sqrt()


def has_screen(formula: Formula, columns: int) -> bool:
    return formula.kind in ("euclidean", "sqeuclidean", "cosine") and columns <= MOST_AXES
