"""Score held-out predictions, and say how far the scores could be off.

*Results* are each class's probability, as a frame; or the predicted values, as a series.

Standard errors come from the grouped jackknife [1]. With `s[i]` the score without the i-th of n
parts, the standard error is `sqrt((n - 1) * mean((s[i] - mean(s)) ** 2))`.

[1] Efron (1982), The Jackknife, the Bootstrap and Other Resampling Plans, SIAM.
"""

import warnings
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import metrics

from nearkin.arrays import Longs

Scores = dict[str, float | None]
Results: TypeAlias = pd.DataFrame | pd.Series


def scores_of(results: Results, truth: pd.Series) -> Scores:
    """Return the usual scores for the task. A class that the model lacks has probability 0."""
    if not isinstance(results, pd.DataFrame):
        return {
            "MAE": float(metrics.mean_absolute_error(truth, results)),
            "RMSE": float(metrics.root_mean_squared_error(truth, results)),
            "R2": float(metrics.r2_score(truth, results)) if truth.nunique() > 1 else None,
        }
    probabilities = results.to_numpy()
    classes = results.columns.get_indexer(truth)
    one_hot = classes[:, None] == np.arange(results.shape[1])
    scorable = np.flatnonzero(one_hot.any(axis=0) & ~one_hot.all(axis=0))
    areas = [metrics.roc_auc_score(one_hot[:, each], probabilities[:, each]) for each in scorable]
    own = probabilities.sum(axis=1, where=one_hot).clip(1e-15, 1)
    log_loss = metrics.log_loss(np.ones(len(own)), own, labels=[0, 1])
    return {
        "accuracy": float(metrics.accuracy_score(classes, probabilities.argmax(axis=1))),
        "ROC-AUC": float(np.mean(areas)) if areas else None,
        "log loss": round(float(log_loss), 15),  # scikit-learn's is 2e-16 for a perfect model
    }


def scores_and_errors(
    results: Results, truth: pd.Series, parts: Longs, *, one_model: bool
) -> tuple[Scores, Scores]:
    """Return the scores on all the rows, and their standard errors."""
    scores = scores_of(results, truth)
    masks = [parts != part for part in np.unique(parts)] if np.ptp(parts) else []
    without = [scores_of(results[kept], truth[kept]) for kept in masks]
    errors: Scores = {}
    for name in scores:
        found = np.array([each[name] for each in without if each[name] is not None])
        errors[name] = float(found.std() * (len(found) - 1) ** 0.5) if len(found) > 1 else None
    if "ROC-AUC" in scores and not one_model:  # ranks do not compare across the folds' models
        areas: Any = [scores_of(results[~kept], truth[~kept])["ROC-AUC"] for kept in masks]
        if None not in areas:
            scores["ROC-AUC"], errors["ROC-AUC"] = float(np.mean(areas)), float(stats.sem(areas))
    return scores, errors


def by_class(probabilities: pd.DataFrame, truth: pd.Series) -> dict[str, Any]:
    """Return each class's precision and recall, and the confusion matrix."""
    names = pd.Index(sorted({*truth.astype(str), *map(str, probabilities.columns)}))
    pair = [names.get_indexer(each.astype(str)) for each in (truth, probabilities.idxmax(axis=1))]
    labels = np.arange(len(names))
    by_label = metrics.precision_recall_fscore_support(*pair, labels=labels, zero_division=np.nan)
    precision, recall, _, rows = by_label
    columns = {"precision": precision, "recall": recall, "rows": rows.astype(int)}
    classes = pd.DataFrame(columns, names).replace({np.nan: None}).to_dict("index")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about a lone class
        confusion = metrics.confusion_matrix(*pair, labels=labels).tolist()
    return {"classes": classes, "confusion": confusion}
