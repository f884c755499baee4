"""Score a table model on held-out rows, beside three plain models, and look for leaks."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn import base, dummy, linear_model, metrics, model_selection

from nearkin.table.familiarity import UnfamiliarWarning

Labelled = tuple[pd.DataFrame, pd.Series]

_FEWEST_ROWS = 8
_SUSPECTS = 6
_LEAK = 0.02  # of the trivial model's error
_LINEAR_ROWS = 100_000


def held_out(X: pd.DataFrame, y: pd.Series, *, classifying: bool) -> tuple[Labelled, Labelled]:
    """Set a quarter of the rows aside, with each class in proportion if it can be."""
    if len(X) < _FEWEST_ROWS:
        raise ValueError(f"Evaluating needs at least {_FEWEST_ROWS} rows; there are {len(X)}.")
    strata = classifying and y.value_counts().min() > 1 and y.nunique() <= len(y) // 4
    train, test = model_selection.train_test_split(
        np.arange(len(X)), random_state=0, stratify=pd.factorize(y)[0] if strata else None
    )
    return (X.iloc[train], y.iloc[train]), (X.iloc[test], y.iloc[test])


def evaluate(model: Any, train: Labelled, test: Labelled) -> dict[str, Any]:
    """Return the whole report on a model that was fitted on `train`, as plain values."""
    with warnings.catch_warnings(action="ignore", category=UnfamiliarWarning):
        results = _results(model, test[0])
        scores = {"nearkin": _scores(results, test[1])}
        scores |= {name: _scores(each, test[1]) for name, each in _rivals(model, train, test[0])}
        leaks = _leaks(model, train, test, scores["trivial baseline"])
    columns = model.columns_.assign(importance=model.feature_importances_)
    used = columns[columns.kind != "ignored"].sort_values("importance", ascending=False)
    report = {
        "task": "classification" if base.is_classifier(model) else "regression",
        "training_rows": len(train[0]),
        "test_rows": len(test[0]),
        "k": model.k_,
        "scores": scores,
        "importances": used.importance.to_dict(),
        "left_out": columns.note[columns.kind == "ignored"].to_dict(),
        "notes": used.note[used.note != ""].to_dict(),
        "possible_leaks": leaks,
    }
    return report | (_by_class(results, test[1]) if base.is_classifier(model) else {})


def _results(model: Any, X: Any) -> Any:
    """Return each class's chance, as a frame; or the predicted values."""
    if base.is_classifier(model):
        return pd.DataFrame(model.predict_proba(X), columns=model.classes_)
    return model.predict(X)


def _plain(model: Any, rows: int) -> Any:
    return base.clone(model).set_params(n_neighbors=min(5, rows), weights="uniform", learn=False)


def _rivals(model: Any, train: Labelled, asked: pd.DataFrame) -> list[tuple[str, Any]]:
    plain, y = _plain(model, len(train[0])).fit(*train), train[1].to_numpy()[:_LINEAR_ROWS]
    memory = plain._state.memory
    stored = memory.space.embed(memory.values[:_LINEAR_ROWS])[0]
    points = memory.space.embed(plain._read(asked, memory)[1])[0]
    if base.is_classifier(model):
        trivial, name = dummy.DummyClassifier(), "logistic regression"
        linear = linear_model.LogisticRegression(max_iter=300) if len(set(y)) > 1 else trivial
    else:
        trivial, name, linear = dummy.DummyRegressor(), "linear regression", linear_model.Ridge()
    with warnings.catch_warnings(action="ignore"):  # an unconverged baseline is still a baseline
        linear.fit(stored, y)
    return [
        ("plain scaled kNN", _results(plain, asked)),
        (name, _results(linear, points)),
        ("trivial baseline", _results(trivial.fit(stored, y), points)),
    ]


def _scores(results: Any, truth: pd.Series) -> dict[str, float | None]:
    if not isinstance(results, pd.DataFrame):
        errors, spread = results - truth.to_numpy(float), float(truth.var(ddof=0))
        mean_square = float(np.mean(errors**2))
        r2 = 1 - mean_square / spread if spread else None
        return {"MAE": float(np.abs(errors).mean()), "RMSE": mean_square**0.5, "R2": r2}
    chances, marks = results.to_numpy(), truth.to_numpy()[:, None] == results.columns.to_numpy()
    areas = [
        metrics.roc_auc_score(mark, chance)
        for mark, chance in zip(marks.T, chances.T, strict=True)
        if 0 < mark.sum() < len(mark)
    ]
    return {
        "accuracy": float(marks[np.arange(len(marks)), chances.argmax(axis=1)].mean()),
        "ROC-AUC": float(np.mean(areas)) if areas else None,
        "log loss": float(-np.log(np.maximum((chances * marks).sum(axis=1), 1e-15)).mean()),
    }


def _by_class(chances: pd.DataFrame, truth: pd.Series) -> dict[str, Any]:
    actual, predicted = truth.astype(str), chances.idxmax(axis=1).astype(str)
    names = sorted({*actual, *map(str, chances.columns)})
    counts = pd.crosstab(actual.to_numpy(), predicted.to_numpy())
    counts = counts.reindex(index=names, columns=names, fill_value=0).to_numpy()
    totals = zip(
        np.diag(counts).tolist(), counts.sum(0).tolist(), counts.sum(1).tolist(), strict=True
    )
    classes = {
        name: {
            "precision": hits / said if said else None,
            "recall": hits / rows if rows else None,
            "rows": rows,
        }
        for name, (hits, said, rows) in zip(names, totals, strict=True)
    }
    return {"classes": classes, "confusion": counts.tolist()}


def _leaks(model: Any, train: Labelled, test: Labelled, trivial: dict[str, Any]) -> list[Any]:
    """Name the columns that give the target away by themselves."""

    def error(scores: dict[str, Any]) -> float:
        return 1 - scores["accuracy"] if "accuracy" in scores else scores["RMSE"] ** 2

    importances = pd.Series(model.feature_importances_, train[0].columns)
    suspects, leaks = importances[importances > 0.25 * importances.max()].nlargest(_SUSPECTS), []
    X, y = train[0][:20_000], train[1][:20_000]
    for name in suspects.index:
        alone = _plain(model, len(X)).set_params(columns=None).fit(X[[name]], y)
        if error(_scores(_results(alone, test[0]), test[1])) < _LEAK * error(trivial):
            leaks.append(name)
    return leaks
