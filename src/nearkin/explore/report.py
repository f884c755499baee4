"""The page's second tab: the full model's scores, its columns and its worst mistakes."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from nearkin.table.columns.cells import number_text
from nearkin.table.evaluation.report import Evaluation, Report
from nearkin.table.evaluation.wording import latest_text, separate_latest, with_errors
from nearkin.table.predictor import Predictor

_MISTAKES, _COLUMNS = 5, 12  # as many as fit on one screen


def report_html(model: Predictor, found: Evaluation, unlabelled: int, hidden: list[Any]) -> str:
    report = found.report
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
    notes = [f"Set aside {unlabelled:,} rows with no target."] if unlabelled else []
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
        f"{_mistakes(model, *found.test, hidden)}</section>"
    )


def _scores_html(scored: Report) -> str:
    return f'<div class="wide">{pd.DataFrame(with_errors(scored)).T.to_html(border=0)}</div>'


def _mistakes(model: Predictor, X: pd.DataFrame, y: pd.Series, hidden: list[Any]) -> str:
    found = model.report(X)
    predicted, truth = found.prediction.to_numpy(), y.to_numpy()
    classifying = is_classifier(model)
    wrong = predicted != truth
    badness = np.where(wrong, found.confidence, 0) if classifying else abs(predicted - truth)
    worst = [row for row in np.argsort(-badness, kind="stable")[:_MISTAKES] if badness[row] > 0]
    parts = [
        f"<h3>Row {escape(str(X.index[row]))} is really "
        f"{escape(str(truth[row]) if classifying else number_text(truth[row]))}</h3>"
        f'<div class="wide">{why.to_html(hidden)}</div>'
        for row, why in zip(worst, model.explain(X.iloc[worst]), strict=True)
    ]
    return "".join(parts) or "<p>It got every held-out row right.</p>"
