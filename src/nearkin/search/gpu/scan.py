"""The GPU's searcher: each round of queries meets each part of the rows in turn."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nearkin.parallel import block_slices
from nearkin.search.collecting.batch import Found
from nearkin.search.gpu.card import Card
from nearkin.search.gpu.formulas import Formula
from nearkin.search.gpu.parts import Part, make_parts
from nearkin.search.gpu.settling import Best, Search, nothing_found
from nearkin.search.metrics.metric import Metric
from nearkin.search.radius import find_within
from nearkin.search.request import Request
from nearkin.search.validation import is_sparse

_BYTES_FOR_A_COLUMN, _BYTES_FOR_A_NEIGHBOUR = 64, 128  # with all that is made from each


class GpuScan(NamedTuple):
    card: Card
    formula: Formula
    parts: list[Part]
    open_rows: int
    algorithm: str = "brute"

    @classmethod
    def of(cls, rows: Any, metric: Metric, device: str) -> "GpuScan":
        card = Card.named(device)
        with card.in_use():
            formula = Formula.of(metric, card)
            return cls(card, formula, make_parts(rows, formula, card), len(rows))

    def among(self, allowed: NDArray[np.bool_]) -> "GpuScan":
        parts = [part.among(allowed) for part in self.parts]
        return self._replace(parts=parts, open_rows=int(np.count_nonzero(allowed)))

    def own_rows(self) -> Request:
        rows = torch.cat([part.rows().cpu() for part in self.parts]).numpy()
        return Request(rows, np.arange(len(rows)))

    def nearest(self, request: Request, k: int, threads: int) -> tuple[Any, Any]:
        table = request.table
        home = table.device if isinstance(table, Tensor) else torch.device("cpu")
        distances = torch.empty((request.size, k), dtype=torch.float64, device=home)
        rows = torch.empty((request.size, k), dtype=torch.int64, device=home)
        each = _BYTES_FOR_A_COLUMN * table.shape[1] + _BYTES_FOR_A_NEIGHBOUR * k
        scan = self._replace(card=self.card.as_it_stands())
        for lines in block_slices(request.size, scan.card.share // each):
            with self.card.in_use():
                distances[lines], rows[lines] = scan._answer(request.take(lines), k)
        return (distances, rows) if isinstance(table, Tensor) else (distances.numpy(), rows.numpy())

    def within(self, request: Request, threads: int) -> tuple[Any, Any]:
        def nearest(asked: Request, room: int) -> Found:
            found = self.nearest(asked, room, threads)
            distances, rows = (torch.as_tensor(each).cpu().numpy() for each in found)
            return Found(distances, rows, (rows >= 0).sum(axis=1))

        return find_within(lambda *_: nearest, self.parts[-1].span.stop, request)

    def _answer(self, request: Request, k: int) -> tuple[Tensor, Tensor]:
        values, fetch = request.values(), self.card.fetch
        queries = fetch(values.toarray() if is_sparse(values) else values, torch.float64)
        radii = request.radii if len(request.radii) else np.full(request.size, math.inf)
        limits = fetch(radii, torch.float64)
        best = self._search_parts(queries, limits, k + bool(len(request.own_rows)))
        if len(request.own_rows):
            own = best.rows == fetch(request.own_rows, torch.int64)[:, None]
            order = own.byte().argsort(dim=1, stable=True)[:, :k]
            best = Best(*(each.gather(1, order) for each in best))
        distances = best.keys.view(torch.float64)
        found = distances <= limits[:, None]  # the key of an absent row is a NaN
        return torch.where(found, distances, math.inf), torch.where(found, best.rows, -1)

    def _search_parts(self, queries: Tensor, limits: Tensor, k: int) -> Best:
        best = nothing_found(queries, k)
        for part in self.parts:
            count = min(k, part.span.stop - part.span.start)
            search = Search(self.card, self.formula, part.to(self.card.device), count)
            keys, rows = search.nearest(queries, limits)
            rows += part.span.start
            best = Best(torch.cat([best.keys, keys], 1), torch.cat([best.rows, rows], 1)).first(k)
            limits = torch.fmin(limits, best.keys[:, -1].view(torch.float64))
            del search  # so that a visiting part has left before the next arrives
        return best
