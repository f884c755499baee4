"""Split a table into rows to fit and rows to score, with no group on both sides."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs
from nearkin.table.learning.folds import forward_folds

_MOST_LOST = 0.25  # of the earlier rows; losing more would score a much weaker model


class Split(NamedTuple):
    train: Longs
    test: Longs


def stratified_parts(groups: Longs, parts: int, seed: int, classes: Longs | None = None) -> Longs:
    """Give each row the number of a part, so that the parts are alike in size and in classes."""
    _, firsts, numbers, sizes = np.unique_all(groups)
    random = np.random.default_rng(seed)
    strata = np.zeros(len(sizes)) if classes is None else classes[firsts]
    order = np.lexsort((random.random(len(sizes)), -sizes, strata))
    return ((np.argsort(order) + random.integers(parts)) % parts)[numbers]


def random_splits(groups: Longs, folds: int, seed: int, classes: Longs | None) -> list[Split]:
    """Return the splits of a cross-validation; or for one fold, a quarter held out."""
    count = int(groups.max()) + 1
    if folds > count:
        raise ValueError(f"{folds} folds need as many separate rows or groups; there are {count}.")
    parts = stratified_parts(groups, min(4, count) if folds == 1 else folds, seed, classes)
    tests = (parts == part for part in range(folds))
    return [Split(np.flatnonzero(~test), np.flatnonzero(test)) for test in tests]


def forward_splits(times: Floats, groups: Longs, folds: int, seed: int) -> list[Split]:
    """Score the latest quarter from the rows before it; or each of some periods of the latest half.

    Rows whose time is NaN are on neither side.
    """
    shares = (0.75,) if folds == 1 else np.linspace(0.5, 1, folds, endpoint=False)
    return [_apart(f.learning, f.held_out, groups, seed) for f in forward_folds(times, shares)]


def _apart(earlier: Longs, later: Longs, groups: Longs, seed: int) -> Split:
    """Put each group that has rows on both sides on one of them.

    As many as training can spare go to the test. So where every customer has early rows and late
    ones, some customers' late rows are scored, from the early rows of the others.
    """
    candidates = np.random.default_rng(seed).permutation(np.unique(groups[later]))
    losses = np.bincount(groups[earlier], minlength=groups.max() + 1)[candidates]
    chosen = (losses == 0) | (np.cumsum(losses) <= _MOST_LOST * len(earlier))
    tested = candidates[chosen] if chosen.any() else candidates[:1]
    return Split(earlier[~np.isin(groups[earlier], tested)], later[np.isin(groups[later], tested)])
