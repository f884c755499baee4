"""Score a table model on rows that are new to it, beside three plain models."""

import warnings
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from nearkin.arrays import Floats, Longs
from nearkin.parameters import COUNT, NONE
from nearkin.table.columns.kinds import Date
from nearkin.table.evaluation import baselines, splits
from nearkin.table.evaluation.baselines import TRIVIAL, LabelledRows, leaking_columns, results_of
from nearkin.table.evaluation.scores import Results, by_class, scores_and_errors
from nearkin.table.inspection.novelty import UnfamiliarWarning
from nearkin.table.model import grouping, updates
from nearkin.table.model.grouping import Grouping
from nearkin.table.model.rows import Rows, StoredTable
from nearkin.table.predictor import Predictor

_FEWEST_ROWS = 8  # so that a quarter can be held out, and is more than one row
_SMALL = 2000  # rows; a quarter of fewer gives too rough a score, so all take a turn
_FOLDS = 5  # for cross-validation, and for the jackknife

Report = dict[str, Any]  # of plain values; `docs/validation.md` lists the keys


class Evaluation(NamedTuple):
    report: Report
    test: LabelledRows  # rows that the fitted model has not seen
    groups: Longs  # by row: those with one number are held out together


class _Experiment(NamedTuple):
    """A table, and how to split and fit it."""

    rows: LabelledRows
    groups: Any  # as `fit` is to be told: a column's name, a series or None
    time: Any
    group_numbers: Longs
    seed: int

    def run(self, model: Predictor, made: list[splits.Split]) -> Report:
        """Fit `model` on the first split and a clone on each other, and score them all together."""
        results = []
        for position, split in enumerate(made):
            train = self.rows.take(split.train)
            groups, time = (
                each.iloc[split.train] if isinstance(each, pd.Series) else each
                for each in (self.groups, self.time)
            )
            fitted = (clone(model) if position else model).fit(*train, groups=groups, time=time)
            results.append(_results(fitted, train, self.rows.X.iloc[split.test], groups))
        tested = np.concatenate([split.test for split in made])
        truth, numbers = self.rows.y.iloc[tested], self.group_numbers[tested]
        return _scored(results, truth, len(made[0].train), numbers, self.seed)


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
    rows = Rows.of(X).labelled(y, classifying=is_classifier(model))
    rows = grouping.with_groups_and_times(rows, groups, time)
    table, grouped = grouping.grouped_table(rows, model.columns)
    numbers = grouped.numbers
    times = grouping.read_times(rows.times, X.index)
    if times is None:
        folds = folds or (min(_FOLDS, int(numbers.max()) + 1) if len(X) < _SMALL else 1)
        classes = rows.coded_targets() if rows.classifying else None
        made = splits.random_splits(numbers, folds, seed, classes)
    else:
        made = splits.forward_splits(times, numbers, folds or 1, seed)
    if min(len(split.train) for split in made) < 2:
        raise ValueError("Too few rows are left to fit once a group, or a time, is held out.")
    given = _as_given(rows.groups), _as_given(rows.times)
    experiment = _Experiment(LabelledRows(X, y), *given, numbers, seed)
    scored = experiment.run(model, made)
    train, test = map(experiment.rows.take, made[0])
    report = _report(model, train, test, scored)
    report["split"] = _how_split(len(made), seed, grouped, rows, scored)
    if times is not None and len(made) == 1:
        report["latest"] = _as_latest(experiment.time, scored)
    elif latest := _latest(clone(model), experiment, table, times):
        report["latest"] = latest
    return Evaluation(report, test, numbers)


def evaluate_on(
    model: Predictor, train: LabelledRows, test: LabelledRows, groups: Any, seed: int = 0
) -> Report:
    """Score a model that was fitted on `train` with these `groups`, on the new rows of `test`."""
    table = model.state_.table
    known = len(train.y)
    values = np.vstack([table.values, table.read(test.X)])
    more = Rows.of(test.X).labelled(test.y, classifying=table.rows.classifying)
    named = table.rows.groups is not None and table.rows.groups.name in test.X.columns
    rows = table.rows._replace(times=None, groups=table.rows.groups if named else None)
    rows = updates.with_rows(*grouping.continue_groups_and_times(rows, more, None, None))
    grouped = grouping.group_rows(StoredTable(rows, table.columns, values))
    new = ~np.isin(grouped.numbers[known:], grouped.numbers[:known])
    seen = "repeat a training row" + "".join(f" or share its {name!r}" for name in grouped.columns)
    # Only the command line scores a test table, so this names its option.
    advice = " If new rows will share it too, make it a feature with --use."
    hint = advice if grouped.columns else ""
    if not new.any():
        raise ValueError(f"All the test rows {seen}, so none is a new case.{hint}")
    test = test.take(new)
    results = _results(model, train, test.X, groups)
    scored = _scored([results], test.y, known, grouped.numbers[known:][new], seed)
    description = f"Fitted on {known:,} rows, and scored on {new.sum():,} rows of the test table."
    if not new.all():
        description += f" Set aside {(~new).sum():,} more, which {seen}.{hint}"
    split = {"method": "test table", "set_aside": int((~new).sum()), "description": description}
    return _report(model, train, test, scored) | {"split": split}


def _as_given(cells: pd.Series | None) -> Any:
    return cells if cells is None or cells.name is None else cells.name


def _results(
    model: Predictor, train: LabelledRows, X: pd.DataFrame, groups: Any
) -> dict[str, Results]:
    with warnings.catch_warnings(action="ignore", category=UnfamiliarWarning):
        ours = {"nearkin": results_of(model, X)}
        return ours | baselines.fit_and_predict(model, train, X, groups)


def _scored(
    by_split: list[dict[str, Results]], truth: pd.Series, trained: int, groups: Longs, seed: int
) -> Report:
    """Score the results of all splits. The jackknife is over them, or over fifths of a lone one."""
    truth = truth.reset_index(drop=True)
    pooled = {
        name: pd.concat([results[name] for results in by_split], ignore_index=True).fillna(0)
        for name in by_split[0]
    }
    classifying = isinstance(pooled["nearkin"], pd.DataFrame)
    one_model = len(by_split) == 1
    if one_model:
        classes = pd.factorize(truth)[0] if classifying else None
        parts = splits.stratified_parts(groups, _FOLDS, seed, classes)
    else:
        parts = np.arange(len(by_split)).repeat([len(results["nearkin"]) for results in by_split])
    values, errors = {}, {}
    for name, results in pooled.items():
        values[name], errors[name] = scores_and_errors(results, truth, parts, one_model=one_model)
    report = {"training_rows": trained, "test_rows": len(truth), "scores": values, "spread": errors}
    return report | by_class(pooled["nearkin"], truth) if classifying else report


def _report(model: Predictor, train: LabelledRows, test: LabelledRows, scored: Report) -> Report:
    table = model.state_.table
    used = dict.fromkeys(column.name for column in table.used)
    importances = dict(zip(used, model.state_.importances().tolist(), strict=True))
    with warnings.catch_warnings(action="ignore", category=UnfamiliarWarning):
        leaks = leaking_columns(model, train, test, scored["scores"][TRIVIAL])
    return {
        "task": "classification" if is_classifier(model) else "regression",
        "k": model.k_,
        **scored,
        "importances": dict(Counter(importances).most_common()),
        "left_out": {each.name: each.note for each in table.columns if each.name not in used},
        "notes": {each.name: each.note for each in table.used if each.note},
        "possible_leaks": leaks,
    }


def _how_split(folds: int, seed: int, grouped: Grouping, rows: Rows, scored: Report) -> Report:
    fitted, tested = scored["training_rows"], scored["test_rows"]
    if rows.times is not None:
        method = "forward"
        by = "time" if rows.times.name is None else repr(rows.times.name)
        several = f"in {folds} spans, each from the rows before it."
        text = f"Split by {by}: scored {tested:,} late rows, "
        text += f"from {fitted:,} before them." if folds == 1 else several
    elif folds == 1:
        method = "held-out quarter"
        text = f"Split at random (seed {seed}): fitted on {fitted:,} rows, and scored {tested:,}."
    else:
        method = "cross-validation"
        text = f"Cross-validated in {folds} random folds (seed {seed}) of {tested:,} rows in all."
    together = [f"rows with one {name!r}" for name in grouped.columns]
    if rows.groups is not None and rows.groups.name is None:
        together.append("rows of one group")
    if grouped.copies:
        together.append(f"equal rows ({grouped.copies:,} repeat another)")
    return {
        "method": method,
        "folds": folds,
        "seed": seed,
        "groups": grouped.columns,
        "time": None if rows.times is None else rows.times.name,
        "copies": grouped.copies,
        "description": text + (f" Held out together: {'; '.join(together)}." if together else ""),
    }


def _latest(
    model: Predictor, experiment: _Experiment, table: StoredTable, times: Floats | None
) -> Report | None:
    """Score the latest quarter of the rows, if they have a time or a column of dates."""
    column = experiment.time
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
        times = dates[column]
    (split,) = splits.forward_splits(times, experiment.group_numbers, 1, experiment.seed)
    if len(np.unique(experiment.group_numbers[split.train])) < _FEWEST_ROWS:
        return None
    # Training rows that all have one time cannot be split by it again.
    experiment = experiment._replace(time=column if np.ptp(times[split.train]) != 0 else None)
    return _as_latest(column, experiment.run(model, [split]))


def _as_latest(column: Any, scored: Report) -> Report:
    kept = {key: scored[key] for key in ("training_rows", "test_rows", "scores", "spread")}
    return {"column": None if isinstance(column, pd.Series) else column, **kept}
