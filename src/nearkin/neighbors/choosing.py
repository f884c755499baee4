"""Choose k and the weighting by cross-validation, from one search for each fold."""

import copy
import inspect
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import LeaveOneOut, check_cv
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from nearkin import voting
from nearkin.arrays import on_host
from nearkin.neighbors.classifiers import KNeighborsClassifier
from nearkin.neighbors.groups import nearest_outside, number_groups
from nearkin.neighbors.polling import Count, PollsNearest
from nearkin.neighbors.regressors import KNeighborsRegressor
from nearkin.parameters import COUNT, RULES, ParameterError, as_row_weights, store_parameters
from nearkin.scoring import Classifying, Regressing
from nearkin.search import Neighbors
from nearkin.voting import Floats

_MOST_BY_DEFAULT = 50
_OWN_PARAMETERS = ("n_neighbors", "weights", "cv", "scoring")


class _Choosing(BaseEstimator):
    _plain: ClassVar[type[PollsNearest]]
    n_neighbors: Any
    weights: Any
    cv: Any
    device: str = "cpu"
    scoring: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every candidate, and keep a model of all the rows with the best.

        `sample_weight` weighs both votes and scores. `groups` goes to the splitter; with
        leave-one-out, each row's whole group is left out.
        """
        X, y, sample_weight, groups = map(on_host, (X, y, sample_weight, groups))  # for splitters
        model = self._new_model().fit(X, y, sample_weight)
        rows, targets = model._validated_pair(X, y)
        weights = as_row_weights(sample_weight, len(targets))
        weightings = self._candidates("weights", RULES["weights"])
        if self.cv is None or isinstance(self.cv, LeaveOneOut):
            ks, folds = self._leave_one_out(model, rows, groups)
        else:
            ks, folds = self._split(rows, targets, weights, groups)
        if self.scoring is None:  # or the choice of k would undo the class weights
            weights = model._row_weights
        scores = []
        for fitted, test, queries, found in folds:
            score = self._scorer(fitted, targets[test], None if weights is None else weights[test])
            scores.append(
                [
                    list(map(score, _replays(fitted, queries, found, ks, each)))
                    for each in weightings
                ]
            )
        self._record(np.array(scores, np.float64).swapaxes(1, 2), ks, weightings)
        self.best_estimator_ = model.set_params(**self.best_params_)
        for name in ("classes_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict with the best k and weighting."""
        return self._best().predict(X)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find each row's nearest training rows, as `NearestNeighbors` does."""
        return self._best().kneighbors(X, n_neighbors, return_distance)

    def _best(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_

    def _new_model(self) -> Any:
        options = self.get_params(deep=False).items()
        return self._plain(**{name: v for name, v in options if name not in _OWN_PARAMETERS})

    def _candidates(self, name: str, rule: Any) -> list[Any]:
        given = getattr(self, name)
        values = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
        if not values:
            raise ParameterError(f"{name} must list at least one candidate.")
        for value in values:
            rule.check(name, value, type(self).__name__)
        return list(dict.fromkeys(values))

    def _ks(self, available: int) -> list[int]:
        if self.n_neighbors is None:
            ks = list(range(1, max(1, min(_MOST_BY_DEFAULT, available)) + 1))
        else:
            ks = sorted(map(int, self._candidates("n_neighbors", COUNT)))
        if ks[-1] > available:
            raise ValueError(
                f"n_neighbors goes up to {ks[-1]}, but with one sample or more held out, a fold "
                f"has only {available} to learn from."
            )
        return ks

    def _leave_one_out(self, model: Any, rows: Any, groups: Any) -> tuple[list[int], Any]:
        if groups is None:
            ks = self._ks(model._available(own_row_left_out=True))
            found = model._nearest(None, ks[-1], spare=1)
        else:
            numbers = number_groups(groups, rows.shape[0])
            available = model._available(False) - int(np.bincount(numbers, model._allowed).max())
            ks = self._ks(available)
            width = min(ks[-1] + 1, available)
            found = nearest_outside(model._search, rows, numbers, numbers, width, model._allowed)
            if found.indices[:, : ks[-1]].min() < 0:
                raise ValueError("The precomputed graph lists too few rows from other groups.")
        return ks, [(model, slice(None), rows, found)]

    def _split(self, rows: Any, targets: Any, weights: Any, groups: Any) -> tuple[list[int], Any]:
        splitter = check_cv(self.cv, targets, classifier=is_classifier(self))
        splits = list(splitter.split(rows, targets, groups))
        counted = np.ones(len(targets)) if weights is None else weights
        ks = self._ks(min(int(np.count_nonzero(counted[train])) for train, _ in splits))

        def fold(train: Any, test: Any) -> tuple[Any, ...]:
            table = rows[:, train] if get_tags(self).input_tags.pairwise else rows
            own_weights, queries = None if weights is None else weights[train], table[test]
            model = self._new_model().fit(table[train], targets[train], own_weights)
            return model, test, queries, model._nearest(queries, ks[-1], spare=1)

        return ks, (fold(*split) for split in splits)

    def _scorer(self, model: Any, truth: NDArray[Any], weights: Floats | None) -> Any:
        if is_classifier(self) and self.scoring in (None, "accuracy") and truth.ndim == 1:
            # scikit-learn's checks of the labels would take longer than everything else here.
            return lambda pair: np.average(pair[0].predict(pair[1]) == truth, weights=weights)
        scorer = check_scoring(model, self.scoring)
        takes = inspect.signature(scorer).parameters
        weighted = weights is not None and ("sample_weight" in takes or "kwargs" in takes)
        return lambda pair: scorer(*pair, truth, **({"sample_weight": weights} if weighted else {}))

    def _record(self, scores: Floats, ks: list[int], weightings: list[Any]) -> None:
        """Keep scores that come as folds x ks x weightings."""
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
            **{f"split{fold}_test_score": line for fold, line in enumerate(by_fold)},
            "mean_test_score": means,
            "std_test_score": by_fold.std(axis=0),
            "rank_test_score": ranks,
        }
        self.curve_ = pd.DataFrame(scores.mean(axis=0), pd.Index(ks, name="k"), weightings)
        self.best_params_, self.best_score_ = params[ranks.argmin()], float(np.nanmax(means))
        self.n_neighbors_, self.weights_ = self.best_params_.values()

    def __sklearn_tags__(self) -> Any:
        return get_tags(self._new_model())


def _replays(
    model: Any, queries: Any, found: Neighbors, ks: list[int], weighting: voting.Weighting
) -> Iterator[tuple[Any, Any]]:
    """Yield the model as it would be with each k, already knowing its votes on the queries."""
    for k, count in zip(ks, _counts(model, found, ks, weighting), strict=True):
        replay = copy.copy(model)
        replay.n_neighbors, replay.weights, replay._known = k, weighting, (queries, count)
        yield replay, queries


def _counts(
    model: Any, found: Neighbors, ks: list[int], weighting: voting.Weighting
) -> Iterator[Count]:
    if weighting not in ("uniform", "distance", None):
        yield from (model._count(voting.weigh_nearest(*found, k, weighting)) for k in ks)
        return
    # These weights do not depend on k, so each rank's votes are added to those before.
    ballots, queries = voting.weigh_nearest(*found, ks[-1], weighting), np.arange(len(found[0]))
    rows, weights = (np.ascontiguousarray(part.reshape(len(queries), -1).T) for part in ballots[2:])
    total: Count = []
    for rank in range(ks[-1]):
        more = model._count(
            voting.NeighborWeights(len(queries), queries, rows[rank], weights[rank])
        )
        total = list(map(np.add, total, more)) if rank else more
        if rank + 1 in ks:
            yield total


class KNeighborsClassifierCV(Classifying, _Choosing):
    """A `KNeighborsClassifier` that chooses its own k and weighting.

    Parameters
    ----------
    n_neighbors : iterable of int, optional
        The candidates. By default 1 to 50, or as many as the smallest fold allows.
    weights : a weighting or several, default ("uniform", "distance")
    cv : int, splitter or iterable of splits, optional
        By default leave-one-out, with all the predictions scored together.
    scoring : str or callable, optional
        Any scikit-learn scorer. By default the estimator's `score`, with any class weights.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, class_weight, device
        As for `KNeighborsClassifier`.

    Attributes
    ----------
    n_neighbors_, weights_, best_params_, best_score_, best_estimator_
        The best candidate; of equals, the smallest k and the first weighting.
    curve_ : pandas.DataFrame
        The mean score, with a row for each k and a column for each weighting.
    cv_results_ : dict
        The scores on each fold, under the keys that `GridSearchCV` uses.
    """

    _plain = KNeighborsClassifier

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = ("uniform", "distance"),
        cv: Any = None,
        scoring: Any = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        class_weight: Any = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote, with the best k and weighting."""
        return self._best().predict_proba(X)

    __sklearn_tags__ = _Choosing.__sklearn_tags__


class KNeighborsRegressorCV(Regressing, _Choosing):
    """A `KNeighborsRegressor` that chooses its own k and weighting.

    The parameters and attributes are those of `KNeighborsClassifierCV`, less `class_weight`.
    """

    _plain = KNeighborsRegressor

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = ("uniform", "distance"),
        cv: Any = None,
        scoring: Any = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())

    __sklearn_tags__ = _Choosing.__sklearn_tags__
