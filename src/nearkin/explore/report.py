"""The page's second tab: the full model's scores, its columns and its worst mistakes."""

from dataclasses import replace
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from nearkin.table.columns.cells import number_text
from nearkin.table.evaluation.baselines import Labelled
from nearkin.table.evaluation.wording import latest_text, separate_latest, with_spread

_MISTAKES, _COLUMNS = 5, 12


def report_html(
    model: Any, report: dict[str, Any], test: Labelled, unlabelled: int, hidden: list[Any]
) -> str:
    scores = _scores_html(report)
    if latest := separate_latest(report):
        scores += f'<p class="note">{escape(latest_text(latest))}</p>'
        scores += _scores_html(latest)
    top = list(report["importances"].items())[:_COLUMNS]
    bars = "".join(
        f'<span>{escape(str(name))}</span><span class="bar" style="width:{share / top[0][1]:.0%}">'
        f"</span><span>{share:.0%}</span>"
        for name, share in top
    )
    notes = [f"Set aside {unlabelled:,} rows with no target."] * bool(unlabelled)
    notes += [f"Left out {name}: {why}." for name, why in report["left_out"].items()]
    notes += [
        f"Possible leak: {name} alone all but gives the target."
        for name in report["possible_leaks"]
    ]
    return (
        f'<section class="card"><h2>Held-out scores</h2><p class="note">This model uses all the '
        f"columns and a learned distance. {escape(report['split']['description'])} After ± is a "
        f"score's standard error.</p>{scores}</section>"
        f'<section class="card"><h2>The columns that matter</h2><div class="bars">{bars}</div>'
        f'<p class="note">{escape(" ".join(notes))}</p></section>'
        '<section class="card whole"><h2>Worst mistakes</h2>'
        f"{_mistakes(model, *test, hidden)}</section>"
    )


def _scores_html(scored: dict[str, Any]) -> str:
    return f'<div class="wide">{pd.DataFrame(with_spread(scored)).T.to_html(border=0)}</div>'


def _mistakes(model: Any, X: pd.DataFrame, y: pd.Series, hidden: list[Any]) -> str:
    found, classifying = model.report(X), hasattr(model, "classes_")
    predicted, truth = found.prediction.to_numpy(), y.to_numpy()
    badness = (
        (predicted != truth) * found.confidence.to_numpy()
        if classifying
        else abs(predicted - truth)
    )
    worst = [row for row in np.argsort(-badness, kind="stable")[:_MISTAKES] if badness[row] > 0]
    parts = [
        f"<h3>Row {escape(str(X.index[row]))} is really "
        f"{escape(str(truth[row]) if classifying else number_text(truth[row]))}</h3>"
        f'<div class="wide">{replace(why, _hidden=hidden)._repr_html_()}</div>'
        for row, why in zip(worst, model.explain(X.iloc[worst]), strict=True)
    ]
    return "".join(parts) or "<p>It got every held-out row right.</p>"
