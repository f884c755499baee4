"""Tell the copies of a row from rows that are equal by chance.

A copy adds no evidence, so it must be held out with its original. But among four yes-or-no
columns every row has hundreds of equals, each a separate case, and so will every new row. The two
are told apart by how often rows would be equal if the columns were independent.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from nearkin.arrays import Floats, Longs, Mask
from nearkin.table.columns.kinds import Date, Levelled, UsedColumn
from nearkin.table.ordering import number_equal

_MOST_DISAGREEING = 0.25  # of the sets of equal rows; more are repeated measurements, not copies
_MOST_TIED = 0.01  # the share of an identifier's values that may repeat another
_BEYOND_CHANCE = 1.5  # times the repeats that chance explains
# How often a row is expected to occur. Rarer rows form one band; commoner ones are not copies.
_RAREST, _COMMONEST = 1 / 64, 4


def number_copies(
    columns: Sequence[UsedColumn], values: Floats, targets: Any = None, order: Any = None
) -> Longs:
    """Give each row a number that it shares only with its copies.

    Targets are class numbers or floats. Where only the count of some equal rows shows that they
    include copies, those next to each other in `order` are paired.
    """
    everything = [
        (own, isinstance(column, Levelled)) for column, own in zip(columns, values.T, strict=True)
    ]
    copies = _number_copies(everything, targets, order)
    others = [
        each
        for column, each in zip(columns, everything, strict=True)
        if not _could_be_identifier(column, each[0])
    ]
    if 0 < len(others) < len(everything):
        return linked([copies, _number_copies(others, targets, order)])
    return copies


def _number_copies(compared: list[tuple[Floats, bool]], targets: Any, order: Any) -> Longs:
    """Compare rows by some columns, each given with whether its values are levels."""
    rows = len(compared[0][0])
    equal = number_equal([own for own, _ in compared], rows)
    if equal.max() + 1 == rows:
        return np.arange(rows)
    identical = equal if targets is None else number_equal([equal, targets], rows)
    if _are_few(identical):
        return np.arange(rows)

    findings = [_in_equal_batches(identical, order)]
    if not _are_few(equal):
        copied = _repeated_beyond_chance(compared, equal)
        disagreeing = np.bincount(equal[_firsts(identical)]) > 1
        if copied.any() and disagreeing[copied].mean() <= _MOST_DISAGREEING:
            findings.append(np.where(copied[equal], equal, -1))
    if targets is not None and targets.dtype.kind == "f":
        copied = _repeated_beyond_chance([*compared, (targets, False)], identical)
        findings.append(np.where(copied[identical], identical, -1))
    return linked(findings)


def linked(labellings: Sequence[Longs]) -> Longs:
    """Number the rows so that any two with a label in common get one number. -1 is no label."""
    rows = len(labellings[0])
    starts = np.concatenate([np.flatnonzero(labels >= 0) for labels in labellings])
    ends = np.concatenate([_first_alike(labels) for labels in labellings])
    graph = sparse.coo_array((np.ones(len(starts), bool), (starts, ends)), (rows, rows))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _first_alike(labels: Longs) -> Longs:
    """Return, for each labelled row, the first row with its label."""
    _, firsts, numbers = np.unique(labels, return_index=True, return_inverse=True)
    return firsts[numbers[labels >= 0]]


def _firsts(numbers: Longs) -> Longs:
    return np.unique(numbers, return_index=True)[1]


def _could_be_identifier(column: UsedColumn, values: Floats) -> bool:
    """Tell a column of whole numbers or timestamps in which hardly any two rows agree."""
    for sample in values[:1000], values:  # the first rows usually settle it
        present = sample[~np.isnan(sample)]
        if not isinstance(column, Date) and (present % 1).any():
            return False
        ties = len(present) - len(np.unique(present))
        if ties > _MOST_TIED * len(values):
            return False
    return 2 * len(present) > len(values)


def _are_few(numbers: Longs) -> bool:
    """Tell whether there are fewer distinct rows than each has equals, on average."""
    return bool((numbers.max() + 1) ** 2 <= len(numbers))


def _in_equal_batches(identical: Longs, order: Any) -> Longs:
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
    sizes, firsts = np.bincount(equal), _firsts(equal)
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
