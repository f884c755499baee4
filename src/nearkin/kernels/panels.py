"""Several rows side by side, one to a SIMD lane, as the distance functions read them."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats
from nearkin.kernels.registry import inline
from nearkin.kernels.simd import Vector, convert, load, read, splat

PANEL_ROWS = 32  # enough independent float64 sums to hide the latency of an addition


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


@inline
def column_of(panel: Panel, column: int) -> Vector:
    """Return that column of each row, as float64."""
    at = panel.start + column * panel.column_step
    return convert(load(panel.values, at, panel.zeros), np.float64)


@inline
def panel_at(values: Array, start: int, column_step: int, remaining: int) -> Panel:
    """Describe the `PANEL_ROWS` rows from `start` on, of which at most `remaining` are real."""
    return Panel(values, start, column_step, min(remaining, PANEL_ROWS), splat(0.0, PANEL_ROWS))


@inline
def differences(panel: Panel, query: Floats, column: int) -> Vector:
    """Return each row's value in a column, less the query's."""
    return column_of(panel, column) - read(query, column)
