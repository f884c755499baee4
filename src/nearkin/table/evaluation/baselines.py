"""The plain models that an evaluation is set beside, and its search for leaking columns."""

import warnings
from typing import Any, NamedTuple

import pandas as pd
from sklearn import base, dummy, linear_model

from nearkin.table.evaluation.scores import Scores, scores_of

TRIVIAL = "trivial baseline"

_SUSPECTS = 6
_LEAK = 0.02  # of the trivial model's error
_LINEAR_ROWS, _LEAK_ROWS = 100_000, 20_000


class Labelled(NamedTuple):
    X: pd.DataFrame
    y: pd.Series

    def take(self, rows: Any) -> "Labelled":
        return Labelled(self.X.iloc[rows], self.y.iloc[rows])


def results_of(model: Any, X: Any) -> Any:
    """Return each class's probability, as a frame; or the predicted values, as a series."""
    if base.is_classifier(model):
        return pd.DataFrame(model.predict_proba(X), columns=model.classes_)
    return pd.Series(model.predict(X))


def rival_results(model: Any, train: Labelled, asked: pd.DataFrame, groups: Any) -> dict[str, Any]:
    """Fit plain kNN, a linear model and the trivial one, and return their results by name."""
    plain = _plain(model, len(train.y)).fit(*train, groups=groups)
    state, y = plain._fitted(), train.y.to_numpy()[:_LINEAR_ROWS]
    stored = state.training_set.encoder.embed(state.table.values[:_LINEAR_ROWS])[0]
    points = state.training_set.encoder.embed(plain._read(asked, state.table)[1])[0]
    if base.is_classifier(model):
        trivial, name = dummy.DummyClassifier(), "logistic regression"
        linear = linear_model.LogisticRegression(max_iter=300) if len(set(y)) > 1 else trivial
    else:
        trivial, name, linear = dummy.DummyRegressor(), "linear regression", linear_model.Ridge()
    with warnings.catch_warnings(action="ignore"):  # an unconverged baseline is still a baseline
        linear.fit(stored, y)
    return {
        "plain scaled kNN": results_of(plain, asked),
        name: results_of(linear, points),
        TRIVIAL: results_of(trivial.fit(stored, y), points),
    }


def leaking_columns(model: Any, train: Labelled, test: Labelled, trivial: Scores) -> list[Any]:
    """Name the columns that give the target away by themselves."""

    def error(scores: dict[str, Any]) -> float:
        return 1 - scores["accuracy"] if "accuracy" in scores else scores["RMSE"] ** 2

    importances = pd.Series(model.feature_importances_, train.X.columns)
    suspects, leaks = importances[importances > 0.1 * importances.max()].nlargest(_SUSPECTS), []
    X, y = train.take(slice(_LEAK_ROWS))
    for name in suspects.index:
        alone = _plain(model, len(X)).set_params(columns=None).fit(X[[name]], y)
        if error(scores_of(results_of(alone, test.X), test.y)) < _LEAK * error(trivial):
            leaks.append(name)
    return leaks


def _plain(model: Any, rows: int) -> Any:
    return base.clone(model).set_params(n_neighbors=min(5, rows), weights="uniform", learn=False)
