"""Pictures of scores, of one column, and of what a model has learned."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter, ScalarFormatter
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.calibration import calibration_curve
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score, validation_curve

from nearkin.plot import style
from nearkin.plot.style import Plane
from nearkin.table.classifier import Classifier
from nearkin.table.frames import as_frame
from nearkin.table.inspection.importances import plain_shares

_DEFAULT_KS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100)  # about even on a logarithmic axis


def _folds(model: BaseEstimator) -> KFold | StratifiedKFold:
    kind = StratifiedKFold if is_classifier(model) else KFold
    return kind(5, shuffle=True, random_state=0)


def k_curve(
    model: Any, X: Any, y: Any, ks: Sequence[int] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the training and the five-fold held-out score against k, and mark the best k.

    This is a validation curve. Its band is one standard error of the held-out score.

    Parameters
    ----------
    model : estimator
        Any with `n_neighbors`, or a pipeline that ends in one. Copies of it are fitted.
    X : array-like or frame of shape (rows, columns)
        The rows.
    y : array-like of shape (rows,)
        Their classes or numbers.
    ks : sequence of int, optional
        The values of k. By default 1 to 100, but only up to 70% of the rows, to fit in a fold.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import neighbors, plot
    >>> X, y = [[x] for x in range(20)], [0] * 10 + [1] * 10
    >>> ax = plot.k_curve(neighbors.KNeighborsClassifier(), X, y, [1, 15], ax=Figure().subplots())
    >>> ax.lines[-1].get_label()
    'best: k = 1'
    """
    ax = style.axes(ax)
    ks = list(ks or (k for k in _DEFAULT_KS if k <= len(y) * 0.7))
    path = style.parameter_path(model, "n_neighbors")
    with style.ignoring_unfamiliar_rows():
        trained, held = validation_curve(
            model, X, y, param_name=path, param_range=ks, cv=_folds(model), error_score="raise"
        )
    means = held.mean(axis=1)
    errors = held.std(axis=1) / (held.shape[1] - 1) ** 0.5
    best = ks[means.argmax()]
    blue, orange = style.colour(0), style.colour(1)
    ax.plot(ks, trained.mean(axis=1), "s--", color=orange, markersize=4, label="training rows")
    ax.plot(ks, means, "o-", color=blue, markersize=4, label="held-out rows")
    ax.fill_between(ks, means - errors, means + errors, color=blue, alpha=0.15, linewidth=0)
    ax.axvline(best, color=style.INK, linestyle=":", linewidth=1, label=f"best: k = {best}")
    ax.set(xscale="log", xlabel="k", ylabel="accuracy" if is_classifier(model) else "R²")
    ax.set_xticks(ks[:: math.ceil(len(ks) / 12)])  # more than 12 labels would overlap
    ax.xaxis.set_major_formatter(ScalarFormatter())
    ax.minorticks_off()
    style.legend(ax)
    return ax


def staircase(model: BaseEstimator, X: Any, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw a regressor's predictions over one column, and on beyond both ends of the data.

    Parameters
    ----------
    model : estimator
        Any regressor. A copy of it is fitted.
    X : array-like of shape (rows,) or (rows, 1)
        One numeric column.
    y : array-like of shape (rows,)
        The targets.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import neighbors, plot
    >>> model = neighbors.KNeighborsRegressor(2)
    >>> ax = plot.staircase(model, [0, 1, 2, 3], [0, 2, 4, 6], ax=Figure().subplots())
    >>> ax.lines[0].get_ydata()[[0, -1]]
    array([1., 5.])
    """
    plane = Plane.of(np.asarray(X)[:, None] if np.ndim(X) == 1 else X, 1)
    ax = style.axes(ax)
    low, high = plane.points.min(), plane.points.max()
    grid = np.linspace(low - (high - low) / 4, high + (high - low) / 4, 1500)
    predicted = plane.fit_and_predict(model, y, grid[:, None])
    ax.scatter(plane.points, y, s=14, color=style.colour(0), alpha=0.7, linewidths=0, label="rows")
    ax.plot(grid, predicted, color=style.colour(5), label="prediction")
    ax.axvspan(grid[0], low, color=style.GREY, alpha=0.18, linewidth=0, label="outside the data")
    ax.axvspan(high, grid[-1], color=style.GREY, alpha=0.18, linewidth=0)
    x_name = plane.names[0] if plane.named else getattr(X, "name", None) or "column 0"
    y_name = getattr(y, "name", None) or "target"
    ax.set(xlabel=style.literal(x_name), ylabel=style.literal(y_name), xlim=grid[[0, -1]])
    style.legend(ax, loc="upper left" if predicted[0] < predicted[-1] else "upper right")
    return ax


def column_shares(model: Any, most: int = 15, *, ax: Axes | None = None) -> Axes:
    """Draw each column's share of a fitted table model's distance, before and after learning.

    Parameters
    ----------
    model : nearkin.Classifier or nearkin.Regressor
        A fitted table model.
    most : int, default 15
        The most columns to draw. Those with the largest learned shares are chosen.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import pandas as pd
    >>> from matplotlib.figure import Figure
    >>> from nearkin import Classifier, plot
    >>> table = pd.DataFrame({"height": [1.2, 1.4, 1.3, 1.8, 1.9, 1.7]})
    >>> model = Classifier(1, learn=False).fit(table, list("aaabbb"))
    >>> plot.column_shares(model, ax=Figure().subplots()).get_yticklabels()[0].get_text()
    'height'
    """
    names, before, after = plain_shares(model)
    ax = style.axes(ax)
    order = np.argsort(-after, kind="stable")[:most]
    positions = np.arange(len(order))
    ax.barh(positions - 0.2, before[order], 0.38, color="#BBBBBB", label="scaled only")
    ax.barh(positions + 0.2, after[order], 0.38, color=style.colour(0), label="learned")
    ax.set_yticks(positions, [style.literal(names[column]) for column in order])
    shown = f" (the top {most} of {len(names)} columns)" if len(names) > most else ""
    ax.set(xlabel=f"share of the distance{shown}", ylim=(len(order) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    style.legend(ax, loc="lower right")
    return ax


def noise_curve(
    X: Any,
    y: ArrayLike,
    counts: Sequence[int] = (0, 5, 10, 20, 50, 100),
    models: Mapping[str, BaseEstimator] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw five-fold held-out scores as columns of Gaussian noise are added to a table.

    Parameters
    ----------
    X : array-like or frame of shape (rows, columns)
        The rows.
    y : array-like of shape (rows,)
        Their classes or numbers.
    counts : sequence of int, default (0, 5, 10, 20, 50, 100)
        The numbers of columns to add.
    models : dict, optional
        Estimators by name. By default, `nearkin.Classifier` with and without learning.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import neighbors, plot
    >>> X, y = [[0]] * 10 + [[1]] * 10, [0] * 10 + [1] * 10
    >>> models = {"kNN": neighbors.KNeighborsClassifier()}
    >>> ax = plot.noise_curve(X, y, [0, 50], models, ax=Figure().subplots())
    >>> clean, noisy = ax.lines[0].get_ydata()
    >>> bool(clean > noisy)
    True
    """
    plain = Classifier(5, weights="uniform", learn=False)
    models = models or {"learned distance": Classifier(), "scaled kNN": plain}
    frame, _ = as_frame(X)
    ax = style.axes(ax)
    values = np.random.default_rng(0).normal(size=(len(frame), max(counts)))
    noise = pd.DataFrame(values, frame.index).add_prefix("noise ")
    tables = [pd.concat([frame, noise.iloc[:, :n]], axis=1).rename(columns=str) for n in counts]
    for number, (name, model) in enumerate(models.items()):
        options = {"cv": _folds(model), "error_score": "raise"}
        with style.ignoring_unfamiliar_rows():
            scores = [cross_val_score(model, table, y, **options).mean() for table in tables]
        look = ("o-", "s--", "^-.")[number % 3]
        ax.plot(counts, scores, look, color=style.colour(number), label=style.literal(name))
    score = "accuracy" if is_classifier(model) else "R²"
    ax.set(xlabel="columns of noise added", ylabel=f"held-out {score}")
    style.legend(ax)
    return ax


def calibration(models: Any, X: Any, y: Any, bins: int = 8, *, ax: Axes | None = None) -> Axes:
    """Draw a reliability diagram: predicted probabilities against how often they came true.

    Of two classes, the second is drawn; of more, each row's likeliest.

    Parameters
    ----------
    models : classifier, or dict
        A fitted classifier, or several by name.
    X : array-like or frame of shape (rows, columns)
        Rows that the models were not fitted on.
    y : array-like of shape (rows,)
        Their true classes.
    bins : int, default 8
        The number of equal ranges of probability. Each that holds a row gets a dot.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import neighbors, plot
    >>> model = neighbors.KNeighborsClassifier(4).fit([[0]] * 4, [0, 0, 0, 1])
    >>> plot.calibration(model, [[0], [0]], [0, 1], ax=Figure().subplots()).lines[1].get_xydata()
    array([[0.25, 0.5 ]])
    """
    ax = style.axes(ax)
    ax.plot([0, 1], [0, 1], ":", color=style.GREY, label="perfect")
    models = models if isinstance(models, Mapping) else {"model": models}
    for number, (name, model) in enumerate(models.items()):
        probabilities = np.asarray(model.predict_proba(X))
        binary = len(model.classes_) == 2
        chosen = np.ones(len(y), int) if binary else probabilities.argmax(axis=1)
        predicted = probabilities[np.arange(len(y)), chosen].clip(0, 1)
        came_true = model.classes_[chosen] == np.asarray(y)
        observed, means = calibration_curve(came_true, predicted, n_bins=bins)
        # `calibration_curve` does not return the sizes of its bins.
        inner_edges = np.linspace(0, 1, bins + 1)[1:-1]
        _, sizes = np.unique(inner_edges.searchsorted(predicted), return_counts=True)
        shade = style.colour(number)
        look = ("-", "--", "-.")[number % 3]
        ax.plot(means, observed, look, color=shade, label=style.literal(name))
        ax.scatter(means, observed, s=10 + 300 * sizes / len(y), color=shade, zorder=3)
    subject = style.literal(model.classes_[1]) if binary else "the likeliest class"
    ax.set_xlabel(f"predicted probability of {subject} (larger dots hold more rows)")
    ax.set_ylabel("observed frequency")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    style.legend(ax, loc="upper left")
    return ax
