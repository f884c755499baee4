"""`nearkin similar`."""

from collections.abc import Iterable
from typing import Annotated, Any

from typer import Argument, Option

import nearkin
from nearkin.cli.options import Ignored, InputOptions, Lines, OutputOptions, TableFile, Used, say
from nearkin.files.text import find_column


def similar(
    table: TableFile,
    writing: OutputOptions,
    reading: InputOptions,
    new: Annotated[
        str | None, Argument(metavar="[NEW]", help="Rows to match. By default, TABLE's own.")
    ] = None,
    lines: Lines = None,
    k: Annotated[int, Option("-k", "--k", min=1, help="How many for each row.")] = 5,
    where: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Find only such rows. Repeatable.")
    ] = None,
    weight: Annotated[
        list[str] | None, Option(metavar="COLUMN=NUMBER", help="The default is 1. Repeatable.")
    ] = None,
    ignore: Ignored = None,
    use: Used = None,
) -> None:
    """List the rows of TABLE most like one of its own, or like those of NEW.

    Example: nearkin similar examples/penguins.csv --row 2 --where island=Dream
    """
    import numpy as np
    import pandas as pd

    from nearkin.cli import models, tables
    from nearkin.files.tables import Expected, read_whole
    from nearkin.files.writing import beside
    from nearkin.table.frames import listed
    from nearkin.table.model.training_file import for_new_rows

    writing.check(table, new)
    stored = tables.read(table, reading)
    weights = {name: values[-1] for name, values in _pairs(weight, stored.values).items()}
    if odd := [value for value in weights.values() if not value.replace(".", "", 1).isdecimal()]:
        raise ValueError(f"A weight must be a number from 0 up, such as 2.5; got {odd[0]!r}.")
    columns = models.overruled(stored, ignore, use)
    wanted = {
        name: [tables.as_value(stored, name, text) for text in texts]
        for name, texts in _pairs(where, stored.values).items()
    } or None
    if new is not None:
        like = {
            name: for_new_rows(schema, stored.values[name])
            for name, schema in stored.schema.items()
            if columns.get(name) != "ignored"
        }
        other = read_whole(new, reading.options(), say, Expected(like, every_row=True))
        if absent := [name for name in like if name not in other.values]:
            say(f"{new} lacks {listed(absent)}, so rows are compared on the other columns.")
            columns |= dict.fromkeys(absent, "ignored")
    asked = tables.pick(stored if new is None else other, lines)
    factors = {name: float(text) for name, text in weights.items()}
    model = nearkin.Lookalikes(weights=factors, columns=columns).fit(stored.values)
    models.say_left_out(model)
    if new is None:
        found = model.find(k=k, rows=asked.index, where=wanted)
    else:
        found = model.find(asked, k, where=wanted)
    counts = [len(why.positions) for why in found]
    positions = np.concatenate([np.empty(0, int), *(why.positions for why in found)])
    block = tables.to_write(stored, positions, typed=writing.is_typed)
    ours = {
        "query_row": asked.index.repeat(counts),
        "row": stored.values.index[positions],
        "distance": np.concatenate([np.empty(0), *(why.distances for why in found)]),
    }
    writing.write([beside(block, pd.DataFrame(ours), first=True)])
    if wanted and not any(counts):
        say("No row matches --where.")


def _pairs(given: list[str] | None, columns: Iterable[str]) -> dict[Any, list[str]]:
    pairs: dict[Any, list[str]] = {}
    for pair in given or ():
        name, sign, value = pair.partition("=")
        if not sign:
            raise ValueError(f"Write {pair!r} as COLUMN=VALUE.")
        pairs.setdefault(find_column(name, columns), []).append(value)
    return pairs
