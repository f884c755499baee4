"""Pictures of scores, of one column, and of what a model has learned."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter, ScalarFormatter
from sklearn import model_selection
from sklearn.base import clone, is_classifier

from nearkin.plot import style
from nearkin.plot.style import Plane
from nearkin.table.classifier import Classifier
from nearkin.table.frames import as_frame
from nearkin.table.inspection.importances import plain_shares
from nearkin.table.inspection.novelty import UnfamiliarWarning

_KS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100)


def _folds(model: Any, repeats: int = 1) -> Any:
    classifying = is_classifier(model)
    kind = model_selection.RepeatedStratifiedKFold if classifying else model_selection.RepeatedKFold
    return kind(n_splits=5, n_repeats=repeats, random_state=0)


def k_curve(
    model: Any, X: Any, y: Any, ks: Sequence[int] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the training and the five-fold held-out score against k, and mark the best k.

    `model` is any estimator with `n_neighbors`, or a pipeline that ends in one.
    """
    ax, ks = style.axes(ax), list(ks or (k for k in _KS if k <= len(y) * 0.7))
    path = f"{model.steps[-1][0]}__n_neighbors" if hasattr(model, "steps") else "n_neighbors"
    with warnings.catch_warnings(action="ignore", category=UnfamiliarWarning):
        trained, held = model_selection.validation_curve(
            model, X, y, param_name=path, param_range=ks, cv=_folds(model), error_score="raise"
        )
    means, best = held.mean(axis=1), int(held.mean(axis=1).argmax())
    errors = held.std(axis=1) / (held.shape[1] - 1) ** 0.5
    ax.plot(
        ks, trained.mean(axis=1), "s--", color=style.colour(1), markersize=4, label="training rows"
    )
    ax.plot(ks, means, "o-", color=style.colour(0), markersize=4, label="held-out rows")
    ax.fill_between(
        ks, means - errors, means + errors, color=style.colour(0), alpha=0.15, linewidth=0
    )
    ax.axvline(ks[best], color=style.INK, linestyle=":", linewidth=1, label=f"best: k = {ks[best]}")
    ax.set(xscale="log", xlabel="k", ylabel="accuracy" if is_classifier(model) else "R²")
    ax.set_xticks(ks[:: -(-len(ks) // 12)])
    ax.xaxis.set_major_formatter(ScalarFormatter())
    ax.minorticks_off()
    style.legend(ax)
    return ax


def staircase(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Fit a copy of a regressor to one column, and draw it, on into the zones without data."""
    plane, ax = Plane.of(np.asarray(X)[:, None] if np.ndim(X) == 1 else X, 1), style.axes(ax)
    low, high = plane.points.min(), plane.points.max()
    line = np.linspace(low - (high - low) / 4, high + (high - low) / 4, 1500)
    model = clone(model).fit(plane.like_given(plane.points), y)
    with warnings.catch_warnings(action="ignore", category=UnfamiliarWarning):
        predicted = model.predict(plane.like_given(line[:, None]))
    ax.scatter(plane.points, y, s=14, color=style.colour(0), alpha=0.7, linewidths=0, label="rows")
    ax.plot(line, predicted, color=style.colour(5), label="prediction")
    for ends, label in ((line[0], low), "outside the data"), ((high, line[-1]), None):
        ax.axvspan(*ends, color=style.GREY, alpha=0.18, linewidth=0, label=label)
    across = plane.names[0] if plane.named else getattr(X, "name", None) or "column 0"
    up = getattr(y, "name", None) or "target"
    ax.set(xlabel=style.literal(across), ylabel=style.literal(up), xlim=line[[0, -1]])
    style.legend(ax, loc="upper left" if predicted[0] < predicted[-1] else "upper right")
    return ax


def column_shares(model: Any, most: int = 15, *, ax: Axes | None = None) -> Axes:
    """Draw each column's share of a fitted table model's distance, before and after learning."""
    names, before, after = plain_shares(model)
    order, ax = np.argsort(-after, kind="stable")[:most], style.axes(ax)
    places = np.arange(len(order))
    ax.barh(places - 0.2, before[order], 0.38, color="#BBBBBB", label="scaled only")
    ax.barh(places + 0.2, after[order], 0.38, color=style.colour(0), label="learned")
    ax.set_yticks(places, [style.literal(names[column]) for column in order])
    shown = f" (the top {most} of {len(names)} columns)" * (len(names) > most)
    ax.set(xlabel=f"share of the distance{shown}", ylim=(len(order) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    style.legend(ax, loc="lower right")
    return ax


def noise_curve(
    X: Any,
    y: Any,
    counts: Sequence[int] = (0, 5, 10, 20, 50, 100),
    models: Mapping[str, Any] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw held-out scores as columns of noise are added: by default, scaled and learned kNN's."""
    plain = Classifier(5, weights="uniform", learn=False)
    models = models or {"learned distance": Classifier(), "scaled kNN": plain}
    frame, ax = as_frame(X)[0], style.axes(ax)
    noise = pd.DataFrame(
        np.random.default_rng(0).normal(size=(len(frame), max(counts))), frame.index
    )
    tables = [
        pd.concat([frame, noise.iloc[:, :count].add_prefix("noise ")], axis=1) for count in counts
    ]
    for number, (name, model) in enumerate(models.items()):
        with warnings.catch_warnings(action="ignore", category=UnfamiliarWarning):
            scores = [
                model_selection.cross_val_score(
                    model, table.rename(columns=str), y, cv=_folds(model), error_score="raise"
                ).mean()
                for table in tables
            ]
        line = ("o-", "s--", "^-.")[number % 3]
        ax.plot(counts, scores, line, color=style.colour(number), label=style.literal(name))
    score = "accuracy" if is_classifier(model) else "R²"
    ax.set(xlabel="columns of noise added", ylabel=f"held-out {score}")
    style.legend(ax)
    return ax


def calibration(models: Any, X: Any, y: Any, bins: int = 8, *, ax: Axes | None = None) -> Axes:
    """Draw stated chances against how often they came true, on rows that were not fitted.

    `models` is a fitted classifier, or a dict of them by name. Of two classes, the second is
    drawn; of more, the likeliest.
    """
    ax, y = style.axes(ax), np.asarray(y)
    ax.plot([0, 1], [0, 1], ":", color=style.GREY, label="perfect")
    for number, (name, model) in enumerate(
        (models if isinstance(models, Mapping) else {"model": models}).items()
    ):
        chances, binary = np.asarray(model.predict_proba(X)), len(model.classes_) == 2
        chosen = np.ones(len(y), int) if binary else chances.argmax(axis=1)
        stated, true = chances[np.arange(len(y)), chosen], model.classes_[chosen] == y
        groups = np.minimum((stated * bins).astype(int), bins - 1)
        sizes = np.bincount(groups)
        means = [np.bincount(groups, each)[sizes > 0] / sizes[sizes > 0] for each in (stated, true)]
        shade = style.colour(number)
        ax.plot(*means, ("-", "--", "-.")[number % 3], color=shade, label=style.literal(name))
        ax.scatter(*means, s=10 + 300 * sizes[sizes > 0] / len(y), color=shade, zorder=3)
    subject = style.literal(model.classes_[1]) if binary else "the likeliest class"
    ax.set(
        xlabel=f"stated chance of {subject} (larger dots hold more rows)",
        ylabel="how often it was so",
    )
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    style.legend(ax, loc="upper left")
    return ax
