"""Classification by the vote of the k nearest rows, or of all within a radius."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from nearkin import voting
from nearkin.neighbors.polling import Count, Polling, PollsNearest, PollsWithin
from nearkin.parameters import store_parameters, with_class_weights
from nearkin.scoring import Classifying
from nearkin.voting import Floats, NeighborWeights


class _Classifier(Classifying, Polling):
    class_weight: Any

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class with the most votes; of equals, the first in `classes_`.

        `X=None` predicts each training row from the others.
        """
        outputs = self._winners(self._poll(X))
        return self._in_kind(X, np.stack(outputs, axis=1) if self.outputs_2d_ else outputs[0])

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote; with several outputs, a list of such arrays."""
        outputs = [voting.shares(votes) for votes in self._poll(X)]
        return self._in_kind(X, outputs if self.outputs_2d_ else outputs[0])

    def _winners(self, count: Count) -> list[NDArray[Any]]:
        pairs = zip(self._classes, count, strict=True)
        return [classes[votes.argmax(axis=1)] for classes, votes in pairs]

    def _learn(self, targets: NDArray[Any], weights: Floats | None) -> Floats | None:
        self.outputs_2d_ = targets.ndim == 2 and targets.shape[1] > 1
        targets = targets if self.outputs_2d_ else column_or_1d(targets, warn=True)
        check_classification_targets(targets)
        outputs = [np.unique(y, return_inverse=True) for y in targets.reshape(len(targets), -1).T]
        self._classes, self._labels = map(list, zip(*outputs, strict=True))
        self.classes_ = self._classes if self.outputs_2d_ else self._classes[0]
        return with_class_weights(weights, self.class_weight, targets)

    def _sums(self, ballots: NeighborWeights) -> Count:
        pairs = zip(self._labels, self._classes, strict=True)
        return [voting.tally(ballots, labels, len(classes)) for labels, classes in pairs]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsClassifier(PollsNearest, _Classifier):
    """Predict the class that the k nearest training rows vote for.

    Parameters
    ----------
    n_neighbors : int, default 5
    weights : str or callable, default "uniform"
        "uniform"; "distance", for 1 / distance; "triangular", "epanechnikov" or "gaussian", which
        fade towards the first row that does not vote; or a function of the array of distances.
    class_weight : dict, list of dicts or "balanced", optional
        Multiplies the votes of each class. "balanced" gives every class the same total.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        As for `NearestNeighbors`.

    Attributes
    ----------
    classes_ : array, or a list of them for several outputs
    outputs_2d_ : bool

    Examples
    --------
    >>> KNeighborsClassifier(3).fit([[0], [1], [2], [9]], [7, 7, 8, 8]).predict([[1.5]])
    array([7])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: voting.Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        class_weight: Any = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())


class RadiusNeighborsClassifier(PollsWithin, _Classifier):
    """Predict the class that the training rows within a radius vote for.

    Parameters
    ----------
    radius : float, default 1.0
        Also the bandwidth of kernel weights.
    outlier_label : a label, one for each output, or "most_frequent", optional
        What to predict for a row with no neighbour. By default that is an error.
    weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, class_weight, device
        As for `KNeighborsClassifier`.
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: voting.Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        class_weight: Any = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())

    def _learn(self, targets: NDArray[Any], weights: Floats | None) -> Floats | None:
        row_weights = super()._learn(targets, weights)
        self.outlier_label_ = (
            None if self.outlier_label is None else self._outlier_labels(row_weights)
        )
        return row_weights

    def _outlier_labels(self, weights: Floats | None) -> list[Any]:
        given, outputs = self.outlier_label, len(self._classes)
        if isinstance(given, str) and given == "most_frequent":
            return [
                classes[np.bincount(labels, weights).argmax()]
                for classes, labels in zip(self._classes, self._labels, strict=True)
            ]
        labels = [given] * outputs if np.isscalar(given) else list(given)
        if len(labels) != outputs:
            raise ValueError(f"outlier_label has {len(labels)} labels, for {outputs} outputs.")
        for classes, label in zip(self._classes, labels, strict=True):
            if not np.isscalar(label) or np.append(classes, label).dtype.kind != classes.dtype.kind:
                raise TypeError(f"outlier_label {label!r} is not one label like {classes}.")
        return labels

    def _poll(self, X: Any) -> Count:
        count = super()._poll(X)
        lonely = np.flatnonzero(~count[0].any(axis=1))
        if len(lonely) == 0:
            return count
        if self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for test samples {lonely}. Use a larger radius, or give "
                "them a class with outlier_label."
            )
        for votes, classes, label in zip(count, self._classes, self.outlier_label_, strict=True):
            votes[lonely] = classes == label
            if label not in classes:
                warnings.warn(
                    f"Outlier label {label} is not in training classes, so outliers get a "
                    "probability of 0 for every class.",
                    stacklevel=3,
                )
        return count

    def _winners(self, count: Count) -> list[NDArray[Any]]:
        winners = super()._winners(count)
        for output, label in enumerate(self.outlier_label_ or ()):
            winners[output] = np.where(count[output].any(axis=1), winners[output], label)
        return winners
