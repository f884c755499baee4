"""`nearkin predict`, `explain` and `audit`: the commands that ask a fitted predictor."""

import json
from collections.abc import Iterator
from typing import Annotated

from typer import Option

from nearkin.cli import options
from nearkin.cli.options import InputOptions, ModelOptions, OutputOptions, check_apart, say, show

_BY_DEFAULT = 10  # rows; each takes about ten lines of the screen


def predict(
    source: options.SourceFile,
    new: options.NewFile,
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


def explain(
    source: options.SourceFile,
    new: options.NewFile,
    learning: ModelOptions,
    reading: InputOptions,
    lines: options.Lines = None,
    as_json: options.AsJson = False,
    output: options.ReportFile = None,
) -> None:
    """Show the stored rows behind the predictions for NEW. Rows go by their line in the file.

    Example: nearkin explain penguins.nearkin new.csv --row 2
    """
    from nearkin.cli import models, tables

    if output:
        check_apart(output, source, new)
    model = models.predictor(source, learning, reading)
    (table,) = tables.read_new(model, new, reading, whole=True)
    asked = tables.pick(table, lines)
    if not lines and not as_json and len(asked) > _BY_DEFAULT:
        say(f"Explaining the first {_BY_DEFAULT} of {len(asked):,} rows. Choose others with --row.")
        asked = asked[:_BY_DEFAULT]
    pairs = zip(asked.index, model.explain(asked), strict=True)
    if as_json:
        records = ({"row": line} | why.to_dict() for line, why in pairs)
        show("\n".join(json.dumps(record, default=str) for record in records), output)
    else:
        show("\n\n".join(f"Line {line}. {why}" for line, why in pairs), output)


def audit(
    source: options.SourceFile,
    learning: ModelOptions,
    writing: OutputOptions,
    reading: InputOptions,
    top: options.Top = None,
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
