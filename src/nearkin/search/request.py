"""What a caller asked, held so that any part of it can be fetched without copying the rest."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_NO_RADII, _NO_ROWS = np.empty(0), np.empty(0, np.int64)


class Request(NamedTuple):
    """Queries in the caller's dtype and layout."""

    table: Any  # an array, or a SciPy CSR array
    picks: NDArray[Any] | None = None  # which lines of `table` are asked, if not all in order
    radii: NDArray[np.float64] = _NO_RADII
    own_rows: NDArray[Any] = _NO_ROWS

    @property
    def size(self) -> int:
        return (self.table if self.picks is None else self.picks).shape[0]

    def take(self, chosen: Any) -> "Request":
        """Select queries by a slice or by their numbers, without copying their values."""
        radii, own_rows = (field[chosen] if len(field) else field for field in self[2:])
        if self.picks is None and isinstance(chosen, slice):
            return Request(self.table[chosen], None, radii, own_rows)
        picks = chosen if self.picks is None else self.picks[chosen]
        return Request(self.table, picks, radii, own_rows)

    def values(self) -> Any:
        if self.picks is None:
            return self.table
        # `take` is the quicker, but would first copy a table that is not contiguous.
        contiguous = isinstance(self.table, np.ndarray) and self.table.flags.c_contiguous
        return self.table.take(self.picks, 0) if contiguous else self.table[self.picks]
