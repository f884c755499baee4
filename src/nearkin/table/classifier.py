"""`Classifier`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nearkin import voting
from nearkin.parameters import as_row_weights, store_parameters, with_class_weights
from nearkin.scoring import Classifying
from nearkin.table.frames import listed
from nearkin.table.memory import Memory, Rows, Voters
from nearkin.table.predictor import Predictor
from nearkin.table.states import Assessment, State
from nearkin.voting import Floats, Longs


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
        Overrules what is done with a column: "number", "category", "date", "ignored", or a list
        of its levels in order.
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
    def classes_(self) -> NDArray[Any]:
        return self._fitted().settings.classes

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Store more rows, keeping the learned distance and vote. If not yet fitted, fit.

        New classes need no announcing, so `classes` has no effect.
        """
        return super().partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the likeliest class; of equals, the first in `classes_`."""
        assessed = self._assess(X, warn=True)
        return assessed.state.settings.classes[assessed.results.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's chance, in the order of `classes_`. None is ever 0."""
        return self._assess(X, warn=True).results

    def predict_set(self, X: Any, coverage: float = 0.95) -> NDArray[np.bool_]:
        """Mark, for each row, classes that include the true one with chance `coverage`."""
        assessed = self._assess(X, warn=True)
        chances, threshold = assessed.results, self._threshold(assessed.state, coverage)
        return (1 - chances <= threshold + 1e-6) | (chances == chances.max(axis=1, keepdims=True))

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

    def _masses(self, rows: Rows) -> Floats:
        weights: Any
        if isinstance(self.class_weight, dict):
            factors = pd.Series(rows.targets).map(self.class_weight).astype(float).fillna(1)
            weights = as_row_weights(rows.weights * factors.to_numpy(), len(factors))
        else:
            weights = with_class_weights(rows.weights, self.class_weight, rows.targets)
        return weights

    def _by_entry(self, memory: Memory, labels: Longs, masses: Floats) -> Longs:
        return labels[memory.firsts]

    def _results(
        self, state: State, voters: Voters, weights: Floats, guide: Floats, own: Longs | None = None
    ) -> Floats:
        classes = len(state.settings.classes)
        rows_voting = state.memory.counts[voters.entries]
        prior = state.settings.tuned.rule.prior_share((weights**2 / rows_voting).sum(axis=1))
        votes = voting.tally(voting.as_ballots(voters.entries, weights), state.targets, classes)
        # Rounded, so that classes which tie but for the order of a sum do tie.
        return votes.round(14) * (1 - prior[:, None]) + prior[:, None] / classes

    def _sureness(self, assessed: Assessment, coverage: float) -> dict[str, Any]:
        chances, classes = assessed.results, assessed.state.settings.classes
        return {"prediction": classes[chances.argmax(axis=1)], "confidence": chances.max(axis=1)}

    def _judge(self, state: State, results: Floats, targets: Any) -> dict[str, Any]:
        support = results[np.arange(len(targets)), targets]
        return {
            "prediction": state.settings.classes[results.argmax(axis=1)],
            "suspicion": 1 - support,
            "contradicted": support < results.max(axis=1),
        }

    def _account(
        self, state: State, result: Floats, votes: dict[str, Any], entries: Longs, guide: float
    ) -> dict[str, Any]:
        classes, rule = state.settings.classes, state.settings.tuned.rule
        distinct, places = np.unique(entries, return_inverse=True)
        by_entry = np.bincount(places, votes["weight"])
        prior = rule.prior_share((by_entry**2 / state.memory.counts[distinct]).sum())
        prediction = classes[result.argmax()]
        return {
            "_votes": votes | {"weight": votes["weight"] * (1 - prior)},
            "_headline": f"Predicted {prediction}, with chance {result.max():.1%}.",
            "prediction": prediction,
            "prior": np.full(len(classes), prior / len(classes)),
        }
