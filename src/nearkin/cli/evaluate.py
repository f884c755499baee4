"""`nearkin evaluate`."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from typer import Option

from nearkin.cli.options import (
    AsJson,
    Folds,
    Input,
    Learning,
    ReportFile,
    Seed,
    TableFile,
    check_apart,
    show,
)
from nearkin.files.text import printable
from nearkin.table.evaluation.wording import (
    latest_text,
    left_out_text,
    score_text,
    separate_latest,
    with_spread,
)

_MOST_LISTED, _MOST_CLASSES = 10, 12


def evaluate(
    table: TableFile,
    learning: Learning,
    reading: Input,
    test: Annotated[str | None, Option(metavar="FILE", help="Score on this table.")] = None,
    folds: Folds = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    output: ReportFile = None,
) -> None:
    """Score the model on held-out rows, beside plain models.

    Example: nearkin evaluate examples/penguins.csv --target species
    """
    from nearkin.cli import models, tables
    from nearkin.table.evaluation import report as evaluation
    from nearkin.table.evaluation.baselines import Labelled

    if output:
        check_apart(output, table, test)
    if test is not None and folds is not None:
        raise ValueError(
            "--test gives the rows to score, so there is nothing for --folds to split."
        )
    # Nothing is stored, so an ignored column can stay at hand to tell the groups.
    learning = replace(learning, ignore=None, show=(learning.ignore or []) + (learning.show or []))
    model, X, y, groups, time, _ = models.unfitted(tables.read(table, reading), learning)
    if test is None:
        found = evaluation.evaluate(model, X, y, groups=groups, time=time, folds=folds, seed=seed)
        report = found.report
    else:
        model.fit(X, y, groups=groups, time=time)
        (other,) = tables.read_new(model, test, reading, whole=True, target=y.name)
        asked, truth = models.labelled(other, y.name)
        truth = models.as_classes(truth, model.classes_) if hasattr(model, "classes_") else truth
        train, held = Labelled(X, y), Labelled(asked, truth)
        report = evaluation.evaluate_on(model, train, held, groups, seed)
    report = {"target": y.name} | report
    show(
        json.dumps(report, indent=2) if as_json else "\n".join(map(printable, _lines(report))),
        output,
    )


def _grid(corner: str, rows: dict[Any, dict[Any, Any]]) -> Iterator[str]:
    def cell(value: Any) -> str:
        return score_text(value) if isinstance(value, float | None) else printable(value)[:30]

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
    yield report["split"]["description"]
    yield f"The nearest {report['k']} rows vote (k). After ± is a score's standard error."
    yield from _grid("Model", with_spread(report))
    if latest := separate_latest(report):
        yield from ("", latest_text(latest))
        yield from _grid("Model", with_spread(latest))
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
    notes = [left_out_text(*pair) for pair in report["left_out"].items()]
    notes += [f"In {name!r}: {note}." for name, note in report["notes"].items()]
    notes += [
        f"Possible leak: {name!r} alone all but gives the target. If it is not known beforehand, "
        "leave it out with --ignore."
        for name in report["possible_leaks"]
    ]
    if notes:
        yield from ("", *notes)
