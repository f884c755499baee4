"""`nearkin evaluate`."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Option

from nearkin.cli.options import AsJson, Input, Learning, ReportFile, TableFile, check_apart, show
from nearkin.files.text import printable

_MOST_LISTED, _MOST_CLASSES = 10, 12


def evaluate(
    table: TableFile,
    learning: Learning,
    reading: Input,
    test: Annotated[str | None, Option(metavar="FILE", help="Score on this table.")] = None,
    as_json: AsJson = False,
    output: ReportFile = None,
) -> None:
    """Score the model on held-out rows, beside plain models.

    Example: nearkin evaluate examples/penguins.csv --target species
    """
    from nearkin.cli import models, tables
    from nearkin.table import evaluation

    if output:
        check_apart(output, table, test)
    model, X, y = models.unfitted(tables.read(table, reading), learning)
    classifying = hasattr(model, "predict_proba")
    if test is None:
        train, held = evaluation.held_out(X, y, classifying=classifying)
        model.fit(*train)
    else:
        (other,) = tables.read_new(model.fit(X, y), test, reading, whole=True, target=y.name)
        asked, truth = models.labelled(other, y.name)
        train, held = (
            (X, y),
            (asked, models.as_classes(truth, model.classes_) if classifying else truth),
        )
    report = {"target": y.name} | evaluation.evaluate(model, train, held)
    show(
        json.dumps(report, indent=2) if as_json else "\n".join(map(printable, _lines(report))),
        output,
    )


def _grid(corner: str, rows: dict[Any, dict[Any, Any]]) -> Iterator[str]:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            size = abs(value)
            return format(value, ",.0f" if size >= 1000 else ".3f" if size >= 1e-3 else ".2g")
        return "-" if value is None else printable(value)[:30]

    lines = [
        [corner, *next(iter(rows.values()))],
        *([name, *row.values()] for name, row in rows.items()),
    ]
    texts = [list(map(cell, line)) for line in lines]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    yield ""
    for first, *rest in texts:
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield (
        f"Fitted on {report['training_rows']:,} rows, and scored on {report['test_rows']:,} "
        f"others. The nearest {report['k']} rows vote (k)."
    )
    yield from _grid("Model", report["scores"])
    if classes := report.get("classes"):
        yield from _grid("Class", classes)
        if len(classes) <= _MOST_CLASSES:
            counts = zip(classes, report["confusion"], strict=True)
            rows = {name: dict(zip(classes, line, strict=True)) for name, line in counts}
            yield from _grid("Confusion: true \\ predicted", rows)
        else:
            yield "The confusion matrix is too wide to print; --json has it."
    top = list(report["importances"].items())[:_MOST_LISTED]
    yield from _grid("Column", {name: {"importance": f"{share:.0%}"} for name, share in top})
    notes = [f"Left out {name!r}: {why}." for name, why in report["left_out"].items()]
    notes += [f"In {name!r}: {note}." for name, note in report["notes"].items()]
    notes += [
        f"Possible leak: {name!r} alone all but gives the target. If it is not known beforehand, "
        "leave it out with --ignore."
        for name in report["possible_leaks"]
    ]
    yield from [""] * bool(notes) + notes
