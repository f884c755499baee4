"""The distance between rows: each row becomes a point, and `Index` searches the points.

Each feature has axes of its *own*. The *shared* axes are sums of one term from each feature, so a
difference along them can be shared out among the features too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from nearkin.arrays import Floats, Longs
from nearkin.parallel import block_slices
from nearkin.table.columns.features import PLACE_AXES, Feature, knots_for_constant, look_up
from nearkin.table.columns.kinds import Coordinate, Date, Levelled, Number, UsedColumn

METRICS = ("euclidean", "manhattan", "cosine")
_MOST_LEVEL_AXES = 48
_MOST_PAIRED = 4  # dates
_BLOCK_VALUES = 1 << 19


@dataclass
class Encoder:
    """Turns the values of rows into points. It is never changed once made."""

    features: list[Feature]
    own: list[Floats]  # a table for each feature
    mismatches: Floats  # by feature: the distance between two different levels
    shared: Floats  # the features' tables, one after another
    metric: str = "euclidean"
    learned: bool = True  # if not, it only scales each feature
    baseline: Floats | None = None  # as `shared`: the additive model that adjusts targets

    starts: Longs = field(init=False)  # of each feature's lines in `shared`, and then their end
    owners: Longs = field(init=False)  # the feature that each own axis comes from
    _tables: list[Floats] = field(init=False)  # `own`, with axes for the mismatches

    def __post_init__(self) -> None:
        self._tables = [
            np.hstack([table, gap * _level_axes(len(table) - 1, self.metric)]) if gap else table
            for table, gap in zip(self.own, self.mismatches, strict=True)
        ]
        self.starts = np.cumsum([0, *map(len, self.own)])
        self.owners = np.arange(len(self.own)).repeat([table.shape[1] for table in self._tables])

    @property
    def clamped(self) -> bool:
        """Whether a value beyond the knots counts as the nearest knot. A scale has no ends."""
        return self.learned

    def embed(self, values: Floats) -> tuple[Floats, Floats]:
        """Return each row's point, and its additive baseline. Equal rows get equal bits."""
        # Scaled distances tie by symmetry, and float32 would break those ties. Learned ones don't.
        dtype = np.float32 if self.learned else np.float64
        points: Any = np.empty((len(values), len(self.owners) + self.shared.shape[1]), dtype)
        baselines = np.zeros(len(values))
        for block in block_slices(len(values), max(_BLOCK_VALUES // points.shape[1], 2048)):
            positions = self._locate(values[block])
            own = [
                look_up(table, *position)
                for table, position in zip(self._tables, positions, strict=True)
            ]
            np.concatenate(own, axis=1, out=points[block, : len(self.owners)])
            if self.shared.size:
                mixing = self._mixing(positions)
                points[block, len(self.owners) :] = mixing @ self.shared
                baselines[block] = 0 if self.baseline is None else mixing @ self.baseline
        return points, baselines

    def split(self, query: Floats, values: Floats, distances: Floats) -> Floats:
        """Share each row's distance from the query among the columns: rows x columns.

        `query` is one row, or one for each.
        """
        both, count = np.vstack([query, values]), len(query)
        points = self.embed(both)[0].astype(np.float64)
        if self.metric == "cosine":
            points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)
        terms = np.abs(points[count:] - points[:count]) ** (1 if self.metric == "manhattan" else 2)
        parts = np.zeros((len(self.features), len(values)))
        np.add.at(parts, self.owners, terms.T[: len(self.owners)])
        if self.shared.size:
            positions = self._locate(both)

            def size_of(number: int) -> Floats:
                table = self.shared[self.starts[number] : self.starts[number + 1]]
                found = look_up(table, *positions[number])
                return np.abs(found[count:] - found[:count])

            moving = np.unique(np.searchsorted(self.starts, self.shared.nonzero()[0], "right") - 1)
            per_size = terms[:, len(self.owners) :] / (sum(map(size_of, moving)) + 1e-300)
            for number in moving:
                parts[number] += (size_of(number) * per_size).sum(axis=1)
        by_column, totals = np.zeros((values.shape[1], len(values))), parts.sum(axis=0)
        for feature, part in zip(self.features, parts, strict=True):
            by_column[feature.columns] += part / len(feature.columns)
        return (by_column * (distances / (totals + (totals == 0)))).T

    def _locate(self, values: Floats) -> list[Any]:
        return [feature.locate(values, clamped=self.clamped) for feature in self.features]

    def _mixing(self, positions: list[Any]) -> Any:
        """Return the matrix that mixes the lines of `shared`, in one fixed order for every row."""
        lines, onward = (np.array(part).T for part in zip(*positions, strict=True))
        lines = lines + self.starts[:-1]
        entries = np.hstack([1 - onward, onward]), np.hstack([lines, lines + (onward > 0)])
        starts = np.arange(len(lines) + 1) * 2 * lines.shape[1]
        shape = len(lines), len(self.shared)
        return sparse.csr_array((entries[0].ravel(), entries[1].ravel(), starts), shape)


def _level_axes(levels: int, metric: str) -> Floats:
    """Put levels at distance 1 from each other: exactly if few, and roughly if many."""
    corners: Any
    if levels <= _MOST_LEVEL_AXES:
        corners, differing = np.eye(levels), 2
    else:  # RandomState, because NumPy keeps its stream the same for ever
        corners = np.random.RandomState(0).randint(0, 2, (levels, _MOST_LEVEL_AXES)) - 0.5
        differing = _MOST_LEVEL_AXES // 2
    unseen = np.zeros((1, corners.shape[1]))
    return np.vstack([unseen, corners]) / differing ** (1 if metric == "manhattan" else 0.5)


def table_size(feature: Feature, columns: Sequence[UsedColumn]) -> int:
    """Return how many lines a feature's tables have."""
    column = columns[feature.column]
    if feature.part == "level" and isinstance(column, Levelled):
        return len(column.levels) + 1
    return len(feature.knots)


def make_features(
    columns: Sequence[UsedColumn], order: Any, values: Floats, knots_of: Callable[[Floats], Floats]
) -> list[Feature]:
    """List the features of the columns in `order`: those with knots first, and then the levels."""
    positions = {column.name: position for position, column in enumerate(columns)}
    ordered = [columns[position] for position in order]
    dates = [positions[column.name] for column in ordered if isinstance(column, Date)]
    possible = [feature for column in ordered for feature in column.features(positions)]
    possible += [
        Feature(one, "value", other=other) for one, other in combinations(dates[:_MOST_PAIRED], 2)
    ]
    numbers = []
    for feature in possible:
        if feature.part == "level":
            continue
        present = feature.present(values)
        if len(present) and present.min() < present.max():
            filled = feature._replace(fill=float(np.median(present)))
            flag = feature.part == "missing"
            knots = np.array([0.0, 1.0]) if flag else knots_of(filled.numbers(values))
            numbers.append(filled._replace(knots=knots))
        elif feature.part in PLACE_AXES or (feature.part == "value" and feature.other is None):
            only = float(present[0]) if len(present) else 0.0  # every column has some feature
            numbers.append(feature._replace(knots=knots_for_constant(only), fill=only))
    return numbers + [feature for feature in possible if feature.part == "level"]


def scaled_encoder(
    columns: Sequence[UsedColumn],
    order: Any,
    values: Floats,
    metric: str,
    weights: Any = None,
    *,
    robust: bool = False,
) -> Encoder:
    """Return the textbook distance: z-scores and one-hot categories, times any column weights.

    If `robust`, a few wild values cannot shrink the differences among all the others.
    """
    weights = np.ones(len(columns)) if weights is None else weights
    by_name = {column.name: weight for column, weight in zip(columns, weights, strict=True)}
    columns = [  # a latitude and a longitude that count differently are two numbers
        Number(column.name)
        if isinstance(column, Coordinate) and by_name.get(column.partner) != by_name[column.name]
        else column
        for column in columns
    ]
    knots_of = _winsorized_mean_and_spread if robust else _mean_and_spread
    features = _with_round_places(make_features(columns, order, values, knots_of), values)
    scales = [min(weights[each.columns]) for each in features]
    own = [
        np.array([[0.0], [scale]]) if len(each.knots) else np.empty((table_size(each, columns), 0))
        for each, scale in zip(features, scales, strict=True)
    ]
    # Two levels are as far apart as two random z-scores are, in the mean square.
    gap = 2.0 if metric == "manhattan" else 2**0.5
    mismatches = np.where([feature.part == "level" for feature in features], gap, 0) * scales
    shared = np.empty((sum(map(len, own)), 0))
    return Encoder(features, own, mismatches, shared, metric, learned=False)


def _with_round_places(features: list[Feature], values: Floats) -> list[Feature]:
    """Give the axes of each place one scale, at which together they count as two z-scores."""
    variances = np.zeros(values.shape[1])
    for axis in (feature for feature in features if feature.part in PLACE_AXES):
        if np.ptp(axis.numbers(values)) > 0:
            variances[axis.column] += np.ptp(axis.knots) ** 2
    spreads = np.where(variances > 0, np.maximum(np.sqrt(variances / 2), 1e-12), 1.0)
    return [
        each._replace(knots=each.knots[0] + np.array([0, spreads[each.column]]))
        if each.part in PLACE_AXES
        else each
        for each in features
    ]


def _winsorized_mean_and_spread(numbers: Floats) -> Floats:
    ends = np.quantile(numbers, 0.01, method="higher"), np.quantile(numbers, 0.99, method="lower")
    return _mean_and_spread(np.clip(numbers, *ends) if ends[0] < ends[1] else numbers)


def _mean_and_spread(numbers: Floats) -> Floats:
    mean = numbers.mean()
    return np.array([mean, max(mean + numbers.std(), np.nextafter(mean, np.inf))])
