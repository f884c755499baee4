"""Bayesian ridge regression, plain or logistic, with one learned penalty for each block of columns.

The coefficients of block `b` have the prior `N(0, v[b])`. Each round solves the penalised normal
equations, and then makes MacKay's evidence update [1]::

    A        = X' W X + diag(penalty)           penalty = noise / v[b]
    beta     = inverse(A) X' W y
    gamma[j] = 1 - penalty[j] * inverse(A)[j, j]       the degrees of freedom of column j
    v[b]     = sum(beta[j] ** 2) / sum(gamma[j])       over the columns of b
    noise    = sum(W * residual ** 2) / (rows - sum(gamma))

So a block that explains nothing fades out, which is automatic relevance determination. The
logistic fit does the same at each step of iteratively reweighted least squares, with a noise of 1.

[1] MacKay (1992), "Bayesian interpolation", Neural Computation 4(3).
[2] Huber (1964), "Robust estimation of a location parameter", Annals of Mathematical Statistics 35.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from nearkin.arrays import Floats, Longs, Singles
from nearkin.parallel import block_slices

_ROUNDS = 7  # each costs a factorisation, and the fit only has to give learning its start
_BLOCK_ROWS = 4096  # bounds the temporary arrays, and the length of a float32 sum
_POOLING = 0.6  # degrees of freedom: enough to steady a block of one column, but not to rule it
_HUBER = 2.0  # usual residuals, beyond which the loss is linear [2]; 95% of normal ones are within


class Design(NamedTuple):
    matrix: Singles  # centred columns, and then one of ones
    blocks: Longs  # by column, but for the last
    families: Longs  # by block; the variances of a family are shrunk towards each other
    weights: Floats
    groups: Longs  # the rows of one are next to each other


class RidgeFit(NamedTuple):
    coefficients: Floats  # columns x outputs
    fitted: Floats
    held_out: Floats  # as if each row's group had been left out, under the same penalties


def fit_ridge(design: Design, outputs: Floats) -> RidgeFit:
    """Fit by least squares. A single output is reweighted twice, under Huber's loss."""
    scale = outputs.std() or 1.0
    outputs = outputs / scale
    weights = design.weights
    variances = np.full(len(design.families), 0.3 / len(design.families))
    noise = 0.5
    gram, moments = _normal_equations(design, weights, outputs * weights[:, None])
    for round_ in range(_ROUNDS):
        penalties = _penalties(design, noise / variances + 1e-5 * len(outputs))
        root = _inverse_root(gram, penalties)
        coefficients = root @ (root.T @ moments)
        fitted = _predict(design, coefficients)
        if round_ == _ROUNDS - 1:
            break
        variances, freedom = _evidence_update(design, coefficients, root, penalties)
        squares = ((outputs - fitted) ** 2).mean(axis=1)
        if round_ in (1, 3) and outputs.shape[1] == 1:
            usual = np.minimum(squares, np.quantile(squares, 0.95)).mean() + 1e-12
            weights = design.weights * np.minimum(1, _HUBER * np.sqrt(usual / (squares + 1e-24)))
            gram, moments = _normal_equations(design, weights, outputs * weights[:, None])
        noise = weights @ squares / max(len(outputs) - freedom - 1, 1) + 1e-12
    correction = _leave_out_correction(design, root, weights, (outputs - fitted) * weights[:, None])
    return RidgeFit(coefficients * scale, fitted * scale, (fitted - correction) * scale)


def fit_logistic(design: Design, outputs: Floats) -> RidgeFit:
    """Fit the log odds of one 0/1 output, by Newton steps that are halved until they help."""
    weights = design.weights[:, None]
    variances = np.full(len(design.families), 2 / len(design.families))
    coefficients = np.zeros((design.matrix.shape[1], 1))
    coefficients[-1] = special.logit(((weights * outputs).sum() + 0.5) / (weights.sum() + 1))
    fitted = _predict(design, coefficients)

    def loss(log_odds: Floats, trial: Floats) -> float:
        log_loss = (weights * (np.logaddexp(0, log_odds) - outputs * log_odds)).sum()
        return float(log_loss + penalties @ trial[:, 0] ** 2 / 2)

    for round_ in range(_ROUNDS):
        probabilities = special.expit(fitted)
        curvature = weights * np.maximum(probabilities * (1 - probabilities), 1e-5)
        working = curvature * fitted + weights * (outputs - probabilities)
        gram, moments = _normal_equations(design, curvature[:, 0], working)
        for _ in range(1 if round_ == _ROUNDS - 1 else 2):  # an update costs less than the gram
            penalties = _penalties(design, 1 / variances)
            root = _inverse_root(gram, penalties)
            trial = root @ (root.T @ moments)
            variances, _ = _evidence_update(design, trial, root, penalties)
        before = loss(fitted, coefficients)
        log_odds = _predict(design, trial)
        for _ in range(6):
            if loss(log_odds, trial) > before + 1e-3:
                trial, log_odds = (trial + coefficients) / 2, (log_odds + fitted) / 2
        coefficients, fitted = trial, log_odds
    residuals = weights * (outputs - special.expit(fitted))
    correction = _leave_out_correction(design, root, curvature[:, 0], residuals)
    return RidgeFit(coefficients, fitted, fitted - correction)


def _predict(design: Design, coefficients: Floats) -> Floats:
    return (design.matrix @ coefficients.astype(np.float32)).astype(np.float64)


def _normal_equations(design: Design, weights: Floats, weighted: Floats) -> tuple[Floats, Floats]:
    """Return `X' W X` and `X' W y`, given the `weighted` outputs `W y`."""
    gram = np.zeros((design.matrix.shape[1],) * 2)
    for block in block_slices(len(weights), _BLOCK_ROWS):
        scaled = design.matrix[block] * np.sqrt(weights[block]).astype(np.float32)[:, None]
        gram += scaled.T @ scaled
    return gram, (design.matrix.T @ weighted.astype(np.float32)).astype(np.float64)


def _penalties(design: Design, by_block: Floats) -> Floats:
    """Return each column's penalty. None is 0, not even the intercept's, so `A` has an inverse."""
    return np.r_[by_block[design.blocks] + 1e-3, 1e-6]


def _inverse_root(gram: Floats, penalties: Floats) -> Floats:
    """Return `R` with `R R' = inverse(A)`. The small extra covers float32's error in `gram`."""
    padded = gram + np.diag(penalties + 1e-5 * np.diag(gram))
    inverse, _ = linalg.lapack.dtrtri(np.linalg.cholesky(padded).T)
    return inverse


def _evidence_update(
    design: Design, coefficients: Floats, root: Floats, penalties: Floats
) -> tuple[Floats, float]:
    """Return each block's new prior variance, and the degrees of freedom in use.

    Each block also counts up to `_POOLING` degrees of freedom at its whole family's variance.
    """
    families = design.families
    gammas = np.maximum(1 - penalties * np.einsum("ij,ij->i", root, root), 0)
    freedom = np.bincount(design.blocks, gammas[:-1]) + 1e-12
    squares = np.bincount(design.blocks, (coefficients[:-1] ** 2).mean(axis=1))
    family_freedom = np.bincount(families, freedom)[families]
    family_variances = np.bincount(families, squares)[families] / family_freedom
    mean_freedom = family_freedom / np.bincount(families)[families]
    pooling = _POOLING / coefficients.shape[1] * np.minimum(1, mean_freedom)
    variances = (squares + pooling * family_variances) / (freedom + pooling) + 1e-12
    return variances, float(freedom.sum())


def _leave_out_correction(
    design: Design, root: Floats, weights: Floats, residuals: Floats
) -> Floats:
    """Return how much of each fitted value is due to the row's own group.

    For a group with rows `Z = X R` and weighted `residuals` r, the Woodbury identity gives::

        fitted - held out = Z Z' inverse(I - W Z Z') r = Z inverse(I - Z' W Z) Z' r

    For a lone row that is `h r / (1 - w h)`, with the leverage `h = Z Z'`. It is exact for least
    squares, and one Newton step for the logistic fit. The denominators are kept away from 0, which
    they near where a group alone decides a coefficient.
    """
    narrow = root.astype(np.float32)
    leverages = np.empty(len(weights))
    for block in block_slices(len(weights), _BLOCK_ROWS):
        whitened = design.matrix[block] @ narrow
        leverages[block] = np.einsum("ij,ij->i", whitened, whitened)
    correction = (leverages / np.maximum(1 - leverages * weights, 0.02))[:, None] * residuals
    edges = np.flatnonzero(np.diff(design.groups, prepend=-1, append=-1))
    for group in np.flatnonzero(np.diff(edges) > 1):
        rows = slice(edges[group], edges[group + 1])
        own = (design.matrix[rows] @ narrow).astype(np.float64)
        weighted = own * weights[rows, None]
        identity = 1.001 * np.eye(min(own.shape))
        if len(own) <= len(root):  # whichever form has the smaller matrix
            solved = np.linalg.solve(identity - weighted @ own.T, residuals[rows])
            correction[rows] = own @ own.T @ solved
        else:
            solved = np.linalg.solve(identity - own.T @ weighted, own.T @ residuals[rows])
            correction[rows] = own @ solved
    return correction
