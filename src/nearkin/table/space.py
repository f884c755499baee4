"""The distance between rows: each row becomes a point, and `Index` searches the points.

Each feature has axes of its *own*. The *shared* axes are sums of one term from each feature, so a
difference along them can be shared out among the features too.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from nearkin.search.runtime.threads import spans
from nearkin.table.columns import Column
from nearkin.table.features import Feature, look_up, make_features
from nearkin.voting import Floats

METRICS = ("euclidean", "manhattan", "cosine")
_MOST_LEVEL_AXES = 48
_BLOCK_VALUES = 1 << 19


@dataclass(frozen=True)
class Space:
    features: list[Feature]
    own: list[Floats]  # a table for each feature
    mismatches: Floats  # by feature: the distance between two different levels
    shared: Floats  # the features' tables, one after another
    metric: str = "euclidean"
    clamped: bool = True  # whether values beyond the knots count as the nearest knot
    guide: Floats | None = None  # as `shared`: the additive model that adjusts targets

    @cached_property
    def _tables(self) -> list[Floats]:
        return [
            np.hstack([table, gap * _level_axes(len(table) - 1, self.metric)]) if gap else table
            for table, gap in zip(self.own, self.mismatches, strict=True)
        ]

    @cached_property
    def starts(self) -> Any:
        """Where each feature's lines begin in `shared`, and where the last one's end."""
        return np.cumsum([0, *map(len, self.own)])

    @cached_property
    def owners(self) -> Any:
        """The feature that each own axis comes from."""
        return np.arange(len(self.own)).repeat([table.shape[1] for table in self._tables])

    def embed(self, values: Floats) -> tuple[Floats, Floats]:
        """Return each row's point, and the guide's value for it. Equal rows get equal bits."""
        # Scaled distances tie by symmetry, and float32 would break those ties. Learned ones don't.
        dtype = np.float32 if self.clamped else np.float64
        points: Any = np.empty((len(values), len(self.owners) + self.shared.shape[1]), dtype)
        guided = np.zeros(len(values))
        for block in spans(len(values), max(_BLOCK_VALUES // points.shape[1], 2048)):
            places = self._locate(values[block])
            own = [
                look_up(table, *place) for table, place in zip(self._tables, places, strict=True)
            ]
            np.concatenate(own, axis=1, out=points[block, : len(self.owners)])
            if self.shared.size:
                mixing = self._mixing(places)
                points[block, len(self.owners) :] = mixing @ self.shared
                guided[block] = 0 if self.guide is None else mixing @ self.guide
        return points, guided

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
            places = self._locate(both)

            def size_of(number: int) -> Floats:
                table = self.shared[self.starts[number] : self.starts[number + 1]]
                found = look_up(table, *places[number])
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

    def _mixing(self, places: list[Any]) -> Any:
        """Return the matrix that mixes the lines of `shared`, in one fixed order for every row."""
        lines, onward = (np.array(part).T for part in zip(*places, strict=True))
        lines = lines + self.starts[:-1]
        entries = np.hstack([1 - onward, onward]), np.hstack([lines, lines + (onward > 0)])
        starts = np.arange(len(lines) + 1) * 2 * lines.shape[1]
        shape = len(lines), len(self.shared)
        return sparse.csr_array((entries[0].ravel(), entries[1].ravel(), starts), shape)


def _level_axes(levels: int, metric: str) -> Floats:
    """Place levels at distance 1 from each other: exactly if few, and roughly if many."""
    corners: Any
    if levels <= _MOST_LEVEL_AXES:
        corners, differing = np.eye(levels), 2
    else:  # RandomState, because NumPy keeps its stream the same for ever
        corners = np.random.RandomState(0).randint(0, 2, (levels, _MOST_LEVEL_AXES)) - 0.5
        differing = _MOST_LEVEL_AXES // 2
    unseen = np.zeros((1, corners.shape[1]))
    return np.vstack([unseen, corners]) / differing ** (1 if metric == "manhattan" else 0.5)


def table_size(feature: Feature, columns: list[Column]) -> int:
    """Return how many lines a feature's tables have."""
    return len(feature.knots) or len(columns[feature.column].levels) + 1


def scaled_space(
    columns: list[Column],
    order: Any,
    values: Floats,
    metric: str,
    weights: Any = None,
    *,
    robust: bool = False,
) -> Space:
    """Return the textbook distance: z-scores and one-hot categories, times any column weights.

    If `robust`, a few wild values cannot shrink the differences among all the others.
    """
    features = make_features(columns, order, values, _tamed if robust else _mean_and_spread)
    scales = [1.0 if weights is None else min(weights[each.columns]) for each in features]
    own = [
        np.array([[0.0], [scale]]) if len(each.knots) else np.empty((table_size(each, columns), 0))
        for each, scale in zip(features, scales, strict=True)
    ]
    # Two levels are as far apart as two random z-scores are, in the mean square.
    gap = 2.0 if metric == "manhattan" else 2**0.5
    mismatches = np.array([gap * (feature.part == "level") for feature in features]) * scales
    return Space(features, own, mismatches, np.empty((sum(map(len, own)), 0)), metric, False)


def _tamed(numbers: Floats) -> Floats:
    ends = np.quantile(numbers, 0.01, method="higher"), np.quantile(numbers, 0.99, method="lower")
    return _mean_and_spread(np.clip(numbers, *ends) if ends[0] < ends[1] else numbers)


def _mean_and_spread(numbers: Floats) -> Floats:
    mean = numbers.mean()
    return np.array([mean, max(mean + numbers.std(), np.nextafter(mean, np.inf))])
