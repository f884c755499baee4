"""`Regressor`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearkin import voting
from nearkin.parameters import store_parameters
from nearkin.scoring import Regressing
from nearkin.search.validation import LARGEST_VALUE
from nearkin.table.columns import as_numbers
from nearkin.table.familiarity import number_text
from nearkin.table.frames import listed
from nearkin.table.memory import Memory, Voters
from nearkin.table.predictor import Predictor
from nearkin.table.rules import local_spread
from nearkin.table.states import Assessment, State
from nearkin.voting import Floats, Longs

_CONTRADICTING = 3.0  # local spreads


class _Targets(NamedTuple):
    """The targets of each entry's rows."""

    means: Floats
    variances: Floats
    room_below: Floats  # how far they can all move, and stay within the stored range
    room_above: Floats
    range: tuple[float, float]


class Regressor(Regressing, Predictor):
    """Predict a number from a raw table, as a weighted mean of its nearest stored rows.

    Each neighbour's target is first adjusted for how the query differs from it, as a valuer
    adjusts comparable sales. No prediction leaves the range of the stored targets.

    The parameters and attributes are those of `Classifier`, less those about classes.
    """

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        weights: voting.Weighting = "auto",
        metric: str = "auto",
        learn: bool = True,
        columns: Mapping[Any, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())

    def predict(self, X: Any) -> Floats:
        """Return the weighted mean of the neighbours' adjusted targets."""
        return self._assess(X, warn=True).results[:, 0].copy()

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Return rows x (low, high), which holds the true value with chance `coverage`.

        It is wider where the neighbours disagree, and infinite if too few rows were fitted to
        promise that coverage.
        """
        return self._intervals(self._assess(X, warn=True), coverage)

    def _intervals(self, assessed: Assessment, coverage: float) -> Floats:
        state, (predictions, spreads) = assessed.state, assessed.results.T
        reach = self._threshold(state, coverage) * (spreads + state.settings.tuned.least_spread)
        return np.column_stack([predictions - reach, predictions + reach])

    def _checked(self, targets: Any, labels: pd.Index) -> Floats:
        if targets.dtype.kind in "mMc":
            raise ValueError(f"The target must be real numbers, but its type is {targets.dtype}.")
        values = as_numbers(pd.Series(targets), "number")[0]
        if (odd := ~(np.abs(values) <= LARGEST_VALUE)).any():
            raise ValueError(
                f"The target is {listed(targets[odd][:1])} in row {listed(labels[odd][:1])}, but "
                "must be a finite number. For labels, use Classifier."
            )
        return values

    def _by_entry(self, memory: Memory, labels: Longs, masses: Floats) -> _Targets:
        targets, totals = memory.rows.targets, memory.by_entry(masses)
        lows, highs = memory.by_entry(targets, np.minimum), memory.by_entry(targets, np.maximum)
        above = np.empty(len(targets))
        above[memory.members] = targets[memory.members] - lows.repeat(memory.counts)
        offsets = memory.by_entry(above * masses) / totals
        variances = np.maximum(memory.by_entry(above**2 * masses) / totals - offsets**2, 0)
        low, high = lows.min(), highs.max()
        return _Targets(lows + offsets, variances, low - lows, high - highs, (low, high))

    def _shifts(self, state: State, entries: Longs, guide: Any) -> Floats:
        targets, rule = state.targets, state.settings.tuned.rule
        shifts = rule.shifts(targets.means[entries], guide - state.memory.guide[entries])
        return np.clip(shifts, targets.room_below[entries], targets.room_above[entries])

    def _results(
        self, state: State, voters: Voters, weights: Floats, guide: Floats, own: Longs | None = None
    ) -> Floats:
        entries, targets = voters.entries, state.targets
        adjusted = targets.means[entries] + self._shifts(state, entries, guide[:, None])
        if own is not None:  # take each query's own target out of its entry's mean
            rows, mass = voters.asked, state.row_masses[voters.asked]
            others = np.where(state.memory.counts[own] > 1, state.masses[own] - mass, np.inf)
            change = (targets.means[own] - state.memory.rows.targets[rows]) * mass / others
            adjusted += (entries == own[:, None]) * change[:, None]
        predictions = np.clip((weights * adjusted).sum(axis=1), *targets.range)
        gaps = (adjusted - predictions[:, None]) ** 2 + targets.variances[entries]
        spreads = local_spread(weights, gaps, state.memory.counts[entries])
        return np.column_stack([predictions, spreads])

    def _sureness(self, assessed: Assessment, coverage: float) -> dict[str, Any]:
        low, high = self._intervals(assessed, coverage).T
        return {"prediction": assessed.results[:, 0], "low": low, "high": high}

    def _judge(self, state: State, results: Floats, targets: Any) -> dict[str, Any]:
        predictions, spreads = results.T
        suspicion = np.abs(targets - predictions) / (spreads + state.settings.tuned.least_spread)
        return {
            "prediction": predictions,
            "suspicion": suspicion,
            "contradicted": suspicion > _CONTRADICTING,
        }

    def _account(
        self, state: State, result: Floats, votes: dict[str, Any], entries: Longs, guide: float
    ) -> dict[str, Any]:
        adjusted = votes["target"] + self._shifts(state, entries, guide)
        return {
            "_votes": votes | {"adjusted_target": np.clip(adjusted, *state.targets.range)},
            "_headline": f"Predicted {number_text(result[0])}.",
            "prediction": float(result[0]),
        }
