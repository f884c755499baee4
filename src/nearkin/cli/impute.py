"""`nearkin impute`."""

import nearkin
from nearkin.cli.options import Ignored, InputOptions, OutputOptions, TableFile, Used, say


def impute(
    table: TableFile,
    writing: OutputOptions,
    reading: InputOptions,
    ignore: Ignored = None,
    use: Used = None,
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
