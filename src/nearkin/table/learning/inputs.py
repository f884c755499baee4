"""The fixed quantities that learning weighs and combines into axes.

Those that come from the target exist twice. A row as a *neighbour* has the value that it will be
stored with. As a *query* it has the value with its own group left out, as a new row would.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs, Singles
from nearkin.table.learning.additive import Additive, fit_additive
from nearkin.table.learning.splines import Sample

_MOST_COMBINED = 400  # features in the additive model and the projections
_MOST_MEANS = 3  # for each category: the shares of the commonest classes
_SMOOTHING = 10.0  # rows' worth of the overall mean in a level's


class Channels(NamedTuple):
    """Tables, in the order: the numbers' z-scores, and then the categories' target means."""

    tables: list[Floats]  # by feature: lines x its channels
    owners: Longs  # by channel: its feature
    combined: Longs  # the channels that projections may use
    additive: Additive
    spread: float  # of the additive model's outputs
    strengths: Floats  # by feature, with a mean of 1

    def of(self, sample: Sample) -> Singles:
        """Return rows x (the additive outputs, then the channels)."""
        baseline = sum(sample.look_up(*pair) for pair in self.additive.tables.items())
        found = (sample.look_up(*pair) for pair in enumerate(self.tables))
        return np.hstack([baseline / self.spread, *found], dtype=np.float32)


def make_channels(sample: Sample, logarithms: tuple[bool, ...]) -> list[tuple[Channels, Singles]]:
    """Return the channels, and the rows' values as queries, for each way to model the target."""
    outputs = sample.outputs()[:, :_MOST_MEANS]
    outputs = outputs - np.average(outputs, 0, sample.weights)
    outputs /= outputs.std() or 1.0
    tables = [shape.clipped[:, None] for shape in sample.shapes]
    held_out = [sample.look_up(*pair) for pair in enumerate(tables)]
    for feature in range(len(tables), len(sample.features)):
        table, values = _target_means(sample, feature, outputs)
        tables.append(table)
        held_out.append(values)
    owners = np.arange(len(tables)).repeat([table.shape[1] for table in tables])
    asked = np.hstack(held_out, dtype=np.float32)

    relevance = np.zeros(len(tables))
    np.maximum.at(relevance, owners, np.abs(asked.T @ outputs).max(axis=1))
    chosen = np.sort(np.argsort(-relevance, kind="stable")[:_MOST_COMBINED])
    combined, made = np.flatnonzero(np.isin(owners, chosen)), []
    for logarithm in logarithms:
        additive = fit_additive(sample, chosen, logarithm=logarithm)
        spread = float(additive.fitted.std(axis=0).mean()) or 1.0
        strengths = np.sqrt(additive.effects / (additive.effects.mean() or 1.0) + 0.1)
        channels = Channels(
            tables, owners, combined, additive, spread, strengths / strengths.mean()
        )
        made.append((channels, np.hstack([additive.held_out / spread, asked], dtype=np.float32)))
    return made


def _target_means(sample: Sample, feature: int, outputs: Floats) -> tuple[Floats, Floats]:
    """Return each level's smoothed mean, and each row's without its own group."""
    lines, size = sample.lines[:, feature], sample.sizes[feature]
    if size == 3:  # two levels differ in just one way, whatever their means
        table = np.array([[0.0], [1.0], [-1.0]]) - np.mean(3 - 2 * lines) * np.array(
            [[0], [1], [1]]
        )
        table /= table[lines].std() + 0.05
        return table, table[lines]
    pairs = np.unique(sample.groups * size + lines, return_inverse=True)[1]

    def sums(keys: Any) -> Floats:
        amounts = np.column_stack([outputs, np.ones(len(outputs))]) * sample.weights[:, None]
        return np.column_stack([np.bincount(keys, amount, size) for amount in amounts.T])

    totals = sums(lines)
    table, held_out = (
        each[:, :-1] / (each[:, -1:] + _SMOOTHING)
        for each in (totals, totals[lines] - sums(pairs)[pairs])
    )
    spread = table[lines].std(axis=0) + 0.05
    return table / spread, held_out / spread
