"""Find the nearest rows of one part: choose each query's groups, and measure their rows.

After the direct pass, the k best groups, by (nearest distance, place), hold the k nearest rows,
since groups are runs of rows in order.

After the screen, a query measures a few more groups than k: its *room*. Its answer stands only if
the lowest score among all other groups proves their rows strictly farther. If not, it is searched
again with more room, and at last by the direct pass.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from nearkin.parallel import block_slices
from nearkin.search.gpu.card import Card
from nearkin.search.gpu.formulas import ABSENT, Formula, keys_in_groups, lowest_keys
from nearkin.search.gpu.halves import Frame, Halves
from nearkin.search.gpu.parts import Part
from nearkin.search.gpu.screen import lowest_scores

_GROUPS = (32, 64, 128)
_GROWTH = 8
_SORTING_BYTES = 48  # for each key: it, its place, their sorted copies, and the sort's own space
_SCORE_TRAFFIC = 12  # bytes written and read for each group's score
_RUN = 32


class Best(NamedTuple):
    """Each query's nearest rows so far, in order."""

    keys: Tensor
    rows: Tensor

    def first(self, k: int) -> "Best":
        """Apply the tie rule to results whose equal keys are in the order of their rows."""
        keys, order = self.keys.sort(dim=1, stable=True)
        return Best(keys[:, :k].contiguous(), self.rows.gather(1, order[:, :k]))


class Search(NamedTuple):
    card: Card
    formula: Formula
    part: Part
    k: int  # no more than the part has rows

    @property
    def room(self) -> int:
        return self.k + self.k // 4 + 8

    @property
    def group(self) -> int:
        """Balance the memory traffic for the groups' scores against that for measuring."""
        rows, row_bytes = len(self.part.is_open), self.part.panels[0, :, 0].nbytes
        return min(_GROUPS, key=lambda g: _SCORE_TRAFFIC * rows / g + self.room * g * row_bytes)

    def nearest(self, queries: Tensor, limits: Tensor) -> Best:
        """Return the `k` nearest, of which only those within each query's limit must be right."""
        best = Best(*queries.new_empty((2, len(queries), self.k), dtype=torch.int64))
        groups = len(self.part.is_open) // self.group
        pending = torch.arange(len(queries), device=queries.device)
        if self.part.frame is not None and self.room < groups:
            blocks = self._blocks(pending, 8 * groups)
            frame = self.part.frame
            pending = torch.cat([self._screen(frame, queries, limits, b, best) for b in blocks])
        for asked in self._blocks(pending, _SORTING_BYTES * groups):
            chosen = torch.arange(groups, device=queries.device).expand(len(asked), -1)
            if self.k < groups:
                keys = lowest_keys(*self._stored(), queries[asked], self.group)
                chosen = Best(keys, chosen).first(self.k).rows
            self._measure(queries, asked, chosen, best)
        return best

    def _stored(self) -> tuple[Card, Formula, Tensor, Tensor]:
        return self.card, self.formula, self.part.panels, self.part.is_open

    def _blocks(self, asked: Tensor, bytes_each: int) -> list[Tensor]:
        """Cut queries into blocks that fit in half of a search's memory."""
        return [
            asked[block] for block in block_slices(len(asked), self.card.share // (2 * bytes_each))
        ]

    def _screen(
        self, frame: Frame, queries: Tensor, limits: Tensor, asked: Tensor, best: Best
    ) -> Tensor:
        """Answer the queries `asked`, and return those whose answers are not proved."""
        coded = frame.encode(queries[asked])
        starts = torch.where(self.part.is_open, self.part.starts, math.inf)
        scores = lowest_scores(self.card, self.part.halves, starts, coded.values, self.group)
        for room in self.room, _GROWTH * self.room:
            if len(asked) == 0 or room >= scores.shape[1]:
                break
            lowest, chosen = _lowest(scores, room + 1)
            self._measure(queries, asked, chosen[:, :-1], best)
            last = best.keys[asked, -1].view(torch.float64)  # NaN if there is none
            floors = frame.floors(lowest[:, -1], coded, self.part.rounding)
            proved = (torch.fmin(last, limits[asked]) < floors) | lowest[:, -1].isinf()
            left = (~proved).nonzero()[:, 0]
            asked, scores, coded = asked[left], scores[left], Halves(*(f[left] for f in coded))
        return asked

    def _measure(self, queries: Tensor, asked: Tensor, chosen: Tensor, best: Best) -> None:
        """Put the nearest rows of the `chosen` groups into `best`."""
        group, lines = self.group, torch.arange(len(asked), device=asked.device)
        for block in self._blocks(lines, _SORTING_BYTES * chosen.shape[1] * group):
            groups, own = chosen[block].sort(dim=1).values, asked[block]
            keys = keys_in_groups(*self._stored(), queries[own], groups, group)
            rows = groups[:, :, None] * group + torch.arange(group, device=asked.device)
            best.keys[own], best.rows[own] = Best(keys, rows.flatten(1)).first(self.k)


def _lowest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the lowest scores of each line, in order, and their places.

    `topk` reads its input several times. The lowest scores lie in the runs with the lowest minima,
    which one reading finds.
    """
    runs = scores.shape[1] // _RUN
    if runs < 4 * count:
        return scores.topk(count, largest=False)
    minima = scores[:, : runs * _RUN].unflatten(1, (runs, _RUN)).amin(2)
    places = minima.topk(count, largest=False, sorted=False).indices[:, :, None] * _RUN
    steps = torch.arange(scores.shape[1], device=scores.device)
    rest = steps[runs * _RUN :].expand(len(scores), -1)
    places = torch.cat([(places + steps[:_RUN]).flatten(1), rest], 1)
    lowest, order = scores.gather(1, places).topk(count, largest=False)
    return lowest, places.gather(1, order)


def nothing_found(queries: Tensor, k: int) -> Best:
    return Best(*queries.new_full((2, len(queries), k), ABSENT, dtype=torch.int64))
