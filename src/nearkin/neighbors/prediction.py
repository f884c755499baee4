"""Classification and regression by the k nearest rows, or by all within a radius.

Each estimator joins two halves. One finds and weighs the neighbours: `_NearestPredictor` or
`_RadiusPredictor`. The other turns their sums into predictions: `_Classifier` or `_Regressor`.
`nearkin.voting` has the weights, and their sources.

The halves meet in a *tally*: a list of arrays, each with a row for each query. A classifier's has
the votes for each class, in one array for each output. A regressor's has the total weights, and
then the weighted sums of the targets. The tallies of disjoint sets of neighbours can be added.
"""

import inspect
import warnings
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from sklearn.utils import Tags, check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from nearkin import voting
from nearkin.arrays import Array, Floats, Matrix, is_sparse
from nearkin.neighbors.base import NeighborsBase, validate_rows
from nearkin.neighbors.queries import KNeighborsMixin, RadiusNeighborsMixin
from nearkin.parameters import as_row_weights, with_class_weights
from nearkin.scoring import Classifying, Regressing
from nearkin.voting import NeighborWeights, Weighting

Tally = list[Floats]
Fit = TypeVar("Fit", bound=Callable[..., Any])


class FittedTargets(NamedTuple):
    """What the training rows vote for, and how much."""

    values: Array  # rows, or rows x outputs: the numbers, or positions in `classes`
    classes: list[Array]  # those of each output; empty for regression
    sample_weights: Floats | None  # with any class weights multiplied in
    # Cross-validation tallies its held-out rows for all k at once, and passes each result in here.
    cached: tuple[Matrix, Tally] | None = None

    def tally(self, neighbors: NeighborWeights) -> Tally:
        neighbors = neighbors.scaled(self.sample_weights)
        outputs = self.values.reshape(len(self.values), -1).T
        if self.classes:
            pairs = zip(outputs, self.classes, strict=True)
            return [voting.tally(neighbors, labels, len(classes)) for labels, classes in pairs]
        sums = np.array([voting.weighted_sum(neighbors, output) for output in outputs])
        return [neighbors.totals()[:, None], sums.T]


def _hide_sample_weight(fit: Fit) -> Fit:
    """Report the signature as `fit(X, y, **fit_params)`. What `fit` accepts does not change.

    scikit-learn's bagging looks for `sample_weight` in the signature, and if it is there, passes a
    bootstrap sample as weights in place of repeated rows. The two differ here: a row that is drawn
    twice fills two of the k places, and a row of weight 2 fills one.
    """
    signature = inspect.signature(fit)
    shown = [each for name, each in signature.parameters.items() if name != "sample_weight"]
    rest = inspect.Parameter("fit_params", inspect.Parameter.VAR_KEYWORD)
    fit.__signature__ = signature.replace(parameters=[*shown, rest])  # type: ignore[attr-defined]
    return fit


class NeighborsPredictor(NeighborsBase):
    weights: Weighting
    # Metadata routing would otherwise learn of this parameter from the signature.
    __metadata_request__fit: ClassVar[dict[str, Any]] = {"sample_weight": None}

    @_hide_sample_weight
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Store a copy of the rows and their targets.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The training rows. With `metric="precomputed"`, their distances to each other.
        y : array-like of shape (rows,) or (rows, outputs)
            Their classes or numbers.
        **fit_params
            Only `sample_weight`, an array-like of shape (rows,), which may also be given by
            position. It multiplies each row's vote. A row of weight 0 is never a neighbour.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from nearkin.neighbors import KNeighborsRegressor
        >>> model = KNeighborsRegressor(2).fit([[0], [1]], [0, 8], sample_weight=[1, 3])
        >>> model.predict([[0.5]])
        array([6.])
        """
        self._check_parameters()
        rows, y = validate_rows(self, X, y, multi_output=True)
        if is_sparse(y):
            raise TypeError("y is sparse. Make it dense, with y.toarray().")
        self.targets_ = self._fit_targets(y, as_row_weights(sample_weight, len(y)))
        weights = self.targets_.sample_weights
        self._fit_search(rows, None if weights is None or weights.all() else weights > 0)
        self._check_weights()
        return self

    def _check_weights(self) -> None:
        if voting.needs_unsigned_distances(self.weights):
            self.search_.refuse_signed(f"weights={self.weights!r}")

    def _tally(self, X: Matrix | None) -> Tally:
        if hasattr(self, "targets_") and self.targets_.cached is not None:
            cached_queries, cached_tally = self.targets_.cached
            if X is cached_queries:
                return cached_tally
        blocks = self._weigh_neighbors(self._validate_queries(X))
        self._check_weights()  # they may have been set since `fit`
        tallies = [self.targets_.tally(neighbors) for neighbors in blocks]
        if len(tallies) == 1:
            return tallies[0]
        return [np.concatenate(parts) for parts in zip(*tallies, strict=True)]

    def _fit_targets(self, y: Array, sample_weights: Floats | None) -> FittedTargets:
        raise NotImplementedError

    def _weigh_neighbors(self, queries: Matrix | None) -> Iterator[NeighborWeights]:
        """Search a block of queries at a time, so that all neighbours are never held at once."""
        raise NotImplementedError


class _NearestPredictor(KNeighborsMixin, NeighborsPredictor):
    def _weigh_neighbors(self, queries: Matrix | None) -> Iterator[NeighborWeights]:
        extra = 1 if voting.is_kernel(self.weights) else 0
        for found in self.search_.nearest_by_blocks(queries, self.n_neighbors, extra):
            yield voting.weigh_nearest(*found, self.n_neighbors, self.weights)

    def _tally(self, X: Matrix | None) -> Tally:
        tally = super()._tally(X)
        if self.weights != "uniform":
            voting.check_all_voted(tally[0])
        return tally


class _RadiusPredictor(RadiusNeighborsMixin, NeighborsPredictor):
    def _weigh_neighbors(self, queries: Matrix | None) -> Iterator[NeighborWeights]:
        for found in self.search_.within_by_blocks(queries, self.radius):
            yield voting.weigh_neighbors(*found, self.weights, self.radius)


class _Classifier(Classifying, NeighborsPredictor):
    class_weight: Any

    def predict(self, X: Matrix | None) -> Array:
        """Return the class with the most votes; of equals, the first in `classes_`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns), or None
            None predicts each training row from the others.

        Returns
        -------
        ndarray of shape (queries,) or (queries, outputs)
            A class for each query.

        Examples
        --------
        >>> from nearkin.neighbors import KNeighborsClassifier
        >>> KNeighborsClassifier(1).fit([[0], [9]], ["low", "high"]).predict([[2], [8]]).tolist()
        ['low', 'high']
        """
        outputs = self._winners(self._tally(X))
        return self._to_origin(X, np.stack(outputs, axis=1) if self.outputs_2d_ else outputs[0])

    def predict_proba(self, X: Matrix | None) -> Floats | list[Floats]:
        """Return each class's share of the vote, as an estimate of its probability.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns), or None
            None predicts each training row from the others.

        Returns
        -------
        ndarray of shape (queries, classes), or a list with one for each output
            The columns are in the order of `classes_`.

        Examples
        --------
        >>> from nearkin.neighbors import KNeighborsClassifier
        >>> KNeighborsClassifier(4).fit([[0], [1], [2], [3]], [7, 7, 7, 8]).predict_proba([[1]])
        array([[0.75, 0.25]])
        """
        outputs = [voting.shares(votes) for votes in self._tally(X)]
        return self._to_origin(X, outputs if self.outputs_2d_ else outputs[0])

    def _winners(self, tally: Tally) -> list[Array]:
        pairs = zip(self.targets_.classes, tally, strict=True)
        return [classes[votes.argmax(axis=1)] for classes, votes in pairs]

    def _fit_targets(self, y: Array, sample_weights: Floats | None) -> FittedTargets:
        self.outputs_2d_ = y.ndim == 2 and y.shape[1] > 1
        y = y if self.outputs_2d_ else column_or_1d(y, warn=True)
        check_classification_targets(y)
        outputs = [np.unique(output, return_inverse=True) for output in y.reshape(len(y), -1).T]
        classes, labels = map(list, zip(*outputs, strict=True))
        self.classes_ = classes if self.outputs_2d_ else classes[0]
        weights = with_class_weights(sample_weights, self.class_weight, y)
        return FittedTargets(np.array(labels).T, classes, weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class _Regressor(Regressing, NeighborsPredictor):
    def predict(self, X: Matrix | None) -> Array:
        """Return the weighted mean of the neighbours' targets.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns), or None
            None predicts each training row from the others.

        Returns
        -------
        ndarray of shape (queries,) or (queries, outputs)
            Float32 if the targets were, and otherwise float64.

        Examples
        --------
        >>> from nearkin.neighbors import KNeighborsRegressor
        >>> KNeighborsRegressor(2).fit([[0], [1], [2]], [10, 20, 60]).predict(None)
        array([40., 35., 15.])
        """
        totals, sums = self._tally(X)
        if not totals.all():
            warnings.warn(
                "One or more samples have no neighbors within specified radius; predicting NaN.",
                stacklevel=2,
            )
        y = self.targets_.values
        means = voting.mean(sums, totals).reshape(-1, *y.shape[1:])
        return self._to_origin(X, means.astype(y.dtype, copy=False))

    def _fit_targets(self, y: Array, sample_weights: Floats | None) -> FittedTargets:
        floats = [np.float64, np.float32]
        y = check_array(y, dtype=floats, ensure_2d=False, copy=True, input_name="y")
        return FittedTargets(y, [], sample_weights)


@dataclass(eq=False, repr=False)
class KNeighborsClassifier(_NearestPredictor, _Classifier):
    """Predict the class that the k nearest training rows vote for.

    Parameters
    ----------
    n_neighbors : int, default 5
        How many rows vote.
    weights : str or callable, default "uniform"
        How much each neighbour counts: "uniform"; "distance", for 1 / distance; the kernels
        "triangular", "epanechnikov" and "gaussian", which fade towards the first row that does
        not vote; or a function of the array of distances.
    algorithm, leaf_size, p, metric, metric_params, n_jobs : optional
        As for `NearestNeighbors`.
    class_weight : dict, list of dicts or "balanced", optional
        Multiplies the votes of each class. "balanced" gives every class the same total.
    device : str, default "cpu"
        As for `NearestNeighbors`.

    Attributes
    ----------
    classes_ : ndarray, or a list with one for each output
        The classes, sorted.
    outputs_2d_ : bool
        Whether `y` had several outputs.

    Examples
    --------
    >>> from nearkin.neighbors import KNeighborsClassifier
    >>> KNeighborsClassifier(3).fit([[0], [1], [2], [9]], [7, 7, 8, 8]).predict([[1.5]])
    array([7])
    """

    n_neighbors: int = 5
    _: KW_ONLY
    weights: Weighting = "uniform"
    class_weight: Any = None


@dataclass(eq=False, repr=False)
class RadiusNeighborsClassifier(_RadiusPredictor, _Classifier):
    """Predict the class that the training rows within a radius vote for.

    Parameters
    ----------
    radius : float, default 1.0
        Rows at this distance or less vote. It is also the bandwidth of kernel weights.
    weights : str or callable, default "uniform"
        As for `KNeighborsClassifier`.
    algorithm, leaf_size, p, metric : optional
        As for `NearestNeighbors`.
    outlier_label : a label, one for each output, or "most_frequent", optional
        What to predict for a row with no neighbour. By default that is an error.
    metric_params, n_jobs, class_weight, device : optional
        As for `KNeighborsClassifier`.

    Attributes
    ----------
    classes_, outputs_2d_
        As for `KNeighborsClassifier`.
    outlier_label_ : list or None
        The label for a row with no neighbour, in each output.

    Examples
    --------
    >>> from nearkin.neighbors import RadiusNeighborsClassifier
    >>> model = RadiusNeighborsClassifier(2, outlier_label="most_frequent")
    >>> model.fit([[0], [1], [9]], [7, 7, 8]).predict([[8], [50]])
    array([8, 7])
    """

    radius: float = 1.0
    _: KW_ONLY
    weights: Weighting = "uniform"
    outlier_label: Any = None
    class_weight: Any = None

    def _fit_targets(self, y: Array, sample_weights: Floats | None) -> FittedTargets:
        targets = super()._fit_targets(y, sample_weights)
        self.outlier_label_ = None if self.outlier_label is None else self._outlier_labels(targets)
        return targets

    def _outlier_labels(self, targets: FittedTargets) -> list[Any]:
        given = self.outlier_label
        if isinstance(given, str) and given == "most_frequent":
            return [
                classes[np.bincount(labels, targets.sample_weights).argmax()]
                for classes, labels in zip(targets.classes, targets.values.T, strict=True)
            ]
        outputs = len(targets.classes)
        labels = [given] * outputs if np.isscalar(given) else list(given)
        if len(labels) != outputs:
            raise ValueError(f"outlier_label has {len(labels)} labels, for {outputs} outputs.")
        for classes, label in zip(targets.classes, labels, strict=True):
            if not np.isscalar(label) or np.append(classes, label).dtype.kind != classes.dtype.kind:
                raise TypeError(f"outlier_label {label!r} is not one label like {classes}.")
        return labels

    def _tally(self, X: Matrix | None) -> Tally:
        """Give the outlier label one vote from each query that has no neighbour."""
        tally = super()._tally(X)
        outliers = np.flatnonzero(~tally[0].any(axis=1))
        if len(outliers) == 0:
            return tally
        if self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for test samples {outliers}. Use a larger radius, or give "
                "them a class with outlier_label."
            )
        outputs = zip(tally, self.targets_.classes, self.outlier_label_, strict=True)
        for votes, classes, label in outputs:
            votes[outliers] = classes == label
            if label not in classes:
                warnings.warn(
                    f"Outlier label {label} is not in training classes, so outliers get a "
                    "probability of 0 for every class.",
                    stacklevel=3,
                )
        return tally

    def _winners(self, tally: Tally) -> list[Array]:
        """An outlier label that is not a class has no vote in the tally, so it is put in here."""
        winners = super()._winners(tally)
        for output, label in enumerate(self.outlier_label_ or ()):
            winners[output] = np.where(tally[output].any(axis=1), winners[output], label)
        return winners


@dataclass(eq=False, repr=False)
class KNeighborsRegressor(_NearestPredictor, _Regressor):
    """Predict the mean target of the k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default 5
        How many rows are averaged.
    weights : str or callable, default "uniform"
        As for `KNeighborsClassifier`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, device : optional
        As for `NearestNeighbors`.

    Examples
    --------
    >>> from nearkin.neighbors import KNeighborsRegressor
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4]])
    array([15.])
    """

    n_neighbors: int = 5
    _: KW_ONLY
    weights: Weighting = "uniform"


@dataclass(eq=False, repr=False)
class RadiusNeighborsRegressor(_RadiusPredictor, _Regressor):
    """Predict the mean target of the training rows within a radius, or NaN if there are none.

    Parameters
    ----------
    radius : float, default 1.0
        Rows at this distance or less are averaged. It is also the bandwidth of kernel weights.
    weights : str or callable, default "uniform"
        As for `KNeighborsClassifier`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, device : optional
        As for `NearestNeighbors`.

    Examples
    --------
    >>> from nearkin.neighbors import RadiusNeighborsRegressor
    >>> RadiusNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0], [8]])
    array([15., 90.])
    """

    radius: float = 1.0
    _: KW_ONLY
    weights: Weighting = "uniform"
