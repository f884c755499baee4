"""From a table, or a model file, to a model."""

import os
from typing import Any

import pandas as pd

import nearkin
from nearkin.cli import tables
from nearkin.cli.options import Input, Learning, Task, say
from nearkin.files.archive import is_archive
from nearkin.files.tables import Table
from nearkin.files.text import find_column, name_key
from nearkin.table.columns import spelling, spellings
from nearkin.table.frames import listed
from nearkin.table.kinds import describe_category, looks_like_classes, profile


def overruled(table: Table, ignore: list[str] | None) -> dict[Any, str]:
    """Ignore what the user asks, and keep what was read as text from being taken for numbers."""
    texts = table.values[[name for name, how in table.readings.items() if how.kind == "text"]]
    columns = profile(texts, {}, True, True) if texts.shape[1] else []
    kinds = {each.name: "category" for each in columns if each.kind != "category"}
    return kinds | {find_column(name, table.values): "ignored" for name in ignore or ()}


def unfitted(table: Table, learning: Learning) -> tuple[Any, pd.DataFrame, pd.Series]:
    """Return a model for the task, and the features and target of the rows that have one."""
    if learning.target is None:
        raise ValueError("Name the column to predict, with --target.")
    target = find_column(learning.target, table.values)
    X, y = labelled(table, target)
    numeric = y.dtype.kind in "iuf"
    task = learning.task or (Task.classification if looks_like_classes(y) else Task.regression)
    if task is Task.regression and y.dtype.kind not in "biuf":
        raise ValueError(f"{target!r} does not hold numbers, so it cannot be a regression target.")
    if learning.task is None and not numeric and y.nunique() > max(30, len(y) / 2):
        raise ValueError(
            f"{target!r} has {y.nunique():,} different values in {len(y):,} rows, so it looks like "
            "names, not classes. Use --task classification if they are classes."
        )
    columns = overruled(table, learning.ignore)
    columns.pop(target, None)
    kind = nearkin.Regressor if task is Task.regression else nearkin.Classifier
    model: Any = kind(columns=columns or None)
    y = y if task is Task.regression else as_classes(y)
    counted = f" ({y.nunique():,} classes)" * (task is Task.classification)
    say(
        f"Task: {task} of {target!r}{counted}, from {len(y):,} rows."
        + " Change it with --task." * (learning.task is None and numeric)
    )
    model.source_ = {"target": target, "readings": table.readings}
    return model, X, y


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
        else describe_category(y.name, y).cased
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
        model, X, y = unfitted(tables.read(source, reading), learning)
        return model.fit(X, y)
    model = load(source, "Classifier", "Regressor")
    if learning.task or learning.ignore:
        raise ValueError(f"{source} is already fitted, so --task and --ignore cannot change it.")
    fitted = target_of(model)
    if learning.target and fitted and name_key(learning.target) != name_key(fitted):
        raise ValueError(f"{source} predicts {fitted!r}, not {learning.target!r}.")
    return model


def target_of(model: Any) -> Any:
    return getattr(model, "source_", {}).get("target")
