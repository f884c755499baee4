"""What `Classifier` and `Regressor` share: from a raw table to weighted neighbours."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from nearkin.arrays import Floats, on_host
from nearkin.files.text import printable
from nearkin.parameters import COUNT, FLAG, NONE, RULES, as_row_weights, one_of
from nearkin.table.base import TableModel
from nearkin.table.columns.encoder import METRICS, Encoder
from nearkin.table.columns.kinds import Column, UsedColumn
from nearkin.table.columns.selection import choose_columns
from nearkin.table.frames import as_frame, listed
from nearkin.table.inspection.audit import USUAL_K, audit_report
from nearkin.table.inspection.explanation import Explanation
from nearkin.table.inspection.importances import column_importances
from nearkin.table.inspection.novelty import Novelty, UnfamiliarWarning
from nearkin.table.inspection.voters import Retraced, retrace
from nearkin.table.learning.learning_set import make_training
from nearkin.table.learning.plan import Budget, Choices, learn
from nearkin.table.learning.tuning import Tuned
from nearkin.table.model import grouping
from nearkin.table.model.encoder_updates import Update
from nearkin.table.model.rows import Rows, StoredTable
from nearkin.table.model.vote import make_vote
from nearkin.table.state import Assessment, State

_NOTABLE = 0.1  # the share of unfamiliar rows that earns a warning


class Predictor(TableModel[State]):
    n_neighbors: Any
    weights: Any
    metric: str
    learn: bool

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None
    ) -> Self:
        """Store the rows, and learn the distance and the vote from them.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
        y : array-like of shape (rows,)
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
        """
        self._state = self._learn(self._given_rows(X, y, sample_weight, groups, time))
        return self

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None
    ) -> Self:
        """Store more rows, and learn again if they call for it. If not yet fitted, fit.

        The parameters are those of `fit`. A column that `fit` was given as `groups` or `time`
        need not be named again.
        """
        with self._updating():
            if not self.__sklearn_is_fitted__():
                return self.fit(X, y, sample_weight, groups, time)
            before, more = self._state.table, self._labelled(self._more_rows(X), y, sample_weight)
            rows, more = grouping.continued(before.rows, more, groups, time)
            more = more.take(self._sample_weights(more) > 0)
            newly_given = (
                rows.groups is not before.rows.groups or rows.times is not before.rows.times
            )
            return self._add(before._replace(rows=rows), more, relearn=newly_given)

    def report(self, X: Any, coverage: float = 0.9) -> Any:
        """Return a frame of each row's `prediction`, how sure it is, and `unfamiliar`.

        A class comes with its probability, `confidence`, and a number with its interval at
        `coverage`, `low` and `high`. This takes one search, where separate methods take one each.
        """
        assessed = self._assess(X)
        columns = self._confidence(assessed, coverage) | {"unfamiliar": assessed.unfamiliar()}
        return as_frame(X)[1].result(pd.DataFrame(columns, assessed.frame.index))

    def explain(self, X: Any) -> list[Explanation]:
        """Return, for each row, the neighbours whose weights and targets give its prediction."""
        state = self._fitted()
        frame, values = self._read(X, state.table)
        explanations = []
        for row, vote in enumerate(retrace(state.vote, values)):
            query = frame.iloc[row : row + 1].copy()
            votes = {"weight": vote.weights, "target": state.table.rows.targets[vote.positions]}
            if vote.adjusted_targets is not None:
                votes["adjusted_target"] = vote.adjusted_targets
            explanations.append(
                Explanation(
                    state.table,
                    state.training_set.encoder,
                    query,
                    values[row],
                    vote.positions,
                    vote.distances,
                    votes,
                    unfamiliar=state.novelty.reason(query, values[row], vote.distances[0]),
                    **self._verdict(state, vote),
                )
            )
        return explanations

    def audit(self, X: Any = None, y: Any = None, k: int = USUAL_K) -> Any:
        """Judge each stored row by the others. Returns a frame, the most suspect row first.

        A row's copies and the rest of its group have no say about it. The columns are `row`,
        `target`, the neighbours' `prediction`, `suspicion`, `contradicted`,
        `conflicting_duplicate` and `shapley`. The last is the row's exact share of a plain
        `k`-neighbour vote's score on `X` and `y`, or by default on the stored rows in turn.
        """
        COUNT.check("k", k, "audit")
        state, test = self._fitted(), None
        if X is not None:
            frame, values = self._read(X, state.table)
            truth = self._labelled(self._first_rows(frame), y, None).targets
            test = values, _numbered(state.classes, truth)
        report = audit_report(state, k, test)
        return state.table.rows.origin.result(report.reset_index(drop=True))

    def is_unfamiliar(self, X: Any) -> Any:
        """Return whether each row is far from, or outside, what was stored."""
        return self._assess(X).unfamiliar()

    def why_unfamiliar(self, X: Any) -> list[str]:
        """Return the reason for each row that is unfamiliar, and "" for the rest."""
        assessed = self._assess(X)
        return [
            assessed.reason(row) if odd else "" for row, odd in enumerate(assessed.unfamiliar())
        ]

    @property
    def k_(self) -> int:
        """How many rows vote."""
        return self._fitted().tuned.rule.k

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
        tuned = self._fitted().tuned
        return pd.Series(tuned.losses, pd.Index(tuned.ks, name="k"), name="loss", copy=True)

    @property
    def feature_importances_(self) -> Floats:
        """How much predictions change when each column is shuffled, as shares that sum to 1.

        They are in the table's order, and are measured when first asked for.
        """
        state = self._fitted()
        if "importances" not in state.measured:
            state.measured["importances"] = column_importances(state.table, state.vote)
        used = [isinstance(column, UsedColumn) for column in state.table.columns]
        importances = np.zeros(len(used))
        importances[used] = state.measured["importances"]
        return importances

    def _given_rows(self, X: Any, y: Any, sample_weight: Any, groups: Any, time: Any) -> Rows:
        self._check_parameters(
            n_neighbors=COUNT | one_of("auto") | NONE,
            metric=one_of("auto", *METRICS),
            weights=one_of("auto") | RULES["weights"],
            learn=FLAG,
        )
        rows = self._labelled(self._first_rows(X), y, sample_weight)
        rows = rows._replace(
            groups=grouping.by_row(groups, rows.frame, "groups"),
            times=grouping.by_row(time, rows.frame, "time"),
        )
        kept = self._sample_weights(rows) > 0
        if kept.sum() < 2:
            raise ValueError("Fitting needs at least 2 rows, but there is only 1 sample.")
        if self.n_neighbors not in (None, "auto") and self.n_neighbors > kept.sum():
            raise ValueError(f"n_neighbors={self.n_neighbors}, but there are {kept.sum()} rows.")
        return rows if kept.all() else rows.take(kept)

    def _labelled(self, rows: Rows, y: Any, sample_weight: Any) -> Rows:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        # As objects first, or NumPy would spell a missing label "nan", and drop a mask.
        given = np.array(y, object) if isinstance(y, list | tuple) else np.asarray(on_host(y))
        targets = pd.Series(column_or_1d(given, warn=True)).infer_objects().to_numpy(copy=True)
        if len(targets) != len(rows.frame):
            raise ValueError(f"The table has {len(rows.frame):,} rows, but y has {len(targets):,}.")
        if (missing := pd.isna(targets) | np.ravel(np.ma.getmask(y))).any():
            raise ValueError(
                f"The target is missing (NaN) in rows {listed(rows.frame.index[missing])}. Drop "
                "those rows, or fill it in."
            )
        weights = as_row_weights(sample_weight, len(targets))
        targets = self._checked(targets, rows.frame.index)
        return rows._replace(targets=targets, weights=rows.weights if weights is None else weights)

    def _grouped_table(
        self, rows: Rows, earlier: Sequence[Column] = ()
    ) -> tuple[StoredTable, grouping.Grouping]:
        """Decide what each column is, and which rows are held out together."""
        asked, targets = dict(self.columns or {}), self._targets(rows)
        if rows.groups is not None and rows.groups.name is not None:
            asked.setdefault(rows.groups.name, "groups")
        plain = rows.origin.library == "array"
        columns, values = choose_columns(rows.frame, asked, targets, plain=plain, earlier=earlier)
        grouped = grouping.group_rows(StoredTable(rows, columns, values), targets)
        columns = grouping.without_unused_groups(columns, grouped.columns)
        return StoredTable(rows, columns, values), grouped

    def _learn(self, rows: Rows, earlier: Sequence[Column] = ()) -> State:
        table, grouped = self._grouped_table(rows, earlier)
        training = make_training(
            table.used,
            table.values,
            self._targets(rows),
            self._sample_weights(rows),
            grouped.numbers,
            grouping.read_times(rows.times, rows.frame.index),
        )
        choices = Choices(self.n_neighbors, self.weights, self.metric, self.learn, self.n_jobs)
        encoder, tuned = learn(training, choices, Budget())
        del training
        return self._built(table, encoder, tuned)

    def _updated(self, update: Update) -> State:
        state, rows = self._state, update.after.rows
        grouping.read_times(rows.times, rows.frame.index)  # refuse now what relearning would
        tuned = state.tuned
        if state.classes is not None:
            numbers = _numbered(self._classes(rows.targets), state.classes)
            tuned = tuned._replace(calibration=tuned.calibration.renumbered(numbers))
        return self._built(update.after, update.applied_to(state.training_set.encoder), tuned)

    def _built(self, table: StoredTable, encoder: Encoder, tuned: Tuned) -> State:
        """Index the rows, under a distance and a vote that were learned."""
        rows = table.rows
        targets, weights = self._targets(rows), self._sample_weights(rows)
        vote = make_vote(
            table.values, encoder, tuned.rule, targets, weights, self.n_jobs, self.device
        )
        novelty = Novelty.of(table, vote.training_set)
        return State(table, vote, tuned, novelty, self._classes(rows.targets), {})

    def _assess(self, X: Any, *, warn: bool = False) -> Assessment:
        state = self._fitted()
        frame, values = self._read(X, state.table)
        assessed = Assessment(state, frame, values, *state.vote.outputs(values))
        if warn and (odd := assessed.unfamiliar()).sum() > _NOTABLE * len(odd):
            first = int(odd.argmax())
            warnings.warn(
                printable(
                    f"{odd.sum():,} of {len(odd):,} rows are unlike the stored ones, so their "
                    f"predictions may be poor. In row {listed(frame.index[[first]])}, "
                    f"{assessed.reason(first)}. See why_unfamiliar."
                ),
                UnfamiliarWarning,
                stacklevel=3,
            )
        return assessed

    def _targets(self, rows: Rows) -> Any:
        return _numbered(self._classes(rows.targets), rows.targets)

    def _sample_weights(self, rows: Rows) -> Floats:
        return rows.weights

    def _classes(self, targets: Any) -> Any:
        """Return the classes in order, or None for regression."""
        return None

    def _checked(self, targets: Any, labels: pd.Index) -> Any:
        raise NotImplementedError

    def _confidence(self, assessed: Assessment, coverage: float) -> dict[str, Any]:
        """Return the columns of a report that depend on the task."""
        raise NotImplementedError

    def _verdict(self, state: State, vote: Retraced) -> dict[str, Any]:
        """Return the fields of an explanation that depend on the task."""
        raise NotImplementedError


def _numbered(classes: Any, targets: Any) -> Any:
    """Return each target's position among the classes, or -1. Amounts stay as they are."""
    return targets if classes is None else pd.Index(classes).get_indexer(targets).astype(np.int64)
