"""An additive model of the target: one curve for each number, and one effect for each level.

Its output is an axis of the distance. It also gives the columns their first weights, and lets a
regressor adjust each neighbour's target for how the query differs.
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs
from nearkin.table.learning.ridge import Design, Fit, fit_logistic, fit_ridge
from nearkin.table.learning.splines import Sample

_MOST_COEFFICIENTS = 512  # besides one slope for each number; the cost grows as their cube
_MOST_LOGISTIC = 5  # classes; more share one least-squares fit
_MOST_OUTPUTS = 32  # rarer classes get no axis
_LINE, _CURVE, _LEVELS = range(3)


class Additive(NamedTuple):
    tables: dict[int, Floats]  # by feature: lines x outputs
    fitted: Floats  # the sum of the tables, for each row
    held_out: Floats
    effects: Floats  # by feature: the spread of its term
    error: float  # of held-out predictions, in regression


def fit_additive(sample: Sample, chosen: Longs, *, logarithm: bool) -> Additive:
    """Fit the `chosen` features to the targets, or to their logarithms."""
    blocks = _blocks(sample, chosen)
    widths = [shapes.shape[1] for _, _, shapes in blocks]
    edges = np.cumsum([0, *widths])
    matrix = np.ones((len(sample.targets), edges[-1] + 1), np.float32, order="F")
    for (feature, _, shapes), start, stop in zip(blocks, edges, edges[1:], strict=False):
        found = sample.look_up(feature, shapes.astype(np.float32))
        matrix[:, start:stop] = found - found.mean(axis=0)
    kinds, numbers = np.array([kind for _, kind, _ in blocks]), np.arange(len(blocks))
    design = Design(matrix, numbers.repeat(widths), kinds, sample.weights, sample.groups)
    fit = _fit(design, sample, logarithm)

    tables: dict[int, Floats] = {}
    for (feature, _, shapes), start, stop in zip(blocks, edges, edges[1:], strict=False):
        tables[feature] = tables.get(feature, 0) + shapes @ fit.coefficients[start:stop]
    effects, fitted = np.zeros(len(sample.features)), np.zeros(fit.fitted.shape)
    for feature, table in tables.items():
        table -= sample.look_up(feature, table).mean(axis=0)
        term = sample.look_up(feature, table)
        effects[feature], fitted = term.std(axis=0).mean(), fitted + term
    held_out = np.clip(fitted + fit.held_out - fit.fitted, fitted.min(axis=0), fitted.max(axis=0))
    return Additive(tables, fitted, held_out, effects, _error(sample, held_out, logarithm))


def _fit(design: Design, sample: Sample, logarithm: bool) -> Fit:
    outputs = np.log(sample.outputs()) if logarithm else sample.outputs()[:, :_MOST_OUTPUTS]
    if not 0 < sample.classes <= _MOST_LOGISTIC:
        return fit_ridge(design, outputs - outputs.mean(axis=0))
    fits = [fit_logistic(design, output[:, None]) for output in outputs.T]
    return Fit(*map(np.hstack, zip(*fits, strict=True)))


def _error(sample: Sample, held_out: Floats, logarithm: bool) -> float:
    if sample.classes:
        return 0.0
    targets, guesses = sample.targets, np.exp(held_out[:, 0]) if logarithm else held_out[:, 0]
    if logarithm:
        guesses = guesses * targets.mean() / guesses.mean()
    return float(sample.weights @ np.abs(targets - guesses - (targets - guesses).mean()))


def _blocks(sample: Sample, chosen: Longs) -> list[tuple[int, int, Floats]]:
    """List (feature, kind, lines x coefficients), with as fine curves as the budget allows."""
    finest, numbers = max(4, int(len(sample.targets) ** 0.5 / 2)), len(sample.shapes)
    sizes = np.array(sample.sizes)[chosen] - 1
    needs = np.where(chosen < numbers, np.minimum(sizes, finest) * (sizes > 1), sizes)
    fitting = [
        most for most in range(3, 200) if np.minimum(needs, most).sum() <= _MOST_COEFFICIENTS
    ]
    blocks = []
    for feature, need in zip(chosen.tolist(), needs, strict=True):
        width = min(need, max(fitting, default=2))
        if feature >= numbers:  # the commonest levels come first
            blocks.append((feature, _LEVELS, np.eye(sample.sizes[feature], width, -1)))
            continue
        blocks.append((feature, _LINE, sample.shapes[feature].scores[:, None]))
        if width and fitting:
            blocks.append((feature, _CURVE, _ramps(sample, feature, width)))
    return blocks


def _ramps(sample: Sample, feature: int, count: int) -> Floats:
    """Return ramps between some of the knots, scaled so that a random curve is a random walk."""
    heights = np.r_[0, np.cumsum(sample.shapes[feature].steps)]
    ends = heights[np.linspace(0, len(heights) - 1, count + 1).round().astype(int)]
    ramps = np.clip(heights[:, None] - ends[:-1], 0, np.diff(ends)) / np.sqrt(np.diff(ends))
    return ramps / np.sqrt(sample.look_up(feature, ramps).var(axis=0).sum() + 1e-12)
