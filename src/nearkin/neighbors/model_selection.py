"""Choose k and the weighting by cross-validation, from one search for each fold.

The k nearest rows are the first k of any longer list. So each fold's held-out rows are searched
once, for the largest k, and every candidate is scored from that result.
"""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import LeaveOneOut, check_cv
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from nearkin import voting
from nearkin.arrays import Array, Floats, Longs, Matrix, on_host
from nearkin.neighbors.base import SearchParameters, validate_rows
from nearkin.neighbors.prediction import KNeighborsClassifier, KNeighborsRegressor, Tally
from nearkin.neighbors.queries import nearest_outside
from nearkin.parameters import COUNT, RULES, ParameterError, Rule, as_row_weights
from nearkin.scoring import Classifying, Regressing
from nearkin.search import Neighbors
from nearkin.voting import NeighborWeights, Weighting

Model = KNeighborsClassifier | KNeighborsRegressor

# Time and memory grow with the largest k, while a step of one changes the vote less and less.
_DEFAULT_LARGEST_K = 50
_OWN_PARAMETERS = ("n_neighbors", "weights", "cv", "scoring")


class _CVFold(NamedTuple):
    """A fold's model, its held-out rows, and their neighbours for the largest k."""

    model: Model
    test: Longs | slice  # the positions of the held-out rows
    queries: Matrix
    found: Neighbors

    def candidates(self, ks: list[int], weighting: Weighting) -> Iterator[Model]:
        """Yield the model with each k. It can predict `queries` without searching again."""
        for k, tally in zip(ks, self._tallies(ks, weighting), strict=True):
            model = copy.copy(self.model)
            model.n_neighbors = k
            model.weights = weighting
            model.targets_ = model.targets_._replace(cached=(self.queries, tally))
            yield model

    def _tallies(self, ks: list[int], weighting: Weighting) -> Iterator[Tally]:
        tally = self.model.targets_.tally
        if weighting not in ("uniform", "distance", None):
            yield from (tally(voting.weigh_nearest(*self.found, k, weighting)) for k in ks)
            return
        # These weights do not depend on k, so each rank's votes are added to those before it.
        neighbors = voting.weigh_nearest(*self.found, ks[-1], weighting)
        queries = np.arange(neighbors.query_count)
        rows = np.ascontiguousarray(neighbors.rows.reshape(len(queries), -1).T)
        weights = np.ascontiguousarray(neighbors.weights.reshape(len(queries), -1).T)
        total: Tally = []
        for rank in range(ks[-1]):
            more = tally(NeighborWeights(len(queries), queries, rows[rank], weights[rank]))
            total = list(map(np.add, total, more)) if total else more
            if rank + 1 in ks:
                yield total


@dataclass(eq=False, repr=False)
class _KNeighborsCV(SearchParameters):
    _estimator_class: ClassVar[type[Model]]
    n_neighbors: Iterable[int] | None = None
    _: KW_ONLY
    weights: Weighting | Iterable[Weighting] = ("uniform", "distance")
    cv: Any = None
    scoring: Any = None

    def fit(self, X: Matrix, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every candidate, and keep a model of all the rows with the best.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The training rows.
        y : array-like of shape (rows,) or (rows, outputs)
            Their classes or numbers.
        sample_weight : array-like of shape (rows,), optional
            Multiplies each row's vote, and its part in the scores.
        groups : array-like of shape (rows,), optional
            Pass these when several rows come from one customer or patient. They go to the
            splitter. With leave-one-out, each row's whole group is left out with it.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from nearkin.neighbors import KNeighborsRegressorCV
        >>> X, y = [[0], [0], [1], [1], [2], [2]], [0, 0, 1, 1, 2, 2]
        >>> KNeighborsRegressorCV([1, 2]).fit(X, y).best_score_
        1.0
        >>> KNeighborsRegressorCV([1, 2]).fit(X, y, groups=list("aabbcc")).best_score_
        -0.5
        """
        X, y, sample_weight, groups = map(on_host, (X, y, sample_weight, groups))  # for splitters
        model = self._new_model().fit(X, y, sample_weight)
        rows, y = validate_rows(model, X, y, multi_output=True)
        weights = as_row_weights(sample_weight, len(y))
        weightings = self._candidates("weights", RULES["weights"])
        for weighting in filter(voting.needs_unsigned_distances, weightings):
            model.search_.refuse_signed(f"weights={weighting!r}")
        if self.cv is None or isinstance(self.cv, LeaveOneOut):
            ks, folds = self._leave_one_out(model, rows, groups)
        else:
            ks, folds = self._split(rows, y, weights, groups)
        if self.scoring is None:  # class weights count too, or the choice of k would undo them
            weights = model.targets_.sample_weights
        scores = []
        for fold in folds:
            score = self._scorer(fold, y, weights)
            scores.append([list(map(score, fold.candidates(ks, each))) for each in weightings])
        self._record(np.array(scores, np.float64).swapaxes(1, 2), ks, weightings)
        self.best_estimator_ = model.set_params(**self.best_params_)
        for name in ("classes_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))
        return self

    def predict(self, X: Matrix | None) -> Array:
        """Predict with the best k and weighting.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns), or None
            None predicts each training row from the others.

        Returns
        -------
        ndarray of shape (queries,) or (queries, outputs)
            The predictions of `best_estimator_`.

        Examples
        --------
        >>> from nearkin.neighbors import KNeighborsClassifierCV
        >>> KNeighborsClassifierCV().fit([[0], [1], [8], [9]], [3, 3, 4, 4]).predict([[7]])
        array([4])
        """
        return self._best().predict(X)

    def kneighbors(
        self, X: Matrix | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find each row's nearest training rows, as `NearestNeighbors` does.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns), optional
            By default, each training row in turn, with that row itself left out.
        n_neighbors : int, optional
            How many to find. By default, the best k.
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
        >>> from nearkin.neighbors import KNeighborsClassifierCV
        >>> KNeighborsClassifierCV().fit([[0], [1], [8], [9]], [3, 3, 4, 4]).kneighbors([[7]])
        (array([[1.]]), array([[2]]))
        """
        return self._best().kneighbors(X, n_neighbors, return_distance)

    def _best(self) -> Model:
        check_is_fitted(self)
        return self.best_estimator_

    def _new_model(self) -> Model:
        params = self.get_params(deep=False)
        shared = {name: value for name, value in params.items() if name not in _OWN_PARAMETERS}
        return self._estimator_class(**shared)

    def _candidates(self, name: str, rule: Rule) -> list[Any]:
        """Return the distinct values that a parameter lists, or its one value."""
        given = getattr(self, name)
        values = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
        if not values:
            raise ParameterError(f"{name} must list at least one candidate.")
        for value in values:
            rule.check(name, value, type(self).__name__)
        return list(dict.fromkeys(values))

    def _candidate_ks(self, available: int) -> list[int]:
        """Return the values of k in rising order, given the training rows of the smallest fold."""
        if self.n_neighbors is None:
            ks = list(range(1, max(1, min(_DEFAULT_LARGEST_K, available)) + 1))
        else:
            ks = sorted(map(int, self._candidates("n_neighbors", COUNT)))
        if ks[-1] > available:
            raise ValueError(
                f"n_neighbors goes up to {ks[-1]}, but with one sample or more held out, a fold "
                f"has only {available} to learn from."
            )
        return ks

    def _leave_one_out(
        self, model: Model, rows: Matrix, groups: Any
    ) -> tuple[list[int], Iterable[_CVFold]]:
        """Return the values of k, and one fold in which each row is predicted from the others."""
        search = model.search_
        if groups is None:
            ks = self._candidate_ks(search.available(own_row_left_out=True))
            found = search.nearest(None, ks[-1], extra=1)  # one more, for a kernel's bandwidth
        else:
            groups = _number_groups(groups, rows.shape[0])
            available = search.available() - int(np.bincount(groups, search.allowed).max())
            ks = self._candidate_ks(available)
            width = min(ks[-1] + 1, available)
            found = nearest_outside(search.index, rows, groups, groups, width, search.allowed)
            if found.indices[:, : ks[-1]].min() < 0:
                raise ValueError("The precomputed graph lists too few rows from other groups.")
        return ks, [_CVFold(model, slice(None), rows, found)]

    def _split(
        self, rows: Matrix, y: Array, weights: Floats | None, groups: Any
    ) -> tuple[list[int], Iterable[_CVFold]]:
        """Return the values of k, and the splitter's folds, which are fitted one at a time."""
        splitter = check_cv(self.cv, y, classifier=is_classifier(self))
        splits = list(splitter.split(rows, y, groups))
        counted = np.ones(len(y)) if weights is None else weights
        ks = self._candidate_ks(min(int(np.count_nonzero(counted[train])) for train, _ in splits))

        def search(train: Longs, test: Longs) -> _CVFold:
            X = rows[:, train] if get_tags(self).input_tags.pairwise else rows
            model = self._new_model()
            model.fit(X[train], y[train], None if weights is None else weights[train])
            queries = X[test]
            found = model.search_.nearest(queries, ks[-1], extra=1)
            return _CVFold(model, test, queries, found)

        return ks, (search(*split) for split in splits)

    def _scorer(self, fold: _CVFold, y: Array, weights: Floats | None) -> Callable[[Model], float]:
        """Return what scores a candidate on a fold, given all the rows' targets and weights."""
        y = y[fold.test]
        weights = None if weights is None else weights[fold.test]
        if is_classifier(self) and self.scoring in (None, "accuracy") and y.ndim == 1:
            # The label checks in `accuracy_score` would take longer than everything else here.
            return lambda model: np.average(model.predict(fold.queries) == y, weights=weights)
        scorer = check_scoring(fold.model, self.scoring)
        accepted = inspect.signature(scorer).parameters
        if weights is not None and ("sample_weight" in accepted or "kwargs" in accepted):
            return lambda model: scorer(model, fold.queries, y, sample_weight=weights)
        return lambda model: scorer(model, fold.queries, y)

    def _record(self, scores: Floats, ks: list[int], weightings: list[Weighting]) -> None:
        """Set the fitted attributes, from scores that come as folds x ks x weightings."""
        import pandas as pd

        params = [{"n_neighbors": k, "weights": each} for k in ks for each in weightings]
        by_fold = scores.reshape(len(scores), -1)
        means = by_fold.mean(axis=0)
        if np.isnan(means).all():
            raise ValueError("Every score is NaN. Use larger folds, or another scoring.")
        ranks = pd.Series(-means).rank(method="min", na_option="bottom").to_numpy(np.int32)
        self.cv_results_ = {
            "params": params,
            **{f"param_{name}": np.array([each[name] for each in params]) for name in params[0]},
            **{f"split{fold}_test_score": each for fold, each in enumerate(by_fold)},
            "mean_test_score": means,
            "std_test_score": by_fold.std(axis=0),
            "rank_test_score": ranks,
        }
        self.curve_ = pd.DataFrame(scores.mean(axis=0), pd.Index(ks, name="k"), weightings)
        self.best_score_ = float(np.nanmax(means))
        self.best_params_ = params[ranks.argmin()]
        self.n_neighbors_, self.weights_ = self.best_params_.values()

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self._new_model())


def _number_groups(groups: Any, rows: int) -> Longs:
    """Check that each row has a group label, and number the groups from 0."""
    import pandas as pd

    labels = np.asarray(groups)
    if labels.shape != (rows,):
        raise ValueError(f"groups has shape {labels.shape}, but there are {rows} rows.")
    numbers = pd.factorize(labels)[0].astype(np.int64)
    if numbers.min() < 0:
        raise ValueError(f"groups is missing at row {numbers.argmin()}.")
    if numbers.max() == 0:
        raise ValueError("All rows are in one group, so none is left to check them against.")
    return numbers


@dataclass(eq=False, repr=False, kw_only=True)
class KNeighborsClassifierCV(Classifying, _KNeighborsCV):
    """A `KNeighborsClassifier` that chooses its own k and weighting.

    Parameters
    ----------
    n_neighbors : iterable of int, optional
        The candidates for k. By default 1 to 50, or as many as the smallest fold allows.
    weights : a weighting or several, default ("uniform", "distance")
        The candidates, each as `KNeighborsClassifier` takes it.
    cv : int, splitter or iterable of splits, optional
        By default leave-one-out, with all the predictions scored together.
    scoring : str or callable, optional
        Any scikit-learn scorer. By default the estimator's `score`, with any class weights.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, class_weight, device : optional
        As for `KNeighborsClassifier`.

    Attributes
    ----------
    n_neighbors_, weights_, best_params_, best_score_, best_estimator_
        The best candidate; of equals, the smallest k and the first weighting.
    curve_ : pandas.DataFrame
        The mean score, with a row for each k and a column for each weighting.
    cv_results_ : dict
        The scores on each fold, under the keys that `GridSearchCV` uses.

    Examples
    --------
    >>> from nearkin.neighbors import KNeighborsClassifierCV
    >>> model = KNeighborsClassifierCV([1, 3]).fit([[0], [1], [8], [9]], [3, 3, 4, 4])
    >>> model.best_params_
    {'n_neighbors': 1, 'weights': 'uniform'}
    """

    _estimator_class = KNeighborsClassifier
    __sklearn_tags__ = _KNeighborsCV.__sklearn_tags__  # `ClassifierMixin` would drop `multi_label`

    class_weight: Any = None

    def predict_proba(self, X: Matrix | None) -> Floats | list[Floats]:
        """Return each class's share of the vote, with the best k and weighting.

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
        >>> from nearkin.neighbors import KNeighborsClassifierCV
        >>> KNeighborsClassifierCV().fit([[0], [1], [8], [9]], [3, 3, 4, 4]).predict_proba([[7]])
        array([[0., 1.]])
        """
        return self._best().predict_proba(X)


class KNeighborsRegressorCV(Regressing, _KNeighborsCV):
    """A `KNeighborsRegressor` that chooses its own k and weighting.

    Its attributes are those of `KNeighborsClassifierCV`.

    Parameters
    ----------
    n_neighbors, weights, cv, scoring : optional
        As for `KNeighborsClassifierCV`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, device : optional
        As for `NearestNeighbors`.

    Examples
    --------
    >>> from nearkin.neighbors import KNeighborsRegressorCV
    >>> X = [[x] for x in range(10)]
    >>> KNeighborsRegressorCV(weights="uniform").fit(X, range(10)).n_neighbors_
    2
    """

    _estimator_class = KNeighborsRegressor
