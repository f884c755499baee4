"""The query methods: the k nearest rows or all within a radius, as arrays or as a graph."""

from numbers import Integral
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from scipy import sparse

from nearkin.arrays import on_host
from nearkin.neighbors.fitting import Searching
from nearkin.search import Neighbors, split_by_query
from nearkin.voting import flatten


class FindsNearest(Searching):
    n_neighbors: Any

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find each row's nearest training rows: nearest first, and equal distances by row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns), optional
            By default, each training row in turn, with that row itself left out.
        n_neighbors : int, optional
            By default, the estimator's own.
        return_distance : bool, default True

        Returns
        -------
        distances, indices : arrays of shape (queries, n_neighbors)
            Only the indices if `return_distance` is false.
        """
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        found = self._nearest(self._queries(X), k)
        return self._in_kind(X, tuple(found) if return_distance else found.indices)

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a CSR matrix, queries x training rows, of ones or distances."""
        _check_mode(mode)
        distances, rows = map(on_host, self.kneighbors(X, n_neighbors))
        counts = np.full(len(rows), rows.shape[1])
        return _graph(distances, flatten(rows), counts, self.n_samples_fit_, mode)

    def _nearest_graph_with_self(self, k: Any, mode: str) -> Any:
        """Return the graph of the training rows, in which each row comes before its copies."""
        _check_mode(mode)
        table = self._search.stored_rows()
        distances, rows = self._nearest(table, self.n_neighbors if k is None else k)
        own, counts = np.arange(len(rows)), np.full(len(rows), rows.shape[1])
        # Ties go by row, so k earlier copies leave no place for the row itself.
        crowded_out = (distances[:, -1] == 0) & (rows != own[:, None]).all(axis=1)
        if self.metric == "precomputed":
            crowded_out &= _has_zero_on_diagonal(table)
        if self._allowed is not None:
            crowded_out &= self._allowed
        rows[crowded_out, -1] = own[crowded_out]
        return _graph(distances, _self_first(distances, rows, counts), counts, len(own), mode)

    def _available(self, own_row_left_out: bool) -> int:
        rows = self.n_samples_fit_ if self._allowed is None else np.count_nonzero(self._allowed)
        return int(rows) - own_row_left_out

    def _nearest(self, queries: Any, k: Any, spare: int = 0) -> Neighbors:
        """Find `k` neighbours, and up to `spare` more if every query has them."""
        if not isinstance(k, Integral):
            raise TypeError(f"n_neighbors must be a whole number; got {k!r}.")
        k, available = int(k), self._available(queries is None)
        if k < 1:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}.")
        if k > available:
            asked = self.n_samples_fit_ if queries is None else queries.shape[0]
            removed = "" if self._allowed is None else " Rows of weight 0 do not count."
            raise ValueError(
                f"Expected n_neighbors {'<' if queries is None else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {self._available(False)}, "
                f"n_samples = {asked}.{removed}"
            )
        found = self._search.query(queries, min(k + spare, available), allowed=self._allowed)
        if self.metric == "precomputed":  # a sparse graph may list too few
            fewest = int((found.indices >= 0).sum(axis=1).min())
            if fewest < k:
                raise ValueError(
                    f"{k} neighbors per samples are required, but some samples have only {fewest} "
                    "in the precomputed graph. Ask for fewer, or build the graph with more."
                )
            return Neighbors(found.distances[:, :fewest], found.indices[:, :fewest])
        return found


class FindsWithin(Searching):
    radius: Any

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows at `radius` or less from each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns), optional
            By default, each training row in turn, with that row itself left out.
        radius : float, or array-like of shape (queries,), optional
            By default, the estimator's own.
        return_distance : bool, default True
        sort_results : bool, default False
            True gives the nearest first, and False the lowest row first.

        Returns
        -------
        distances, indices : object arrays of shape (queries,)
            Only the indices if `return_distance` is false.
        """
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        found = self._within(X, radius, sort_results)
        return self._in_kind(X, tuple(found) if return_distance else found.indices)

    def _within(self, X: Any, radius: Any, sort_results: bool) -> Neighbors:
        queries = self._queries(X)
        radius = self.radius if radius is None else radius
        found = self._search.query_radius(queries, radius, allowed=self._allowed)
        if sort_results:
            return found
        counts = np.fromiter(map(len, found.indices), np.int64)
        distances, rows = map(flatten, found)
        order = np.argsort((np.arange(len(counts)) << 32).repeat(counts) | rows)
        return split_by_query(counts, distances[order], rows[order])

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return `radius_neighbors` as a CSR matrix of ones or distances."""
        _check_mode(mode)
        distances, rows = self._within(X, radius, sort_results)
        return _graph(distances, flatten(rows), list(map(len, rows)), self.n_samples_fit_, mode)

    def _sorted_radius_graph_with_self(self, mode: str) -> Any:
        """Return the graph of the training rows, in which each row comes before its copies."""
        table = self._search.stored_rows()
        distances, rows = self._search.query_radius(table, self.radius, allowed=self._allowed)
        counts = list(map(len, rows))
        return _graph(distances, _self_first(distances, rows, counts), counts, len(counts), mode)


def _has_zero_on_diagonal(table: Any) -> NDArray[np.bool_]:
    """In a sparse graph, only a stored zero is a distance of 0."""
    if not sparse.issparse(table):
        return table.diagonal() == 0
    entries = table.tocoo()
    zeros = entries.row[(entries.row == entries.col) & (entries.data == 0)]
    return np.isin(np.arange(table.shape[0]), zeros)


def _self_first(distances: NDArray[Any], rows: NDArray[Any], counts: Any) -> NDArray[Any]:
    """Flatten the training rows' sorted neighbours, with each row ahead of any that tie with it.

    If rows 2, 5, 7 and 9 are copies, row 7's neighbours become 7, 2, 5, 9.
    """
    distances, rows = flatten(distances), flatten(rows).copy()
    owners, own_distances = np.arange(len(counts)).repeat(counts), np.full(len(counts), np.nan)
    is_self = rows == owners
    own_distances[owners[is_self]] = distances[is_self]
    moved = np.flatnonzero((distances == own_distances[owners]) & (rows <= owners))
    leads = np.diff(owners[moved], prepend=-1) > 0
    rows[moved] = np.where(leads, owners[moved], rows[moved - 1])
    return rows


def _check_mode(mode: str) -> None:
    if mode not in ("connectivity", "distance"):
        raise ValueError(f"mode must be 'connectivity' or 'distance'; got {mode!r}.")


def _graph(
    distances: NDArray[Any], columns: NDArray[Any], counts: Any, width: int, mode: str
) -> Any:
    starts = np.concatenate([[0], np.cumsum(counts)])
    values = flatten(distances) if mode == "distance" else np.ones(starts[-1])
    graph = sparse.csr_matrix((values, columns, starts), (len(counts), width))
    as_array = sklearn.get_config().get("sparse_interface") == "sparray"
    return sparse.csr_array(graph) if as_array else graph
