"""Neighbours without a target: `NearestNeighbors`, the graph transformers and their functions."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nearkin.arrays import Mask, Matrix, is_sparse
from nearkin.neighbors.base import FittedSearch, MetricLike, MetricParams, NeighborsBase
from nearkin.neighbors.queries import KNeighborsMixin, RadiusNeighborsMixin, as_graph, check_mode
from nearkin.parameters import RULES
from nearkin.search import Neighbors
from nearkin.voting import flatten

_WITH_SELF = "A graph in which each row is its own nearest"


class _Unsupervised(NeighborsBase):
    def fit(self, X: Matrix, y: object = None) -> Self:
        """Index a copy of the rows of `X`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The training rows. With `metric="precomputed"`, their distances to each other. A
            `KDTree`, a `BallTree` or a fitted estimator shares its search instead.
        y : None
            Ignored. Pipelines pass it.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from nearkin.neighbors import NearestNeighbors
        >>> NearestNeighbors().fit([[0, 0], [3, 4], [6, 8]]).n_samples_fit_
        3
        """
        self._fit_unsupervised(X)
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class NearestNeighbors(KNeighborsMixin, RadiusNeighborsMixin, _Unsupervised):
    """Find the nearest training rows, by count or by radius.

    Parameters
    ----------
    n_neighbors : int, default 5
        How many rows `kneighbors` finds by default.
    radius : float, default 1.0
        How far `radius_neighbors` looks by default.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default "auto"
        Changes only the time taken. With a function as the metric, "ball_tree" promises that it
        obeys the triangle inequality.
    leaf_size : int, default 30
        Has no effect: leaves are sized to the processor's registers.
    metric : str, callable or DistanceMetric, default "minkowski"
        Any that `nearkin.Index` takes, or "precomputed".
    p : float, default 2
        The power of "minkowski".
    metric_params : dict, optional
        The metric's other parameters, as for `nearkin.Index`.
    n_jobs : int, optional
        Threads to use. The default is every core that the process is allowed.
    device : str, default "cpu"
        Where to search. "cuda" uses a GPU, with the same answers.

    Attributes
    ----------
    effective_metric_, effective_metric_params_
        The metric in use. For example, "minkowski" with p=2 is "euclidean".
    n_samples_fit_, n_features_in_, feature_names_in_
        The training table's size, and its column names if it had any.

    Examples
    --------
    >>> from nearkin.neighbors import NearestNeighbors
    >>> NearestNeighbors(n_neighbors=2).fit([[0], [1], [5]]).kneighbors([[4]])
    (array([[1., 3.]]), array([[2, 1]]))
    """

    n_neighbors: int = 5
    radius: float | None = 1.0


class _GraphTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Unsupervised):
    @property
    def _n_features_out(self) -> int:
        """`get_feature_names_out` names a column for each training row."""
        return self.n_samples_fit_


@dataclass(eq=False, repr=False, kw_only=True)
class KNeighborsTransformer(KNeighborsMixin, _GraphTransformer):
    """Turn rows into a sparse graph of their nearest training rows.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default "distance"
        Whether an edge holds its distance or 1.
    n_neighbors : int, default 5
        The edges from each row. A graph of distances has one more, to allow for the row itself.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, device : optional
        As for `NearestNeighbors`.

    Examples
    --------
    >>> from nearkin.neighbors import KNeighborsTransformer
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [5]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """

    mode: str = "distance"
    n_neighbors: int = 5

    def transform(self, X: Matrix) -> sparse.csr_matrix:
        """Return the graph from each row of `X` to its nearest training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns)
            The rows to join to the training rows.

        Returns
        -------
        CSR matrix of shape (queries, training rows)
            An entry for each neighbour, nearest first.

        Examples
        --------
        >>> from nearkin.neighbors import KNeighborsTransformer
        >>> KNeighborsTransformer(n_neighbors=1).fit([[0], [1], [5]]).transform([[4]]).toarray()
        array([[0., 3., 1.]])
        """
        return self.kneighbors_graph(X, self._edges_per_row(), self.mode)

    def fit_transform(self, X: Matrix, y: object = None) -> sparse.csr_matrix:
        """Fit, and return the graph of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The training rows.
        y : None
            Ignored. Pipelines pass it.

        Returns
        -------
        CSR matrix of shape (rows, rows)
            Each row is its own neighbour, and comes before any copies of it.

        Examples
        --------
        >>> from nearkin.neighbors import KNeighborsTransformer
        >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[7], [7], [7]]).indices.tolist()
        [0, 1, 1, 0, 2, 0]
        """
        return _nearest_graph_with_self(self.fit(X).search_, self._edges_per_row(), self.mode)

    def _edges_per_row(self) -> int:
        return self.n_neighbors + 1 if self.mode == "distance" else self.n_neighbors


@dataclass(eq=False, repr=False, kw_only=True)
class RadiusNeighborsTransformer(RadiusNeighborsMixin, _GraphTransformer):
    """Turn rows into a sparse graph of the training rows within a radius.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default "distance"
        Whether an edge holds its distance or 1.
    radius : float, default 1.0
        Rows at this distance or less are joined.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, device : optional
        As for `NearestNeighbors`.

    Examples
    --------
    >>> from nearkin.neighbors import RadiusNeighborsTransformer
    >>> RadiusNeighborsTransformer(radius=2).fit_transform([[0], [2], [5]]).toarray()
    array([[0., 2., 0.],
           [2., 0., 0.],
           [0., 0., 0.]])
    """

    mode: str = "distance"
    radius: float = 1.0

    def transform(self, X: Matrix) -> sparse.csr_matrix:
        """Return the graph from each row of `X` to the training rows within the radius.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns)
            The rows to join to the training rows.

        Returns
        -------
        CSR matrix of shape (queries, training rows)
            An entry for each neighbour, nearest first.

        Examples
        --------
        >>> from nearkin.neighbors import RadiusNeighborsTransformer
        >>> RadiusNeighborsTransformer(radius=2).fit([[0], [2], [5]]).transform([[4]]).toarray()
        array([[0., 2., 1.]])
        """
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)

    def fit_transform(self, X: Matrix, y: object = None) -> sparse.csr_matrix:
        """Fit, and return the graph of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The training rows.
        y : None
            Ignored. Pipelines pass it.

        Returns
        -------
        CSR matrix of shape (rows, rows)
            Each row is its own neighbour, and comes before any copies of it.

        Examples
        --------
        >>> from nearkin.neighbors import RadiusNeighborsTransformer
        >>> RadiusNeighborsTransformer().fit_transform([[7], [7], [9]]).indices.tolist()
        [0, 1, 1, 0, 2]
        """
        search = self.fit(X).search_
        search.refuse_signed(_WITH_SELF)
        found = search.within(search.index.stored_rows(), self.radius)
        return _graph_with_self_first(found, self.mode)


def kneighbors_graph(
    X: Matrix,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float | None = 2,
    metric_params: MetricParams = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    device: str = "cpu",
) -> sparse.csr_matrix:
    """Return the sparse graph that joins each row of `X` to its nearest.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (rows, columns), or a fitted estimator
        The rows. An estimator must have the metric that is given here.
    n_neighbors : int
        The edges from each row.
    mode : {"connectivity", "distance"}, default "connectivity"
        Whether an edge holds 1 or its distance.
    metric, p, metric_params : optional
        As for `NearestNeighbors`.
    include_self : bool or "auto", default False
        Whether a row is its own neighbour. It then comes before any copies of it. "auto" means
        True for a graph of connectivity, and False for one of distances.
    n_jobs, device : optional
        As for `NearestNeighbors`.

    Returns
    -------
    CSR matrix of shape (rows, rows)
        An entry for each neighbour, nearest first.

    Examples
    --------
    >>> from nearkin.neighbors import kneighbors_graph
    >>> kneighbors_graph([[0], [1], [5]], 1).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 1., 0.]])
    """
    model = _fitted(X, n_jobs, device, metric=metric, p=p, metric_params=metric_params)
    if _includes_self(include_self, mode):
        k = model.n_neighbors if n_neighbors is None else n_neighbors
        return _nearest_graph_with_self(model.search_, k, mode)
    return model.kneighbors_graph(None, n_neighbors, mode)


def radius_neighbors_graph(
    X: Matrix,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float | None = 2,
    metric_params: MetricParams = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    device: str = "cpu",
) -> sparse.csr_matrix:
    """Return the sparse graph that joins the rows of `X` that are within a radius of each other.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (rows, columns), or a fitted estimator
        The rows. An estimator must have the metric that is given here.
    radius : float
        Rows at this distance or less are joined.
    mode, metric, p, metric_params, include_self, n_jobs, device : optional
        As for `kneighbors_graph`.

    Returns
    -------
    CSR matrix of shape (rows, rows)
        An entry for each neighbour, lowest row first.

    Examples
    --------
    >>> from nearkin.neighbors import radius_neighbors_graph
    >>> radius_neighbors_graph([[0], [1], [5]], 2).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 0., 0.]])
    """
    model = _fitted(X, n_jobs, device, metric=metric, p=p, metric_params=metric_params)
    queries = model.search_.index.stored_rows() if _includes_self(include_self, mode) else None
    return model.radius_neighbors_graph(queries, radius, mode)


def _fitted(X: Matrix, n_jobs: int | None, device: str, **metric: Any) -> NearestNeighbors:
    for name, value in metric.items():
        if isinstance(X, NeighborsBase) and value != getattr(X, name):
            raise ValueError(f"Got {value} for {name}, but the estimator has {getattr(X, name)}.")
    model = NearestNeighbors(n_jobs=n_jobs, device=device, **metric).fit(X)
    model.__dict__.pop("feature_names_in_", None)  # its queries are its stored rows, without names
    return model


def _includes_self(include_self: bool | str, mode: str) -> bool:
    RULES["include_self"].check("include_self", include_self, "a neighbours graph")
    return mode == "connectivity" if include_self == "auto" else bool(include_self)


def _nearest_graph_with_self(search: FittedSearch, k: int | None, mode: str) -> sparse.csr_matrix:
    """Return the k-nearest graph of the training rows, with each row as its own neighbour."""
    search.refuse_signed(_WITH_SELF)
    check_mode(mode, search)
    stored = search.index.stored_rows()
    found = search.nearest(stored, k)
    own = np.arange(len(found.indices))
    # Ties go by row, so k earlier copies leave no place for the row itself. It takes the last.
    displaced = (found.distances[:, -1] == 0) & (found.indices != own[:, None]).all(axis=1)
    if search.precomputed:
        displaced &= _has_zero_on_diagonal(stored)
    if search.allowed is not None:
        displaced &= search.allowed
    found.indices[displaced, -1] = own[displaced]
    return _graph_with_self_first(found, mode)


def _has_zero_on_diagonal(distances: Matrix) -> Mask:
    """In a sparse graph, only a stored zero is a distance of 0."""
    if not is_sparse(distances):
        return distances.diagonal() == 0
    entries = distances.tocoo()
    zeros = entries.row[(entries.row == entries.col) & (entries.data == 0)]
    return np.isin(np.arange(distances.shape[0]), zeros)


def _graph_with_self_first(found: Neighbors, mode: str) -> sparse.csr_matrix:
    """Return the training rows' graph, with each row moved ahead of the neighbours that it ties.

    If rows 2, 5, 7 and 9 are copies, row 7's neighbours become 7, 2, 5, 9.
    """
    count = len(found.indices)
    graph = as_graph(found, count, mode)
    distances, rows = flatten(found.distances), graph.indices
    queries = np.arange(count).repeat(np.diff(graph.indptr))
    is_self = rows == queries
    to_self = np.full(count, np.nan)
    to_self[queries[is_self]] = distances[is_self]
    # Each query's run of ties, up to its own row, turns by one place: 2, 5, 7 becomes 7, 2, 5.
    run = np.flatnonzero((distances == to_self[queries]) & (rows <= queries))
    starts_run = np.diff(queries[run], prepend=-1) > 0
    rows[run] = np.where(starts_run, queries[run], rows[run - 1])
    return graph
