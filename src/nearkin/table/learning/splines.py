"""Choose the knots of each feature's linear spline, and locate the rows among them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Integers, Longs, Singles
from nearkin.table.columns.encoder import make_features, table_size
from nearkin.table.columns.features import Feature, Interpolation, evenly_picked
from nearkin.table.learning.folds import LearningSet

_LARGEST_SCORE = 5.0  # z-scores are clipped here, so that one wild value does not set the scale
_REGION = 60  # degrees from the central meridian, within which a place needs only two axes


class KnotScales(NamedTuple):
    """A number's knots, on the scales that learning starts from."""

    scores: Floats  # z-scores
    clipped: Floats
    steps: Floats  # to the next knot: the mean of the steps in z-score and in rank


class SplineRows(NamedTuple):
    """Rows that are located in the lookup table of each feature."""

    features: list[Feature]
    scales: list[KnotScales]  # of the numbers, which come first
    sizes: list[int]  # each feature's number of slots
    slots: Integers  # rows x features
    fractions: Singles
    targets: Array
    classes: int
    weights: Floats
    groups: Longs

    def take(self, rows: Longs) -> "SplineRows":
        by_row = "slots", "fractions", "targets", "weights", "groups"
        return self._replace(**{name: getattr(self, name)[rows] for name in by_row})

    def look_up(self, feature: int, table: Array) -> Array:
        return Interpolation(self.slots[:, feature], self.fractions[:, feature]).look_up(table)

    def outputs(self) -> Floats:
        """Return the targets as columns: one for each class, but just one for two classes."""
        if self.classes == 0:
            return self.targets[:, None]
        classes = [1] if self.classes == 2 else range(self.classes)
        return (self.targets[:, None] == classes).astype(np.float64)


def locate_rows(data: LearningSet, known: Longs | slice = slice(None)) -> SplineRows:
    """Locate all the rows, on knots at the quantiles of those that are `known`.

    The number of knots grows as the root of the rows, so that the rows between two grow too.
    """
    values = data.values[known]
    intervals = int(np.clip(len(values) ** 0.5 / 2, 12, 40))
    features = make_features(data.columns, data.column_order, values, partial(_knots, intervals))
    features = [feature for feature in features if not _is_redundant(feature, values)]
    slots = np.empty((len(data.values), len(features)), np.int32)
    fractions = np.empty(slots.shape, np.float32)
    for position, feature in enumerate(features):
        slots[:, position], fractions[:, position] = feature.locate(data.values)
    scales = [_scales(each.knots, each.filled(values)) for each in features if not each.is_level]
    sizes = [table_size(feature, data.columns) for feature in features]
    labels = data.targets, data.classes, data.weights, data.groups
    return SplineRows(features, scales, sizes, slots, fractions, *labels)


def _is_redundant(feature: Feature, values: Floats) -> bool:
    """Tell the third axis of a place where, as in any one region, the other two determine it."""
    if feature.part != "front":
        return False
    return not (np.abs(values[:, feature.column] - feature.meridian) > _REGION).any()


def _knots(intervals: int, numbers: Floats) -> Floats:
    """Return even quantiles, and the outer percentiles, which fence wild values off."""
    ordered = np.sort(numbers)
    values = np.unique(ordered)
    if len(values) <= intervals + 1:
        return values
    knots = np.unique(evenly_picked(ordered, intervals + 1))
    if len(knots) < 0.6 * intervals:  # most rows have one value, so spread knots over the rest
        knots = np.r_[knots, evenly_picked(values, intervals + 2 - len(knots))]
    tail = len(ordered) // 100
    return np.unique(np.r_[knots, ordered[[tail, -1 - tail]]])


def _scales(knots: Floats, numbers: Floats) -> KnotScales:
    """Ranks tame a skewed number, and z-scores keep its real gaps, so the steps blend the two."""
    ordered = np.sort(numbers)
    if ordered[0] == ordered[-1]:
        return KnotScales(np.zeros(2), np.zeros(2), np.zeros(1))
    scores = (knots - ordered.mean()) / ordered.std()
    clipped = np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)
    ranks = np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")
    clipped, ranks = (each / np.interp(ordered, knots, each).std() for each in (clipped, ranks))
    steps = np.array([2.0]) if len(knots) == 2 else np.diff(clipped + ranks) / 2
    return KnotScales(scores, clipped, steps)
