"""`nearkin predict`."""

import csv
import sys
from pathlib import Path

from nearkin.cli.training import Target, TaskOption, load_training
from nearkin.files.text import inert, printable


def predict(train: Path, new: Path, target: Target, task: TaskOption = None) -> None:
    """Write the rows of NEW as CSV, with a prediction learned from TRAIN.

    Example: nearkin predict train.csv new.csv --target species > predictions.csv
    """
    from nearkin.files.tables import read_cells, typed

    model, X, y = load_training(train, target, task)
    cells = read_cells(new)
    predictions = model.fit(X, y).predict(
        typed(cells[cells.columns.intersection(X.columns)], new, X)
    )
    name = "prediction"
    while name in cells:
        name += "_"
    cells[name] = predictions.astype(str)
    shown = printable if sys.stdout.isatty() else str
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for row in [cells.columns, *cells.itertuples(index=False)]:
        writer.writerow(shown(inert(cell)) for cell in row)
