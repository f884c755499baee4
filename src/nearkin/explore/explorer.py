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
from sklearn.base import is_classifier

from nearkin.arrays import Longs
from nearkin.explore.report import report_html
from nearkin.files.atomic import replacing
from nearkin.files.text import find_column
from nearkin.table.classifier import Classifier
from nearkin.table.columns.inference import looks_like_classes
from nearkin.table.evaluation.report import evaluate
from nearkin.table.frames import as_frame
from nearkin.table.predictor import Predictor
from nearkin.table.regressor import Regressor

_MOST_ROWS, _MOST_COLUMNS = 20_000, 20  # the page holds them all, and searches at every drag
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
        The rows, with their target. By default, a small set for teaching.
    target : column name
        The column to predict.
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

    Attributes
    ----------
    html : str
        The whole page.

    Examples
    --------
    >>> from nearkin.explore import Explorer
    >>> "Held-out scores" in Explorer().html
    True
    """

    def __init__(
        self,
        table: Any = None,
        target: Any = None,
        model: Predictor | None = None,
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
        drawn = X.drop(columns=ignored)
        if sum(kind.kind in "iuf" for kind in drawn.dtypes) < 2:
            raise ValueError("The explorer draws two columns of numbers, but the table has fewer.")
        found = evaluate(model, X, y, groups=groups, time=time, folds=folds, seed=seed)
        importances = {} if table is None else found.report["importances"]
        data = _data(drawn, y, X[show], found.groups, importances, is_classifier(model))
        hidden = [name for name in ignored if name not in show]
        report = report_html(model, found, len(frame) - len(y), hidden)
        self.html = _page(y.name, data | {"teaching": table is None}, report)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to one HTML file, which needs no server or network.

        Parameters
        ----------
        path : str or path
            The file to write. Any file there is replaced atomically.

        Examples
        --------
        >>> import os, tempfile
        >>> from nearkin.explore import Explorer
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Explorer().save(f"{folder}/page.html")
        ...     os.listdir(folder)
        ['page.html']
        """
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
    numeric = [name for name in X if X[name].dtype.kind in "iuf" and X[name].notna().any()]
    # A column of few values makes a poor picture, however much it matters.
    ranked = sorted(numeric, key=lambda name: (X[name].nunique() < 8, -importances.get(name, -1)))
    rows = np.sort(np.random.default_rng(0).permutation(len(X))[:_MOST_ROWS])
    shown = X[ranked[:_MOST_COLUMNS]].iloc[rows].astype(float)
    shown = shown.astype(object).where(np.isfinite(shown), None)
    targets = y.iloc[rows]
    codes, classes = pd.factorize(targets.to_numpy(), sort=True)
    return {
        "target": str(y.name),
        "total": len(X),
        "labels": [" ".join(map(str, each)) for each in labels.iloc[rows].itertuples()],
        "groups": pd.factorize(groups[rows])[0].tolist(),
        "columns": [{"name": str(name), "values": cells.tolist()} for name, cells in shown.items()],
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
