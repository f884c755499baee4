"""The distance between rows: each row becomes a point, and `Index` searches the points.

Each feature has axes of its *own*. The *shared* axes are sums of one term from each feature::

    point = [own[0](x[0]), own[1](x[1]), ..., shared[0](x[0]) + shared[1](x[1]) + ...]

Every term is a lookup table, as `features.py` describes. So a difference along any axis can be
attributed to the features, which is how a distance is explained.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nearkin.arrays import Array, Floats, Longs, Matrix
from nearkin.parallel import block_slices
from nearkin.table.columns.features import PLACE_AXES, Feature, Interpolation, knots_for_constant
from nearkin.table.columns.kinds import Coordinate, Date, Levelled, Number, UsedColumns
from nearkin.table.ordering import content_order

METRICS = ("euclidean", "manhattan", "cosine")
_MOST_LEVEL_AXES = 48  # every axis slows the search, so more levels than this get random codes
_MOST_PAIRED_DATES = 4  # their 6 differences become features; pairs grow as the square
_BLOCK_VALUES = 1 << 19  # bounds the temporary arrays at a few megabytes


class PointsAndBaselines(NamedTuple):
    points: Array
    baselines: Floats  # the additive model's value for each row; 0 if there is no such model


@dataclass
class Encoder:
    """Turns the values of rows into points. It is never changed once made.

    A `learned` encoder is clamped: a value beyond its knots counts as the nearest knot. One that
    is not learned only scales each feature, and has no ends.
    """

    features: list[Feature]
    own: list[Floats]  # a lookup table for each feature
    mismatches: Floats  # by feature: the distance between two different levels
    shared: Floats  # the features' lookup tables, one after another
    metric: str = "euclidean"
    learned: bool = True
    baseline: Floats | None = None  # as `shared`: the additive model that adjusts targets

    def __post_init__(self) -> None:
        self._tables = [  # `own`, with axes for the mismatches
            np.hstack([table, gap * _level_axes(len(table) - 1, self.metric)]) if gap else table
            for table, gap in zip(self.own, self.mismatches, strict=True)
        ]
        widths = [table.shape[1] for table in self._tables]
        self._axis_features = np.arange(len(self.own)).repeat(widths)
        self.starts = np.cumsum([0, *map(len, self.own)])  # of each feature's slots in `shared`

    def encode(self, values: Floats) -> PointsAndBaselines:
        """Return each row's point, and its additive baseline. Equal rows get equal bits."""
        # Scaled distances tie by symmetry, and float32 would break those ties. Learned ones don't.
        dtype = np.float32 if self.learned else np.float64
        own_axes = len(self._axis_features)
        points: Array = np.empty((len(values), own_axes + self.shared.shape[1]), dtype)
        baselines = np.zeros(len(values))
        for block in block_slices(len(values), max(_BLOCK_VALUES // points.shape[1], 2048)):
            located = self._locate(values[block])
            own = list(map(Interpolation.look_up, located, self._tables))
            np.concatenate(own, axis=1, out=points[block, :own_axes])
            if self.shared.size:
                basis = self._spline_basis(located)
                points[block, own_axes:] = basis @ self.shared
                baselines[block] = 0 if self.baseline is None else basis @ self.baseline
        return PointsAndBaselines(points, baselines)

    def contributions(self, query: Floats, values: Floats, distances: Floats) -> Floats:
        """Divide each row's distance from the query among the columns: rows x columns.

        `query` is one row, or one for each. An own axis goes to its feature. A shared axis is
        divided in proportion to how much each feature's term differs.
        """
        both = np.vstack([query, values])
        points = self.encode(both).points.astype(np.float64)
        if self.metric == "cosine":
            points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)

        def gaps(by_row: Floats) -> Floats:
            return np.abs(by_row[len(query) :] - by_row[: len(query)])

        by_axis = gaps(points) ** (1 if self.metric == "manhattan" else 2)
        own_axes = len(self._axis_features)
        by_feature = np.zeros((len(self.features), len(values)))
        np.add.at(by_feature, self._axis_features, by_axis.T[:own_axes])
        if self.shared.size:
            located = self._locate(both)

            def term_gaps(feature: int) -> Floats:
                table = self.shared[self.starts[feature] : self.starts[feature + 1]]
                return gaps(located[feature].look_up(table))

            active = np.unique(np.searchsorted(self.starts, self.shared.nonzero()[0], "right") - 1)
            per_gap = by_axis[:, own_axes:] / (sum(map(term_gaps, active)) + 1e-300)
            for number in active:
                by_feature[number] += (term_gaps(number) * per_gap).sum(axis=1)
        by_column = np.zeros((values.shape[1], len(values)))
        for feature, part in zip(self.features, by_feature, strict=True):
            by_column[feature.columns] += part / len(feature.columns)
        totals = by_feature.sum(axis=0)
        return (by_column * (distances / np.where(totals == 0, 1, totals))).T

    def _locate(self, values: Floats) -> list[Interpolation]:
        return [feature.locate(values, clamped=self.learned) for feature in self.features]

    def _spline_basis(self, located: list[Interpolation]) -> Matrix:
        """Return rows x the slots of `shared`, with each row's terms in one fixed order."""
        slots = np.array([each.slots for each in located]).T + self.starts[:-1]
        fractions = np.array([each.fractions for each in located]).T
        data = np.hstack([1 - fractions, fractions]).ravel()
        indices = np.hstack([slots, np.where(fractions > 0, slots + 1, slots)]).ravel()
        indptr = np.arange(len(slots) + 1) * 2 * slots.shape[1]
        return sparse.csr_array((data, indices, indptr), (len(slots), len(self.shared)))


def _level_axes(levels: int, metric: str) -> Floats:
    """Put levels at distance 1 from each other: exactly if few, and roughly if many."""
    corners: Array
    if levels <= _MOST_LEVEL_AXES:
        corners = np.eye(levels)
        differing = 2
    else:  # RandomState, because NumPy keeps its stream the same for ever
        corners = np.random.RandomState(0).randint(0, 2, (levels, _MOST_LEVEL_AXES)) - 0.5
        differing = _MOST_LEVEL_AXES // 2
    unseen = np.zeros((1, corners.shape[1]))
    return np.vstack([unseen, corners]) / differing ** (1 if metric == "manhattan" else 0.5)


def table_size(feature: Feature, columns: UsedColumns) -> int:
    """Return how many slots a feature's lookup tables have."""
    column = columns[feature.column]
    if feature.is_level and isinstance(column, Levelled):
        return len(column.levels) + 1
    return len(feature.knots)


def make_features(
    columns: UsedColumns, order: Longs, values: Floats, knots_of: Callable[[Floats], Floats]
) -> list[Feature]:
    """List the features of the columns in `order`: those with knots first, and then the levels."""
    positions = {column.name: position for position, column in enumerate(columns)}
    ordered = [columns[position] for position in order]
    dates = [positions[column.name] for column in ordered if isinstance(column, Date)]
    possible = [feature for column in ordered for feature in column.features(positions)]
    possible += [
        Feature(one, "value", other=other)
        for one, other in combinations(dates[:_MOST_PAIRED_DATES], 2)
    ]
    numbers = []
    for feature in possible:
        if feature.is_level:
            continue
        present = feature.present(values)
        if len(present) and present.min() < present.max():
            feature = feature._replace(fill=float(np.median(present)))
            knots = knots_of(feature.filled(values)) if feature.is_amount else np.array([0.0, 1.0])
            numbers.append(feature._replace(knots=knots))
        elif feature.part in PLACE_AXES or (feature.part == "value" and feature.other is None):
            only = float(present[0]) if len(present) else 0.0  # every column has some feature
            numbers.append(feature._replace(knots=knots_for_constant(only), fill=only))
    return numbers + [feature for feature in possible if feature.is_level]


def scaled_encoder(
    columns: UsedColumns,
    values: Floats,
    metric: str,
    order: Longs | None = None,
    weights: Floats | None = None,
    *,
    robust: bool = False,
) -> Encoder:
    """Return the textbook distance: z-scores and one-hot categories, times any column weights.

    The axes come in the columns' `order`, by default that of their content. If `robust`, a few
    wild values cannot shrink the differences among all the others.
    """
    order = content_order(values).columns if order is None else order
    weights = np.ones(len(columns)) if weights is None else weights
    by_name = {column.name: weight for column, weight in zip(columns, weights, strict=True)}
    columns = [  # a latitude and a longitude that count differently are two numbers
        Number(column.name)
        if isinstance(column, Coordinate) and by_name.get(column.partner) != by_name[column.name]
        else column
        for column in columns
    ]
    knots_of = _winsorized_mean_and_spread if robust else _mean_and_spread
    features = _with_isotropic_places(make_features(columns, order, values, knots_of), values)
    scales = [min(weights[each.columns]) for each in features]
    own = [
        np.array([[0.0], [scale]]) if len(each.knots) else np.empty((table_size(each, columns), 0))
        for each, scale in zip(features, scales, strict=True)
    ]
    # Two levels are as far apart as two random z-scores are, in the mean square.
    gap = 2.0 if metric == "manhattan" else 2**0.5
    mismatches = np.where([feature.is_level for feature in features], gap, 0) * scales
    shared = np.empty((sum(map(len, own)), 0))
    return Encoder(features, own, mismatches, shared, metric, learned=False)


def _with_isotropic_places(features: list[Feature], values: Floats) -> list[Feature]:
    """Give the axes of each place one scale, at which together they count as two z-scores."""
    variances = np.zeros(values.shape[1])
    for axis in (feature for feature in features if feature.part in PLACE_AXES):
        if np.ptp(axis.filled(values)) > 0:
            variances[axis.column] += np.ptp(axis.knots) ** 2
    spreads = np.where(variances > 0, np.maximum(np.sqrt(variances / 2), 1e-12), 1.0)
    return [
        each._replace(knots=each.knots[0] + np.array([0, spreads[each.column]]))
        if each.part in PLACE_AXES
        else each
        for each in features
    ]


def _winsorized_mean_and_spread(numbers: Floats) -> Floats:
    low = np.quantile(numbers, 0.01, method="higher")
    high = np.quantile(numbers, 0.99, method="lower")
    return _mean_and_spread(np.clip(numbers, low, high) if low < high else numbers)


def _mean_and_spread(numbers: Floats) -> Floats:
    """Return the knots at which the z-score is 0 and 1."""
    mean = numbers.mean()
    return np.array([mean, max(mean + numbers.std(), np.nextafter(mean, np.inf))])
