"""`nearkin fit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from nearkin.cli.options import Input, Learning, TableFile, check_apart, say


def fit(
    table: TableFile,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    learning: Learning,
    reading: Input,
) -> None:
    """Learn from TABLE, and save the model. The file holds all of the table's rows.

    Example: nearkin fit examples/penguins.csv --target species -o penguins.nearkin
    """
    from nearkin.cli import models, tables

    check_apart(output, table)
    model, X, y = models.unfitted(tables.read(table, reading), learning)
    model.fit(X, y).save(output)
    for name, why in model.columns_.query("kind == 'ignored'").note.items():
        say(f"Left out {name!r}: {why}.")
    say(f"Saved {output}, with k = {model.k_}.")
