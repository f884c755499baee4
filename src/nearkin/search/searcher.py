"""What an index asks of a fixed set of rows, on whichever device they are."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from nearkin.search.request import Request


class Searcher(Protocol):
    """Rows numbered from 0. It never changes once built."""

    @property
    def algorithm(self) -> str: ...

    @property
    def open_rows(self) -> int:
        """How many rows can be found."""

    def among(self, allowed: NDArray[np.bool_]) -> "Searcher":
        """Return a searcher on the same storage that finds only the `allowed` rows."""

    def nearest(self, request: Request, k: int, threads: int) -> tuple[Any, Any]:
        """Return distances and rows, padded with infinity and -1, where the queries are."""

    def within(self, request: Request, threads: int) -> tuple[Any, Any]:
        """Return distances and rows as NumPy arrays of arrays."""

    def own_rows(self) -> Request:
        """Return the stored rows as queries, in order."""
