"""`KDTree` and `BallTree`: scikit-learn's two classes for bare searches."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nearkin.arrays import on_host
from nearkin.neighbors.searches import make_search, within_by_blocks
from nearkin.parameters import COUNT
from nearkin.search import METRIC_NAMES, check_rows


class Tree:
    """Exact search over the rows of `X`, by whichever engine should be fastest on them.

    Parameters
    ----------
    X : array-like of shape (rows, columns)
    leaf_size : int, default 40
        Has no effect: leaves are sized to the processor's registers.
    metric : str, callable or DistanceMetric, default "minkowski"
    sample_weight : array-like, optional
        Has no effect on queries, as in scikit-learn.
    device : str, default "cpu"
        "cuda" searches on a GPU, with the same answers.
    **kwargs
        The metric's parameters, such as `p`.
    """

    valid_metrics: ClassVar[list[str]] = [name for name in METRIC_NAMES if name != "nan_euclidean"]
    _obeys_triangles: ClassVar[bool] = False

    def __init__(
        self,
        X: ArrayLike,
        leaf_size: int = 40,
        metric: Any = "minkowski",
        sample_weight: ArrayLike | None = None,
        device: str = "cpu",
        **kwargs: Any,
    ) -> None:
        COUNT.check("leaf_size", leaf_size, type(self).__name__)
        trusted = self._obeys_triangles and (callable(metric) or metric == "pyfunc")
        algorithm = "ball_tree" if trusted else "auto"
        self._search = make_search(
            check_rows(on_host(X), "X", 1), metric, kwargs, algorithm, None, device
        )
        self.sample_weight = sample_weight

    @property
    def data(self) -> Any:
        """A float64 copy of the rows."""
        return self._search.stored_rows().astype(np.float64, copy=False)

    def query(
        self,
        X: ArrayLike,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> Any:
        """Return (distances, indices) of the `k` nearest rows, or only the indices.

        Results are always sorted, and the last three parameters have no effect.
        """
        found = self._search.query(check_rows(on_host(X), "X", 1), k)
        return tuple(found) if return_distance else found.indices

    def query_radius(
        self,
        X: ArrayLike,
        r: ArrayLike,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> Any:
        """Return the indices within `r`, nearest first; or (indices, distances); or counts."""
        if count_only and return_distance:
            raise ValueError("count_only and return_distance cannot both be true.")
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        queries = check_rows(on_host(X), "X", 1)
        radii = np.ravel(r)[0] if np.size(r) == 1 else r
        if count_only:
            blocks = within_by_blocks(self._search, queries, radii)
            return np.array([len(rows) for found in blocks for rows in found.indices], np.intp)
        distances, indices = self._search.query_radius(queries, radii)
        return (indices, distances) if return_distance else indices


class KDTree(Tree):
    __doc__ = Tree.__doc__


class BallTree(Tree):
    __doc__ = Tree.__doc__
    _obeys_triangles = True
