"""`nearkin similar`, `impute` and `outliers`: the commands that take no target."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option

import nearkin
from nearkin.cli import options
from nearkin.cli.options import InputOptions, OutputOptions, Repeated, TableFile, repeatable, say
from nearkin.files.text import find_column

_MOST_EXPLAINED = 1000  # rows; explaining one costs far more than scoring it
_NOTABLE = 0.15  # share of the distance; below it, only the leading column is named


def similar(
    table: TableFile,
    writing: OutputOptions,
    reading: InputOptions,
    new: Annotated[
        str | None, Argument(metavar="[NEW]", help="Rows to match. By default, TABLE's own.")
    ] = None,
    lines: options.Lines = None,
    k: Annotated[int, Option("-k", "--k", min=1, help="How many for each row.")] = 5,
    where: Annotated[Repeated, repeatable("COLUMN=VALUE", "Find only such rows.")] = None,
    weight: Annotated[Repeated, repeatable("COLUMN=NUMBER", "The default is 1.")] = None,
    ignore: options.Ignored = None,
    use: options.Used = None,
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


def _pairs(given: Repeated, columns: Iterable[str]) -> dict[Any, list[str]]:
    pairs: dict[Any, list[str]] = {}
    for pair in given or ():
        name, sign, value = pair.partition("=")
        if not sign:
            raise ValueError(f"Write {pair!r} as COLUMN=VALUE.")
        pairs.setdefault(find_column(name, columns), []).append(value)
    return pairs


def impute(
    table: TableFile,
    writing: OutputOptions,
    reading: InputOptions,
    ignore: options.Ignored = None,
    use: options.Used = None,
) -> None:
    """Write TABLE with its missing cells filled from similar rows.

    Example: nearkin impute examples/penguins.csv -o filled.csv
    """
    from nearkin.cli import models, tables
    from nearkin.files.filling import with_filled

    writing.check(table)
    given = tables.read(table, reading)
    model = nearkin.Imputer(columns=models.overruled(given, ignore, use))
    filled = model.fit_transform(given.values)
    models.say_left_out(model)
    changed = given.values.isna() & filled.notna()
    done = with_filled(given, filled, changed)
    writing.write([tables.to_write(done, typed=writing.is_typed)])
    say(f"Filled {changed.to_numpy().sum():,} cells.")
    for name in filled.columns[filled.isna().any()]:
        say(f"Left the holes in {name!r}, which is ignored, empty or names its rows.")


class OutlierMethod(StrEnum):
    distance = "distance"
    local = "local"


def outliers(
    table: TableFile,
    writing: OutputOptions,
    reading: InputOptions,
    top: options.Top = None,
    method: Annotated[
        OutlierMethod, Option(help="Local compares a row with its neighbours.")
    ] = OutlierMethod.distance,
    ignore: options.Ignored = None,
    use: options.Used = None,
) -> None:
    """Write TABLE with the oddest rows first, and the columns that make them odd.

    Example: nearkin outliers examples/penguins.csv --top 5
    """
    import pandas as pd

    from nearkin.cli import models, tables
    from nearkin.files.writing import beside

    writing.check(table)
    given = tables.read(table, reading)
    columns = models.overruled(given, ignore, use)
    model = nearkin.OutlierDetector(method=method.value, columns=columns).fit(given.values)
    models.say_left_out(model)
    flags = model.predict() < 0
    ours = pd.DataFrame({"row": given.values.index, "score": model.scores_, "outlier": flags})
    ours = ours.sort_values("score", kind="stable")[:top]
    explained = ours.index[: min(max(flags.sum(), top or 10), _MOST_EXPLAINED)]
    reasons = []
    for why in model.explain(given.values.iloc[explained]):
        shares = why.differences
        notable = [name for name, share in shares.items() if share > _NOTABLE]
        reasons.append("; ".join(notable or list(shares)[:1]))
    ours["odd_columns"] = pd.Series(reasons, explained, "str")
    writing.write([beside(tables.to_write(given, ours.index, typed=writing.is_typed), ours)])
    say(f"{flags.sum():,} of {len(flags):,} rows are outliers. A lower score is odder.")
