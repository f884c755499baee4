"""The plain models that an evaluation is set beside, and its search for leaking columns."""

import warnings
from typing import Any, NamedTuple

import pandas as pd
from sklearn import dummy, linear_model
from sklearn.base import BaseEstimator, clone, is_classifier

from nearkin.arrays import Array, Longs, Mask
from nearkin.table.evaluation.scores import Results, Scores, scores_of
from nearkin.table.predictor import Predictor

TRIVIAL = "trivial baseline"

_SUSPECTS = 6  # the most important columns; each costs a fit
_LEAK = 0.02  # of the trivial model's error; a column that is merely good rarely leaves so little
_LINEAR_ROWS, _LEAK_ROWS = 100_000, 20_000  # more would cost time, and hardly change a verdict


class LabelledRows(NamedTuple):
    X: pd.DataFrame
    y: pd.Series

    def take(self, rows: Longs | Mask | slice) -> "LabelledRows":
        return LabelledRows(self.X.iloc[rows], self.y.iloc[rows])


def results_of(model: BaseEstimator, X: pd.DataFrame | Array) -> Results:
    """Return each class's probability, as a frame; or the predicted values, as a series."""
    if is_classifier(model):
        return pd.DataFrame(model.predict_proba(X), columns=model.classes_)
    return pd.Series(model.predict(X))


def fit_and_predict(
    model: Predictor, train: LabelledRows, asked: pd.DataFrame, groups: Any
) -> dict[str, Results]:
    """Fit plain kNN, a linear model and the trivial one, and return their results by name."""
    plain = _plain(model, len(train.y)).fit(*train, groups=groups)
    table = plain.state_.table
    encoder = plain.state_.training_set.encoder
    stored = encoder.encode(table.values[:_LINEAR_ROWS]).points
    y = train.y.to_numpy()[:_LINEAR_ROWS]
    points = encoder.encode(table.read(asked)).points
    if is_classifier(model):
        name = "logistic regression"
        trivial = dummy.DummyClassifier()
        linear = linear_model.LogisticRegression(max_iter=300) if len(set(y)) > 1 else trivial
    else:
        name = "linear regression"
        trivial = dummy.DummyRegressor()
        linear = linear_model.Ridge()
    with warnings.catch_warnings(action="ignore"):  # an unconverged baseline is still a baseline
        linear.fit(stored, y)
    return {
        "plain scaled kNN": results_of(plain, asked),
        name: results_of(linear, points),
        TRIVIAL: results_of(trivial.fit(stored, y), points),
    }


def leaking_columns(
    model: Predictor, train: LabelledRows, test: LabelledRows, trivial: Scores
) -> list[Any]:
    """Name the columns that give the target away by themselves."""

    def error(scores: dict[str, Any]) -> float:
        return 1 - scores["accuracy"] if "accuracy" in scores else scores["RMSE"] ** 2

    importances = pd.Series(model.feature_importances_, train.X.columns)
    suspects = importances[importances > 0.1 * importances.max()].nlargest(_SUSPECTS)
    leaks = []
    X, y = train.take(slice(_LEAK_ROWS))
    for name in suspects.index:
        alone = _plain(model, len(X)).set_params(columns=None).fit(X[[name]], y)
        if error(scores_of(results_of(alone, test.X), test.y)) < _LEAK * error(trivial):
            leaks.append(name)
    return leaks


def _plain(model: Predictor, rows: int) -> Predictor:
    return clone(model).set_params(n_neighbors=min(5, rows), weights="uniform", learn=False)
