"""From a table, or a model file, to a model."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

import nearkin
from nearkin.cli import tables
from nearkin.cli.options import Input, Learning, Task, say
from nearkin.files.archive import is_archive
from nearkin.files.tables import Table
from nearkin.files.text import find_column, name_key
from nearkin.table.columns.cells import spelling, spellings
from nearkin.table.columns.inference import category, infer_kind, looks_like_classes
from nearkin.table.columns.kinds import AS_ASKED, Category, Date, Number, UsedColumn
from nearkin.table.columns.names import names_an_identifier
from nearkin.table.columns.selection import is_repeating_identifier
from nearkin.table.evaluation.wording import left_out_text
from nearkin.table.frames import listed
from nearkin.table.model.training_file import Source
from nearkin.table.predictor import Predictor


class Job(NamedTuple):
    """A model that is not yet fitted, and what to fit it on."""

    model: Any
    X: pd.DataFrame
    y: pd.Series
    groups: Any  # a column's name, or numbers that stand for one that is not stored
    time: Any
    dropped: list[str]  # by --ignore

    def fitted(self) -> Any:
        self.model.fit(self.X, self.y, groups=self.groups, time=self.time)
        say_left_out(self.model, self.dropped)
        return self.model


def overruled(table: Table, ignore: list[str] | None, use: list[str] | None) -> dict[Any, str]:
    """Obey --ignore and --use."""
    values, kinds = table.values, {}
    for name in _columns(use, table):
        column = infer_kind(name, values[name])
        if type(column) in (Number, Date, Category):
            kinds[name] = "category" if names_an_identifier(name) else column.kind
    return kinds | dict.fromkeys(_columns(ignore, table), "ignored")


def say_left_out(model: Any, dropped: Sequence[str] = ()) -> None:
    for name in dropped:
        say(f"Left out {name!r}: {AS_ASKED}.")
    for column in model._fitted().table.columns:
        if isinstance(column, UsedColumn):
            continue
        if column.note != AS_ASKED or not isinstance(model, Predictor):
            say(left_out_text(column.name, column.note))
        else:
            role = "gives the groups" if column.kind == "groups" else "only labels the rows"
            say(f"Left out {column.name!r}: it {role}. The model stores its cells.")


def _columns(names: list[str] | None, table: Table) -> list[Any]:
    return list(dict.fromkeys(find_column(name, table.values) for name in names or ()))


def unfitted(table: Table, learning: Learning) -> Job:
    """Return a model for the task, with the rows that have a target."""
    if not learning.target:
        raise ValueError("Name the column to predict, with --target.")
    (target,) = _columns(learning.target, table)
    X, y = labelled(table, target)
    task = _task(y, learning.task)
    y = y if task is Task.regression else as_classes(y)
    counted = f" ({y.nunique():,} classes)" if task is Task.classification else ""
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
    kind: Any = nearkin.Regressor if task is Task.regression else nearkin.Classifier
    if any(name == groups or is_repeating_identifier(X[name]) for name in dropped):
        # Only which rows belong together is stored, and not the labels that say so.
        whole = kind(columns=columns | dict.fromkeys(dropped, "ignored"))
        numbers = whole._grouped_table(whole._given_rows(X, y, None, groups, None))[1].numbers
        if groups is not None:
            columns.setdefault(groups, "ignored")
        groups = numbers
    X = X.drop(columns=dropped)
    model = kind(columns={name: each for name, each in columns.items() if name in X} or None)
    model.source_ = Source(target, {n: own for n, own in table.schema.items() if n not in dropped})
    return Job(model, X, y, groups, time, dropped)


def _one_column(names: list[str] | None, table: Table, target: Any) -> Any:
    column = find_column(names[0], table.values) if names else None
    if column == target:
        raise ValueError(
            f"{target!r} is the target, so it cannot also give the groups or the time."
        )
    return column


def _task(y: pd.Series, asked: Task | None) -> Task:
    task = asked or (Task.classification if looks_like_classes(y) else Task.regression)
    if task is Task.regression and y.dtype.kind not in "biuf":
        raise ValueError(f"{y.name!r} does not hold numbers, so it cannot be a regression target.")
    if asked is None and y.dtype.kind not in "iuf" and y.nunique() > max(30, len(y) / 2):
        raise ValueError(
            f"{y.name!r} has {y.nunique():,} different values in {len(y):,} rows, so it looks like "
            "names, not classes. Use --task classification if they are classes."
        )
    return task


def labelled(table: Table, target: Any) -> tuple[pd.DataFrame, pd.Series]:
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
    spelled = [
        *map(str, known),
        *y.value_counts().sort_index().sort_values(ascending=False, kind="stable").index,
    ]
    cased = (
        len({spelling(each, False) for each in known}) < len(known)
        if len(known)
        else category(y.name, y).cased
    )
    chosen = {spelling(each, cased): each for each in reversed(spelled)}
    codes, keys = spellings(y, cased)
    if merged := sorted(set(y) - set(chosen.values())):
        say(f"In {y.name!r}, took {listed(merged)} as other spellings of a class.")
    return (
        pd.Series([chosen[key] for key in keys[:-1]]).iloc[codes].set_axis(y.index).rename(y.name)
    )


def load(path: Any, *kinds: str) -> Any:
    model = nearkin.load(path)
    if type(model).__name__ not in kinds:
        raise ValueError(f"{path} holds a {type(model).__name__}, not a {' or '.join(kinds)}.")
    return model


def predictor(source: str, learning: Learning, reading: Input) -> Any:
    """Load a model file, or fit a table."""
    if not (str(source).endswith(".nearkin") or (os.path.isfile(source) and is_archive(source))):
        return unfitted(tables.read(source, reading), learning).fitted()
    model = load(source, "Classifier", "Regressor")
    if given := [name for name, value in vars(learning).items() if value and name != "target"]:
        raise ValueError(f"{source} is already fitted, so --{given[0]} cannot change it.")
    fitted = target_of(model)
    if learning.target and fitted and name_key(learning.target[0]) != name_key(fitted):
        raise ValueError(f"{source} predicts {fitted!r}, not {learning.target[0]!r}.")
    say_left_out(model)
    return model


def target_of(model: Any) -> Any:
    return model.source_.target if hasattr(model, "source_") else None
