"""`Classifier`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nearkin.arrays import Array, Floats, Mask
from nearkin.scoring import Classifying
from nearkin.table.model.vote import RowVotes
from nearkin.table.predictor import Assessment, Predictor
from nearkin.table.state import PredictorState


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(Classifying, Predictor):
    """Predict a class from a raw table, by the weighted vote of its nearest stored rows.

    The distance is learned by Neighbourhood Components Analysis. The number of neighbours and
    their weights are then chosen on held-out rows.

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
    class_weight : dict or "balanced", optional
        Multiplies the weights of each class's rows. The probabilities are then those of the
        reweighted classes.
    n_jobs : int, optional
        Threads to use. The default is every core that the process is allowed.
    device : str, default "cpu"
        "cuda" searches on a GPU, with the same answers.

    Examples
    --------
    >>> import pandas as pd
    >>> import nearkin
    >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130], "lift": ["y"] * 3 + ["n"] * 3})
    >>> model = nearkin.Classifier().fit(homes, ["flat"] * 3 + ["house"] * 3)
    >>> model.predict(pd.DataFrame({"area": [115], "lift": ["n"]})).tolist()
    ['house']
    """

    class_weight: dict[Any, float] | str | None = None

    @property
    def classes_(self) -> Array:
        """The classes of the stored rows, sorted."""
        return self._fitted().classes

    def partial_fit(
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

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            The rows, as they are: with numbers, text, dates and missing values.
        y : array-like of shape (rows,)
            Each row's class or number. None may be missing.
        sample_weight : array-like of shape (rows,), optional
            Multiplies each row's vote, and its say in learning. Weight 0 removes the row.
        classes : array-like, optional
            Ignored, since new classes need no announcing. scikit-learn passes it.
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
        >>> model = nearkin.Classifier(3).fit(homes, ["flat"] * 3 + ["house"] * 3)
        >>> model.partial_fit(pd.DataFrame({"area": [400]}), ["manor"]).classes_.tolist()
        ['flat', 'house', 'manor']
        """
        return self._partial_fit(X, y, sample_weight, groups, time)

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            Rows with the training table's columns.

        Returns
        -------
        ndarray of shape (rows,)
            Of classes that are equally likely, the first in `classes_`.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> model = nearkin.Classifier(3).fit(homes, ["flat"] * 3 + ["house"] * 3)
        >>> model.predict(pd.DataFrame({"area": [55, 125]})).tolist()
        ['flat', 'house']
        """
        assessed = self._assess(X, warn=True)
        return assessed.state.classes[assessed.outputs.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            Rows with the training table's columns.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`. None is ever 0.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> model = nearkin.Classifier(3).fit(homes, ["flat"] * 3 + ["house"] * 3)
        >>> model.predict_proba(pd.DataFrame({"area": [55]})).round(1).tolist()
        [[1.0, 0.0]]
        """
        return self._assess(X, warn=True).outputs

    def predict_set(self, X: Any, coverage: float = 0.95) -> Mask:
        """Mark, for each row, classes that include the true one, by split conformal prediction.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            Rows with the training table's columns.
        coverage : float, default 0.95
            How often a set is to hold the true class. That holds for the rows of each class, a
            rare one included.

        Returns
        -------
        ndarray of bool, of shape (rows, classes)
            In the order of `classes_`. With too few rows to promise the coverage, all are marked.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> model = nearkin.Classifier(3).fit(homes, ["flat"] * 3 + ["house"] * 3)
        >>> model.predict_set(pd.DataFrame({"area": [55]}), coverage=0.5).tolist()
        [[True, False]]
        """
        assessed = self._assess(X, warn=True)
        return assessed.state.tuning.calibration.sets(assessed.outputs, coverage)

    def _report_columns(self, assessed: Assessment, coverage: float) -> dict[str, Array]:
        predictions = assessed.state.classes[assessed.outputs.argmax(axis=1)]
        return {"prediction": predictions, "confidence": assessed.outputs.max(axis=1)}

    def _explanation_fields(self, state: PredictorState, vote: RowVotes) -> dict[str, Any]:
        prediction = state.classes[vote.outputs.argmax()]
        return {
            "headline": f"Predicted {prediction}, with chance {vote.outputs.max():.1%}.",
            "prediction": prediction,
            "prior": np.full(len(state.classes), vote.prior / len(state.classes)),
        }
