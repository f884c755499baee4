"""`Classifier`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from nearkin import voting
from nearkin.arrays import Array, Floats, Mask
from nearkin.parameters import as_row_weights, store_parameters, with_class_weights
from nearkin.scoring import Classifying
from nearkin.table.frames import listed
from nearkin.table.inspection.voters import Retraced
from nearkin.table.model.rows import Rows
from nearkin.table.predictor import Predictor
from nearkin.table.state import Assessment, State


class Classifier(Classifying, Predictor):
    """Predict a class from a raw table, by the weighted vote of its nearest stored rows.

    Parameters
    ----------
    n_neighbors : int or "auto", default "auto"
    weights : str or callable, default "auto"
        "auto" fades votes with distance, at a learned rate. The rest are as for
        `KNeighborsClassifier`.
    metric : {"auto", "euclidean", "manhattan", "cosine"}, default "auto"
    learn : bool, default True
        False gives the textbook distance: z-scores and one-hot categories.
    columns : dict, optional
        Overrules what is done with a column: "number", "category", "date", "latitude" with
        "longitude", "groups", "ignored", or a list of its levels in order.
    class_weight : dict or "balanced", optional
    n_jobs : int, optional
        Threads to use. The default is every core that the process is allowed.
    device : str, default "cpu"
        "cuda" searches on a GPU, with the same answers.

    Attributes
    ----------
    classes_, columns_, feature_importances_, k_, learned_, metric_, sweep_
    """

    class_weight: Any

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        weights: voting.Weighting = "auto",
        metric: str = "auto",
        learn: bool = True,
        columns: Mapping[Any, Any] | None = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())

    @property
    def classes_(self) -> Array:
        return self._fitted().classes

    def partial_fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        classes: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
    ) -> Self:
        """Store more rows, and learn again if they call for it. If not yet fitted, fit.

        The parameters are those of `fit`. New classes need no announcing, so `classes` has no
        effect.
        """
        return super().partial_fit(X, y, sample_weight, groups, time)

    def predict(self, X: Any) -> Array:
        """Return the likeliest class; of equals, the first in `classes_`."""
        assessed = self._assess(X, warn=True)
        return assessed.state.classes[assessed.outputs.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability, in the order of `classes_`. None is ever 0."""
        return self._assess(X, warn=True).outputs

    def predict_set(self, X: Any, coverage: float = 0.95) -> Mask:
        """Mark, for each row, classes that include the true one with probability `coverage`.

        That holds for the rows of each class, a rare one included.
        """
        assessed = self._assess(X, warn=True)
        return assessed.state.tuned.calibration.sets(assessed.outputs, coverage)

    def _checked(self, targets: Any, labels: pd.Index) -> Any:
        if (
            targets.dtype.kind in "fc"
            and (odd := ~np.isfinite(targets) | (targets != targets.round())).any()
        ):
            raise ValueError(
                f"Unknown label type: the target is continuous, such as {listed(targets[odd], 1)}. "
                "Use Regressor, or turn the labels into text."
            )
        if targets.dtype.kind == "O" and pd.api.types.infer_dtype(targets).startswith("mixed"):
            raise ValueError(
                "Unknown label type: the target mixes kinds, such as text and numbers."
            )
        named = set(self.class_weight) if isinstance(self.class_weight, dict) else set()
        if named and named.isdisjoint(pd.unique(targets)) and not self.__sklearn_is_fitted__():
            raise ValueError(f"class_weight names {listed(list(named))}, which are not in y.")
        return targets

    def _classes(self, targets: Any) -> Any:
        return np.sort(pd.unique(targets))

    def _sample_weights(self, rows: Rows) -> Floats:
        weights: Any
        if isinstance(self.class_weight, dict):
            factors = pd.Series(rows.targets).map(self.class_weight).astype(float).fillna(1)
            weights = as_row_weights(rows.weights * factors.to_numpy(), len(factors))
        else:
            weights = with_class_weights(rows.weights, self.class_weight, rows.targets)
        return weights

    def _confidence(self, assessed: Assessment, coverage: float) -> dict[str, Any]:
        probabilities = assessed.outputs
        return {
            "prediction": assessed.state.classes[probabilities.argmax(axis=1)],
            "confidence": probabilities.max(axis=1),
        }

    def _verdict(self, state: State, vote: Retraced) -> dict[str, Any]:
        prediction, count = state.classes[vote.outputs.argmax()], len(state.classes)
        return {
            "_headline": f"Predicted {prediction}, with chance {vote.outputs.max():.1%}.",
            "prediction": prediction,
            "prior": np.full(count, vote.prior / count),
        }
