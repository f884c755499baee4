"""The fixed inputs that NCA weighs and combines into axes.

They are the additive model's outputs, each number's z-score, and each category's smoothed target
encoding [1]. Those that come from the target exist twice. A row as a *neighbour* has the value that
it will be stored with. As a *query* it has the value with its own group left out, as a new row
would, so that its target does not leak into its own prediction.

[1] Micci-Barreca (2001), "A preprocessing scheme for high-cardinality categorical attributes in
    classification and prediction problems", SIGKDD Explorations 3(1).
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Longs, Singles
from nearkin.table.learning.additive import AdditiveModel, fit_additive
from nearkin.table.learning.splines import SplineRows

_MOST_COMBINED = 400  # features in the additive model and the projections, whose cost they bound
_MOST_ENCODED = 3  # classes, the commonest; each costs an axis for every category
_SMOOTHING = 10.0  # rows' worth of the overall mean in each level's, which steadies a rare level
_LEAST_SPREAD = 0.05  # added before scaling an encoding, so that a flat one stays small


class NcaInputs(NamedTuple):
    tables: list[Floats]  # by feature: slots x its inputs. The numbers come first, with one each
    features: Longs  # by input: its feature
    projected: Longs  # the inputs that projections may use
    additive: AdditiveModel
    additive_spread: float
    strengths: Floats  # by feature, with a mean of 1
    as_queries: Singles  # the rows that they were made from, laid out as by `of`

    def of(self, rows: SplineRows) -> Singles:
        """Return rows x (the additive outputs, then the inputs of each feature)."""
        baseline = sum(rows.look_up(*pair) for pair in self.additive.tables.items())
        found = (rows.look_up(*pair) for pair in enumerate(self.tables))
        return np.hstack([baseline / self.additive_spread, *found], dtype=np.float32)


def make_inputs(rows: SplineRows, logarithms: Iterable[bool]) -> dict[bool, NcaInputs]:
    """Return the inputs for each way to model the target: by its logarithm, or not."""
    outputs = rows.outputs()[:, :_MOST_ENCODED]
    outputs = outputs - np.average(outputs, 0, rows.weights)
    outputs /= outputs.std() or 1.0
    tables = [scale.clipped[:, None] for scale in rows.scales]
    by_feature = [rows.look_up(*pair) for pair in enumerate(tables)]
    for feature in range(len(tables), len(rows.features)):
        table, values = _target_encoding(rows, feature, outputs)
        tables.append(table)
        by_feature.append(values)
    features = np.arange(len(tables)).repeat([table.shape[1] for table in tables])
    held_out = np.hstack(by_feature, dtype=np.float32)

    relevance = np.zeros(len(tables))  # each feature's greatest covariance with an output
    np.maximum.at(relevance, features, np.abs(held_out.T @ outputs).max(axis=1))
    chosen = np.sort(np.argsort(-relevance, kind="stable")[:_MOST_COMBINED])
    projected = np.flatnonzero(np.isin(features, chosen))
    made = {}
    for logarithm in logarithms:
        additive = fit_additive(rows, chosen, logarithm=logarithm)
        spread = float(additive.fitted.std(axis=0).mean()) or 1.0
        # A feature with no additive effect may yet interact, so none starts at 0.
        strengths = np.sqrt(additive.effects / (additive.effects.mean() or 1.0) + 0.1)
        strengths /= strengths.mean()
        asked = np.hstack([additive.held_out / spread, held_out], dtype=np.float32)
        made[logarithm] = NcaInputs(tables, features, projected, additive, spread, strengths, asked)
    return made


def _target_encoding(rows: SplineRows, feature: int, outputs: Floats) -> tuple[Floats, Floats]:
    """Return each level's smoothed mean output, and each row's without its own group."""
    slots = rows.slots[:, feature]
    size = rows.sizes[feature]
    if size == 3:  # two levels differ in just one way, whatever their means, so they get 1 and -1
        table = np.array([[0.0], [1.0], [-1.0]])
        table[1:] -= table[slots].mean()
        table /= table[slots].std() + _LEAST_SPREAD
        return table, table[slots]
    amounts = np.column_stack([outputs, np.ones(len(outputs))]) * rows.weights[:, None]

    def sums_by(keys: Array) -> Floats:
        return np.column_stack([np.bincount(keys, amount, size) for amount in amounts.T])

    def smoothed_means(sums: Floats) -> Floats:
        return sums[:, :-1] / (sums[:, -1:] + _SMOOTHING)

    _, level_in_group = np.unique(rows.groups * size + slots, return_inverse=True)
    totals = sums_by(slots)
    table = smoothed_means(totals)
    held_out = smoothed_means(totals[slots] - sums_by(level_in_group)[level_in_group])
    spread = table[slots].std(axis=0) + _LEAST_SPREAD
    return table / spread, held_out / spread
