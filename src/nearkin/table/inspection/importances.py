"""How much a model's predictions depend on each column.

The measure is permutation importance, taken on the predictions themselves: the mean squared change
in them when one column is shuffled. Stored rows are the queries, and none has its own group
among its voters.

Breiman (2001), "Random forests", Machine Learning 45(1).
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nearkin.arrays import Floats, Longs
from nearkin.table.columns.encoder import Encoder, scaled_encoder
from nearkin.table.columns.kinds import Coordinate, UsedColumn
from nearkin.table.model.grouping import group_rows
from nearkin.table.model.rows import StoredTable
from nearkin.table.model.training_set import HeldOut
from nearkin.table.model.vote import Vote
from nearkin.table.ordering import content_order

_QUERIES, _FEWEST_QUERIES = 500, 100  # each is predicted again for every column
_QUERY_VALUES = 1 << 16  # so a wide table gets fewer queries
_MOST_SHUFFLED = 64  # columns, one at a time; the rest are shuffled together, to bound the time


def column_importances(table: StoredTable, vote: Vote) -> Floats:
    """Return the share of each column in use. The two columns of a place have equal shares."""
    groups = group_rows(table).numbers
    count = int(np.clip(_QUERY_VALUES // len(table.used), _FEWEST_QUERIES, _QUERIES))
    rows = np.resize(content_order(table.values, vote.targets).rows, count)
    values = table.values[rows]
    shuffle = np.random.default_rng(0).permutation(count)
    held_out = HeldOut.of(vote.training_set, groups).take(rows) if groups.any() else None

    def predicted(queries: Floats) -> Floats:
        outputs = vote(queries, held_out).outputs
        return outputs if table.rows.classifying else vote.decide(outputs)

    usual = predicted(values)
    importances = np.zeros(len(table.used))
    for columns, shares in _shuffled_together(table.used, vote.training_set.encoder, values):
        shuffled = values.copy()
        shuffled[:, columns] = values[np.ix_(shuffle, columns)]
        importances[columns] = ((predicted(shuffled) - usual) ** 2).sum() * shares
    return _normalized(importances)


def _shuffled_together(
    columns: list[UsedColumn], encoder: Encoder, values: Floats
) -> Iterator[tuple[Longs, Floats]]:
    """Yield the sets of columns to shuffle, each with its columns' shares of the effect."""
    positions = {column.name: position for position, column in enumerate(columns)}
    partners = (each.partner if isinstance(each, Coordinate) else each.name for each in columns)
    sets = {tuple(sorted({own, positions[partner]})) for own, partner in enumerate(partners)}
    weights = np.ones(len(columns))
    if len(sets) > _MOST_SHUFFLED:
        weights = _distance_shares(encoder, values) + _baseline_shares(encoder, values)
    ranked = sorted(map(list, sets), key=lambda each: (-weights[each].sum(), each))
    for each in ranked[:_MOST_SHUFFLED]:
        yield np.array(each), np.full(len(each), 1 / len(each))
    if len(ranked) > _MOST_SHUFFLED:
        rest = np.concatenate(ranked[_MOST_SHUFFLED:])
        yield rest, _normalized(weights[rest])


def plain_shares(model: BaseEstimator) -> tuple[list[Any], Floats, Floats]:
    """Return a table model's columns, and their shares of the scaled distance and of its own."""
    check_is_fitted(model)
    table: StoredTable = model.state_.table
    encoder: Encoder = model.state_.training_set.encoder
    sample = table.values[content_order(table.values).rows[: _QUERIES + 1]]
    plain = scaled_encoder(table.used, table.values, encoder.metric, np.arange(len(table.used)))
    names = [column.name for column in table.used]
    return names, _distance_shares(plain, sample), _distance_shares(encoder, sample)


def _distance_shares(encoder: Encoder, values: Floats) -> Floats:
    """Return each column's share of the distance between each row and the next."""
    parts = encoder.contributions(values[:-1], values[1:], np.ones(len(values) - 1))
    return _normalized(parts.sum(axis=0))


def _baseline_shares(encoder: Encoder, values: Floats) -> Floats:
    """Return each column's share of the changes in the additive baseline."""
    if encoder.baseline is None:
        return np.zeros(values.shape[1])
    alone = replace(
        encoder,
        own=[table[:, :0] for table in encoder.own],
        mismatches=np.zeros(len(encoder.own)),
        shared=encoder.baseline[:, None] / (np.abs(encoder.baseline).max() or 1.0),
        metric="manhattan",
    )
    return _distance_shares(alone, values)


def _normalized(amounts: Floats) -> Floats:
    return amounts / amounts.sum() if amounts.any() else np.full(len(amounts), 1 / len(amounts))
