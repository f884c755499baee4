"""Stored rows, in parts that each fit on the card. Those that find no room wait on the host."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nearkin.arrays import on_host
from nearkin.parallel import block_slices
from nearkin.search.gpu.card import SHARES_AT_WORK, Card
from nearkin.search.gpu.formulas import PANEL, Formula
from nearkin.search.gpu.halves import Frame, has_screen
from nearkin.search.validation import storage_dtype

_SAMPLE_VALUES = 1 << 20
_BYTES_WHILE_ENCODING = 64  # for each value, over all the float64 steps
_SLIGHT = 32  # a part stays on a crowded card if this many would fit


class Part(NamedTuple):
    """A run of rows, padded to whole tiles."""

    span: slice
    panels: Tensor  # panels x columns x 32
    is_open: Tensor  # false for padding and for hidden rows
    frame: Frame | None = None
    halves: Any = None
    starts: Any = None
    rounding: float = 0.0  # the largest of any row

    def to(self, device: torch.device) -> "Part":
        return Part._make(each.to(device) if isinstance(each, Tensor) else each for each in self)

    def among(self, allowed: Any) -> "Part":
        is_open, own = torch.zeros_like(self.is_open), torch.from_numpy(allowed[self.span].copy())
        is_open[: len(own)] = own
        return self._replace(is_open=is_open)

    def rows(self) -> Tensor:
        return self.panels.transpose(1, 2).flatten(0, 1)[: self.span.stop - self.span.start]


def make_parts(rows: Any, formula: Formula, card: Card) -> list[Part]:
    """Copy a NumPy array or a tensor."""
    dtype = torch.float32 if storage_dtype(on_host(rows[:1])) == np.float32 else torch.float64
    row_bytes = rows.shape[1] * (dtype.itemsize + 4) + 64  # halves are padded to at most double
    parts, kept_free, card = [], SHARES_AT_WORK * card.share, card.as_it_stands()
    for span in block_slices(len(rows), _whole_tiles(card.share // row_bytes, card)):
        part = _make_part(rows[span], span, dtype, formula, card)
        stays = card.free_bytes() >= min(kept_free, _SLIGHT * len(part.is_open) * row_bytes)
        parts.append(part if stays else part.to(torch.device("cpu")))
        del part
    card.finish()
    return parts


def _whole_tiles(rows: int, card: Card) -> int:
    return max(rows // card.tiles.rows, 1) * card.tiles.rows


def _make_part(rows: Any, span: slice, dtype: torch.dtype, formula: Formula, card: Card) -> Part:
    count, columns = rows.shape
    padded = count + -count % card.tiles.rows
    panels = torch.zeros((padded // PANEL, columns, PANEL), dtype=dtype, device=card.device)
    part = Part(span, panels, torch.arange(padded, device=card.device) < count)
    if has_screen(formula, columns):
        # A slice, since a card may not index by a list in every integer type.
        sample = rows[:: -(-count // max(_SAMPLE_VALUES // columns, 16))]
        frame = Frame.fit(formula, card.fetch(sample, torch.float64))
        halves = panels.new_zeros((padded, frame.width), dtype=torch.float16)
        starts = panels.new_zeros(padded, dtype=torch.float32)
        part = part._replace(frame=frame, halves=halves, starts=starts)
    for block in block_slices(
        count, _whole_tiles(card.share // (_BYTES_WHILE_ENCODING * columns), card)
    ):
        values = card.fetch(rows[block], dtype)
        whole = torch.nn.functional.pad(values, (0, 0, 0, -len(values) % PANEL))
        panels[block.start // PANEL :][: len(whole) // PANEL] = whole.view(-1, PANEL, columns).mT
        if part.frame is not None:
            coded = part.frame.encode(values.double())
            part.halves[block], part.starts[block] = coded.values, part.frame.starts(coded)
            part = part._replace(rounding=max(part.rounding, float(coded.rounding.max())))
    return part
