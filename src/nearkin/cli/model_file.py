"""`nearkin fit`, `nearkin add` and `nearkin remove`: the commands that write a model file."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from nearkin.cli import options
from nearkin.cli.options import InputOptions, ModelOptions, TableFile, output_option, say

Destination = Annotated[Path | None, output_option("Save here. By default, MODEL is updated.")]
_Target = Annotated[options.Repeated, options.one_column("Needed for a model saved from Python.")]


def fit(
    table: TableFile,
    output: Annotated[Path, output_option("The file to write.", "MODEL")],
    learning: ModelOptions,
    reading: InputOptions,
) -> None:
    """Learn from TABLE, and save the model. It holds all the rows, less --ignore columns.

    Example: nearkin fit examples/penguins.csv --target species -o penguins.nearkin
    """
    from nearkin.cli import models, tables
    from nearkin.files.locking import locked

    options.check_model_output(output, table)
    model = models.unfitted(tables.read(table, reading), learning).fitted()
    with locked(output):
        model.save(output)
    say(f"Saved {output}, with k = {model.k_}.")


def add(
    model_file: options.ModelFile,
    new: options.NewFile,
    reading: InputOptions,
    target: _Target = None,
    output: Destination = None,
) -> None:
    """Store the rows of NEW in a model, which learns again if they call for it.

    Example: nearkin add penguins.nearkin more.csv
    """
    from nearkin.cli import models, tables

    options.check_model_output(output or model_file, new)
    with models.updating(model_file, output) as model:
        if target:
            name = target[0]
        elif model.source_:
            name = model.source_.target
        else:
            raise ValueError(f"{model_file} does not name its target. Give it with --target.")
        (table,) = tables.read_new(model, new, reading, whole=True, target=name)
        X, y = models.labelled_for(model, table, name)
        rows = model.partial_fit(X.reset_index(drop=True), y).state_.table.rows
    first, last = rows.frame.index[[-len(X), -1]]
    say(f"Added {len(X):,} rows, as rows {first} to {last}. It now has {model.n_samples_fit_:,}.")
    if rows.learned == len(rows.frame):
        say(f"They called for learning again, and k is now {model.k_}.")
    models.say_left_out(model)


def remove(
    model_file: options.ModelFile,
    rows: Annotated[list[str], Argument(help="As `explain` and `audit` name them.")],
    output: Destination = None,
) -> None:
    """Take rows out of a model. Their cells leave the file; the learned weights stay.

    Example: nearkin remove penguins.nearkin 17 42
    """
    from nearkin.cli import models

    options.check_model_output(output or model_file)
    with models.updating(model_file, output) as model:
        before = model.n_samples_fit_
        labels = {str(label): label for label in model.state_.table.rows.frame.index}
        model.remove([labels.get(row, row) for row in rows])
    say(f"Removed {before - model.n_samples_fit_:,} rows. It now has {model.n_samples_fit_:,}.")
