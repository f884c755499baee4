"""The ridge model against naive references: dense solves, real refits and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from sklearn.linear_model import BayesianRidge

from nearkin.table.learning import ridge

ROWS, WIDTH = 240, 3
TRUTH = np.r_[1.0, -2.0, 0.5, 0.4, 0.0, -0.3, np.zeros(6), 0.7]  # blocks 2 and 3 are noise
GROUPINGS = {
    "rows": np.arange(ROWS),
    "small groups": np.arange(ROWS) // 4,
    "groups of more rows than columns": np.arange(ROWS) // 30,
    "mixed": np.r_[np.arange(100), 100 + np.arange(100) // 5, np.full(40, 120)],
}


@pytest.fixture
def design(rng):
    columns = rng.normal(size=(ROWS, 4 * WIDTH))
    matrix = np.column_stack([columns - columns.mean(axis=0), np.ones(ROWS)]).astype(np.float32)
    weights = rng.uniform(0.3, 1.7, ROWS)
    blocks = np.arange(4).repeat(WIDTH)
    return ridge.Design(matrix, blocks, np.array([0, 0, 1, 1]), weights, np.arange(ROWS))


@pytest.fixture
def last_penalties(monkeypatch):
    """Return a function that gives the penalties under which the latest fit ended."""
    seen = []
    choose = ridge._penalties

    def recording(*arguments):
        seen.append(choose(*arguments))
        return seen[-1]

    monkeypatch.setattr(ridge, "_penalties", recording)
    return lambda: seen[-1]


def two_outputs(rng, design):
    """A single output would be reweighted, which a closed form does not do."""
    return (design.matrix @ TRUTH)[:, None] * [1, -0.5] + rng.normal(size=(ROWS, 2))


def labels_of(rng, design):
    return (rng.random(ROWS) < special.expit(design.matrix @ TRUTH)).astype(float)


def solve_ridge(design, outputs, penalties, rows=slice(None)):
    X = design.matrix[rows].astype(np.float64)
    weighted = X.T * design.weights[rows]
    return np.linalg.solve(weighted @ X + np.diag(penalties), weighted @ outputs[rows])


def solve_logistic(design, labels, penalties, rows=slice(None)):
    X, y, weights = design.matrix[rows].astype(np.float64), labels[rows], design.weights[rows]

    def loss_and_gradient(beta):
        odds = X @ beta
        loss = weights @ (np.logaddexp(0, odds) - y * odds) + penalties @ beta**2 / 2
        return loss, X.T @ (weights * (special.expit(odds) - y)) + penalties * beta

    return optimize.minimize(loss_and_gradient, np.zeros(X.shape[1]), jac=True).x


def refit_without_each_group(solve, design, outputs, penalties):
    held_out = np.empty(outputs.shape)
    for group in np.unique(design.groups):
        own = design.groups == group
        held_out[own] = design.matrix[own] @ solve(design, outputs, penalties, ~own)
    return held_out


def test_the_solution_is_the_closed_form(rng, design, last_penalties, monkeypatch):
    monkeypatch.setattr(ridge, "_BLOCK_ROWS", 64)
    outputs = two_outputs(rng, design)
    fit = ridge.fit_ridge(design, outputs)
    assert_allclose(fit.coefficients, solve_ridge(design, outputs, last_penalties()), atol=1e-4)
    assert_allclose(fit.fitted, design.matrix @ fit.coefficients, atol=1e-5)


@pytest.mark.parametrize("groups", GROUPINGS.values(), ids=GROUPINGS)
def test_held_out_values_are_those_of_real_refits(rng, design, last_penalties, groups):
    design = design._replace(groups=groups)
    outputs = two_outputs(rng, design)
    fit = ridge.fit_ridge(design, outputs)
    expected = refit_without_each_group(solve_ridge, design, outputs, last_penalties())
    assert_allclose(fit.held_out, expected, atol=2e-3)
    assert np.abs(fit.fitted - expected).max() > 0.1


def test_the_evidence_update_is_that_of_bayesian_ridge(rng, design, monkeypatch):
    monkeypatch.setattr(ridge, "_ROUNDS", 30)
    monkeypatch.setattr(ridge, "_HUBER", 1e9)
    design = design._replace(
        blocks=np.zeros(4 * WIDTH, int), families=np.zeros(1, int), weights=np.ones(ROWS)
    )
    y = design.matrix @ TRUTH + 6 * rng.normal(size=ROWS)
    expected = BayesianRidge(tol=1e-9).fit(design.matrix[:, :-1].astype(np.float64), y).coef_
    # scikit-learn spends no degree of freedom on the intercept, so its noise is 0.4% lower.
    assert_allclose(ridge.fit_ridge(design, y[:, None]).coefficients[:-1, 0], expected, atol=4e-3)
    unpenalized = solve_ridge(design, y, np.zeros(len(TRUTH)))
    assert np.abs(unpenalized[:-1] - expected).max() > 0.1


def test_blocks_that_explain_nothing_fade_out(rng, design, last_penalties):
    outputs = two_outputs(rng, design)
    fit = ridge.fit_ridge(design, outputs)
    strong, weak, *noise = last_penalties()[:-1:WIDTH]
    assert strong < weak < min(noise) / 10
    unpenalized = solve_ridge(design, outputs, np.zeros(len(TRUTH)))
    assert np.abs(fit.coefficients[6:-1]).sum() < np.abs(unpenalized[6:-1]).sum() / 2
    assert_allclose(fit.coefficients[:WIDTH], unpenalized[:WIDTH], atol=0.05)


def test_a_few_wild_targets_hardly_move_a_single_output(rng, design):
    y = design.matrix @ TRUTH + 0.3 * rng.normal(size=ROWS)
    y[:4] += 60
    found = ridge.fit_ridge(design, y[:, None]).coefficients[:, 0]
    plain = solve_ridge(design, y, np.zeros(len(TRUTH)))
    assert np.abs(found - TRUTH).max() < min(0.2, np.abs(plain - TRUTH).max() / 4)


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_the_unit_of_the_target_does_not_matter(rng, design, unit):
    outputs = two_outputs(rng, design)[:, :1]
    scaled = ridge.fit_ridge(design, outputs * unit)
    assert_allclose(scaled.held_out / unit, ridge.fit_ridge(design, outputs).held_out, atol=1e-4)


def test_repeated_columns_and_a_constant_target_give_finite_fits(rng, design):
    design.matrix[:, 1] = design.matrix[:, 0]
    design.matrix[:, 2] = 0
    for outputs in two_outputs(rng, design), np.zeros((ROWS, 1)):
        assert all(np.isfinite(field).all() for field in ridge.fit_ridge(design, outputs))


def test_the_logistic_fit_minimises_the_penalised_log_loss(rng, design, last_penalties):
    labels = labels_of(rng, design)
    fit = ridge.fit_logistic(design, labels[:, None])
    expected = solve_logistic(design, labels, last_penalties())
    assert_allclose(fit.coefficients[:, 0], expected, atol=2e-3)
    assert last_penalties()[6:-1].min() > 10 * last_penalties()[0]


@pytest.mark.parametrize("name", ["rows", "small groups"])
def test_logistic_held_out_values_are_near_those_of_real_refits(rng, design, last_penalties, name):
    design = design._replace(groups=GROUPINGS[name])
    labels = labels_of(rng, design)
    fit = ridge.fit_logistic(design, labels[:, None])
    expected = refit_without_each_group(solve_logistic, design, labels, last_penalties())
    uncorrected = np.abs(fit.fitted[:, 0] - expected).mean()
    assert np.abs(fit.held_out[:, 0] - expected).mean() < uncorrected / 10


def test_separable_classes_give_a_finite_logistic_fit(design):
    labels = design.matrix[:, :1] > 0
    fit = ridge.fit_logistic(design, labels.astype(float))
    assert all(np.isfinite(field).all() for field in fit)
    assert ((fit.fitted > 0) == labels).mean() > 0.97
