"""What the commands share: a training table, its target and the task."""

import sys
from difflib import get_close_matches
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import nearkin

_MOST_NUMBERED_CLASSES = 10


class Task(StrEnum):
    classification = "classification"
    regression = "regression"


Target = Annotated[str, typer.Option(help="The column to predict.")]
TaskOption = Annotated[
    Task | None, typer.Option(help="Overrule the task inferred from the target.")
]


def load_training(path: Path, target: str, task: Task | None) -> tuple[Any, Any, Any]:
    """Return an unfitted model for the task, the features and the target."""
    table = nearkin.read_table(path)
    if target not in table:
        close = get_close_matches(target, list(table), n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {list(table)}."
        raise ValueError(f"{path} has no column {target!r}. {hint}")
    if unlabelled := int(table[target].isna().sum()):
        print(f"Set aside {unlabelled} rows with no {target!r}.", file=sys.stderr)
    table = table.dropna(subset=target)
    y = table.pop(target)
    whole = y.dtype.kind in "iuf" and (y % 1 == 0).all()
    if task is None:
        few = whole and y.nunique() <= min(_MOST_NUMBERED_CLASSES, len(y) / 2)
        task = Task.classification if few or y.dtype.kind not in "iuf" else Task.regression
    print(f"Task: {task} of {target!r}, from {len(y):,} rows.", file=sys.stderr)
    if task is Task.regression:
        return nearkin.Regressor(), table, y
    return nearkin.Classifier(), table, y.astype("int64") if whole else y
