"""Held-out error of the table models and their peers, on their defaults.

The one exception is that CatBoost does not combine categories for three or more classes.
"""

import warnings

import numpy as np

from benchmarks import measuring, tables

_FLOOR = 0.01  # added to error rates, so that one or two mistakes cannot decide a mean


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)
    ratios = []
    for name, task in tables.TASKS.items():
        X, y = tables.load(name)
        errors = {}
        for contender, make in tables.contenders(task, X).items():
            each = []
            for train, test in tables.splits(len(X)):
                found = np.ravel(make().fit(X.iloc[train], y.iloc[train]).predict(X.iloc[test]))
                truth = y.iloc[test].to_numpy()
                classifying = task == "Classifier"
                each.append(
                    np.mean(found != truth) if classifying else np.mean((found - truth) ** 2) ** 0.5
                )
            errors[contender] = np.mean(each)
        if not ratios:
            measuring.print_header("Table", "Rows x columns", *errors)
        cells = [
            f"{e:.1%}" if classifying else f"{e:,.{0 if e > 1000 else 2}f}" for e in errors.values()
        ]
        cells = [
            f"**{cell}**" if e == min(errors.values()) else cell
            for cell, e in zip(cells, errors.values(), strict=True)
        ]
        measuring.print_row(name, f"{len(X):,} x {X.shape[1]}", *cells)
        padded = np.array(list(errors.values())) + _FLOOR * classifying
        ratios.append(padded[0] / padded)
    measuring.print_row(
        "nearkin's error over this", "", *(f"{r:.3f}" for r in np.exp(np.log(ratios).mean(0)))
    )
