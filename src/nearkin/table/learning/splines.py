"""The rows that a distance is learned from, placed on each feature's knots."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Integers, Longs, Singles
from nearkin.table.columns.encoder import make_features, table_size
from nearkin.table.columns.features import Feature, look_up
from nearkin.table.learning.learning_set import Training

_CLIP = 5.0
_REGION = 60  # degrees of longitude on each side of the central meridian


class Shape(NamedTuple):
    """A number's spread, at each of its knots."""

    scores: Floats  # z-scores
    clipped: Floats
    steps: Floats  # to the next knot: the mean of the steps in z-score and in rank


class Sample(NamedTuple):
    features: list[Feature]
    shapes: list[Shape]  # of the numbers, which come first
    sizes: list[int]  # each feature's number of lines
    lines: Integers  # rows x features
    onward: Singles
    targets: Array
    classes: int
    weights: Floats
    groups: Longs

    def take(self, rows: Any) -> "Sample":
        by_row = "lines", "onward", "targets", "weights", "groups"
        return self._replace(**{name: getattr(self, name)[rows] for name in by_row})

    def look_up(self, feature: int, table: Array) -> Array:
        return look_up(table, self.lines[:, feature], self.onward[:, feature])

    def outputs(self) -> Floats:
        """Return the targets as columns: one for each class, but just one for two classes."""
        if self.classes == 0:
            return self.targets[:, None]
        return (self.targets[:, None] == np.arange(self.classes == 2, self.classes)) * 1.0


def make_sample(training: Training, known: Any = slice(None)) -> Sample:
    """Locate all the rows, on knots at the quantiles of those that are `known`."""
    values = training.values[known]
    intervals = int(np.clip(len(values) ** 0.5 / 2, 12, 40))
    features = make_features(
        training.columns, training.column_order, values, lambda each: _knots(each, intervals)
    )
    features = [feature for feature in features if not _is_redundant(feature, values)]
    lines = np.empty((len(training.values), len(features)), np.int32)
    onward = np.empty(lines.shape, np.float32)
    for number, feature in enumerate(features):
        lines[:, number], onward[:, number] = feature.locate(training.values)
    return Sample(
        features,
        [_shape(each.knots, each.numbers(values)) for each in features if len(each.knots)],
        [table_size(feature, training.columns) for feature in features],
        lines,
        onward,
        training.targets,
        training.classes,
        training.weights,
        training.groups,
    )


def _is_redundant(feature: Feature, values: Floats) -> bool:
    """Tell the third axis of a place where, as in any one region, the other two determine it."""
    if feature.part != "front":
        return False
    return not (np.abs(values[:, feature.column] - feature.meridian) > _REGION).any()


def evenly_picked(values: Floats, count: int) -> Floats:
    return values[np.linspace(0, len(values) - 1, count).round().astype(int)]


def _knots(numbers: Floats, intervals: int) -> Floats:
    ordered = np.sort(numbers)
    distinct = np.unique(ordered)
    if len(distinct) <= intervals + 1:
        return distinct
    knots = np.unique(evenly_picked(ordered, intervals + 1))
    if len(knots) < 0.6 * intervals:  # most rows share a value, so spread knots over the rest
        knots = np.r_[knots, evenly_picked(distinct, intervals + 2 - len(knots))]
    tail = len(ordered) // 100
    return np.unique(np.r_[knots, ordered[[tail, -1 - tail]]])


def _shape(knots: Floats, numbers: Floats) -> Shape:
    ordered = np.sort(numbers)
    if ordered[0] == ordered[-1]:
        return Shape(np.zeros(2), np.zeros(2), np.zeros(1))
    scores = (knots - ordered.mean()) / ordered.std()
    clipped = np.clip(scores, -_CLIP, _CLIP)
    ranks = np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")
    clipped, ranks = (each / np.interp(ordered, knots, each).std() for each in (clipped, ranks))
    steps = np.array([2.0]) if len(knots) == 2 else np.diff(clipped + ranks) / 2
    return Shape(scores, clipped, steps)
