"""`nearkin audit`."""

from typing import Annotated

from typer import Option

from nearkin.cli.options import InputOptions, ModelOptions, OutputOptions, SourceFile, say


def audit(
    source: SourceFile,
    learning: ModelOptions,
    writing: OutputOptions,
    reading: InputOptions,
    top: Annotated[int | None, Option(min=1, help="Write only this many rows.")] = None,
) -> None:
    """List the training rows, those whose neighbours most contradict their target first.

    Example: nearkin audit examples/penguins.csv --target sex --top 10
    """
    from nearkin.cli import models
    from nearkin.files.writing import Block, as_cells, beside

    writing.check(source)
    state = models.predictor(source, learning, reading).state_
    report = state.audit()
    rows = state.table.rows.frame.iloc[report.index[:top]]
    writing.write([beside(Block(list(map(str, rows)), as_cells(rows)), report[:top], first=True)])
    say(
        f"Of {len(report):,} rows, {report.contradicted.sum():,} are contradicted by their "
        f"neighbours, and {report.conflicting_duplicate.sum():,} by a duplicate."
    )
