"""Several rows side by side, one to a lane, as formulas and estimates read them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.runtime.compiling import inline, method
from nearkin.search.runtime.lanes import Lanes, convert
from nearkin.search.runtime.memory import load, read

column_of = method("column_of")  # (group, column) -> that column of each row, as float64


class Panel(NamedTuple):
    """Neighbouring rows with each column kept together, so that one load fetches it for all::

    start:                    x0 x1 x2 ... x31
    start + column_step:      y0 y1 y2 ... y31
    start + 2 * column_step:  z0 z1 z2 ... z31
    """

    values: NDArray[Any]
    start: int
    column_step: int
    real: int
    zeros: Lanes

    def column_of(self, column: int) -> Lanes:
        at = self.start + column * self.column_step
        return convert(load(self.values, at, self.zeros), np.float64)


class Columns(NamedTuple):
    """All the rows, for running a formula in NumPy. Each query's value is then a column vector."""

    values: NDArray[Any]  # columns x rows
    zeros: Lanes = 0.0

    def column_of(self, column: int) -> Lanes:
        return self.values[column].astype(np.float64, copy=False)


Group = Panel | Columns


@inline
def differences(group: Group, query: NDArray[np.float64], column: int) -> Lanes:
    """Return each row's value in a column, less the query's."""
    return column_of(group, column) - read(query, column)
