"""The hand-written gradients of NCA match finite differences, and its kernel a naive vote."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin.kernels import learning as kernels
from nearkin.table.columns.kinds import in_use
from nearkin.table.columns.selection import choose_columns
from nearkin.table.learning.folds import make_learning_set
from nearkin.table.learning.inputs import make_inputs
from nearkin.table.learning.nca import Objective
from nearkin.table.learning.splines import locate_rows


@pytest.mark.parametrize(
    ("task", "huber"),
    [("classes", np.inf), ("plain", np.inf), ("logarithm", np.inf), ("plain", 0.1)],
)
def test_the_gradients_are_those_of_the_loss(rng, homes, task, huber):
    frame, price = homes
    columns, values = choose_columns(frame, {})
    targets = (price // 90).to_numpy(int) if task == "classes" else price.to_numpy()
    data = make_learning_set(in_use(columns), values, targets, np.ones(400), np.arange(400))
    rows = locate_rows(data)
    logarithm = task == "logarithm"
    inputs = make_inputs(rows, [logarithm])[logarithm]
    objective = Objective(rows, inputs, logarithm)
    queries = objective.lay_out(rows, inputs.as_queries)
    neighbors = objective.lay_out(rows, inputs.of(rows))
    at = objective.start(rng, 3)
    at = at._replace(projections=at.projections * 10)

    def loss_after(name, move):
        moved = at._replace(**{name: getattr(at, name) + move})
        loss, _ = objective.evaluate(moved, queries, neighbors, huber)
        return loss

    _, gradients = objective.evaluate(at, queries, neighbors, huber)
    for name, gradient in gradients()._asdict().items():
        size = np.linalg.norm(gradient) + 1e-30
        step = 0.02 * gradient / size
        slope = (loss_after(name, step) - loss_after(name, -step)) / 0.04
        assert slope == pytest.approx(size, rel=0.1, abs=5e-4), name


@pytest.mark.parametrize("classifying", [True, False])
def test_the_soft_vote_and_its_derivatives_match_a_naive_vote(rng, classifying):
    points = rng.normal(size=(50, 3)).astype(np.float32)
    levels = rng.integers(0, 3, (2, 50), np.int32)
    groups = np.arange(50, dtype=np.int32) // 2
    targets = rng.integers(0, 3, 50).astype(np.float32)
    weights, extras = rng.uniform(0.5, 2, (2, 50)).astype(np.float32)
    mismatches = np.array([0.5, 1.5], np.float32)
    differ = levels[:, :, None] != levels[:, None]
    squares = ((points[:, None] - points) ** 2).sum(axis=2, dtype=np.float64)
    squares += np.tensordot(mismatches**2, differ, 1)
    votes_for = targets[:, None] == targets if classifying else targets

    def naive_means(squares, amounts=votes_for):
        votes = np.where(groups[:, None] == groups, 0, weights * np.exp(-np.sqrt(squares + 1e-3)))
        return (votes * amounts).sum(axis=1) / votes.sum(axis=1)

    def naive_derivatives(direction):
        """Differentiate each query's mean in half of the squared distances."""
        step = 2e-6 * direction
        return (naive_means(squares + step) - naive_means(squares - step)) / 2e-6

    pairs = points @ points.T
    rows = kernels.VoteRows((points**2).sum(axis=1), levels, groups, targets)
    found = kernels.SoftVotes(*(np.empty(shape, np.float32) for shape in (50, 50, (50, 2))))
    scratch = np.empty((2, 50), np.float32)
    kernels.soft_vote(pairs, rows, rows, weights, extras, mismatches, classifying, scratch, found)
    # The kernel's exponential is approximate, by about 1% at these distances.
    assert_allclose(found.means, naive_means(squares), atol=5e-3)
    assert_allclose(found.extra_means, naive_means(squares, extras), atol=5e-3)
    assert_allclose(pairs.T, list(map(naive_derivatives, np.eye(50))), rtol=0.03, atol=3e-4)
    assert_allclose(found.mismatch_gradients.T, list(map(naive_derivatives, differ)), atol=2e-3)


@pytest.mark.parametrize("count", [19, 24, 32, 48])
def test_the_soft_vote_does_not_depend_on_where_its_arrays_are(rng, count):
    """With an input just before the pairs, a scalar loop would sum in another order."""
    points = rng.normal(size=(count, 3)).astype(np.float32)
    targets, weights = rng.random((2, count), np.float32)
    levels, groups = np.empty((0, count), np.int32), np.arange(count, dtype=np.int32)
    rows = kernels.VoteRows((points**2).sum(axis=1), levels, groups, targets)

    def means(pairs, weights):
        pairs[:] = points @ points.T
        found = kernels.SoftVotes(*(np.empty(n, np.float32) for n in (count, count, (count, 0))))
        scratch, mismatches = np.empty((2, count), np.float32), np.empty(0, np.float32)
        kernels.soft_vote(pairs, rows, rows, weights, targets, mismatches, False, scratch, found)
        return found.means

    # Lay the weights directly before an allocation of the same layout.
    pairs = kernels.empty_pairs(count, count)
    offset = (pairs.ctypes.data - pairs.base.ctypes.data) // 4
    together = np.r_[weights, np.zeros(pairs.base.size, np.float32)]
    moved = together[count + offset :][: count * count].reshape(count, count)
    assert_array_equal(means(moved, together[:count]), means(pairs, weights))


def test_the_spline_gradient_is_the_transpose_of_the_spline(rng):
    heights = rng.normal(size=(3, 6)).astype(np.float32)
    slots = rng.integers(0, 5, (40, 3), np.int32)
    fractions = rng.random((40, 3), np.float32)
    points = np.empty((40, 3), np.float32)
    kernels.splines(heights, slots, fractions, points)
    for number, own in enumerate(heights):
        expected = np.interp((slots + fractions)[:, number], np.arange(6), own)
        assert_allclose(points[:, number], expected, atol=1e-6)
    in_points = rng.normal(size=(40, 3)).astype(np.float32)
    in_heights = np.zeros_like(heights)
    kernels.spline_gradients(in_points, slots, fractions, in_heights)
    assert (in_heights * heights).sum() == pytest.approx((in_points * points).sum(), rel=1e-4)
