"""`Regressor`."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import pandas as pd

from nearkin import voting
from nearkin.arrays import Floats
from nearkin.parameters import store_parameters
from nearkin.scoring import Regressing
from nearkin.search import LARGEST_VALUE
from nearkin.table.columns.cells import as_numbers, number_text
from nearkin.table.frames import listed
from nearkin.table.inspection.voters import Retraced
from nearkin.table.model.vote import ValueVote
from nearkin.table.predictor import Predictor
from nearkin.table.state import Assessment, State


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
        return self._assess(X, warn=True).outputs[:, 0].copy()

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Return rows x (low, high), which holds the true value with probability `coverage`.

        It is wider where the neighbours disagree, and infinite if too few rows were fitted to
        promise that coverage. It does not cross zero if no stored target does.
        """
        return self._intervals(self._assess(X, warn=True), coverage)

    def _intervals(self, assessed: Assessment, coverage: float) -> Floats:
        state, (predictions, spreads) = assessed.state, assessed.outputs.T
        half_widths = state.tuned.calibration.half_widths(spreads, coverage)
        intervals = np.column_stack([predictions - half_widths, predictions + half_widths])
        lowest, highest = cast(ValueVote, state.vote).range
        if lowest >= 0:
            return np.maximum(intervals, 0)
        return np.minimum(intervals, 0) if highest <= 0 else intervals

    def _checked(self, targets: Any, labels: pd.Index) -> Floats:
        if targets.dtype.kind in "mMc":
            raise ValueError(f"The target must be real numbers, but its type is {targets.dtype}.")
        values = as_numbers(pd.Series(targets))
        if (odd := ~(np.abs(values) <= LARGEST_VALUE)).any():
            raise ValueError(
                f"The target is {listed(targets[odd][:1])} in row {listed(labels[odd][:1])}, but "
                "must be a finite number. For labels, use Classifier."
            )
        return values

    def _confidence(self, assessed: Assessment, coverage: float) -> dict[str, Any]:
        low, high = self._intervals(assessed, coverage).T
        return {"prediction": assessed.outputs[:, 0], "low": low, "high": high}

    def _verdict(self, state: State, vote: Retraced) -> dict[str, Any]:
        prediction = float(vote.outputs[0])
        return {"_headline": f"Predicted {number_text(prediction)}.", "prediction": prediction}
