"""`nearkin outliers`."""

from enum import StrEnum
from typing import Annotated

from typer import Option

import nearkin
from nearkin.cli.options import Ignored, InputOptions, OutputOptions, TableFile, Used, say

_MOST_EXPLAINED = 1000  # rows; explaining one costs far more than scoring it
_NOTABLE = 0.15  # share of the distance; below it, only the leading column is named


class OutlierMethod(StrEnum):
    distance = "distance"
    local = "local"


def outliers(
    table: TableFile,
    writing: OutputOptions,
    reading: InputOptions,
    top: Annotated[int | None, Option(min=1, help="Write only this many rows.")] = None,
    method: Annotated[
        OutlierMethod, Option(help="Local compares a row with its neighbours.")
    ] = OutlierMethod.distance,
    ignore: Ignored = None,
    use: Used = None,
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
