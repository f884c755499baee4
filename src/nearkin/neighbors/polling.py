"""From queries to counted votes, for classifiers and regressors alike.

A *count* is a list of arrays, a line for each query, that add up over ballots: the votes for each
class in each output, or the weighted sums of targets. The first holds the weights themselves.
"""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from nearkin import voting
from nearkin.neighbors.finding import FindsNearest, FindsWithin
from nearkin.neighbors.fitting import Searching
from nearkin.neighbors.searches import BLOCK_NEIGHBOURS, within_by_blocks
from nearkin.parallel import block_slices
from nearkin.parameters import as_row_weights
from nearkin.voting import Floats, NeighborWeights

Count = list[Floats]
Fit = TypeVar("Fit", bound=Callable[..., Any])


def _hide_sample_weight(fit: Fit) -> Fit:
    """Report the signature as `fit(X, y, **fit_params)`. What `fit` accepts does not change.

    scikit-learn's bagging looks for `sample_weight` in the signature, and if it is there, passes a
    bootstrap sample as weights in place of repeated rows. The two differ here: a row that is drawn
    twice fills two of the k places, and a row of weight 2 fills one.
    """
    signature = inspect.signature(fit)
    shown = [each for name, each in signature.parameters.items() if name != "sample_weight"]
    rest = inspect.Parameter("fit_params", inspect.Parameter.VAR_KEYWORD)
    vars(fit)["__signature__"] = signature.replace(parameters=[*shown, rest])
    return fit


class Polling(Searching):
    """A predictor. One subclass says who votes, and another what is counted."""

    weights: voting.Weighting
    _known: tuple[Any, Count] | None = None  # queries whose votes cross-validation has counted
    # Metadata routing would otherwise learn of this parameter from the signature.
    __metadata_request__fit: ClassVar[dict[str, Any]] = {"sample_weight": None}

    @_hide_sample_weight
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store a copy of the rows and their targets.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
        y : array-like of shape (rows,) or (rows, outputs)
        sample_weight : array-like of shape (rows,), optional
            Multiplies each row's vote. A row of weight 0 is never a neighbour.
        """
        rows, targets = self._validated_pair(X, y)
        if hasattr(targets, "toarray"):
            raise TypeError("y is sparse. Make it dense, with y.toarray().")
        weights = self._learn(targets, as_row_weights(sample_weight, len(targets)))
        self._index(rows, None if weights is None or weights.all() else weights > 0)
        self._row_weights = weights
        return self

    def _poll(self, X: Any) -> Count:
        if self._known is not None and X is self._known[0]:
            return self._known[1]
        counts = [self._count(ballots) for ballots in self._ballots(self._queries(X))]
        if len(counts) == 1:
            return counts[0]
        return [np.concatenate(parts) for parts in zip(*counts, strict=True)]

    def _count(self, ballots: NeighborWeights) -> Count:
        return self._sums(ballots.scaled(self._row_weights))

    def _learn(self, targets: NDArray[Any], weights: Floats | None) -> Floats | None:
        """Store the targets, and return the weight of each row."""
        raise NotImplementedError

    def _sums(self, ballots: NeighborWeights) -> Count:
        raise NotImplementedError

    def _ballots(self, queries: Any) -> Iterator[NeighborWeights]:
        raise NotImplementedError


class PollsNearest(FindsNearest, Polling):
    def _ballots(self, queries: Any) -> Iterator[NeighborWeights]:
        k, blocks = self.n_neighbors, [queries]
        if queries is not None and k and queries.shape[0] * k > BLOCK_NEIGHBOURS:
            blocks = [
                queries[block] for block in block_slices(queries.shape[0], BLOCK_NEIGHBOURS // k)
            ]
        for block in blocks:
            distances, rows = self._nearest(block, k, spare=voting.is_kernel(self.weights))
            yield voting.weigh_nearest(distances, rows, k, self.weights)

    def _poll(self, X: Any) -> Count:
        count = super()._poll(X)
        if self.weights != "uniform":
            voting.check_all_voted(count[0])
        return count


class PollsWithin(FindsWithin, Polling):
    def _ballots(self, queries: Any) -> Iterator[NeighborWeights]:
        blocks = (
            [self.radius_neighbors(sort_results=True)]
            if queries is None
            else within_by_blocks(self._search, queries, self.radius, self._allowed)
        )
        for distances, rows in blocks:
            yield voting.weigh_neighbors(distances, rows, self.weights, self.radius)
