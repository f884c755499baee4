"""From a table, or a model file, to a model."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from sklearn.base import is_classifier

import nearkin
from nearkin.cli import tables
from nearkin.cli.options import InputOptions, ModelOptions, PredictionTask, say
from nearkin.files.archive import is_archive
from nearkin.files.tables import Table
from nearkin.files.text import find_column, name_key
from nearkin.table.base import TableModel
from nearkin.table.columns.cells import spelling
from nearkin.table.columns.inference import category, infer_kind, looks_like_classes
from nearkin.table.columns.kinds import AS_ASKED, Category, Date, Groups, Number, UsedColumn
from nearkin.table.columns.names import names_an_identifier
from nearkin.table.columns.selection import is_repeating_identifier
from nearkin.table.evaluation.wording import left_out_text
from nearkin.table.frames import listed
from nearkin.table.model.grouping import grouped_table, with_groups_and_times
from nearkin.table.model.rows import Rows
from nearkin.table.model.training_file import TrainingFile
from nearkin.table.predictor import Predictor


class FitJob(NamedTuple):
    """A model that is not yet fitted, and what to fit it on."""

    model: Predictor
    X: pd.DataFrame
    y: pd.Series
    groups: Any  # a column's name, or numbers that stand for one that is not stored
    time: Any
    dropped: list[str]  # by --ignore

    def fitted(self) -> Predictor:
        self.model.fit(self.X, self.y, groups=self.groups, time=self.time)
        say_left_out(self.model, self.dropped)
        return self.model


def overruled(table: Table, ignore: list[str] | None, use: list[str] | None) -> dict[Any, str]:
    """Obey --ignore and --use."""
    kinds = {}
    for name in _columns(use, table):
        column = infer_kind(name, table.values[name])
        if type(column) in (Number, Date, Category):
            kinds[name] = "category" if names_an_identifier(name) else column.kind
    return kinds | dict.fromkeys(_columns(ignore, table), "ignored")


def say_left_out(model: TableModel[Any], dropped: Sequence[str] = ()) -> None:
    for name in dropped:
        say(f"Left out {name!r}: {AS_ASKED}.")
    for column in model.state_.table.columns:
        if isinstance(column, UsedColumn):
            continue
        if column.note != AS_ASKED or not isinstance(model, Predictor):
            say(left_out_text(column.name, column.note))
        else:
            role = "gives the groups" if type(column) is Groups else "only labels the rows"
            say(f"Left out {column.name!r}: it {role}. The model stores its cells.")


def _columns(names: list[str] | None, table: Table) -> list[Any]:
    return list(dict.fromkeys(find_column(name, table.values) for name in names or ()))


def unfitted(table: Table, learning: ModelOptions) -> FitJob:
    """Return a model for the task, with the rows that have a target."""
    if not learning.target:
        raise ValueError("Name the column to predict, with --target.")
    (target,) = _columns(learning.target, table)
    X, y = labelled(table, target)
    task = _task(y, learning.task)
    y = y if task is PredictionTask.regression else as_classes(y)
    counted = f" ({y.nunique():,} classes)" if task is PredictionTask.classification else ""
    hint = " Change it with --task." if learning.task is None and y.dtype.kind in "iuf" else ""
    say(f"Task: {task} of {target!r}{counted}, from {len(y):,} rows.{hint}")

    dropped = [name for name in _columns(learning.ignore, table) if name != target]
    if both := [name for name in _columns(learning.show, table) if name in dropped]:
        raise ValueError(f"--ignore keeps {both[0]!r} out, but --show stores it. Choose one.")
    groups, time = (_one_column(each, table, target) for each in (learning.group, learning.time))
    if time in dropped:
        raise ValueError(f"--time needs {time!r} stored. Use --show, to keep it from predicting.")
    columns = overruled(table, learning.show, learning.use)
    columns.pop(target, None)
    if any(name == groups or is_repeating_identifier(X[name]) for name in dropped):
        # Only which rows belong together is stored, and not the labels that say so.
        rows = Rows.of(X).labelled(y, classifying=task is PredictionTask.classification)
        rows = with_groups_and_times(rows, groups, None)
        _, grouping = grouped_table(rows, columns | dict.fromkeys(dropped, "ignored"))
        if groups is not None:
            columns.setdefault(groups, "ignored")
        groups = grouping.numbers
    X = X.drop(columns=dropped)
    kind = nearkin.Regressor if task is PredictionTask.regression else nearkin.Classifier
    model = kind(columns={name: each for name, each in columns.items() if name in X} or None)
    schema = {name: own for name, own in table.schema.items() if name not in dropped}
    model.source_ = TrainingFile(target, schema)
    return FitJob(model, X, y, groups, time, dropped)


def _one_column(names: list[str] | None, table: Table, target: Any) -> Any:
    column = find_column(names[0], table.values) if names else None
    if column == target:
        raise ValueError(
            f"{target!r} is the target, so it cannot also give the groups or the time."
        )
    return column


def _task(y: pd.Series, asked: PredictionTask | None) -> PredictionTask:
    task = asked
    if task is None:
        task = PredictionTask.classification if looks_like_classes(y) else PredictionTask.regression
    if task is PredictionTask.regression and y.dtype.kind not in "biuf":
        raise ValueError(f"{y.name!r} does not hold numbers, so it cannot be a regression target.")
    if asked is None and y.dtype.kind not in "iuf" and y.nunique() > max(30, len(y) / 2):
        raise ValueError(
            f"{y.name!r} has {y.nunique():,} different values in {len(y):,} rows, so it looks like "
            "names, not classes. Use --task classification if they are classes."
        )
    return task


def labelled_for(model: Predictor, table: Table, target: str) -> tuple[pd.DataFrame, pd.Series]:
    """Return the rows that have a target, with classes spelled as a fitted model spells them."""
    X, y = labelled(table, target)
    return X, as_classes(y, model.classes_) if is_classifier(model) else y


def labelled(table: Table, target: str) -> tuple[pd.DataFrame, pd.Series]:
    y = table.values[target]
    if y.isna().all():
        raise ValueError(f"No row has a value in {target!r}.")
    if y.isna().any():
        lines = listed(y.index[y.isna()])
        say(f"Set aside {y.isna().sum():,} rows with no {target!r}, on lines {lines}.")
    return table.values.drop(columns=target)[y.notna()], y.dropna()


def as_classes(y: pd.Series, known: Any = ()) -> pd.Series:
    """Give each class one spelling: the one that is `known`, or else its commonest."""
    if y.dtype.kind == "b" or (y.dtype.kind in "iuf" and (y % 1 == 0).all()):
        return y.astype(bool if y.dtype.kind == "b" else "int64")
    y = y.astype(str)
    by_frequency = y.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    if len(known):
        cased = len({spelling(each, cased=False) for each in known}) < len(known)
    else:
        cased = category(y.name, y).cased
    preferred = [*map(str, known), *by_frequency]
    chosen = {spelling(each, cased): each for each in reversed(preferred)}
    if merged := sorted(set(y) - set(chosen.values())):
        say(f"In {y.name!r}, took {listed(merged)} as other spellings of a class.")
    return y.map({each: chosen[spelling(each, cased)] for each in by_frequency})


def load(path: str | Path) -> Predictor:
    model = nearkin.load(path)
    if not isinstance(model, Predictor):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a Classifier or Regressor.")
    return model


@contextmanager
def updating(path: Path, output: Path | None) -> Iterator[Predictor]:
    """Load a model and then save it, while any other update of that file waits."""
    from nearkin.files.locking import locked  # slow to import, and few commands need it

    with locked(output or path):
        model = load(path)
        yield model
        model.save(output or path)


def predictor(source: str, learning: ModelOptions, reading: InputOptions) -> Predictor:
    """Load a model file, or fit a table."""
    if not (str(source).endswith(".nearkin") or (os.path.isfile(source) and is_archive(source))):
        return unfitted(tables.read(source, reading), learning).fitted()
    model = load(source)
    if given := [name for name, value in vars(learning).items() if value and name != "target"]:
        raise ValueError(f"{source} is already fitted, so --{given[0]} cannot change it.")
    fitted = model.source_.target if model.source_ else None
    if learning.target and fitted and name_key(learning.target[0]) != name_key(fitted):
        raise ValueError(f"{source} predicts {fitted!r}, not {learning.target[0]!r}.")
    say_left_out(model)
    return model
