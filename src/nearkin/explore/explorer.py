"""Put a table, its report, the script and the styles into one page."""

import base64
import hashlib
import html
import json
import os
from collections.abc import Sequence
from importlib import resources
from string import Template
from typing import Any

import numpy as np
import pandas as pd

from nearkin.arrays import Longs
from nearkin.explore.report import report_html
from nearkin.files.atomic import replacing
from nearkin.files.text import find_column
from nearkin.table.classifier import Classifier
from nearkin.table.columns.inference import looks_like_classes
from nearkin.table.evaluation.report import evaluate
from nearkin.table.frames import as_frame
from nearkin.table.regressor import Regressor

_MOST_ROWS, _MOST_COLUMNS = 20_000, 20
_SCRIPTS = ("search.js", "drawing.js", "controls.js")

_A = [(1, 1.5), (1.5, 2.4), (2, 1.1), (2.3, 2), (1.1, 3), (2.9, 1.5), (2, 3.1), (3, 2.6)]
_A += [(4.2, 4.3)]  # a stray, among the other class
_B = [(4.5, 4.9), (3.6, 5.1), (4.8, 4.2), (4.1, 5.5), (5.3, 5.1), (5, 5.9), (5.8, 4.4), (6, 5.6)]


class Explorer:
    """A page on which to drag a query through two columns, and a report on the full model.

    It shows inline in a notebook. The page holds up to 20,000 of the table's rows.

    Parameters
    ----------
    table : pandas, polars or Arrow table, optional
        By default, a small set for teaching.
    target : column name
    model : Classifier or Regressor, optional
        The full model, which is fitted here. By default, whichever suits the target.
    show : list of column names, optional
        Columns that label the rows on the page. The cells of any other column that the model's
        `columns` calls "ignored" stay out of the page.
    groups, time : column name, optional
        As for the model's `fit`.
    folds : int, optional
        How many folds to cross-validate in. 1 holds out a quarter of the rows, which is the
        default from 2,000 rows up; below that it is 5.
    seed : int, default 0
        Chooses the rows that are held out.
    """

    def __init__(
        self,
        table: Any = None,
        target: Any = None,
        model: Any = None,
        *,
        show: Sequence[Any] = (),
        groups: Any = None,
        time: Any = None,
        folds: int | None = None,
        seed: int = 0,
    ) -> None:
        if table is None:
            frame = pd.DataFrame(_A + _B, columns=["x", "y"])
            X, y = frame, pd.Series(["A"] * len(_A) + ["B"] * len(_B), name="class")
        else:
            frame = as_frame(table)[0]
            target = find_column(str(target), frame.columns)
            X, y = frame.drop(columns=target)[frame[target].notna()], frame[target].dropna()
        model = model or (Classifier() if looks_like_classes(y) else Regressor())
        show = [find_column(str(name), X.columns) for name in show]
        ignored = [name for name in X if (model.columns or {}).get(name) == "ignored"]
        drawn, hidden = X.drop(columns=ignored), [name for name in ignored if name not in show]
        if sum(kind.kind in "iuf" for kind in drawn.dtypes) < 2:
            raise ValueError("The explorer draws two columns of numbers, but the table has fewer.")
        classifying = isinstance(model, Classifier)
        report, test, numbers = evaluate(
            model, X, y, groups=groups, time=time, folds=folds, seed=seed
        )
        importances = {} if table is None else report["importances"]
        data = _data(drawn, y, X[show], numbers, importances, classifying) | {
            "teaching": table is None
        }
        self.html = _page(
            y.name, data, report_html(model, report, test, len(frame) - len(y), hidden)
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as file:
            file.write(self.html.encode())

    def _repr_html_(self) -> str:
        return (
            '<iframe sandbox="allow-scripts" title="nearkin explorer" '
            f'style="width:100%;height:860px;border:0" srcdoc="{html.escape(self.html)}"></iframe>'
        )


def _data(
    X: pd.DataFrame,
    y: pd.Series,
    labels: pd.DataFrame,
    groups: Longs,
    importances: dict[Any, float],
    classifying: bool,
) -> dict[str, Any]:
    numeric = [
        name for name, cells in X.items() if cells.dtype.kind in "iuf" and cells.notna().any()
    ]
    # A column of few values makes a poor picture, however much it matters.
    ranked = sorted(numeric, key=lambda name: (X[name].nunique() < 8, -importances.get(name, -1)))
    rows = np.sort(np.random.default_rng(0).permutation(len(X))[:_MOST_ROWS])
    shown, targets = X[ranked[:_MOST_COLUMNS]].iloc[rows].astype(float), y.iloc[rows]
    codes, classes = pd.factorize(targets.to_numpy(), sort=True)
    return {
        "target": str(y.name),
        "total": len(X),
        "labels": [" ".join(map(str, each)) for each in labels.iloc[rows].itertuples()],
        "groups": pd.factorize(groups[rows])[0].tolist(),
        "columns": [
            {
                "name": str(name),
                "values": cells.astype(object).where(np.isfinite(cells), None).tolist(),
            }
            for name, cells in shown.items()
        ],
        "classes": list(map(str, classes)) if classifying else None,
        "targets": codes.tolist() if classifying else targets.astype(float).tolist(),
    }


def _page(target: Any, data: dict[str, Any], report: str) -> str:
    def source(name: str) -> str:
        return (resources.files("nearkin.explore") / "page" / name).read_text("utf-8")

    script = "\n".join(map(source, _SCRIPTS))
    return Template(source("page.html")).substitute(
        target=html.escape(str(target)),
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        styles=source("styles.css"),
        report=report,
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
    )
