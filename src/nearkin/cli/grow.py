"""`nearkin add` and `nearkin remove`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nearkin.cli.options import Input, ModelFile, NewFile, check_apart, say

Destination = Annotated[
    Path | None, Option("--output", "-o", help="Save here. By default, MODEL is updated.")
]
_KINDS = ("Classifier", "Regressor")


def add(
    model_file: ModelFile,
    new: NewFile,
    reading: Input,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="Needed for a model saved from Python.")
    ] = None,
    output: Destination = None,
) -> None:
    """Store the rows of NEW in a model, without learning again.

    Example: nearkin add penguins.nearkin more.csv
    """
    from nearkin.cli import models, tables

    check_apart(output or model_file, new)
    model = models.load(model_file, *_KINDS)
    if (target := target or models.target_of(model)) is None:
        raise ValueError(f"{model_file} does not name its target column. Give it with --target.")
    (table,) = tables.read_new(model, new, reading, whole=True, target=target)
    X, y = models.labelled(table, target)
    y = models.as_classes(y, model.classes_) if hasattr(model, "classes_") else y
    model.partial_fit(X.reset_index(drop=True), y).save(output or model_file)
    first, last = tables.stored_frame(model).index[[-len(X), -1]]
    say(f"Added {len(X):,} rows, as rows {first} to {last}. It now has {model.n_samples_fit_:,}.")


def remove(
    model_file: ModelFile,
    rows: Annotated[list[str], Argument(help="As `explain` and `audit` name them.")],
    output: Destination = None,
) -> None:
    """Take rows out of a model. What was learned from them stays until the next fit.

    Example: nearkin remove penguins.nearkin 17 42
    """
    from nearkin.cli import models, tables

    model = models.load(model_file, *_KINDS)
    before = model.n_samples_fit_
    labels = {str(label): label for label in tables.stored_frame(model).index}
    model.remove([labels.get(row, row) for row in rows]).save(output or model_file)
    say(f"Removed {before - model.n_samples_fit_:,} rows. It now has {model.n_samples_fit_:,}.")
