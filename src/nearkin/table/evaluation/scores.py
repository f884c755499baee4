"""Score held-out predictions, and say how far the scores could be off.

*Results* are each class's probability, as a frame; or the predicted values, as a series.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import metrics

from nearkin.arrays import Longs

Scores = dict[str, float | None]


def scores_of(results: Any, truth: pd.Series) -> Scores:
    if not isinstance(results, pd.DataFrame):
        return {
            "MAE": float(metrics.mean_absolute_error(truth, results)),
            "RMSE": float(metrics.root_mean_squared_error(truth, results)),
            "R2": float(metrics.r2_score(truth, results)) if truth.nunique() > 1 else None,
        }
    probabilities = results.to_numpy()
    marks = results.columns.get_indexer(truth)[:, None] == np.arange(results.shape[1])
    areas = [
        metrics.roc_auc_score(mark, probability)
        for mark, probability in zip(marks.T, probabilities.T, strict=True)
        if 0 < mark.sum() < len(mark)
    ]
    own = probabilities.sum(axis=1, where=marks)
    return {
        "accuracy": float(marks[np.arange(len(marks)), probabilities.argmax(axis=1)].mean()),
        "ROC-AUC": float(np.mean(areas)) if areas else None,
        "log loss": float(-np.log(np.maximum(own, 1e-15)).mean()),
    }


def scores_and_spread(
    results: Any, truth: pd.Series, parts: Longs, *, one_model: bool
) -> tuple[Scores, Scores]:
    """Return the scores on all the rows, and their standard errors.

    Those come from the jackknife: how the scores change as each part is left out in turn.
    """
    scores, spread, numbers = scores_of(results, truth), Scores(), np.unique(parts)
    masks = [parts != part for part in numbers] if len(numbers) > 1 else []
    without = [scores_of(results[kept], truth[kept]) for kept in masks]
    for name in scores:
        found = np.array([each[name] for each in without if each[name] is not None])
        spread[name] = float(found.std() * (len(found) - 1) ** 0.5) if len(found) > 1 else None
    if "ROC-AUC" in scores and not one_model:  # ranks do not compare across the folds' models
        areas: Any = [scores_of(results[~kept], truth[~kept])["ROC-AUC"] for kept in masks]
        if None not in areas:
            scores["ROC-AUC"], spread["ROC-AUC"] = float(np.mean(areas)), float(stats.sem(areas))
    return scores, spread


def by_class(probabilities: pd.DataFrame, truth: pd.Series) -> dict[str, Any]:
    """Return each class's precision and recall, and the confusion matrix."""
    actual, predicted = truth.astype(str), probabilities.idxmax(axis=1).astype(str)
    names = sorted({*actual, *map(str, probabilities.columns)})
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
