"""Formulas that have no cheaper estimate, so that engines compute them for every row."""

from typing import NamedTuple

import numpy as np

from nearkin.search.metrics.formulas import Floats
from nearkin.search.metrics.groups import Group, column_of, differences
from nearkin.search.runtime.compiling import inline
from nearkin.search.runtime.lanes import Lanes, absolute, square_root, where
from nearkin.search.runtime.memory import read


@inline
def _ratio(part: Lanes, whole: Lanes) -> Lanes:
    """Divide, taking 0 / 0 as 0."""
    return where(part == 0.0, 0.0, part / whole)


class Canberra(NamedTuple):
    columns: int

    def measure(self, group: Group, query: Floats) -> Lanes:
        total = group.zeros
        for column in range(self.columns):
            values, value = column_of(group, column), read(query, column)
            total += _ratio(absolute(values - value), absolute(values) + abs(value))
        return total


class BrayCurtis(NamedTuple):
    columns: int

    def measure(self, group: Group, query: Floats) -> Lanes:
        apart = together = group.zeros
        for column in range(self.columns):
            values, value = column_of(group, column), read(query, column)
            apart += absolute(values - value)
            together += absolute(values + value)
        return _ratio(apart, together)


class NanEuclidean(NamedTuple):
    """Euclidean over the columns that both rows have, scaled up to all. Infinite if none."""

    columns: int

    def measure(self, group: Group, query: Floats) -> Lanes:
        total = shared = group.zeros
        for column in range(self.columns):
            gaps = differences(group, query, column)
            present = gaps == gaps  # false for NaN
            total = where(present, total + gaps * gaps, total)
            shared = where(present, shared + 1.0, shared)
        return where(shared > 0.0, square_root(total / shared * float(self.columns)), np.inf)


JACCARD, DICE, SOKAL_SNEATH, ROGERS_TANIMOTO, RUSSELL_RAO, YULE = range(6)


class Boolean(NamedTuple):
    """A dissimilarity between the sets of columns that are not zero."""

    kind: int

    def measure(self, group: Group, query: Floats) -> Lanes:
        both = rows_only = group.zeros
        asked, columns = 0.0, float(len(query))
        for column in range(len(query)):
            present = where(column_of(group, column) != 0.0, 1.0, 0.0)
            wanted = 1.0 if read(query, column) else 0.0
            both += present * wanted
            rows_only += present * (1.0 - wanted)
            asked += wanted
        query_only = asked - both
        unlike = rows_only + query_only
        if self.kind == JACCARD:
            return _ratio(unlike, both + unlike)
        if self.kind == DICE:
            return _ratio(unlike, 2.0 * both + unlike)
        if self.kind == SOKAL_SNEATH:
            return _ratio(2.0 * unlike, both + 2.0 * unlike)
        if self.kind == ROGERS_TANIMOTO:
            return 2.0 * unlike / (unlike + columns)
        if self.kind == RUSSELL_RAO:
            return (columns - both) / columns
        crossed = rows_only * query_only
        return _ratio(2.0 * crossed, both * (columns - both - unlike) + crossed)
