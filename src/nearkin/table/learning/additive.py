"""A generalised additive model of the target: a curve for each number, an effect for each level.

Its output is an axis of the distance. It also gives the features their first weights, and is the
*baseline* by which a regressor adjusts each neighbour's target for how the query differs.

Hastie and Tibshirani (1986), "Generalized additive models", Statistical Science 1(3).
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs
from nearkin.table.columns.features import evenly_picked
from nearkin.table.learning.ridge import Design, RidgeFit, fit_logistic, fit_ridge
from nearkin.table.learning.splines import SplineRows

_MOST_COEFFICIENTS = 512  # besides one slope for each number; the cost grows as their cube
_MOST_LOGISTIC = 5  # classes, which cost a fit each; more share one least-squares fit
_MOST_OUTPUTS = 32  # each is an axis that slows the search, so rarer classes get none
_LINEAR, _CURVE, _LEVELS = range(3)  # the families of terms


class AdditiveModel(NamedTuple):
    tables: dict[int, Floats]  # by feature: slots x outputs
    fitted: Floats  # the sum of the tables, for each row
    held_out: Floats  # the same, as if the row's group had been left out
    effects: Floats  # by feature: the standard deviation of its term
    error: float  # of held-out predictions, in regression


class _Term(NamedTuple):
    feature: int
    family: int
    basis: Floats  # slots x coefficients


def fit_additive(rows: SplineRows, chosen: Longs, *, logarithm: bool) -> AdditiveModel:
    """Fit the `chosen` features to the targets, or to their logarithms."""
    terms = _terms(rows, chosen)
    widths = [term.basis.shape[1] for term in terms]
    columns = [slice(*ends) for ends in pairwise(np.cumsum([0, *widths]))]
    matrix = np.ones((len(rows.targets), sum(widths) + 1), np.float32, order="F")
    for term, own in zip(terms, columns, strict=True):
        found = rows.look_up(term.feature, term.basis.astype(np.float32))
        matrix[:, own] = found - found.mean(axis=0)
    blocks = np.arange(len(terms)).repeat(widths)
    families = np.array([term.family for term in terms])
    fit = _fit(Design(matrix, blocks, families, rows.weights, rows.groups), rows, logarithm)

    tables: dict[int, Floats] = {}
    for term, own in zip(terms, columns, strict=True):
        tables[term.feature] = tables.get(term.feature, 0) + term.basis @ fit.coefficients[own]
    effects = np.zeros(len(rows.features))
    fitted = np.zeros(fit.fitted.shape)
    for feature, table in tables.items():
        table -= rows.look_up(feature, table).mean(axis=0)
        found = rows.look_up(feature, table)
        effects[feature] = found.std(axis=0).mean()
        fitted += found
    held_out = np.clip(fitted + fit.held_out - fit.fitted, fitted.min(axis=0), fitted.max(axis=0))
    error = 0.0 if rows.classes else _absolute_error(rows, held_out[:, 0], logarithm)
    return AdditiveModel(tables, fitted, held_out, effects, error)


def _fit(design: Design, rows: SplineRows, logarithm: bool) -> RidgeFit:
    outputs = np.log(rows.outputs()) if logarithm else rows.outputs()[:, :_MOST_OUTPUTS]
    if not 0 < rows.classes <= _MOST_LOGISTIC:
        return fit_ridge(design, outputs - outputs.mean(axis=0))
    one_against_rest = [fit_logistic(design, output[:, None]) for output in outputs.T]
    return RidgeFit(*map(np.hstack, zip(*one_against_rest, strict=True)))


def _absolute_error(rows: SplineRows, predictions: Floats, logarithm: bool) -> float:
    """Score predictions that lack their intercept, in the target's own units."""
    if logarithm:
        predictions = np.exp(predictions)
        predictions = predictions * rows.targets.mean() / predictions.mean()
    residuals = rows.targets - predictions
    return float(rows.weights @ np.abs(residuals - residuals.mean()))


def _terms(rows: SplineRows, chosen: Longs) -> list[_Term]:
    """List the terms. All are cut to the greatest width at which they fit `_MOST_COEFFICIENTS`."""
    finest = max(4, int(len(rows.targets) ** 0.5 / 2))
    intervals = np.array(rows.sizes)[chosen] - 1
    curve_widths = np.where(intervals > 1, np.minimum(intervals, finest), 0)
    wanted = np.where(chosen < len(rows.scales), curve_widths, intervals)
    caps = [cap for cap in range(3, 200) if np.minimum(wanted, cap).sum() <= _MOST_COEFFICIENTS]
    terms = []
    for feature, width in zip(chosen.tolist(), wanted.clip(max=max(caps, default=2)), strict=True):
        if rows.features[feature].is_level:  # the commonest levels come first
            terms.append(_Term(feature, _LEVELS, np.eye(rows.sizes[feature], width, -1)))
            continue
        terms.append(_Term(feature, _LINEAR, rows.scales[feature].scores[:, None]))
        if width and caps:
            terms.append(_Term(feature, _CURVE, _ramps(rows, feature, width)))
    return terms


def _ramps(rows: SplineRows, feature: int, count: int) -> Floats:
    """Return ramps between some of the knots, scaled so that the prior is a random walk."""
    heights = np.r_[0, np.cumsum(rows.scales[feature].steps)]
    ends = evenly_picked(heights, count + 1)
    ramps = np.clip(heights[:, None] - ends[:-1], 0, np.diff(ends)) / np.sqrt(np.diff(ends))
    return ramps / np.sqrt(rows.look_up(feature, ramps).var(axis=0).sum() + 1e-12)
