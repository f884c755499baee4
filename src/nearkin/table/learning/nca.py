"""The learned distance's parameters, and the gradient of the leave-one-out loss in each.

The method is Neighbourhood Components Analysis (Goldberger, Roweis, Hinton and Salakhutdinov,
2004), with a monotone spline for each number.

A point's axes are: each number, through a rising curve; the additive model's outputs; each
category's target means; and a few projections, which are weighted sums of z-scores and means.
Two different levels of a category add its mismatch to the squared distance.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Floats, Singles
from nearkin.kernels import learning as kernels
from nearkin.table.columns.encoder import Encoder
from nearkin.table.learning.inputs import Channels
from nearkin.table.learning.splines import Sample

_LEAST_PROBABILITY = 0.02  # added to a vote, so that hopeless rows do not steer the weights


class Parameters(NamedTuple):
    """All but the last two are logarithms."""

    overall: Any  # scales everything
    numbers: Any
    steps: Any  # numbers x the intervals between their knots
    channels: Any  # the additive outputs, and then the target means
    mismatches: Any
    projections: Any  # combined channels x axes
    share: Any  # of the additive model's difference that adjusts a neighbour's target


class Rows(NamedTuple):
    """Rows laid out for the kernels."""

    lines: Any
    onward: Singles
    weighed: Singles  # the channels that are axes by themselves
    combined: Singles
    levels: Any  # categories x rows
    groups: Any
    targets: Singles
    weights: Singles

    def take(self, chosen: Any) -> "Rows":
        by_row = Rows._make(field[chosen] for field in self._replace(levels=self.groups))
        return by_row._replace(levels=self.levels.take(chosen, axis=1))


class Objective:
    def __init__(self, sample: Sample, channels: Channels, logarithm: bool) -> None:
        self.sample, self.channels, self.logarithm = sample, channels, logarithm
        self.numbers, self.outputs = len(sample.shapes), channels.additive.fitted.shape[1]
        self.steps = np.zeros((self.numbers, max(sample.sizes[: self.numbers], default=1) - 1))
        for line, shape in zip(self.steps, sample.shapes, strict=True):
            line[: len(shape.steps)] = shape.steps
        self.inputs = channels.strengths[channels.owners[channels.combined]]
        regressing = sample.classes == 0
        self.centre = sample.targets.mean() if regressing and not logarithm else 0.0
        self.unit = (sample.targets.std() or 1.0) if regressing else 1.0

    def start(self, random: np.random.Generator, projections: int) -> Parameters:
        """Weigh features by their strength in the additive model, with faint projections."""
        strengths, owners = self.channels.strengths, self.channels.owners[self.numbers :]
        weights = strengths * 2.8 / len(strengths) ** 0.5
        means = weights[owners] / 2 / np.bincount(self.channels.owners)[owners]
        baselines = np.full(self.outputs, (2.0 if self.sample.classes else 1.0) / self.outputs**0.5)
        shape = len(self.inputs), min(projections, len(self.inputs)) * (len(self.inputs) > 1)
        return Parameters(
            np.zeros(1),
            np.log(weights[: self.numbers]),
            np.zeros(self.steps.shape),
            np.log(np.r_[baselines, means]),
            np.log(weights[self.numbers :]),
            random.normal(size=shape) * 0.1 / len(self.inputs) ** 0.5,
            np.array([0.7]),
        )

    def rows(self, sample: Sample, values: Singles) -> Rows:
        """Lay out a sample, given its values in the channels."""
        return Rows(
            np.ascontiguousarray(sample.lines[:, : self.numbers]),
            np.ascontiguousarray(sample.onward[:, : self.numbers]),
            np.hstack([values[:, : self.outputs], values[:, self.outputs + self.numbers :]]),
            values[:, self.outputs + self.channels.combined] * self.inputs.astype(np.float32),
            np.ascontiguousarray(sample.lines[:, self.numbers :].T),
            sample.groups.astype(np.int32),
            ((sample.targets - self.centre) / self.unit).astype(np.float32),
            np.maximum(sample.weights, 1e-12).astype(np.float32),
        )

    def evaluate(
        self, at: Parameters, queries: Rows, neighbours: Rows, largest_error: float
    ) -> tuple[float, Any]:
        """Return the mean loss, and a function that returns its gradients.

        In regression, errors beyond `largest_error` count only linearly.
        """
        scaled = self._scaled(at)
        asked, stored = (self._points(scaled, rows) for rows in (queries, neighbours))
        targets, extras = self._carried(neighbours, -float(at.share[0]), neighbours.targets)
        products, count = asked @ stored.T, len(asked)
        shapes = count, count, (count, len(at.mismatches))
        votes = kernels.Votes._make(np.empty(shape, np.float32) for shape in shapes)
        kernels.vote(
            products,
            _side(asked, queries, queries.targets),
            _side(stored, neighbours, targets),
            neighbours.weights,
            extras,
            scaled.mismatches,
            self.sample.classes > 0,
            np.empty((2, len(stored)), np.float32),
            votes,
        )
        losses, derivatives, share = self._losses(votes, queries, float(at.share[0]), largest_error)
        weights = queries.weights / queries.weights.sum()

        def gradients() -> Parameters:
            pull = (derivatives * weights).astype(np.float32)
            pulled = asked * pull[:, None]
            of_asked = pulled * products.sum(axis=1)[:, None] - products @ stored * pull[:, None]
            of_stored = stored * (pull @ products)[:, None] - products.T @ pulled
            sides = (queries, of_asked), (neighbours, of_stored)
            mismatches = pull @ votes.mismatch_gradients * scaled.mismatches**2
            return self._chain(at, scaled, sides, mismatches, np.array([weights @ share]))

        return float(weights @ losses), gradients

    def encoder(self, at: Parameters, metric: str) -> Encoder:
        """Return the distance that these parameters stand for, as tables."""
        scaled, channels, sizes = self._scaled(at), self.channels, self.sample.sizes
        own = [scaled.numbers[number, : sizes[number], None] for number in range(self.numbers)]
        owners, weights = channels.owners[self.numbers :], scaled.channels[self.outputs :]
        own += [
            channels.tables[feature] * weights[owners == feature]
            for feature in range(self.numbers, len(sizes))
        ]
        starts, baseline = np.cumsum([0, *sizes]), np.zeros((sum(sizes), self.outputs))
        for feature, table in channels.additive.tables.items():
            baseline[starts[feature] : starts[feature + 1]] = table
        projected = np.zeros((len(baseline), at.projections.shape[1]))
        firsts = np.searchsorted(channels.owners, channels.owners)
        for channel, line in zip(
            channels.combined, scaled.projections * self.inputs[:, None], strict=True
        ):
            feature = channels.owners[channel]
            column = channels.tables[feature][:, channel - firsts[channel]]
            projected[starts[feature] : starts[feature + 1]] += np.outer(column, line)
        return Encoder(
            self.sample.features,
            [table.astype(np.float64) for table in own],
            np.r_[np.zeros(self.numbers), scaled.mismatches],
            np.hstack([baseline * scaled.channels[: self.outputs] / channels.spread, projected]),
            metric,
            baseline=None if self.sample.classes else baseline[:, 0],
        )

    def _scaled(self, at: Parameters) -> Parameters:
        """Undo the logarithms. `numbers` becomes the height of each knot, centred."""
        steps = self.steps * np.exp(at.overall + at.numbers[:, None] + at.steps)
        heights = np.hstack([np.zeros((self.numbers, 1)), np.cumsum(steps, axis=1)])
        weights = np.exp(at.overall + at.channels), np.exp(at.overall + at.mismatches)
        fields = heights - heights[:, -1:] / 2, steps, *weights, at.projections * np.exp(at.overall)
        singles = (field.astype(np.float32) for field in fields)
        return Parameters._make([at.overall, *singles, at.share])

    def _points(self, scaled: Parameters, rows: Rows) -> Singles:
        middle = self.numbers + len(scaled.channels)
        points = np.empty((len(rows.targets), middle + scaled.projections.shape[1]), np.float32)
        kernels.warp(scaled.numbers, rows.lines, rows.onward, points)
        points[:, self.numbers : middle] = rows.weighed * scaled.channels
        points[:, middle:] = rows.combined @ scaled.projections
        return points

    def _carried(self, rows: Rows, share: float, targets: Singles) -> tuple[Singles, Singles]:
        """Add a share of the additive model to targets. Also return the gradient in its size."""
        if self.sample.classes:
            return targets, targets
        baseline = rows.weighed[:, 0] * float(
            self.channels.spread / (1 if self.logarithm else self.unit)
        )
        carried = (
            targets * np.exp(share * baseline) if self.logarithm else targets + share * baseline
        )
        return carried, carried * baseline if self.logarithm else baseline

    def _losses(
        self, votes: kernels.Votes, queries: Rows, share: float, largest_error: float
    ) -> tuple[Any, Any, Any]:
        """Return each query's loss, and its gradients in the query's mean and in the share."""
        if self.sample.classes:
            probabilities = votes.means + _LEAST_PROBABILITY
            return -np.log(probabilities), -1 / probabilities, np.zeros(len(probabilities))
        predictions, gradients = self._carried(queries, share, votes.means)
        gains = self._carried(queries, share, np.ones_like(gradients))[0] if self.logarithm else 1.0
        errors = predictions - queries.targets
        tamed = np.clip(errors, -largest_error, largest_error)
        derivatives, in_share = 2 * tamed, gradients - gains * votes.extras
        return tamed * (2 * errors - tamed), derivatives * gains, derivatives * in_share

    def _chain(
        self, at: Parameters, scaled: Parameters, sides: Any, mismatches: Floats, share: Floats
    ) -> Parameters:
        """Turn gradients in the points into gradients in the parameters."""
        middle, heights = self.numbers + len(at.channels), np.zeros_like(scaled.numbers)
        channels = projections = 0
        for rows, gradients in sides:
            kernels.unwarp(gradients, rows.lines, rows.onward, heights)
            channels += np.einsum("ij,ij->j", gradients[:, self.numbers : middle], rows.weighed)
            projections += rows.combined.T @ gradients[:, middle:]
        steps = np.cumsum(heights[:, :0:-1], axis=1)[:, ::-1] * scaled.steps
        parts = steps.sum(axis=1), steps, channels * scaled.channels, mismatches
        overall = sum(part.sum() for part in (*parts[1:], projections * scaled.projections))
        return Parameters(np.array([overall]), *parts, projections * np.exp(at.overall), share)


def _side(points: Singles, rows: Rows, targets: Singles) -> kernels.Side:
    return kernels.Side(np.einsum("ij,ij->i", points, points), rows.levels, rows.groups, targets)
