"""Neighbours without a target: `NearestNeighbors`, the graph transformers and their functions."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from nearkin.neighbors.finding import FindsNearest, FindsWithin
from nearkin.neighbors.fitting import Searching
from nearkin.parameters import RULES, store_parameters


class _Unsupervised(Searching):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Index a copy of the rows of `X`. `y` is ignored."""
        self._fit(X)
        return self


class NearestNeighbors(FindsNearest, FindsWithin, _Unsupervised):
    """Find the nearest training rows, by count or by radius.

    Parameters
    ----------
    n_neighbors : int, default 5
    radius : float, default 1.0
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default "auto"
        Changes only the time taken. With a function as the metric, "ball_tree" promises that it
        obeys the triangle inequality.
    leaf_size : int, default 30
        Has no effect: leaves are sized to the processor's registers.
    metric : str, callable or DistanceMetric, default "minkowski"
        Any that `Index` takes, or "precomputed".
    p : float, default 2
        The power of "minkowski".
    metric_params : dict, optional
    n_jobs : int, optional
        Threads to use. The default is every core that the process is allowed.
    device : str, default "cpu"
        "cuda" searches on a GPU, with the same answers.

    Attributes
    ----------
    effective_metric_, effective_metric_params_
        The metric in use: "minkowski" with p=2 is "euclidean", for one.
    n_samples_fit_, n_features_in_, feature_names_in_
        The training table's size, and its column names if it had any.

    Examples
    --------
    >>> NearestNeighbors(n_neighbors=2).fit([[0], [1], [5]]).kneighbors([[4]])
    (array([[1., 3.]]), array([[2, 1]]))
    """

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())


class _GraphTransformer(TransformerMixin, _Unsupervised):
    mode: str

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Name a column for each training row."""
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # checks the input names
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{row}" for row in range(self.n_samples_fit_)], object)


class KNeighborsTransformer(FindsNearest, _GraphTransformer):
    """Turn rows into a sparse graph of their nearest training rows.

    `mode` is "distance" or "connectivity". The other parameters are those of `NearestNeighbors`.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())

    def transform(self, X: Any) -> Any:
        """Return the graph. One of distances has a neighbour more, to allow for the row itself."""
        return self.kneighbors_graph(X, self._entries_per_row(), self.mode)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the training rows' graph, with each row first among its copies."""
        return self.fit(X)._nearest_graph_with_self(self._entries_per_row(), self.mode)

    def _entries_per_row(self) -> int:
        return self.n_neighbors + (self.mode == "distance")


class RadiusNeighborsTransformer(FindsWithin, _GraphTransformer):
    """Turn rows into a sparse graph of the training rows within a radius.

    `mode` is "distance" or "connectivity". The other parameters are those of `NearestNeighbors`.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())

    def transform(self, X: Any) -> Any:
        """Return the graph, with each row's entries nearest first."""
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the training rows' graph, with each row first among its copies."""
        return self.fit(X)._sorted_radius_graph_with_self(self.mode)


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    device: str = "cpu",
) -> Any:
    """Return the sparse graph that joins each row of `X` to its nearest.

    `X` may be a fitted estimator. `include_self="auto"` counts a row as its own neighbour in a
    graph of connectivity, but not in one of distances. It then comes first among its copies.
    """
    model = _fitted(X, n_jobs, device, metric=metric, p=p, metric_params=metric_params)
    if _includes_self(include_self, mode):
        return model._nearest_graph_with_self(n_neighbors, mode)
    return model.kneighbors_graph(None, n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    device: str = "cpu",
) -> Any:
    """Return the sparse graph that joins rows within `radius`. See `kneighbors_graph`."""
    model = _fitted(X, n_jobs, device, metric=metric, p=p, metric_params=metric_params)
    queries = model._search.stored_rows() if _includes_self(include_self, mode) else None
    return model.radius_neighbors_graph(queries, radius, mode)


def _fitted(X: Any, n_jobs: int | None, device: str, **metric: Any) -> NearestNeighbors:
    for name, value in metric.items() if isinstance(X, Searching) else ():
        if value != getattr(X, name):
            raise ValueError(f"Got {value} for {name}, but the estimator has {getattr(X, name)}.")
    model = NearestNeighbors(n_jobs=n_jobs, device=device, **metric).fit(X)
    model.__dict__.pop("feature_names_in_", None)  # it is only asked about its own rows
    return model


def _includes_self(include_self: bool | str, mode: str) -> bool:
    RULES["include_self"].check("include_self", include_self, "a neighbours graph")
    return mode == "connectivity" if include_self == "auto" else bool(include_self)
