"""Bound inner products from half precision, for the same coarse scan as distances take.

Let a row be `x = centre + r / scale`, and a query `q = u |q| / LENGTH`, with `R` and `U` the halves
of `r` and `u`. Then `x.q` is `centre.q + r.u |q| / (LENGTH scale)`, and by Cauchy-Schwarz::

    r.u  <=  R.U + |r - R| LENGTH + |R| |u - U|

Every query has the same length, so the last two terms have a bound that is the row's own, and so
has the error in the sums (see `half_precision`). Their negated total is the row's `bias`. The score
`bias - R.U` is then at most `-r.u`, and a long or clipped row loosens no other's bound.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from nearkin.search.gpu.half_precision import HalfPoints, HalfQuantizer

LENGTH = 256.0

_SAFETY = 1e-6  # covers rounding a bias or a score to float32, and all of the float64 arithmetic
_CENTRE_ERROR = 1e-9  # of float64 products of up to `MOST_AXES` columns, here and in the formula
_SHORTEST, _UNDERFLOW = 1e-140, 1e-300


class HalfDirections(NamedTuple):
    values: Tensor
    lengths: Tensor
    highest: Tensor  # no product with the centre is higher


class HalfProducts(NamedTuple):
    quantizer: HalfQuantizer

    def encode(self, rows: Tensor) -> HalfPoints:
        return self.quantizer.round(self.quantizer.centred(rows) * self.quantizer.scale)

    def biases(self, rows: HalfPoints) -> Tensor:
        relative = self.quantizer.most_rounding(LENGTH) + LENGTH * (
            self.quantizer.sum_error + _SAFETY
        )
        return (-(1 + _SAFETY) * (rows.rounding * LENGTH + rows.squares.sqrt() * relative)).float()

    def encode_queries(self, queries: Tensor) -> HalfDirections:
        lengths, centre = queries.norm(dim=1), self.quantizer.centre
        directions = queries * (LENGTH / lengths.clamp(min=_SHORTEST))[:, None]
        terms = queries * centre
        highest = terms.sum(1) + _CENTRE_ERROR * terms.abs().sum(1)
        return HalfDirections(self.quantizer.round(directions).values, lengths, highest)

    def lower_bounds(self, scores: Tensor, queries: HalfDirections, _rounding: float) -> Tensor:
        """Return, for each query, a distance that any row with this score or more must exceed."""
        offsets = scores.double() * (queries.lengths / LENGTH) / self.quantizer.scale
        bounds = offsets - _CENTRE_ERROR * offsets.abs() - queries.highest - _UNDERFLOW
        return torch.where(queries.lengths > _SHORTEST, bounds, -torch.inf)
