"""`KDTree` and `BallTree`: scikit-learn's two classes for a search without an estimator.

Only their interface is here. Each takes whichever of `nearkin.Index`'s engines should be fastest.
"""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nearkin.arrays import Floats, on_host
from nearkin.neighbors.base import FittedSearch, HasSearch, MetricLike, make_index
from nearkin.parameters import COUNT
from nearkin.search import METRIC_NAMES, check_rows


class _TreeBase(HasSearch):
    valid_metrics: ClassVar[list[str]] = [
        name for name in METRIC_NAMES if name not in ("nan_euclidean", "inner_product")
    ]
    _algorithm_for_functions: ClassVar[str] = "auto"

    def __init__(
        self,
        X: ArrayLike,
        leaf_size: int = 40,
        metric: MetricLike = "minkowski",
        sample_weight: ArrayLike | None = None,
        device: str = "cpu",
        **kwargs: Any,
    ) -> None:
        COUNT.check("leaf_size", leaf_size, type(self).__name__)
        is_function = callable(metric) or metric == "pyfunc"
        algorithm = self._algorithm_for_functions if is_function else "auto"
        rows = check_rows(on_host(X), "X", 1)
        self.search_ = FittedSearch(make_index(rows, metric, kwargs, algorithm, None, device))
        self.search_.refuse_signed(type(self).__name__)
        self.sample_weight = sample_weight

    @property
    def data(self) -> Floats:
        """A float64 copy of the rows."""
        return self.search_.index.stored_rows().astype(np.float64, copy=False)

    def query(
        self,
        X: ArrayLike,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> Any:
        """Find the `k` nearest stored rows to each row of `X`, nearest first.

        Parameters
        ----------
        X : array-like of shape (queries, columns)
            The queries.
        k : int, default 1
            How many to find.
        return_distance : bool, default True
            False returns only the indices.
        dualtree, breadth_first, sort_results : bool, optional
            These have no effect. Results are always sorted.

        Returns
        -------
        distances : ndarray of shape (queries, k)
            The distance to each neighbour.
        indices : ndarray of shape (queries, k)
            Each neighbour's position among the stored rows.

        Examples
        --------
        >>> from nearkin.neighbors import KDTree
        >>> KDTree([[0], [1], [5]]).query([[4]], k=2)
        (array([[1., 3.]]), array([[2, 1]]))
        """
        found = self.search_.index.query(check_rows(on_host(X), "X", 1), k)
        return tuple(found) if return_distance else found.indices

    def query_radius(
        self,
        X: ArrayLike,
        r: ArrayLike,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> Any:
        """Find the stored rows at distance `r` or less from each row of `X`, nearest first.

        Parameters
        ----------
        X : array-like of shape (queries, columns)
            The queries.
        r : float, or array-like of shape (queries,)
            The radius.
        return_distance : bool, default False
            True returns the distances too, after the indices.
        count_only : bool, default False
            True returns only how many rows each query found.
        sort_results : bool, default False
            Results are always sorted. As in scikit-learn, True needs `return_distance`.

        Returns
        -------
        indices : object ndarray of shape (queries,)
            For each query, an array of its neighbours' positions among the stored rows.
        distances : object ndarray of shape (queries,)
            For each query, an array of their distances, if those were asked for.

        Examples
        --------
        >>> from nearkin.neighbors import KDTree
        >>> tree = KDTree([[0], [1], [5]])
        >>> tree.query_radius([[4]], r=3)[0]
        array([2, 1])
        >>> tree.query_radius([[4], [9]], r=3, count_only=True)
        array([2, 0])
        """
        if count_only and return_distance:
            raise ValueError("count_only and return_distance cannot both be true.")
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        queries = check_rows(on_host(X), "X", 1)
        radii = np.ravel(r)[0] if np.size(r) == 1 else r
        if count_only:
            blocks = self.search_.within_by_blocks(queries, radii)
            return np.array([len(rows) for found in blocks for rows in found.indices], np.intp)
        distances, indices = self.search_.within(queries, radii)
        return (indices, distances) if return_distance else indices


class KDTree(_TreeBase):
    """Exact search over the rows of `X`, by whichever engine should be fastest on them.

    Parameters
    ----------
    X : array-like of shape (rows, columns)
        The rows to store. They are copied.
    leaf_size : int, default 40
        Has no effect: leaves are sized to the processor's registers.
    metric : str, callable or DistanceMetric, default "minkowski"
        One of `valid_metrics`, or a function of two rows.
    sample_weight : array-like, optional
        Has no effect on queries, as in scikit-learn.
    device : str, default "cpu"
        Where to search. "cuda" uses a GPU, with the same answers.
    **kwargs
        The metric's parameters, such as `p`.

    Examples
    --------
    >>> from nearkin.neighbors import KDTree
    >>> KDTree([[0, 0], [3, 4]], metric="manhattan").query([[3, 3]], k=2)
    (array([[1., 6.]]), array([[1, 0]]))
    """


class BallTree(_TreeBase):
    """A `KDTree` that also trusts a function, as the metric, to obey the triangle inequality.

    Parameters
    ----------
    X : array-like of shape (rows, columns)
        The rows to store. They are copied.
    leaf_size, metric, sample_weight, device : optional
        As for `KDTree`.
    **kwargs
        The metric's parameters, such as `p`.

    Examples
    --------
    >>> from nearkin.neighbors import BallTree
    >>> BallTree([[0, 0], [3, 4]], metric="chebyshev").query([[3, 3]], k=2)
    (array([[1., 3.]]), array([[1, 0]]))
    """

    _algorithm_for_functions = "ball_tree"
