"""`nearkin add` and `nearkin remove`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from nearkin.cli.options import Input, ModelFile, NewFile, check_model_output, one_column, say

Destination = Annotated[
    Path | None, Option("--output", "-o", help="Save here. By default, MODEL is updated.")
]


def add(
    model_file: ModelFile,
    new: NewFile,
    reading: Input,
    target: Annotated[list[str] | None, one_column("Needed for a model saved from Python.")] = None,
    output: Destination = None,
) -> None:
    """Store the rows of NEW in a model, which learns again if they call for it.

    Example: nearkin add penguins.nearkin more.csv
    """
    from nearkin.cli import models, tables

    check_model_output(output or model_file, new)
    with _updating(model_file, output) as model:
        if (name := target[0] if target else models.target_of(model)) is None:
            raise ValueError(f"{model_file} does not name its target. Give it with --target.")
        (table,) = tables.read_new(model, new, reading, whole=True, target=name)
        X, y = models.labelled(table, name)
        y = models.as_classes(y, model.classes_) if hasattr(model, "classes_") else y
        rows = model.partial_fit(X.reset_index(drop=True), y)._fitted().table.rows
    first, last = rows.frame.index[[-len(X), -1]]
    say(f"Added {len(X):,} rows, as rows {first} to {last}. It now has {model.n_samples_fit_:,}.")
    if rows.learned == len(rows.frame):
        say(f"They called for learning again, and k is now {model.k_}.")
    models.say_left_out(model)


def remove(
    model_file: ModelFile,
    rows: Annotated[list[str], Argument(help="As `explain` and `audit` name them.")],
    output: Destination = None,
) -> None:
    """Take rows out of a model. Their cells leave the file; the learned weights stay.

    Example: nearkin remove penguins.nearkin 17 42
    """
    from nearkin.cli import tables

    check_model_output(output or model_file)
    with _updating(model_file, output) as model:
        before = model.n_samples_fit_
        labels = {str(label): label for label in tables.stored_frame(model).index}
        model.remove([labels.get(row, row) for row in rows])
    say(f"Removed {before - model.n_samples_fit_:,} rows. It now has {model.n_samples_fit_:,}.")


@contextmanager
def _updating(model_file: Path, output: Path | None) -> Iterator[Any]:
    """Load a model and then save it, while any other update of that file waits."""
    from nearkin.cli import models
    from nearkin.files.locking import locked

    with locked(output or model_file):
        model = models.load(model_file, "Classifier", "Regressor")
        yield model
        model.save(output or model_file)
