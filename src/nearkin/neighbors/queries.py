"""The queries: the k nearest rows, all within a radius, or the nearest outside a group."""

import math
from typing import Any

import numpy as np
import sklearn
from numpy.typing import ArrayLike
from scipy import sparse

from nearkin.arrays import Longs, Mask, Matrix, on_host
from nearkin.neighbors.base import BLOCK_NEIGHBORS, AnyIndex, FittedSearch, NeighborsBase
from nearkin.parallel import block_slices
from nearkin.search import Neighbors, leave_out, split_by_query
from nearkin.voting import flatten


class KNeighborsMixin(NeighborsBase):
    n_neighbors: int

    def kneighbors(
        self, X: Matrix | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find each row's nearest training rows: nearest first, and equal distances by row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns), optional
            By default, each training row in turn, with that row itself left out.
        n_neighbors : int, optional
            How many to find. By default, the estimator's own number.
        return_distance : bool, default True
            False returns only the indices.

        Returns
        -------
        distances : ndarray of shape (queries, n_neighbors)
            The distance to each neighbour.
        indices : ndarray of shape (queries, n_neighbors)
            Each neighbour's position among the training rows.

        Examples
        --------
        >>> from nearkin.neighbors import NearestNeighbors
        >>> NearestNeighbors().fit([[0], [1], [5]]).kneighbors([[4]], n_neighbors=2)
        (array([[1., 3.]]), array([[2, 1]]))
        """
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        queries = self._validate_queries(X)
        found = self.search_.nearest(queries, k)
        return self._to_origin(X, tuple(found) if return_distance else found.indices)

    def kneighbors_graph(
        self, X: Matrix | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> sparse.csr_matrix:
        """Return the result of `kneighbors` as a sparse graph.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns), optional
            By default, each training row in turn, with that row itself left out.
        n_neighbors : int, optional
            How many to find. By default, the estimator's own number.
        mode : {"connectivity", "distance"}, default "connectivity"
            Whether an edge holds 1 or its distance.

        Returns
        -------
        CSR matrix of shape (queries, training rows)
            An entry for each neighbour, nearest first.
        """
        check_mode(mode, getattr(self, "search_", None))
        found = Neighbors(*map(on_host, self.kneighbors(X, n_neighbors)))
        return as_graph(found, self.n_samples_fit_, mode)


class RadiusNeighborsMixin(NeighborsBase):
    radius: float | None

    def radius_neighbors(
        self,
        X: Matrix | None = None,
        radius: ArrayLike | None = None,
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
            False returns only the indices.
        sort_results : bool, default False
            True gives the nearest first, and False the lowest row first.

        Returns
        -------
        distances : object ndarray of shape (queries,)
            For each query, an array of the distances to its neighbours.
        indices : object ndarray of shape (queries,)
            For each query, an array of their positions among the training rows.

        Examples
        --------
        >>> from nearkin.neighbors import NearestNeighbors
        >>> distances, indices = NearestNeighbors().fit([[0], [1], [5]]).radius_neighbors([[4]], 3)
        >>> distances[0], indices[0]
        (array([3., 1.]), array([1, 2]))
        """
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        found = self._within(X, radius, sort_results)
        return self._to_origin(X, tuple(found) if return_distance else found.indices)

    def radius_neighbors_graph(
        self,
        X: Matrix | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> sparse.csr_matrix:
        """Return the result of `radius_neighbors` as a sparse graph.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns), optional
            By default, each training row in turn, with that row itself left out.
        radius : float, or array-like of shape (queries,), optional
            By default, the estimator's own.
        mode : {"connectivity", "distance"}, default "connectivity"
            Whether an edge holds 1 or its distance.
        sort_results : bool, default False
            True stores each query's entries nearest first, and False lowest row first.

        Returns
        -------
        CSR matrix of shape (queries, training rows)
            An entry for each neighbour.
        """
        check_mode(mode, getattr(self, "search_", None))
        return as_graph(self._within(X, radius, sort_results), self.n_samples_fit_, mode)

    def _within(self, X: Matrix | None, radius: ArrayLike | None, sort_results: bool) -> Neighbors:
        queries = self._validate_queries(X)
        found = self.search_.within(queries, self.radius if radius is None else radius)
        if sort_results:
            return found
        counts = _neighbor_counts(found)
        distances, rows = map(flatten, found)
        # One key sorts by query, which is in its upper 32 bits, and then by row.
        order = np.argsort((np.arange(len(counts)) << 32).repeat(counts) | rows)
        return split_by_query(counts, distances[order], rows[order])


def _neighbor_counts(found: Neighbors) -> Longs:
    """Return how many neighbours each query has, in a k-nearest or a radius result."""
    if found.indices.ndim == 2:
        return np.full(len(found.indices), found.indices.shape[1])
    return np.fromiter(map(len, found.indices), np.int64)


def check_mode(mode: str, search: FittedSearch | None) -> None:
    if mode == "distance" and search is not None:
        search.refuse_signed("A graph of distances")
    if mode not in ("connectivity", "distance"):
        raise ValueError(f"mode must be 'connectivity' or 'distance'; got {mode!r}.")


def as_graph(found: Neighbors, training_rows: int, mode: str) -> sparse.csr_matrix:
    """Return a k-nearest or a radius result as a CSR matrix, with its entries in the same order."""
    starts = np.concatenate([[0], np.cumsum(_neighbor_counts(found))])
    values = flatten(found.distances) if mode == "distance" else np.ones(starts[-1])
    shape = len(found.indices), training_rows
    graph = sparse.csr_matrix((values, flatten(found.indices), starts), shape)
    as_array = sklearn.get_config().get("sparse_interface") == "sparray"
    return sparse.csr_array(graph) if as_array else graph


def nearest_outside(
    search: AnyIndex,
    queries: Matrix,
    own: Longs,
    groups: Longs,
    k: int,
    allowed: Mask | None = None,
) -> Neighbors:
    """Find the `k` nearest rows outside each query's group, for leave-group-out validation.

    `groups` numbers the group of each stored row, and `own` that of each query. The result is
    padded as that of `Index.query` is.

    A query from a small group asks for enough extra rows that its whole group can be dropped.
    The extra is rounded up to a power of two, so that a few searches serve groups of all sizes.
    A large group gets a search of its own, with a mask. It must have over 4k rows, or the extra
    would cost little, and over sqrt(rows), which limits such searches to sqrt(rows).
    """
    sizes = np.maximum(np.bincount(groups, minlength=own.max(initial=0) + 1)[own], 1)
    found = Neighbors.padding(len(own), k)
    large = sizes > max(4 * k, math.isqrt(len(groups)))
    for group in np.unique(own[large]):
        asked = np.flatnonzero(own == group)
        mask = groups != group if allowed is None else (groups != group) & allowed
        found.distances[asked], found.indices[asked] = search.query(queries[asked], k, allowed=mask)
    extras = 2 ** np.ceil(np.log2(sizes)).astype(int)
    for extra in np.unique(extras[~large]):
        alike = np.flatnonzero((extras == extra) & ~large)
        width = min(k + extra, len(groups))
        for block in block_slices(len(alike), BLOCK_NEIGHBORS // width):
            asked = alike[block]
            distances, rows = search.query(queries[asked], width, allowed=allowed)
            inside = groups[rows] == own[asked, None]
            distances[inside], rows[inside] = np.inf, -1
            found.distances[asked], found.indices[asked] = leave_out(inside, k, distances, rows)
    return found
