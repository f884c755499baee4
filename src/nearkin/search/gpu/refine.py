"""Find the nearest rows of one shard: choose each query's groups, and refine their rows.

After the exact scan, the k best groups, by (nearest distance, place), hold the k nearest rows,
since groups are runs of rows in order.

After the coarse scan, a query refines a few more groups than k. Its answer stands only if the
lowest score among all other groups proves their rows strictly farther. If not, it refines more
groups, and at last takes the exact scan.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nearkin.parallel import block_slices
from nearkin.search.gpu.coarse_scan import lowest_scores
from nearkin.search.gpu.device import Device
from nearkin.search.gpu.distances import GpuFormula, distances_of, keys_in_groups, lowest_keys
from nearkin.search.gpu.shards import DeviceShard, HalfRows

_GROUP_SIZES = (32, 64, 128)  # from a warp's rows to a tile's
_GROWTH = 8  # so that the first try costs little beside the second
_SORTING_BYTES = 48  # for each key: it, its place, their sorted copies, and the sort's own space
_SCORE_TRAFFIC = 12  # bytes written and read for each group's score
_RUN = 32


class TopK(NamedTuple):
    """Each query's nearest rows so far, in order."""

    keys: Tensor
    rows: Tensor

    def first(self, k: int) -> "TopK":
        """Apply the tie rule to results whose equal keys are in the order of their rows."""
        keys, order = self.keys.sort(dim=1, stable=True)
        return TopK(keys[:, :k].contiguous(), self.rows.gather(1, order[:, :k]))


class ShardSearch(NamedTuple):
    device: Device
    formula: GpuFormula
    shard: DeviceShard
    k: int  # no more than the shard has rows

    @property
    def candidate_groups(self) -> int:
        """How many groups a query refines at first: k, and some for near-ties."""
        return self.k + self.k // 4 + 8

    @property
    def group_size(self) -> int:
        """Balance the memory traffic for the groups' scores against that for refining."""
        scoring = _SCORE_TRAFFIC * len(self.shard.visible)
        refining = self.candidate_groups * self.shard.panels[0, :, 0].nbytes
        return min(_GROUP_SIZES, key=lambda size: scoring / size + refining * size)

    def nearest(self, queries: Tensor, limits: Tensor) -> TopK:
        """Return the `k` nearest, of which only those within each query's limit must be right."""
        best = TopK(*queries.new_empty((2, len(queries), self.k), dtype=torch.int64))
        groups = len(self.shard.visible) // self.group_size
        pending = torch.arange(len(queries), device=queries.device)
        halves = self.shard.halves
        if halves is not None and self.candidate_groups < groups:
            blocks = self._blocks(pending, 8 * groups)
            pending = torch.cat([self._coarse(halves, queries, limits, b, best) for b in blocks])
        for asked in self._blocks(pending, _SORTING_BYTES * groups):
            chosen = torch.arange(groups, device=queries.device).expand(len(asked), -1)
            if self.k < groups:
                keys = lowest_keys(*self._stored(), queries[asked], self.group_size)
                chosen = TopK(keys, chosen).first(self.k).rows
            self._refine(queries, asked, chosen, best)
        return best

    def _stored(self) -> tuple[Device, GpuFormula, Tensor, Tensor]:
        return self.device, self.formula, self.shard.panels, self.shard.visible

    def _blocks(self, asked: Tensor, bytes_each: int) -> list[Tensor]:
        """Cut queries into blocks that fit in half of a search's memory."""
        size = self.device.budget // (2 * bytes_each)
        return [asked[block] for block in block_slices(len(asked), size)]

    def _coarse(
        self, halves: HalfRows, queries: Tensor, limits: Tensor, asked: Tensor, best: TopK
    ) -> Tensor:
        """Answer the queries `asked`, and return those whose answers are not proved."""
        encoded: Any = halves.quantizer.encode_queries(queries[asked])
        biases = torch.where(self.shard.visible, halves.biases, math.inf)
        scores = lowest_scores(self.device, halves.values, biases, encoded.values, self.group_size)
        for count in self.candidate_groups, _GROWTH * self.candidate_groups:
            if len(asked) == 0 or count >= scores.shape[1]:
                break
            lowest, chosen = _lowest(scores, count + 1)
            self._refine(queries, asked, chosen[:, :-1], best)
            kth = distances_of(best.keys[asked, -1])  # NaN if there is none
            others = halves.quantizer.lower_bounds(lowest[:, -1], encoded, halves.rounding)
            proved = (torch.fmin(kth, limits[asked]) < others) | lowest[:, -1].isposinf()
            left = (~proved).nonzero()[:, 0]
            asked, scores = asked[left], scores[left]
            encoded = type(encoded)(*(field[left] for field in encoded))
        return asked

    def _refine(self, queries: Tensor, asked: Tensor, chosen: Tensor, best: TopK) -> None:
        """Put the nearest rows of the `chosen` groups into `best`."""
        size = self.group_size
        numbers = torch.arange(len(asked), device=asked.device)
        for block in self._blocks(numbers, _SORTING_BYTES * chosen.shape[1] * size):
            groups, own = chosen[block].sort(dim=1).values, asked[block]
            keys = keys_in_groups(*self._stored(), queries[own], groups, size)
            rows = groups[:, :, None] * size + torch.arange(size, device=asked.device)
            best.keys[own], best.rows[own] = TopK(keys, rows.flatten(1)).first(self.k)


def _lowest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the lowest scores of each query, in order, and their places.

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
