"""`Regressor`."""

from typing import Any, Self, cast

import numpy as np

from nearkin.arrays import Array, Floats
from nearkin.scoring import Regressing
from nearkin.table.columns.cells import number_text
from nearkin.table.model.vote import RowVotes, ValueVote
from nearkin.table.predictor import Assessment, Predictor
from nearkin.table.state import PredictorState


class Regressor(Regressing, Predictor):
    """Predict a number from a raw table, as a weighted mean of its nearest stored rows.

    Each neighbour's target is first adjusted for how the query differs from it, as a valuer
    adjusts comparable sales. No prediction leaves the range of the stored targets.

    Parameters
    ----------
    n_neighbors : int or "auto", default "auto"
        How many rows vote. "auto" chooses that on held-out rows.
    weights : str or callable, default "auto"
        "auto" fades votes with distance, at a learned rate. The rest are as for
        `nearkin.neighbors.KNeighborsClassifier`.
    metric : {"auto", "euclidean", "manhattan", "cosine"}, default "auto"
        How points are compared. "auto" is Euclidean, but also tries cosine on a table of 64 or
        more columns that are all numbers.
    learn : bool, default True
        Whether to learn the distance. False gives z-scores and one-hot categories.
    columns : dict, optional
        Overrules what is done with a column: "number", "category", "date", "latitude" with
        "longitude", "groups", "ignored", or a list of its levels in order.
    n_jobs : int, optional
        Threads to use. The default is every core that the process is allowed.
    device : str, default "cpu"
        "cuda" searches on a GPU, with the same answers.

    Examples
    --------
    >>> import pandas as pd
    >>> import nearkin
    >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130], "lift": ["y"] * 3 + ["n"] * 3})
    >>> model = nearkin.Regressor(2).fit(homes, [100, 120, 140, 220, 240, 260])
    >>> model.predict(pd.DataFrame({"area": [115], "lift": ["n"]})).round().tolist()
    [230.0]
    """

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None
    ) -> Self:
        """Store more rows, and learn again if they call for it. If not yet fitted, fit.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            The rows, as they are: with numbers, text, dates and missing values.
        y : array-like of shape (rows,)
            Each row's class or number. None may be missing.
        sample_weight : array-like of shape (rows,), optional
            Multiplies each row's vote, and its say in learning. Weight 0 removes the row.
        groups, time : column name, or array-like of shape (rows,), optional
            As for `fit`. A column that was named there need not be named again.

        Returns
        -------
        self
            The model.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> model = nearkin.Regressor(2, weights="uniform").fit(homes, homes.area * 2)
        >>> model.partial_fit(pd.DataFrame({"area": [90]}), [180]).n_samples_fit_
        7
        """
        return self._partial_fit(X, y, sample_weight, groups, time)

    def predict(self, X: Any) -> Floats:
        """Return the weighted mean of each row's neighbours' adjusted targets.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            Rows with the training table's columns.

        Returns
        -------
        ndarray of shape (rows,)
            Within the range of the stored targets.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> model = nearkin.Regressor(2, weights="uniform").fit(homes, homes.area * 2)
        >>> model.predict(pd.DataFrame({"area": [52, 112]})).tolist()
        [110.0, 230.0]
        """
        assessed = self._assess(X, warn=True)
        return assessed.state.vote.decide(assessed.outputs)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Return an interval for each row's true value, by split conformal prediction.

        It is wider where the neighbours disagree. It does not cross zero if no stored target does.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            Rows with the training table's columns.
        coverage : float, default 0.9
            How often an interval is to hold the true value, on average over new rows.

        Returns
        -------
        ndarray of shape (rows, 2)
            The low and the high end. Unbounded if too few rows were fitted to promise the coverage.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> model = nearkin.Regressor(2, weights="uniform").fit(homes, homes.area * 2)
        >>> ((low, high),) = model.predict_interval(pd.DataFrame({"area": [112]}), coverage=0.8)
        >>> bool(0 < low < 230 < high < 500)
        True
        """
        return self._intervals(self._assess(X, warn=True), coverage)

    def _intervals(self, assessed: Assessment, coverage: float) -> Floats:
        predictions, spreads = assessed.outputs.T
        half_widths = assessed.state.tuning.calibration.half_widths(spreads, coverage)
        intervals = np.column_stack([predictions - half_widths, predictions + half_widths])
        lowest, highest = cast(ValueVote, assessed.state.vote).range
        if lowest >= 0:
            return np.maximum(intervals, 0)
        return np.minimum(intervals, 0) if highest <= 0 else intervals

    def _report_columns(self, assessed: Assessment, coverage: float) -> dict[str, Array]:
        low, high = self._intervals(assessed, coverage).T
        predictions, _ = assessed.outputs.T
        return {"prediction": predictions, "low": low, "high": high}

    def _explanation_fields(self, state: PredictorState, vote: RowVotes) -> dict[str, Any]:
        prediction, _ = vote.outputs.tolist()
        return {"headline": f"Predicted {number_text(prediction)}.", "prediction": prediction}
