"""How much each column matters to a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.table.learning.sample import Training
from nearkin.table.memory import in_use
from nearkin.table.ordering import content_order
from nearkin.table.rules import Rule
from nearkin.table.space import Space, scaled_space
from nearkin.voting import Floats

_PAIRS = 500


def column_importances(training: Training, space: Space, rule: Rule) -> Floats:
    """Return each column's share of the distance between random rows.

    A regressor's columns also act through the adjustment of targets. That counts for as much of
    the whole as it explains of the target's variance.
    """
    values, targets = training.values[: _PAIRS + 1], training.targets[: _PAIRS + 1]
    shares = _shares(space, values)
    guide = space.embed(values)[1]
    if space.guide is None or not (guide.std() and targets.std()):
        return shares
    fit = np.corrcoef(guide, np.log(targets) if rule.logarithm else targets)[0, 1] ** 2
    explained = fit * rule.share * (2 - rule.share)
    alone = replace(
        space,
        own=[table[:, :0] for table in space.own],
        mismatches=0 * space.mismatches,
        shared=space.guide[:, None] / guide.std(),
        metric="manhattan",
    )
    return (1 - explained) * shares + explained * _shares(alone, values)


def plain_shares(model: Any) -> tuple[list[Any], Floats, Floats]:
    """Return a model's columns, and their shares of the scaled distance and of its own."""
    memory = model._fitted().memory
    columns, rows = in_use(memory.columns), content_order(memory.values).rows[: _PAIRS + 1]
    plain = scaled_space(columns, range(len(columns)), memory.values, memory.space.metric)
    before, after = (_shares(space, memory.values[rows]) for space in (plain, memory.space))
    return [column.name for column in columns], before, after


def _shares(space: Space, values: Floats) -> Floats:
    totals = space.split(values[:-1], values[1:], np.ones(len(values) - 1)).sum(axis=0)
    return totals / totals.sum() if totals.any() else np.full(len(totals), 1 / len(totals))
