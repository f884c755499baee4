"""The time and memory that fitting a table model takes."""

import resource
import time

import numpy as np
import pandas as pd

import nearkin
from benchmarks import measuring, tables
from benchmarks.measuring import best_time, seconds


def made_up(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return 16 correlated numbers and 4 categories, and a target that depends on several."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(rows, 16))
    numbers[:, 1:] += numbers[:, :-1].copy()
    frame = pd.DataFrame(numbers, copy=False).add_prefix("x")
    for column in range(4):
        codes = np.digitize(numbers[:, 4 * column] + random.normal(size=rows), [-1, 0, 1, 2])
        frame[f"c{column}"] = pd.Categorical.from_codes(codes, list("abcde"))
    signal = frame.x0 * frame.x5 + np.sin(2 * frame.x9) + (frame.c1 == "b")
    return frame, signal.to_numpy() + 0.3 * random.normal(size=rows)


def process_megabytes() -> float:
    """Return the most that this whole process has held, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _fit_large(task: str, rows: int) -> tuple[float, float, float]:
    X, y = made_up(rows + 2000)
    y = y > 0 if task == "Classifier" else y
    getattr(nearkin, task)().fit(X[:3000], y[:3000])
    start = time.perf_counter()
    model = getattr(nearkin, task)().fit(X[2000:], y[2000:])
    return time.perf_counter() - start, process_megabytes(), model.score(X[:2000], y[:2000])


def main() -> None:
    measuring.print_header("Task", "Rows x 20", "Fit", "Process peak MB", "Accuracy or R²")
    for task in ("Classifier", "Regressor"):
        for rows in (100_000, 1_000_000):
            took, peak, score = measuring.in_new_process(_fit_large, task, rows)
            measuring.print_row(task, f"{rows:,}", seconds(took), f"{peak:,.0f}", f"{score:.3f}")
    print()
    measuring.print_header("Table", "Rows fitted", "nearkin", "Tuned kNN", "Time ratio")
    for name in ("mlc_churn", "wa_churn", "deliveries", "CPS1988", "diamonds"):
        X, y = (part.iloc[:9000] for part in tables.load(name))
        makers = tables.contenders(tables.TASKS[name], X)
        times = [
            best_time(lambda: makers[each]().fit(X, y), 2)[0] for each in ("nearkin", "Tuned kNN")
        ]
        measuring.print_row(name, f"{len(X):,}", *map(seconds, times), f"{times[1] / times[0]:.1f}")
