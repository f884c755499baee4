"""`nearkin fit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from nearkin.cli.options import Input, Learning, TableFile, check_model_output, say


def fit(
    table: TableFile,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    learning: Learning,
    reading: Input,
) -> None:
    """Learn from TABLE, and save the model. It holds all the rows, less --ignore columns.

    Example: nearkin fit examples/penguins.csv --target species -o penguins.nearkin
    """
    from nearkin.cli import models, tables
    from nearkin.files.locking import locked

    check_model_output(output, table)
    model = models.unfitted(tables.read(table, reading), learning).fitted()
    with locked(output):
        model.save(output)
    say(f"Saved {output}, with k = {model.k_}.")
