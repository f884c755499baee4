"""`nearkin evaluate` and `explore`: the commands that score a model on held-out rows."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from nearkin.cli import options
from nearkin.cli.options import (
    InputOptions,
    ModelOptions,
    TableFile,
    check_apart,
    output_option,
    say,
    show,
)
from nearkin.files.text import printable
from nearkin.table.evaluation import wording

_MOST_COLUMNS, _MOST_CLASSES, _WIDEST_CELL = 10, 12, 30  # to fit a screen; --json has everything

_Table = Annotated[
    str | None, Argument(metavar="[TABLE]", help="By default, a small set for teaching.")
]
_Page = Annotated[Path | None, output_option("The page to write. By default, a new explore.html.")]


def evaluate(
    table: TableFile,
    learning: ModelOptions,
    reading: InputOptions,
    test: Annotated[str | None, Option(metavar="FILE", help="Score on this table.")] = None,
    folds: options.Folds = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
    output: options.ReportFile = None,
) -> None:
    """Score the model on held-out rows, beside plain models.

    Example: nearkin evaluate examples/penguins.csv --target species
    """
    from nearkin.cli import models, tables
    from nearkin.table.evaluation import report as evaluation
    from nearkin.table.evaluation.baselines import LabelledRows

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
        held_out = LabelledRows(*models.labelled_for(model, other, y.name))
        report = evaluation.evaluate_on(model, LabelledRows(X, y), held_out, groups, seed)
    report = {"target": y.name} | report
    text = json.dumps(report, indent=2) if as_json else "\n".join(map(printable, _lines(report)))
    show(text, output)


def _grid(corner: str, rows: dict[Any, dict[Any, Any]]) -> list[str]:
    """Lay out a table as plain lines, the same in any terminal and in a file."""
    from rich import console, table, text

    def cell(value: object) -> text.Text:  # Rich reads no markup in a `Text`
        if isinstance(value, float | None):
            return text.Text(wording.score_text(value))
        return text.Text(printable(value)[:_WIDEST_CELL])

    headers = [table.Column(cell(name), justify="right") for name in next(iter(rows.values()))]
    grid = table.Table(table.Column(cell(corner)), *headers, box=None, pad_edge=False)
    for name, row in rows.items():
        grid.add_row(cell(name), *map(cell, row.values()))
    screen = console.Console(width=10_000, height=10_000)  # not the terminal's, so nothing wraps
    lines = screen.render_lines(grid, pad=False)
    return ["", *("".join(segment.text for segment in line) for line in lines)]


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield report["split"]["description"]
    yield f"The nearest {report['k']} rows vote (k). After ± is a score's standard error."
    yield from _grid("Model", wording.with_errors(report))
    if latest := wording.separate_latest(report):
        yield from ("", wording.latest_text(latest))
        yield from _grid("Model", wording.with_errors(latest))
    if classes := report.get("classes"):
        yield from _grid("Class", classes)
        if len(classes) <= _MOST_CLASSES:
            counts = zip(classes, report["confusion"], strict=True)
            rows = {name: dict(zip(classes, row, strict=True)) for name, row in counts}
            yield from _grid("Confusion: true \\ predicted", rows)
        else:
            yield "The confusion matrix is too wide to print; --json has it."
    top = list(report["importances"].items())[:_MOST_COLUMNS]
    yield from _grid("Column", {name: {"importance": f"{share:.0%}"} for name, share in top})
    notes = [wording.left_out_text(*pair) for pair in report["left_out"].items()]
    notes += [f"In {name!r}: {note}." for name, note in report["notes"].items()]
    notes += [
        f"Possible leak: {name!r} alone all but gives the target. If it is not known beforehand, "
        "leave it out with --ignore."
        for name in report["possible_leaks"]
    ]
    if notes:
        yield from ("", *notes)


def explore(
    learning: ModelOptions,
    reading: InputOptions,
    table: _Table = None,
    output: _Page = None,
    folds: options.Folds = None,
    seed: options.Seed = 0,
) -> None:
    """Write an interactive page, which needs no network and holds the table's rows.

    Example: nearkin explore examples/penguins.csv --target species -o page.html
    """
    from nearkin.cli import models, tables
    from nearkin.explore import Explorer

    path = output or Path("explore.html")
    if output is None and path.exists():
        raise ValueError(f"{path} already exists. Name the page to write with -o.")
    check_apart(path, table)
    options.check_text_output(path, "The page is no table. Write it to .html.")
    if table is None:
        page = Explorer()
    else:
        model, X, y, groups, time, dropped = models.unfitted(tables.read(table, reading), learning)
        splitting = {"groups": groups, "time": time, "folds": folds, "seed": seed}
        page = Explorer(X.join(y), y.name, model, show=learning.show or (), **splitting)
        models.say_left_out(model, dropped)
    page.save(path)
    say(f"Wrote {path}. Open it in a browser.")
