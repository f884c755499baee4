"""Choosing k, and a user's own metric, beside scikit-learn."""

import numba
import numpy as np
import sklearn.neighbors
from sklearn.model_selection import GridSearchCV, KFold

from benchmarks import measuring
from benchmarks.datasets import normal, split
from benchmarks.measuring import best_time, seconds
from nearkin import neighbors


def _report(name: str, ours: float, theirs: float) -> None:
    measuring.print_row(name, seconds(ours), seconds(theirs), f"{theirs / ours:.0f}")


def _choose_k(task: str, rows: int, columns: int) -> None:
    X = normal(rows, columns)
    y = X[:, 0] * X[:, 1] + 0.5 * normal(rows, 1, seed=1)[:, 0]
    y = y > 0 if task == "Classifier" else y
    grid, folds = {"n_neighbors": range(1, 51), "weights": ["uniform"]}, KFold(5)
    ours = getattr(neighbors, f"KNeighbors{task}CV")(**grid, cv=folds)
    plain = getattr(sklearn.neighbors, f"KNeighbors{task}")()
    theirs = GridSearchCV(plain, grid, cv=folds, n_jobs=-1)
    ours.fit(X, y)
    times = [best_time(lambda: model.fit(X, y))[0] for model in (ours, theirs)]
    np.testing.assert_allclose(*(model.cv_results_["mean_test_score"] for model in (ours, theirs)))
    _report(f"{task}, k = 1..50, 5 folds, {rows:,} x {columns}", *times)


def _saturating(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for column in range(len(first)):
        gap = abs(first[column] - second[column])
        total += gap / (1 + gap)
    return total


def _own_metric() -> None:
    X, Q = split(normal(10_300, 8), 300)
    jitted = numba.njit(_saturating)

    def timed(library: object, metric: object, algorithm: str) -> tuple[float, np.ndarray]:
        model = library.NearestNeighbors(metric=metric, algorithm=algorithm, n_jobs=-1)
        model.fit(X[:99]).kneighbors(Q[:2])
        return best_time(lambda: model.fit(X).kneighbors(Q)[1])

    ours, found = timed(neighbors, jitted, "auto")
    for name, metric in ("a plain function", _saturating), ("the same jitted function", jitted):
        theirs, expected = timed(sklearn.neighbors, metric, "auto")
        np.testing.assert_array_equal(found, expected)
        _report(f"Jitted metric, 10,000 x 8, 300 queries, against {name}", ours, theirs)


def main() -> None:
    measuring.print_header("Job", "nearkin", "scikit-learn", "Time ratio")
    for task in ("Classifier", "Regressor"):
        _choose_k(task, 20_000, 8)
        _choose_k(task, 20_000, 30)
    _own_metric()
