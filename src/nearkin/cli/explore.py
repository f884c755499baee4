"""`nearkin explore`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nearkin.cli.options import (
    Folds,
    InputOptions,
    ModelOptions,
    Seed,
    check_apart,
    check_text_output,
    say,
)


def explore(
    learning: ModelOptions,
    reading: InputOptions,
    table: Annotated[
        str | None, Argument(metavar="[TABLE]", help="By default, a small set for teaching.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The page to write. By default, a new explore.html."),
    ] = None,
    folds: Folds = None,
    seed: Seed = 0,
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
    check_text_output(path, "The page is no table. Write it to .html.")
    if table is None:
        page = Explorer()
    else:
        model, X, y, groups, time, dropped = models.unfitted(tables.read(table, reading), learning)
        show = learning.show or ()
        page = Explorer(
            X.join(y), y.name, model, show=show, groups=groups, time=time, folds=folds, seed=seed
        )
        models.say_left_out(model, dropped)
    page.save(path)
    say(f"Wrote {path}. Open it in a browser.")
