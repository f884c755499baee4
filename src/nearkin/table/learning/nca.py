"""The learned distance's parameters, and the gradient of the leave-one-out loss in each.

The method is Neighbourhood Components Analysis [1], with a monotone spline for each number. A
point's axes are::

    each number, through its spline | each weighted input | a few projections of the inputs

The weighted inputs are the additive model's outputs and the target encodings. Two different levels
of category `c` also add its mismatch `m[c]`, squared, to the squared distance.

Query `i` gets a soft vote `mean[i]` from its neighbours `j`, and the kernel also returns
`G[i, j]`, the derivative of that mean in half of their squared distance (`kernels/learning.py`).
With `a[i]` the query's weight times the derivative of its loss in its mean, the gradients of the
whole loss `L` in the queries' points `p`, the neighbours' points `q` and the mismatches are::

    dL/dp[i]     = a[i] * sum_j G[i, j] * (p[i] - q[j])
    dL/dq[j]     = sum_i a[i] * G[i, j] * (q[j] - p[i])
    dL/dlog m[c] = m[c] ** 2 * sum_ij a[i] * G[i, j] * [i and j differ in c]

`Objective._losses` gives the loss, and `Objective._chain` carries these on to the parameters.

[1] Goldberger, Roweis, Hinton and Salakhutdinov (2004), "Neighbourhood components analysis",
    Advances in Neural Information Processing Systems 17.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Integers, Longs, Singles
from nearkin.kernels import learning as kernels
from nearkin.table.columns.encoder import Encoder
from nearkin.table.learning.inputs import NcaInputs
from nearkin.table.learning.splines import SplineRows

_LEAST_PROBABILITY = 0.02  # added to a vote, so that hopeless rows do not steer the weights


class NcaParameters(NamedTuple):
    """All but the last two are logarithms, which keeps weights positive and splines rising."""

    overall: Array  # scales everything
    numbers: Array
    steps: Array  # numbers x the intervals between their knots
    inputs: Array  # the additive outputs, and then the target encodings
    mismatches: Array
    projections: Array  # projected inputs x axes
    adjustment: Array  # how much of a gap in the additive model shifts a neighbour's target


class NcaRows(NamedTuple):
    """Rows laid out for the kernels."""

    levels: Integers  # categories x rows; the other fields have the rows first
    slots: Integers
    fractions: Singles
    weighted: Singles  # the inputs that are axes by themselves
    projected: Singles
    groups: Integers
    targets: Singles
    weights: Singles

    def take(self, rows: Longs) -> "NcaRows":
        levels, *by_row = self
        return NcaRows._make([levels.take(rows, axis=1), *(field[rows] for field in by_row)])


_InPoints = Iterable[tuple[NcaRows, Singles]]  # some rows, and the gradients in their points


class Objective:
    """The loss on some rows. With `logarithm`, the additive model is of the log of the target."""

    def __init__(self, rows: SplineRows, inputs: NcaInputs, logarithm: bool) -> None:
        self.rows = rows
        self.inputs = inputs
        self.logarithm = logarithm
        self.numbers = len(rows.scales)
        self.outputs = inputs.additive.fitted.shape[1]
        self.first_steps = np.zeros((self.numbers, max(rows.sizes[: self.numbers], default=1) - 1))
        for steps, scale in zip(self.first_steps, rows.scales, strict=True):
            steps[: len(scale.steps)] = scale.steps
        self.projected_strengths = inputs.strengths[inputs.features[inputs.projected]]
        self.center = 0.0 if rows.classes or logarithm else rows.targets.mean()
        self.unit = 1.0 if rows.classes else rows.targets.std() or 1.0

    def start(self, random: np.random.Generator, axes: int) -> NcaParameters:
        """Weigh features by their strength in the additive model, with faint projections.

        Each kind of axis is divided by the root of its count, so that a vote under `exp(-distance)`
        starts about as sharp on a wide table as on a narrow one. Projections start at random,
        since their gradient at 0 is 0.
        """
        weights = self.inputs.strengths * 2.8 / len(self.inputs.strengths) ** 0.5
        encoded = self.inputs.features[self.numbers :]
        encodings = weights[encoded] / 2 / np.bincount(self.inputs.features)[encoded]
        additive = np.full(self.outputs, (2.0 if self.rows.classes else 1.0) / self.outputs**0.5)
        count = len(self.projected_strengths)
        axes = min(axes, count) if count > 1 else 0
        return NcaParameters(
            overall=np.zeros(1),
            numbers=np.log(weights[: self.numbers]),
            steps=np.zeros(self.first_steps.shape),
            inputs=np.log(np.r_[additive, encodings]),
            mismatches=np.log(weights[self.numbers :]),
            projections=random.normal(size=(count, axes)) * 0.1 / count**0.5,
            adjustment=np.array([0.7]),
        )

    def lay_out(self, rows: SplineRows, inputs: Singles) -> NcaRows:
        """Lay out rows, given their inputs."""
        additive, by_feature = np.hsplit(inputs, [self.outputs])
        return NcaRows(
            np.ascontiguousarray(rows.slots[:, self.numbers :].T),
            np.ascontiguousarray(rows.slots[:, : self.numbers]),
            np.ascontiguousarray(rows.fractions[:, : self.numbers]),
            np.hstack([additive, by_feature[:, self.numbers :]]),
            by_feature[:, self.inputs.projected] * self.projected_strengths.astype(np.float32),
            rows.groups.astype(np.int32),
            ((rows.targets - self.center) / self.unit).astype(np.float32),
            np.maximum(rows.weights, 1e-12).astype(np.float32),
        )

    def evaluate(
        self, at: NcaParameters, queries: NcaRows, neighbors: NcaRows, huber: float = np.inf
    ) -> tuple[float, Callable[[], NcaParameters]]:
        """Return the mean loss, and a function that returns its gradients.

        In regression, errors beyond `huber` count only linearly.
        """
        scaled = self._scaled(at)
        adjustment = float(at.adjustment[0])
        p, q = self._points(scaled, queries), self._points(scaled, neighbors)
        targets, target_gradients = self._shifted(neighbors, neighbors.targets, -adjustment)
        pairs = kernels.empty_pairs(len(p), len(q))
        np.matmul(p, q.T, out=pairs)  # the kernel overwrites these dot products with G
        shapes = len(p), len(p), (len(p), len(at.mismatches))
        votes = kernels.SoftVotes._make(np.empty(shape, np.float32) for shape in shapes)
        kernels.soft_vote(
            pairs,
            _with_norms(p, queries, queries.targets),
            _with_norms(q, neighbors, targets),
            neighbors.weights,
            target_gradients,
            scaled.mismatches,
            self.rows.classes > 0,
            np.empty((2, len(q)), np.float32),
            votes,
        )
        losses, in_means, in_adjustment = self._losses(votes, queries, adjustment, huber)
        weights = queries.weights / queries.weights.sum()

        def gradients() -> NcaParameters:
            a = (in_means * weights).astype(np.float32)
            weighted_p = p * a[:, None]
            in_p = weighted_p * pairs.sum(axis=1)[:, None] - pairs @ q * a[:, None]
            in_q = q * (a @ pairs)[:, None] - pairs.T @ weighted_p
            mismatches = a @ votes.mismatch_gradients * scaled.mismatches**2
            in_points = (queries, in_p), (neighbors, in_q)
            return self._chain(scaled, in_points, mismatches, np.array([weights @ in_adjustment]))

        return float(weights @ losses), gradients

    def encoder(self, at: NcaParameters, metric: str) -> Encoder:
        """Return the distance that these parameters stand for, as lookup tables."""
        scaled = self._scaled(at)
        inputs = self.inputs
        sizes = self.rows.sizes
        additive_weights, encoding_weights = np.split(scaled.inputs, [self.outputs])
        own = [scaled.numbers[feature, : sizes[feature], None] for feature in range(self.numbers)]
        for feature in range(self.numbers, len(sizes)):
            weights = encoding_weights[inputs.features[self.numbers :] == feature]
            own.append(inputs.tables[feature] * weights)
        slots = [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]))]
        baseline = np.zeros((sum(sizes), self.outputs))
        for feature, table in inputs.additive.tables.items():
            baseline[slots[feature]] = table
        columns = [column for table in inputs.tables for column in table.T]
        projections = np.zeros((len(baseline), at.projections.shape[1]))
        loadings = scaled.projections * self.projected_strengths[:, None]
        for chosen, loading in zip(inputs.projected, loadings, strict=True):
            projections[slots[inputs.features[chosen]]] += np.outer(columns[chosen], loading)
        return Encoder(
            self.rows.features,
            [table.astype(np.float64) for table in own],
            np.r_[np.zeros(self.numbers), scaled.mismatches],
            np.hstack([baseline * additive_weights / inputs.additive_spread, projections]),
            metric,
            baseline=None if self.rows.classes else baseline[:, 0],
        )

    def _scaled(self, at: NcaParameters) -> NcaParameters:
        """Undo the logarithms. `numbers` becomes the height of each knot, centred."""
        steps = self.first_steps * np.exp(at.overall + at.numbers[:, None] + at.steps)
        heights = np.hstack([np.zeros((self.numbers, 1)), np.cumsum(steps, axis=1)])
        return at._replace(
            numbers=(heights - heights[:, -1:] / 2).astype(np.float32),
            steps=steps.astype(np.float32),
            inputs=np.exp(at.overall + at.inputs).astype(np.float32),
            mismatches=np.exp(at.overall + at.mismatches).astype(np.float32),
            projections=(at.projections * np.exp(at.overall)).astype(np.float32),
        )

    def _points(self, scaled: NcaParameters, rows: NcaRows) -> Singles:
        middle = self.numbers + len(scaled.inputs)
        points = np.empty((len(rows.targets), middle + scaled.projections.shape[1]), np.float32)
        kernels.splines(scaled.numbers, rows.slots, rows.fractions, points)
        points[:, self.numbers : middle] = rows.weighted * scaled.inputs
        points[:, middle:] = rows.projected @ scaled.projections
        return points

    def _shifted(self, rows: NcaRows, targets: Singles, amount: float) -> tuple[Singles, Singles]:
        """Return `targets + amount * baseline`, and its derivative in the amount.

        With `logarithm` it is `targets * exp(amount * baseline)`. Classes are not shifted.
        """
        if self.rows.classes:
            return targets, targets
        if self.logarithm:
            baseline = rows.weighted[:, 0] * self.inputs.additive_spread
            shifted = targets * np.exp(amount * baseline)
            return shifted, shifted * baseline
        baseline = rows.weighted[:, 0] * float(self.inputs.additive_spread / self.unit)
        return targets + amount * baseline, baseline

    def _losses(
        self, votes: kernels.SoftVotes, queries: NcaRows, adjustment: float, huber: float
    ) -> tuple[Array, Array, Array]:
        """Return each query's loss, and its derivatives in the query's mean and in the adjustment.

        For classes the loss is `-log(mean + _LEAST_PROBABILITY)`.

        For numbers, each neighbour's target was shifted by `-adjustment`, and their mean is now
        shifted back by the query's own baseline. With the error `e`, and `c` that error clipped at
        `huber`, the loss is `c * (2 e - c)` and its derivative in `e` is `2 c`. The adjustment
        moves `e` directly, and through the mean by minus the mean of the targets' derivatives.
        """
        if self.rows.classes:
            probabilities = votes.means + _LEAST_PROBABILITY
            return -np.log(probabilities), -1 / probabilities, np.zeros(len(probabilities))
        predictions, direct = self._shifted(queries, votes.means, adjustment)
        in_mean = np.ones_like(direct)  # the prediction's derivative
        if self.logarithm:
            in_mean, _ = self._shifted(queries, in_mean, adjustment)
        errors = predictions - queries.targets
        clipped = np.clip(errors, -huber, huber)
        in_adjustment = direct - in_mean * votes.extra_means
        return clipped * (2 * errors - clipped), 2 * clipped * in_mean, 2 * clipped * in_adjustment

    def _chain(
        self, scaled: NcaParameters, in_points: _InPoints, mismatches: Array, adjustment: Array
    ) -> NcaParameters:
        """Turn gradients in the points into gradients in the parameters, by the chain rule.

        A step raises every knot after it, so its gradient is the sum of theirs. Centring moves all
        the points alike, and so adds nothing. For a parameter that is a logarithm,
        `dL/dlog w = w * dL/dw`; and one that scales others gets the sum of those terms.
        """
        middle = self.numbers + len(scaled.inputs)
        heights = np.zeros_like(scaled.numbers)
        inputs = np.zeros_like(scaled.inputs)
        projections = np.zeros_like(scaled.projections)
        for rows, gradients in in_points:
            kernels.spline_gradients(gradients, rows.slots, rows.fractions, heights)
            inputs += np.einsum("ij,ij->j", gradients[:, self.numbers : middle], rows.weighted)
            projections += rows.projected.T @ gradients[:, middle:]
        steps = np.cumsum(heights[:, :0:-1], axis=1)[:, ::-1] * scaled.steps
        inputs *= scaled.inputs
        terms = steps, inputs, mismatches, projections * scaled.projections
        overall = sum(term.sum() for term in terms)
        projections = projections * np.exp(scaled.overall)
        logarithms = np.array([overall]), steps.sum(axis=1), steps, inputs, mismatches
        return NcaParameters(*logarithms, projections, adjustment)


def _with_norms(points: Singles, rows: NcaRows, targets: Singles) -> kernels.VoteRows:
    squared_norms = np.einsum("ij,ij->i", points, points)
    return kernels.VoteRows(squared_norms, rows.levels, rows.groups, targets)
