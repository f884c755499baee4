"""`nearkin explore`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nearkin.cli.options import Input, Learning, check_apart, say


def explore(
    learning: Learning,
    reading: Input,
    table: Annotated[
        str | None, Argument(metavar="[TABLE]", help="By default, a small set for teaching.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The page to write. By default, a new explore.html."),
    ] = None,
) -> None:
    """Write an interactive page, which needs no network and holds the table's rows.

    Example: nearkin explore examples/penguins.csv --target species -o page.html
    """
    from nearkin.cli import models, tables
    from nearkin.explore import Explorer

    path = output or Path("explore.html")
    if output is None and path.exists():
        raise ValueError(f"{path} already exists. Name the page to write with -o.")
    check_apart(path, table)
    if table is None:
        page = Explorer()
    else:
        model, X, y = models.unfitted(tables.read(table, reading), learning)
        page = Explorer(X.join(y), y.name, model)
    page.save(path)
    say(f"Wrote {path}. Open it in a browser.")
