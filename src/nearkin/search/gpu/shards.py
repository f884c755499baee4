"""Stored rows, in shards that each fit on the GPU. Those that find no room wait on the host."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nearkin.arrays import Array, Longs, Mask, Matrix, on_host
from nearkin.parallel import block_slices
from nearkin.search.gpu.device import BUDGETS_AT_WORK, Device
from nearkin.search.gpu.distances import PANEL_ROWS, GpuFormula
from nearkin.search.gpu.half_precision import HalfQuantizer, has_coarse_scan
from nearkin.search.gpu.half_products import HalfProducts
from nearkin.search.validation import float_dtype

_SAMPLE_VALUES = 1 << 20  # for the quantizer's centre and scale
_BYTES_WHILE_ENCODING = 64  # for each value, over all the float64 steps
_SLIGHT = 32  # a shard stays on a crowded GPU if this many would fit


class HalfRows(NamedTuple):
    quantizer: HalfQuantizer | HalfProducts
    values: Tensor
    biases: Tensor
    rounding: float  # the largest of any row


class DeviceShard(NamedTuple):
    """A run of rows, padded to whole tiles."""

    first_row: int
    size: int
    panels: Tensor  # panels x columns x 32
    visible: Tensor  # false for padding and for hidden rows
    halves: HalfRows | None  # for the coarse scan
    is_resident: bool = True

    def restricted(self, allowed: Mask) -> "DeviceShard":
        visible = torch.zeros_like(self.visible)
        visible[: self.size] = torch.from_numpy(allowed[self.first_row :][: self.size].copy())
        return self._replace(visible=visible)

    def rows(self) -> Tensor:
        return self.panels.transpose(1, 2).flatten(0, 1)[: self.size]

    def take(self, rows: Longs) -> Array:
        """Copy some rows, numbered within the shard, to the host."""
        own = torch.from_numpy(rows).to(self.panels.device)
        return self.panels[own // PANEL_ROWS, :, own % PANEL_ROWS].cpu().numpy()

    def visits(self, device: Device) -> Iterator["DeviceShard"]:
        """Yield the shard on the GPU. From the host, it comes in pieces that fit the budget."""
        if self.is_resident:
            yield self
            return
        row_bytes = _row_bytes(self.panels.shape[1], self.panels.dtype)
        piece_rows = device.whole_tiles(device.budget // row_bytes)
        for piece in block_slices(len(self.visible), piece_rows):
            yield self.moved(piece, device.torch_device)

    def moved(self, rows: slice, to: torch.device) -> "DeviceShard":
        """Return a copy of some whole tiles of the rows, in another memory."""
        panels = self.panels[rows.start // PANEL_ROWS : rows.stop // PANEL_ROWS].to(to)
        halves = self.halves
        if halves is not None:
            values, biases = halves.values[rows].to(to), halves.biases[rows].to(to)
            halves = halves._replace(values=values, biases=biases)
        size = min(rows.stop, self.size) - rows.start
        visible = self.visible[rows].to(to)
        return DeviceShard(self.first_row + rows.start, size, panels, visible, halves, False)


def make_shards(rows: Matrix, formula: GpuFormula, device: Device) -> list[DeviceShard]:
    """Copy a NumPy array or a tensor."""
    dtype = torch.float32 if float_dtype(on_host(rows[:1])) == np.float32 else torch.float64
    row_bytes = _row_bytes(rows.shape[1], dtype)
    kept_free = BUDGETS_AT_WORK * device.budget
    device = device.within_free_memory()
    shards: list[DeviceShard] = []
    first = 0
    while first < len(rows):
        own = rows[first : first + device.whole_tiles(device.budget // row_bytes)]
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            shards.append(_make_shard(own, first, dtype, formula, device))
            padded = len(shards[-1].visible)
            if device.free_bytes() < min(kept_free, _SLIGHT * padded * row_bytes):
                shards[-1] = shards[-1].moved(slice(0, padded), torch.device("cpu"))
            first += len(own)
            continue
        device = device.after_running_out()
    device.synchronize()
    return shards


def _row_bytes(columns: int, dtype: torch.dtype) -> int:
    return columns * (dtype.itemsize + 4) + 64  # half-precision rows are padded to at most double


def _make_shard(
    rows: Matrix, first_row: int, dtype: torch.dtype, formula: GpuFormula, device: Device
) -> DeviceShard:
    count, columns = rows.shape
    padded = count + -count % device.tiles.rows
    visible = torch.arange(padded, device=device.torch_device) < count
    panels = visible.new_zeros((padded // PANEL_ROWS, columns, PANEL_ROWS), dtype=dtype)
    halves = None
    if has_coarse_scan(formula, columns):
        # A slice, since a GPU may not index by a list in every integer type.
        sample = rows[:: -(-count // max(_SAMPLE_VALUES // columns, 16))]
        fitted = HalfQuantizer.fit(formula, device.fetch(sample, torch.float64))
        quantizer = HalfProducts(fitted) if formula.kind == "inner_product" else fitted
        codes = panels.new_zeros((padded, fitted.width), dtype=torch.float16)
        halves = HalfRows(quantizer, codes, panels.new_zeros(padded, dtype=torch.float32), 0.0)
    block_rows = device.whole_tiles(device.budget // (_BYTES_WHILE_ENCODING * columns))
    for block in block_slices(count, block_rows):
        values = device.fetch(rows[block], dtype)
        whole = torch.nn.functional.pad(values, (0, 0, 0, -len(values) % PANEL_ROWS))
        turned = whole.view(-1, PANEL_ROWS, columns).mT
        panels[block.start // PANEL_ROWS :][: len(turned)] = turned
        if halves is not None:
            encoded = halves.quantizer.encode(values.double())
            halves.values[block] = encoded.values
            halves.biases[block] = halves.quantizer.biases(encoded)
            halves = halves._replace(rounding=max(halves.rounding, float(encoded.rounding.max())))
    return DeviceShard(first_row, count, panels, visible, halves)
