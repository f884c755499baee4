"""What `Classifier` and `Regressor` share: from a raw table to weighted neighbours."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from nearkin.arrays import Array, Floats, Mask
from nearkin.files.text import printable
from nearkin.parameters import COUNT, FLAG, NONE, RULES, one_of
from nearkin.search import Neighbors
from nearkin.table.base import TableModel
from nearkin.table.columns.encoder import METRICS
from nearkin.table.columns.kinds import Column, UsedColumn
from nearkin.table.frames import as_frame, listed
from nearkin.table.inspection.audit import USUAL_K
from nearkin.table.inspection.explanation import Explanation
from nearkin.table.inspection.novelty import UnfamiliarWarning
from nearkin.table.learning.folds import LearningOptions, make_learning_set
from nearkin.table.learning.plan import TrainingBudget, learn
from nearkin.table.model import grouping
from nearkin.table.model.rows import Rows
from nearkin.table.model.updates import TableUpdate
from nearkin.table.model.vote import RowVotes, votes_by_row
from nearkin.table.state import PredictorState
from nearkin.voting import Weighting

_NOTABLE = 0.1  # of the rows asked about; fewer unfamiliar ones are normal, and earn no warning


class Assessment(NamedTuple):
    """What one search tells a predictor about some rows."""

    state: PredictorState
    frame: pd.DataFrame
    values: Floats
    outputs: Floats  # as in `VoteResult`
    nearest: Floats

    def unfamiliar(self) -> Mask:
        return self.state.novelty.flags(self.frame, self.values, self.nearest)

    def reason(self, row: int) -> str:
        return self.state.novelty.reason(self.frame, self.values, row, self.nearest[row])


@dataclass(eq=False, repr=False)
class Predictor(TableModel[PredictorState]):
    """The base of `Classifier` and `Regressor`, which document its parameters."""

    n_neighbors: int | str = "auto"
    _: KW_ONLY
    weights: Weighting = "auto"
    metric: str = "auto"
    learn: bool = True

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None
    ) -> Self:
        """Store the rows, and learn the distance and the vote from them.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            The rows, as they are: with numbers, text, dates and missing values.
        y : array-like of shape (rows,)
            Each row's class or number. None may be missing.
        sample_weight : array-like of shape (rows,), optional
            Multiplies each row's vote, and its say in learning. Weight 0 removes the row.
        groups : column name, or array-like of shape (rows,), optional
            Pass it when several rows come from one customer or patient. Rows of a group are held
            out together, so that the model is tuned for people it has not seen. The column is no
            feature. Copies of a row, and a repeating column such as `customer_id`, are held out
            together without it.
        time : column name, or array-like of shape (rows,), optional
            Dates or numbers. Pass it when new rows will be later than the stored ones. The model
            is then tuned and calibrated by predicting later rows from earlier ones.

        Returns
        -------
        self
            The model.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> homes["street"] = ["Elm", "Oak", "Ash", "Elm", "Oak", "Ash"]
        >>> model = nearkin.Regressor().fit(homes, homes.area * 2, groups="street")
        >>> model.columns_.kind.to_dict()
        {'area': 'number', 'street': 'groups'}
        """
        self._check_parameters(
            n_neighbors=COUNT | one_of("auto") | NONE,
            metric=one_of("auto", *METRICS),
            weights=one_of("auto") | RULES["weights"],
            learn=FLAG,
        )
        rows = self._labelled(Rows.of(X), y, sample_weight)
        rows = grouping.with_groups_and_times(rows, groups, time)
        kept = rows.weights_under(self.class_weight) > 0
        if kept.sum() < 2:
            raise ValueError("Fitting needs at least 2 rows, but there is only 1 sample.")
        if self.n_neighbors not in (None, "auto") and self.n_neighbors > kept.sum():
            raise ValueError(f"n_neighbors={self.n_neighbors}, but there are {kept.sum()} rows.")
        rows = rows if kept.all() else rows.take(kept)
        self.state_ = self._learn(rows)
        return self

    def report(self, X: Any, coverage: float = 0.9) -> Any:
        """Return a frame of each row's prediction, its confidence, and whether it is unfamiliar.

        This takes one search, where separate methods take one each.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            Rows with the training table's columns.
        coverage : float, default 0.9
            How often a regressor's interval is to hold the true value.

        Returns
        -------
        frame
            In the library of `X`: `prediction`; a class's probability as `confidence`, or a
            number's interval as `low` and `high`; and `unfamiliar`.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> model = nearkin.Classifier(3).fit(homes, ["flat"] * 3 + ["house"] * 3)
        >>> list(model.report(homes))
        ['prediction', 'confidence', 'unfamiliar']
        """
        assessed = self._assess(X)
        columns = self._report_columns(assessed, coverage) | {"unfamiliar": assessed.unfamiliar()}
        _, origin = as_frame(X)
        return origin.result(pd.DataFrame(columns, assessed.frame.index))

    def explain(self, X: Any) -> list[Explanation]:
        """Return, for each row, the neighbours whose weights and targets give its prediction.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            Rows with the training table's columns.

        Returns
        -------
        list of Explanation
            Print one for a summary. Its `neighbors`, `rows` and `contributions` have the details.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> model = nearkin.Regressor(2, weights="uniform").fit(homes, homes.area * 2)
        >>> (why,) = model.explain(pd.DataFrame({"area": [112]}))
        >>> why.prediction, why.neighbors.target.tolist(), why.neighbors.weight.tolist()
        (230.0, [220.0, 240.0], [0.5, 0.5])
        """
        state = self._fitted()
        frame, values = self._read(X, state.table)
        explanations = []
        for row, vote in enumerate(votes_by_row(state.vote, values)):
            votes = {"weight": vote.weights, "target": state.table.rows.targets[vote.rows]}
            if vote.adjusted_targets is not None:
                votes["adjusted_target"] = vote.adjusted_targets
            reason = state.novelty.reason(frame, values, row, vote.distances[0])
            details = self._explanation_fields(state, vote) | {"votes": votes, "unfamiliar": reason}
            found = Neighbors(vote.distances, vote.rows)
            explanations.append(state.explanation(frame, values, row, found, **details))
        return explanations

    def audit(self, X: Any = None, y: Any = None, k: int = USUAL_K) -> Any:
        """Judge each stored row by the others, to find wrong targets.

        A row's copies and the rest of its group have no say about it.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array, optional
            Test rows for the Shapley values. By default, the stored rows take turns.
        y : array-like of shape (rows,), optional
            The targets of `X`.
        k : int, default 10
            How many rows vote, for the Shapley values.

        Returns
        -------
        frame
            The most suspect row first: `row`, `target`, the neighbours' `prediction`, `suspicion`,
            `contradicted`, `conflicting_duplicate` and `shapley`. The last is the row's exact
            share of the score of a plain `k`-neighbour vote.

        Examples
        --------
        >>> import nearkin
        >>> areas = [[50], [55], [60], [65], [70], [110], [115], [120], [125]]
        >>> kinds = ["flat", "flat", "house", "flat", "flat"] + ["house"] * 4
        >>> report = nearkin.Classifier(3, weights="uniform").fit(areas, kinds).audit()
        >>> report.row[report.contradicted].tolist()
        [2]
        """
        COUNT.check("k", k, "audit")
        state = self._fitted()
        test = None
        if X is not None:
            frame, values = self._read(X, state.table)
            test = values, state.table.rows.coded(self._labelled(Rows.of(frame), y).targets)
        return state.table.rows.origin.result(state.audit(k, test).reset_index(drop=True))

    def is_unfamiliar(self, X: Any) -> Mask:
        """Tell whether each row is far from, or outside, what was stored.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            Rows with the training table's columns.

        Returns
        -------
        ndarray of bool, of shape (rows,)
            True where the prediction may be poor for that reason.
        """
        return self._assess(X).unfamiliar()

    def why_unfamiliar(self, X: Any) -> list[str]:
        """Say why each row is unlike those stored.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            Rows with the training table's columns.

        Returns
        -------
        list of str
            The reason for each row that is unfamiliar, and "" for the rest.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> model = nearkin.Classifier(3).fit(homes, ["flat"] * 3 + ["house"] * 3)
        >>> model.why_unfamiliar(pd.DataFrame({"area": [65, 900]}))
        ['', 'area 900 is above the stored 50 to 130']
        """
        assessed = self._assess(X)
        flags = assessed.unfamiliar()
        return [assessed.reason(row) if flag else "" for row, flag in enumerate(flags)]

    @property
    def k_(self) -> int:
        """How many rows vote."""
        return self._fitted().tuning.rule.k

    @property
    def metric_(self) -> str:
        """The metric between the points that rows become."""
        return self._fitted().training_set.encoder.metric

    @property
    def learned_(self) -> bool:
        """Whether the distance was learned, or is the plain scaled one."""
        return self._fitted().training_set.encoder.learned

    @property
    def sweep_(self) -> pd.Series:
        """The held-out loss for each k: log loss, or root mean squared error."""
        tuning = self._fitted().tuning
        return pd.Series(tuning.losses, pd.Index(tuning.ks, name="k"), name="loss", copy=True)

    @property
    def feature_importances_(self) -> Floats:
        """How much predictions change when each column is shuffled, as shares that sum to 1.

        They are in the table's order, and are measured when first asked for.
        """
        state = self._fitted()
        used = [isinstance(column, UsedColumn) for column in state.table.columns]
        importances = np.zeros(len(used))
        importances[used] = state.importances()
        return importances

    def _labelled(self, rows: Rows, y: Any, sample_weight: Any = None) -> Rows:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        rows = rows.labelled(y, classifying=is_classifier(self), sample_weight=sample_weight)
        named = set(self.class_weight) if isinstance(self.class_weight, dict) else set()
        if named and named.isdisjoint(rows.classes()) and not self.__sklearn_is_fitted__():
            raise ValueError(f"class_weight names {listed(list(named))}, which are not in y.")
        return rows

    def _stored_and_added(self, stored: Rows, added: Rows, *labels: Any) -> tuple[Rows, Rows]:
        y, sample_weight, groups, time = labels
        added = self._labelled(added, y, sample_weight)
        stored, added = grouping.continue_groups_and_times(stored, added, groups, time)
        return stored, added.take(added.weights_under(self.class_weight) > 0)

    def _learn(self, rows: Rows, earlier: Sequence[Column] = ()) -> PredictorState:
        table, groups = grouping.grouped_table(rows, self.columns, earlier)
        weights = rows.weights_under(self.class_weight)
        times = grouping.read_times(rows.times, rows.frame.index)
        targets = rows.coded_targets()
        data = make_learning_set(table.used, table.values, targets, weights, groups.numbers, times)
        options = self.n_neighbors, self.weights, self.metric, self.learn, self.n_jobs
        encoder, tuning = learn(data, LearningOptions(*options), TrainingBudget())
        del data  # a copy of the table, which need not be held while the index is built
        return PredictorState(table, encoder, tuning, weights, self._hardware())

    def _updated(self, update: TableUpdate) -> PredictorState:
        rows = update.after.rows
        grouping.read_times(rows.times, rows.frame.index)  # refuse now what relearning would
        tuning = self.state_.tuning
        if rows.classifying:
            calibration = tuning.calibration.renumbered(rows.coded(self.state_.classes))
            tuning = tuning._replace(calibration=calibration)
        encoder = update.applied_to(self.state_.training_set.encoder)
        weights = rows.weights_under(self.class_weight)
        return PredictorState(update.after, encoder, tuning, weights, self._hardware())

    def _assess(self, X: Any, *, warn: bool = False) -> Assessment:
        state = self._fitted()
        frame, values = self._read(X, state.table)
        assessed = Assessment(state, frame, values, *state.vote(values))
        if warn and (flags := assessed.unfamiliar()).sum() > _NOTABLE * len(flags):
            first = int(flags.argmax())
            message = (
                f"{flags.sum():,} of {len(flags):,} rows are unlike the stored ones, so their "
                f"predictions may be poor. In row {listed(frame.index[[first]])}, "
                f"{assessed.reason(first)}. See why_unfamiliar."
            )
            warnings.warn(printable(message), UnfamiliarWarning, stacklevel=3)
        return assessed

    def _report_columns(self, assessed: Assessment, coverage: float) -> dict[str, Array]:
        """Return the columns of a report that depend on the task."""
        raise NotImplementedError

    def _explanation_fields(self, state: PredictorState, vote: RowVotes) -> dict[str, Any]:
        """Return the fields of an explanation that depend on the task."""
        raise NotImplementedError
