"""The formula for a user's own metric, which kernels call through a C function pointer.

One compiled kernel therefore serves every such metric. The pointer leads to a loop over a panel of
rows. The loop gets copies, so it cannot alter the index. All passes through one buffer::

    failure | 32 distances | the query | row 0 | row 1 | ... | row 31

`failure` is 0, or 1 more than the lane at which the metric failed. Once it is set, the rest of the
search calls nothing.
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Floats
from nearkin.kernels.panels import PANEL_ROWS, Panel
from nearkin.kernels.simd import Vector, call_pointer, load, read, store

_HEADER = 1 + PANEL_ROWS


def buffer_size(columns: int) -> int:
    return _HEADER + (PANEL_ROWS + 1) * columns


def split_buffer(buffer: Floats, columns: int) -> tuple[Floats, Floats, Floats]:
    """View the failure mark, the distances, and the rows, of which the first is the query."""
    return buffer[:1], buffer[1:_HEADER], buffer[_HEADER:].reshape(-1, columns)


class UserDistance(NamedTuple):
    address: int
    buffer: Floats

    def distances(self, panel: Panel, query: Floats) -> Vector:
        columns = len(query)
        store(self.buffer, 1, panel.zeros + np.inf)
        if not read(self.buffer, 0):
            for column in range(columns):
                store(self.buffer, _HEADER + column, read(query, column))
            for lane in range(panel.size):
                for column in range(columns):
                    value = read(panel.values, panel.start + lane + column * panel.column_step)
                    store(self.buffer, _HEADER + (lane + 1) * columns + column, value)
            call_pointer(self.buffer, self.address, panel.size, columns)
        return load(self.buffer, 1, panel.zeros)
