"""Ridge regression, plain or logistic, that learns one penalty for each block of its columns.

Each round solves the penalised problem and then sets every block's prior variance to its mean
squared coefficient for each degree of freedom that it uses. Blocks that explain nothing fade out.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from nearkin.arrays import Floats, Longs, Singles
from nearkin.parallel import block_slices

_ROUNDS = 7
_BLOCK_ROWS = 4096
_POOLING = 0.6  # degrees of freedom that pull a block's variance towards that of its kind
_HUBER = 2.0  # residuals beyond this many usual ones count only linearly


class Design(NamedTuple):
    matrix: Singles  # centred columns, and then one of ones
    blocks: Longs  # by column, but for the last
    kinds: Longs  # by block
    weights: Floats
    groups: Longs


class Fit(NamedTuple):
    coefficients: Floats  # columns x outputs
    fitted: Floats
    held_out: Floats  # as if each row's group had been left out


def fit_ridge(design: Design, outputs: Floats) -> Fit:
    """Fit by least squares. A single output has its wild residuals tamed."""
    scale = outputs.std() or 1.0
    outputs, weights = outputs / scale, design.weights
    variances, noise = np.full(len(design.kinds), 0.3 / len(design.kinds)), 0.5
    gram, moments = _normal_equations(design, weights, outputs * weights[:, None])
    for round_ in range(_ROUNDS):
        penalties = _penalties(design, noise / variances + 1e-5 * len(outputs))
        root = _inverse_root(gram, penalties)
        coefficients = root @ (root.T @ moments)
        fitted = _apply(design, coefficients)
        if round_ == _ROUNDS - 1:
            break
        variances, used = _variances(design, coefficients, root, penalties)
        squares = ((outputs - fitted) ** 2).mean(axis=1)
        if round_ in (1, 3) and outputs.shape[1] == 1:
            usual = np.minimum(squares, np.quantile(squares, 0.95)).mean() + 1e-12
            weights = design.weights * np.minimum(1, _HUBER * np.sqrt(usual / (squares + 1e-24)))
            gram, moments = _normal_equations(design, weights, outputs * weights[:, None])
        noise = weights @ squares / max(len(outputs) - used - 1, 1) + 1e-12
    correction = _leave_out_correction(design, root, weights, (outputs - fitted) * weights[:, None])
    return Fit(coefficients * scale, fitted * scale, (fitted - correction) * scale)


def fit_logistic(design: Design, outputs: Floats) -> Fit:
    """Fit the log odds of one 0/1 output, by Newton steps that are halved until they help."""
    weights, variances = design.weights[:, None], np.full(len(design.kinds), 2 / len(design.kinds))
    coefficients = np.zeros((design.matrix.shape[1], 1))
    coefficients[-1] = special.logit(((weights * outputs).sum() + 0.5) / (weights.sum() + 1))
    fitted = _apply(design, coefficients)

    def loss(odds: Floats, trial: Floats) -> float:
        misfit = (weights * (np.logaddexp(0, odds) - outputs * odds)).sum()
        return float(misfit + penalties @ trial[:, 0] ** 2 / 2)

    for round_ in range(_ROUNDS):
        probabilities = special.expit(fitted)
        curvature = weights * np.maximum(probabilities * (1 - probabilities), 1e-5)
        working = curvature * fitted + weights * (outputs - probabilities)
        gram, moments = _normal_equations(design, curvature[:, 0], working)
        for _ in range(1 if round_ == _ROUNDS - 1 else 2):
            penalties = _penalties(design, 1 / variances)
            root = _inverse_root(gram, penalties)
            trial = root @ (root.T @ moments)
            variances = _variances(design, trial, root, penalties)[0]
        before, odds = loss(fitted, coefficients), _apply(design, trial)
        for _ in range(6):
            if loss(odds, trial) > before + 1e-3:
                trial, odds = (trial + coefficients) / 2, (odds + fitted) / 2
        coefficients, fitted = trial, odds
    correction = _leave_out_correction(
        design, root, curvature[:, 0], weights * (outputs - special.expit(fitted))
    )
    return Fit(coefficients, fitted, fitted - correction)


def _apply(design: Design, coefficients: Floats) -> Floats:
    return (design.matrix @ coefficients.astype(np.float32)).astype(np.float64)


def _normal_equations(design: Design, weights: Floats, moments: Floats) -> tuple[Floats, Floats]:
    gram = np.zeros((design.matrix.shape[1],) * 2)
    for block in block_slices(len(weights), _BLOCK_ROWS):
        scaled = design.matrix[block] * np.sqrt(weights[block]).astype(np.float32)[:, None]
        gram += scaled.T @ scaled
    return gram, (design.matrix.T @ moments.astype(np.float32)).astype(np.float64)


def _penalties(design: Design, by_block: Floats) -> Floats:
    return np.r_[by_block[design.blocks] + 1e-3, 1e-6]


def _inverse_root(gram: Floats, penalties: Floats) -> Floats:
    """Return `R` with `R @ R.T` the inverse. The small extra covers float32's error in `gram`."""
    padded = gram + np.diag(penalties + 1e-5 * np.diag(gram))
    return linalg.lapack.dtrtri(np.linalg.cholesky(padded).T)[0]


def _variances(
    design: Design, coefficients: Floats, root: Floats, penalties: Floats
) -> tuple[Floats, float]:
    """Return each block's new variance, and the degrees of freedom in use."""
    kinds = design.kinds
    freedom = np.maximum(1 - penalties * np.einsum("ij,ij->i", root, root), 0)
    used = np.bincount(design.blocks, freedom[:-1]) + 1e-12
    squares = np.bincount(design.blocks, (coefficients[:-1] ** 2).mean(axis=1))
    kind_used = np.bincount(kinds, used)[kinds]
    pooled = np.bincount(kinds, squares)[kinds] / kind_used
    pooling = (
        _POOLING / coefficients.shape[1] * np.minimum(1, kind_used / np.bincount(kinds)[kinds])
    )
    return (squares + pooling * pooled) / (used + pooling) + 1e-12, float(used.sum())


def _leave_out_correction(design: Design, root: Floats, weights: Floats, moments: Floats) -> Any:
    """Return the leave-group-out correction to each fitted value, from the rows' leverages."""
    leverages, narrow = np.empty(len(weights)), root.astype(np.float32)
    for block in block_slices(len(weights), _BLOCK_ROWS):
        whitened = design.matrix[block] @ narrow
        leverages[block] = np.einsum("ij,ij->i", whitened, whitened)
    correction = (leverages / np.maximum(1 - leverages * weights, 0.02))[:, None] * moments
    edges = np.flatnonzero(np.diff(design.groups, prepend=-1, append=-1))
    for group in np.flatnonzero(np.diff(edges) > 1):
        rows = slice(edges[group], edges[group + 1])
        own = (design.matrix[rows] @ narrow).astype(np.float64)
        weighted = own * weights[rows, None]
        if len(own) <= len(root):  # the same product, through the smaller of two matrices
            correction[rows] = own @ own.T @ _solve_less(weighted @ own.T, moments[rows])
        else:
            correction[rows] = own @ _solve_less(own.T @ weighted, own.T @ moments[rows])
    return correction


def _solve_less(matrix: Floats, right: Floats) -> Any:
    return np.linalg.solve(1.001 * np.eye(len(matrix)) - matrix, right)
