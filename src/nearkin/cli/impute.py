"""`nearkin impute`."""

from typing import Any

import nearkin
from nearkin.cli.options import Ignored, Input, Output, TableFile, Used, say


def impute(
    table: TableFile, writing: Output, reading: Input, ignore: Ignored = None, use: Used = None
) -> None:
    """Write TABLE with its missing cells filled from similar rows.

    Example: nearkin impute examples/penguins.csv -o filled.csv
    """
    from nearkin.cli import models, tables

    writing.check(table)
    given = tables.read(table, reading)
    model = nearkin.Imputer(columns=models.overruled(given, ignore, use))
    filled = model.fit_transform(given.values)
    models.say_left_out(model)
    cells, changed = given.cells.copy(), given.values.isna() & filled.notna()
    for name in changed.columns[changed.any()]:
        holes = changed[name]
        if name in given.readings:
            typed = _as_typed(filled[name], holes, cells[name], given.readings[name].convention)
            cells[name] = cells[name].astype(object).mask(holes, typed)
        else:
            cells[name] = filled[name]
    done = given._replace(cells=cells, values=filled)
    writing.write([tables.to_write(done, typed=writing.is_typed)])
    say(f"Filled {changed.to_numpy().sum():,} cells.")
    for name in filled.columns[filled.isna().any()]:
        say(f"Left the holes in {name!r}, which is ignored, empty or names its rows.")


def _as_typed(values: Any, holes: Any, cells: Any, decimal: str | None) -> Any:
    """Spell each filled value as the table already does, or with its decimal mark."""
    spellings = dict(zip(values[~holes], cells[~holes], strict=True))
    written = all(isinstance(cell, str) for cell in spellings.values())

    def spell(value: Any) -> Any:
        if value in spellings or not written:
            return spellings.get(value, value)
        return f"{value:.15g}".replace(".", decimal or ".")

    return values[holes].astype(object).map(spell).reindex(values.index)
