"""What an index asks of a fixed set of rows, on whichever device they are."""

from collections.abc import Iterable
from typing import Protocol

from nearkin.arrays import Longs, Matrix
from nearkin.search.query import Query
from nearkin.search.results import Hits, Neighbors


class Backend(Protocol):
    """Rows numbered from 0, which never change once built.

    Ids are the segments' business. A backend finds only the rows in `Query.allowed`, or else those
    without `Query.tombstones`. It leaves no row out of a self-query.
    """

    @property
    def algorithm(self) -> str: ...

    @property
    def row_count(self) -> int: ...

    def search(self, query: Query) -> Neighbors:
        """Return the k nearest, padded with infinity and -1, on the device that the queries are."""

    def search_radius(self, query: Query) -> Iterable[Hits]:
        """Return the rows within each radius, sorted. Each query is in exactly one of the parts."""

    def stored_rows(self) -> Query:
        """Return all the rows, hidden ones too, as queries in order."""

    def take(self, rows: Longs) -> Matrix:
        """Copy some rows out, in the form that they came in."""
