"""Several rows side by side, one to a SIMD lane, as the distance functions read them."""

from typing import NamedTuple, TypeAlias

import numpy as np

from nearkin.arrays import Array, Floats
from nearkin.kernels.registry import inline, method
from nearkin.kernels.simd import Vector, convert, load, read, splat

PANEL_ROWS = 32  # enough independent float64 sums to hide the latency of an addition

column_of = method("column_of")  # (panel, column) -> that column of each row, as float64


class Panel(NamedTuple):
    """Neighbouring rows with each column kept together, so that one load fetches it for all::

    start:                    x0 x1 x2 ... x31
    start + column_step:      y0 y1 y2 ... y31
    start + 2 * column_step:  z0 z1 z2 ... z31
    """

    values: Array
    start: int
    column_step: int
    size: int  # how many lanes hold real rows
    zeros: Vector  # its type gives the number of lanes

    def column_of(self, column: int) -> Vector:
        at = self.start + column * self.column_step
        return convert(load(self.values, at, self.zeros), np.float64)


class NumpyPanel(NamedTuple):
    """All the rows, for running a formula in NumPy. Each query's value is then a column vector."""

    values: Array  # columns x rows
    zeros: float = 0.0

    def column_of(self, column: int) -> Vector:
        return self.values[column].astype(np.float64, copy=False)


AnyPanel: TypeAlias = Panel | NumpyPanel


@inline
def panel_at(values: Array, start: int, column_step: int, remaining: int) -> Panel:
    """Describe the `PANEL_ROWS` rows from `start` on, of which at most `remaining` are real."""
    return Panel(values, start, column_step, min(remaining, PANEL_ROWS), splat(0.0, PANEL_ROWS))


@inline
def differences(panel: AnyPanel, query: Floats, column: int) -> Vector:
    """Return each row's value in a column, less the query's."""
    return column_of(panel, column) - read(query, column)
