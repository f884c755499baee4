"""A table as learning sees it: in the order of its content, and with each copy counted once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Longs
from nearkin.table.columns.kinds import UsedColumn
from nearkin.table.ordering import EqualRows, are_classes, content_order


class LearningSet(NamedTuple):
    columns: Sequence[UsedColumn]
    column_order: Longs
    class_order: Longs  # the caller's number for each class here; empty for regression
    values: Floats
    targets: Array  # floats, or class numbers with the commonest first
    weights: Floats  # with a mean of 1
    groups: Longs  # rising from 0; the rows of one are held out together
    repeats: Longs  # how many stored rows each stands for
    times: Floats | None

    @property
    def classes(self) -> int:
        return len(self.class_order)

    def first(self, rows: int) -> "LearningSet":
        """Return the first rows, which are a random sample of the groups."""
        return self._replace(
            values=self.values[:rows],
            targets=self.targets[:rows],
            weights=self.weights[:rows],
            groups=self.groups[:rows],
            repeats=self.repeats[:rows],
            times=None if self.times is None else self.times[:rows],
        )


def make_learning_set(
    columns: Sequence[UsedColumn],
    values: Floats,
    targets: Array,
    weights: Floats,
    groups: Longs,
    times: Floats | None = None,
) -> LearningSet:
    """Order the rows, columns and classes by their content. Targets are class numbers or floats.

    `groups` numbers the rows from 0. Rows of one group that are alike in everything become one.
    """
    repeats = np.ones(len(values), np.int64)
    grouped = groups.max() + 1 < len(groups)
    if grouped:
        keys = [groups, targets, *values.T]
        equal = EqualRows.of(keys if times is None else [*keys, times])
        kept = equal.firsts()
        repeats = equal.sizes()
        weights = equal.reduce(weights)
        values, targets, groups = values.T[:, kept].T, targets[kept], groups[kept]
        times = None if times is None else times[kept]
    present = np.empty(0, np.int64)
    if are_classes(targets):
        present, targets = np.unique(targets, return_inverse=True)
    order = content_order(values, targets, weights, groups if grouped else None, times)
    rows = order.rows
    return LearningSet(
        columns,
        order.columns,
        present[order.classes],
        values.T[:, rows].T,  # each column stays together in memory
        np.argsort(order.classes)[targets[rows]] if len(present) else targets[rows],
        weights[rows] / weights[rows].mean(),
        np.cumsum(np.diff(groups[rows], prepend=-1) != 0) - 1,
        repeats[rows],
        None if times is None else times[rows],
    )
