"""Score a table model on rows that are new to it, beside three plain models."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import base

from nearkin.arrays import Floats, Longs
from nearkin.parameters import COUNT, NONE
from nearkin.table.columns.kinds import Date, UsedColumn
from nearkin.table.evaluation import scores, splits
from nearkin.table.evaluation.baselines import (
    TRIVIAL,
    Labelled,
    leaking_columns,
    results_of,
    rival_results,
)
from nearkin.table.evaluation.splits import Split
from nearkin.table.inspection.novelty import UnfamiliarWarning
from nearkin.table.model import updates
from nearkin.table.model.grouping import Grouping, continued, group_rows, read_times
from nearkin.table.model.rows import StoredTable
from nearkin.table.predictor import Predictor

_FEWEST_ROWS = 8
_SMALL = 2000  # rows; a quarter of fewer gives too rough a score, so all take a turn
_FOLDS = 5


class Evaluation(NamedTuple):
    report: dict[str, Any]  # plain values
    test: Labelled  # rows that the fitted model has not seen
    groups: Longs  # by row: those with one number are held out together


class _Trial(NamedTuple):
    """A table, with what `fit` is to be told about it: column names, or arrays."""

    rows: Labelled
    groups: Any
    time: Any

    def fit(self, model: Predictor, train: Longs) -> Any:
        """Fit on some rows, and return their `groups`."""
        groups, time = (
            each.iloc[train] if isinstance(each, pd.Series) else each
            for each in (self.groups, self.time)
        )
        model.fit(*self.rows.take(train), groups=groups, time=time)
        return groups


def evaluate(
    model: Predictor,
    X: pd.DataFrame,
    y: pd.Series,
    *,
    groups: Any = None,
    time: Any = None,
    folds: int | None = None,
    seed: int = 0,
) -> Evaluation:
    """Split a table, and score a model on it. The model is left fitted on the first split."""
    (COUNT | NONE).check("folds", folds, "an evaluation")
    if len(X) < _FEWEST_ROWS:
        raise ValueError(f"Evaluating needs at least {_FEWEST_ROWS} rows; there are {len(X)}.")
    rows = model._given_rows(X, y, None, groups, time)
    table, grouping = model._grouped_table(rows)
    trial = _Trial(Labelled(X, y), _as_given(rows.groups), _as_given(rows.times))
    times, numbers = read_times(rows.times, X.index), grouping.numbers
    if times is None:
        folds = folds or (min(_FOLDS, int(numbers.max()) + 1) if len(X) < _SMALL else 1)
        classes = model._targets(rows) if base.is_classifier(model) else None
        made = splits.random_splits(numbers, folds, seed, classes)
    else:
        made = splits.forward_splits(times, numbers, folds or 1, seed)
    if min(len(split.train) for split in made) < 2:
        raise ValueError("Too few rows are left to fit once a group, or a time, is held out.")
    scored = _scored(model, trial, made, numbers, seed)
    train, test = (trial.rows.take(part) for part in made[0])
    report = _report(model, train, test, scored)
    report["split"] = _how_split(len(made), seed, grouping, table, scored)
    if times is not None and len(made) == 1:
        report["latest"] = _as_latest(trial.time, scored)
    elif latest := _latest(base.clone(model), trial, table, times, numbers, seed):
        report["latest"] = latest
    return Evaluation(report, test, numbers)


def evaluate_on(
    model: Predictor, train: Labelled, test: Labelled, groups: Any, seed: int = 0
) -> dict[str, Any]:
    """Score a model that was fitted on `train` with these `groups`, on the new rows of `test`."""
    table, known = model._fitted().table, len(train.y)
    more = model._labelled(model._more_rows(test.X), test.y, None)
    named = table.rows.groups is not None and table.rows.groups.name in test.X.columns
    rows = table.rows._replace(times=None, groups=table.rows.groups if named else None)
    rows = updates.joined(*continued(rows, more, None, None))
    values = np.vstack([table.values, model._read(test.X, table)[1]])
    grouping = group_rows(StoredTable(rows, table.columns, values), model._targets(rows))
    new = ~np.isin(grouping.numbers[known:], grouping.numbers[:known])
    seen = f"repeat a training row{_or_share(grouping.columns)}"
    if not new.any():
        raise ValueError(
            f"All the test rows {seen}, so none is a new case.{_hint(grouping.columns)}"
        )
    test = test.take(new)
    results = _results(model, train, test.X, groups)
    scored = _summary([results], [test], known, grouping.numbers[known:][new], seed)
    description = f"Fitted on {known:,} rows, and scored on {new.sum():,} rows of the test table."
    if not new.all():
        description += f" Set aside {(~new).sum():,} more, which {seen}.{_hint(grouping.columns)}"
    split = {"method": "test table", "set_aside": int((~new).sum()), "description": description}
    return _report(model, train, test, scored) | {"split": split}


def _as_given(cells: pd.Series | None) -> Any:
    return cells if cells is None or cells.name is None else cells.name


def _hint(columns: list[Any]) -> str:
    """Only the command line scores a test table, so this names its option."""
    return " If new rows will share it too, make it a feature with --use." if columns else ""


def _or_share(columns: list[Any]) -> str:
    return "".join(f" or share its {name!r}" for name in columns)


def _results(model: Predictor, train: Labelled, asked: pd.DataFrame, groups: Any) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore", category=UnfamiliarWarning):
        return {"nearkin": results_of(model, asked)} | rival_results(model, train, asked, groups)


def _scored(
    model: Predictor, trial: _Trial, made: list[Split], groups: Longs, seed: int
) -> dict[str, Any]:
    """Fit `model` on the first split and a clone on each other, and score them all together."""
    results, tests = [], [trial.rows.take(split.test) for split in made]
    for number, (split, test) in enumerate(zip(made, tests, strict=True)):
        own = base.clone(model) if number else model
        given = trial.fit(own, split.train)
        results.append(_results(own, trial.rows.take(split.train), test.X, given))
    tested = np.concatenate([split.test for split in made])
    return _summary(results, tests, len(made[0].train), groups[tested], seed)


def _summary(
    results: list[dict[str, Any]],
    tests: list[Labelled],
    training_rows: int,
    groups: Longs,
    seed: int,
) -> dict[str, Any]:
    """Score the results of all splits. The spread is among them, or among fifths of a lone one."""
    truth = pd.concat([test.y for test in tests], ignore_index=True)
    parts = np.arange(len(tests)).repeat([len(test.y) for test in tests])
    pooled = {
        name: pd.concat([each[name] for each in results], ignore_index=True).fillna(0)
        for name in results[0]
    }
    classifying = isinstance(pooled["nearkin"], pd.DataFrame)
    if len(tests) == 1:
        parts = splits.deal(groups, _FOLDS, seed, pd.factorize(truth)[0] if classifying else None)
    found = {
        name: scores.scores_and_spread(each, truth, parts, one_model=len(tests) == 1)
        for name, each in pooled.items()
    }
    return {
        "training_rows": training_rows,
        "test_rows": len(truth),
        "scores": {name: own for name, (own, _) in found.items()},
        "spread": {name: spread for name, (_, spread) in found.items()},
        **(scores.by_class(pooled["nearkin"], truth) if classifying else {}),
    }


def _report(
    model: Predictor, train: Labelled, test: Labelled, scored: dict[str, Any]
) -> dict[str, Any]:
    columns = model._fitted().table.columns
    importances = {
        column.name: importance
        for column, importance in zip(columns, model.feature_importances_.tolist(), strict=True)
        if isinstance(column, UsedColumn)
    }
    with warnings.catch_warnings(action="ignore", category=UnfamiliarWarning):
        leaks = leaking_columns(model, train, test, scored["scores"][TRIVIAL])
    return {
        "task": "classification" if base.is_classifier(model) else "regression",
        "k": model.k_,
        **scored,
        "importances": dict(sorted(importances.items(), key=lambda pair: -pair[1])),
        "left_out": {each.name: each.note for each in columns if each.name not in importances},
        "notes": {
            each.name: each.note for each in columns if each.name in importances and each.note
        },
        "possible_leaks": leaks,
    }


def _how_split(
    folds: int, seed: int, grouping: Grouping, table: StoredTable, scored: dict[str, Any]
) -> dict[str, Any]:
    rows, fitted, tested = table.rows, scored["training_rows"], scored["test_rows"]
    if rows.times is not None:
        by = "time" if rows.times.name is None else repr(rows.times.name)
        method = "forward"
        text = f"Split by {by}: scored {tested:,} late rows, "
        text += (
            f"from {fitted:,} before them."
            if folds == 1
            else f"in {folds} spans, each from the rows before it."
        )
    elif folds == 1:
        method = "held-out quarter"
        text = f"Split at random (seed {seed}): fitted on {fitted:,} rows, and scored {tested:,}."
    else:
        method = "cross-validation"
        text = f"Cross-validated in {folds} random folds (seed {seed}) of {tested:,} rows in all."
    together = [f"rows with one {name!r}" for name in grouping.columns]
    if rows.groups is not None and rows.groups.name is None:
        together.append("rows of one group")
    if grouping.copies:
        together.append(f"equal rows ({grouping.copies:,} repeat another)")
    return {
        "method": method,
        "folds": folds,
        "seed": seed,
        "groups": grouping.columns,
        "time": None if rows.times is None else rows.times.name,
        "copies": grouping.copies,
        "description": text + (f" Held out together: {'; '.join(together)}." if together else ""),
    }


def _latest(
    model: Predictor,
    trial: _Trial,
    table: StoredTable,
    times: Floats | None,
    groups: Longs,
    seed: int,
) -> dict[str, Any] | None:
    """Score the latest quarter of the rows, if they have a time or a column of dates."""
    column = trial.time
    if times is None:
        dates = {
            each.name: values
            for each, values in zip(table.used, table.values.T, strict=True)
            if isinstance(each, Date) and np.isnan(values).mean() < 0.5 and np.nanstd(values) > 0
        }
        if not dates:
            return None
        # Of a birth, a sign-up and an order, the last is when the row came to be.
        column = max(dates, key=lambda name: np.nanmedian(dates[name]))
        times, trial = dates[column], trial._replace(time=column)
    (split,) = splits.forward_splits(times, groups, 1, seed)
    if len(np.unique(groups[split.train])) < _FEWEST_ROWS:
        return None
    if np.ptp(times[split.train]) == 0:  # of two dates, the first has nothing to look forward to
        trial = trial._replace(time=None)
    return _as_latest(column, _scored(model, trial, [split], groups, seed))


def _as_latest(column: Any, scored: dict[str, Any]) -> dict[str, Any]:
    kept = {key: scored[key] for key in ("training_rows", "test_rows", "scores", "spread")}
    return {"column": None if isinstance(column, pd.Series) else column, **kept}
