"""A search and all of its options, as the one value that travels from `Index` to an engine."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Longs, Matrix
from nearkin.kernels.tombstones import NO_TOMBSTONES, Tombstones

NO_RADII = np.empty(0)


class Query(NamedTuple):
    """Rows to find neighbours for, in the caller's dtype and layout, and what to find.

    Any of them can be selected without copying the rest.
    """

    table: Matrix
    k: int = 1
    threads: int = 1
    radii: Floats = NO_RADII  # each query's largest distance, if there is one
    allowed: Longs | None = None  # distinct ids; or for a backend, the numbers of live rows
    selection: Array | None = None  # the rows of `table` that are asked, if not all in order
    is_self_query: bool = False  # query n is stored row n, which its results leave out
    tombstones: Tombstones = NO_TOMBSTONES  # on a backend's rows

    @property
    def size(self) -> int:
        return self.table.shape[0] if self.selection is None else len(self.selection)

    def take(self, chosen: slice | Array) -> "Query":
        """Select queries by a slice or by their numbers."""
        table, selection = self.table, self.selection
        if selection is not None:
            selection = selection[chosen]
        elif isinstance(chosen, slice):
            table = table[chosen]
        else:
            selection = chosen
        radii = self.radii[chosen] if len(self.radii) else NO_RADII
        return self._replace(table=table, selection=selection, radii=radii)

    def values(self) -> Matrix:
        if self.selection is None:
            return self.table
        # `take` is the quicker, but would first copy a table that is not contiguous.
        if isinstance(self.table, np.ndarray) and self.table.flags.c_contiguous:
            return self.table.take(self.selection, axis=0)
        return self.table[self.selection]
