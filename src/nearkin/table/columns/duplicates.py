"""Tell the copies of a row from rows that are equal by chance.

A copy adds no evidence, so it must be held out with its original. But among four yes-or-no
columns every row has hundreds of equals, each a separate case, and so will every new row. The two
are told apart by how often rows would be equal if the columns were independent.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from nearkin.arrays import Array, Floats, Longs, Mask
from nearkin.table.columns.kinds import Date, Levelled, UsedColumn, UsedColumns
from nearkin.table.ordering import are_classes, first_rows, number_equal

_MOST_DISAGREEING = 0.25  # of the sets of equal rows; more are repeated measurements, not copies
_MOST_TIED = 0.01  # of an identifier's values, so that a few slips do not disguise it
_BEYOND_CHANCE = 1.5  # times the repeats that independence explains; real columns are correlated
_RAREST = 1 / 64  # rows expected less often than this almost never repeat, so they form one band
_COMMONEST = 4  # rows expected this often repeat too much by chance for copies to show


def number_copies(
    columns: UsedColumns, values: Floats, targets: Array | None = None, order: Longs | None = None
) -> Longs:
    """Give each row a number that it shares only with its copies.

    Targets are class numbers or floats. Where only the count of some equal rows shows that they
    include copies, those next to each other in `order` are paired. Rows are compared on all their
    columns, and again without any identifier, since a copy is often given a new one.
    """
    compared = [(own, isinstance(c, Levelled)) for c, own in zip(columns, values.T, strict=True)]
    copies = _number_copies(compared, targets, order)
    others = list(compress(compared, map(_is_no_identifier, columns, values.T)))
    if 0 < len(others) < len(compared):
        return connected_rows([copies, _number_copies(others, targets, order)])
    return copies


def _number_copies(
    compared: list[tuple[Floats, bool]], targets: Array | None, order: Longs | None
) -> Longs:
    """Compare rows by some columns, each given with whether its values are levels."""
    equal = number_equal([values for values, _ in compared])
    rows = len(equal)
    if equal.max() + 1 == rows:
        return np.arange(rows)
    identical = equal if targets is None else number_equal([equal, targets])
    if _are_few_distinct(identical):
        return np.arange(rows)

    findings = [_in_equal_batches(identical, order)]
    if not _are_few_distinct(equal):
        copied = _repeated_beyond_chance(compared, equal)
        disagreeing = np.bincount(equal[first_rows(identical)]) > 1
        if copied.any() and disagreeing[copied].mean() <= _MOST_DISAGREEING:
            findings.append(np.where(copied[equal], equal, -1))
    if targets is not None and not are_classes(targets):
        copied = _repeated_beyond_chance([*compared, (targets, False)], identical)
        findings.append(np.where(copied[identical], identical, -1))
    return connected_rows(findings)


def connected_rows(labellings: Sequence[Longs]) -> Longs:
    """Number the connected components, where rows with a label in common are joined.

    The label -1 joins nothing.
    """
    rows = len(labellings[0])
    starts, ends = [], []  # an edge from each labelled row to the first row with its label
    for labels in labellings:
        _, firsts, numbers = np.unique(labels, return_index=True, return_inverse=True)
        starts.append(np.flatnonzero(labels >= 0))
        ends.append(firsts[numbers[labels >= 0]])
    edges = np.concatenate(starts), np.concatenate(ends)
    graph = sparse.coo_array((np.ones(sum(map(len, starts)), bool), edges), (rows, rows))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _is_no_identifier(column: UsedColumn, values: Floats) -> bool:
    """Tell any column but one of whole numbers or timestamps in which hardly any two rows agree."""
    for sample in values[:1000], values:  # the first rows usually settle it
        present = sample[~np.isnan(sample)]
        if not isinstance(column, Date) and (present % 1).any():
            return True
        ties = len(present) - len(np.unique(present))
        if ties > _MOST_TIED * len(values):
            return True
    return 2 * len(present) <= len(values)


def _are_few_distinct(numbers: Longs) -> bool:
    """Tell whether there are fewer distinct rows than each has equals, on average."""
    return bool((numbers.max() + 1) ** 2 <= len(numbers))


def _in_equal_batches(identical: Longs, order: Longs | None) -> Longs:
    """If every row occurs a multiple of m times, the table was repeated: label m rows alike."""
    repeats = np.gcd.reduce(np.bincount(identical))
    labels = np.full(len(identical), -1)
    if repeats > 1:
        keys = (identical,) if order is None else (order, identical)
        labels[np.lexsort(keys)] = np.arange(len(labels)) // repeats
    return labels


def _repeated_beyond_chance(compared: list[tuple[Floats, bool]], equal: Longs) -> Mask:
    """Mark the distinct rows whose repeats are more likely copies than chance.

    Under independent columns, a row's count is Poisson, with a mean of the table's length times
    the frequencies of its values. Rows whose means are within a factor of 2 form a band, and a band
    with far more repeats than expected holds copies.
    """
    sizes = np.bincount(equal)
    firsts = first_rows(equal)
    means = np.full(len(sizes), float(len(equal)))
    for values, levelled in compared:
        numbers = np.unique(values[firsts], return_inverse=True)[1]
        counts = np.bincount(numbers, sizes)[numbers]
        # A level is expected to recur, but a number only if other rows have it too.
        means *= counts / len(equal) if levelled else (counts - sizes) / (len(equal) - sizes)
    expected = 1 / special.exprel(-means) - 1  # the repeats of a row, given that it occurs
    bands = np.log2(np.maximum(means / _RAREST, 1)).astype(int)
    observed = np.minimum(sizes - 1, 2 * _COMMONEST)  # so that no one row decides for its band
    excessive = np.bincount(bands, observed) > _BEYOND_CHANCE * np.bincount(bands, expected)
    return (sizes > 1) & (means < _COMMONEST) & excessive[bands]
