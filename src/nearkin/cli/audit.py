"""`nearkin audit`."""

from typing import Annotated

from typer import Option

from nearkin.cli.options import Input, Learning, Output, SourceFile, say


def audit(
    source: SourceFile,
    learning: Learning,
    writing: Output,
    reading: Input,
    top: Annotated[int | None, Option(min=1, help="Write only this many rows.")] = None,
) -> None:
    """List the training rows, those whose neighbours most contradict their target first.

    Example: nearkin audit examples/penguins.csv --target sex --top 10
    """
    from nearkin.cli import models, tables
    from nearkin.files.writing import Block, as_cells, beside
    from nearkin.table.inspection.audit import USUAL_K, audit_report

    writing.check(source)
    model = models.predictor(source, learning, reading)
    report = audit_report(model._fitted(), USUAL_K)
    rows = tables.stored_frame(model).iloc[report.index[:top]]
    writing.write([beside(Block(list(map(str, rows)), as_cells(rows)), report[:top], first=True)])
    say(
        f"Of {len(report):,} rows, {report.contradicted.sum():,} are contradicted by their "
        f"neighbours, and {report.conflicting_duplicate.sum():,} by a duplicate."
    )
