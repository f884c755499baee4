"""`nearkin predict`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

from nearkin.cli.options import InputOptions, ModelOptions, NewFile, OutputOptions, SourceFile, say


def predict(
    source: SourceFile,
    new: NewFile,
    learning: ModelOptions,
    writing: OutputOptions,
    reading: InputOptions,
    coverage: Annotated[float, Option(help="How often an interval holds the true number.")] = 0.9,
) -> None:
    """Write NEW with a prediction, how sure it is, and whether the row is unfamiliar.

    Example: nearkin predict train.csv new.csv --target species -o predictions.xlsx
    """
    from nearkin.cli import models, tables
    from nearkin.files.writing import Block, beside
    from nearkin.table.progress import Progress

    writing.check(source, new)
    model = models.predictor(source, learning, reading)
    rows = unfamiliar = 0

    def blocks() -> Iterator[Block]:
        nonlocal rows, unfamiliar
        for table in tables.read_new(model, new, reading):
            report = model.report(table.values, coverage)
            rows += len(report)
            unfamiliar += int(report.unfamiliar.sum())
            progress.advance(len(report))
            yield beside(tables.to_write(table), report)

    with Progress("Predicting", None, shown=writing.output is not None) as progress:
        writing.write(blocks())
    if unfamiliar:
        say(f"{unfamiliar:,} of {rows:,} rows are unlike the stored ones. `explain` says why.")
