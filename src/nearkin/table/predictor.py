"""What `Classifier` and `Regressor` share: from a raw table to weighted neighbours."""

import math
import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from nearkin.files.text import printable
from nearkin.neighbors.groups import number_groups
from nearkin.parameters import COUNT, FLAG, NONE, RULES, as_row_weights, number, one_of
from nearkin.search.tensors import on_host
from nearkin.table.accounts import explanations_of
from nearkin.table.audit import USUAL_K, audit_report
from nearkin.table.columns import Column
from nearkin.table.explanations import Explanation
from nearkin.table.familiarity import Familiarity, UnfamiliarWarning
from nearkin.table.frames import as_frame, listed
from nearkin.table.learning.importances import column_importances
from nearkin.table.learning.members import Effort
from nearkin.table.learning.plan import in_content_order, learn
from nearkin.table.memory import Memory, Rows, Voters, in_use
from nearkin.table.model import TableModel
from nearkin.table.space import METRICS, Space
from nearkin.table.states import Assessment, Settings, State, ballots, class_numbers, empty_results
from nearkin.voting import Floats, Longs

_NOTABLE = 0.1  # the share of unfamiliar rows that earns a warning


class Predictor(TableModel):
    n_neighbors: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Store the rows, and learn the distance and the vote from them.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
        y : array-like of shape (rows,)
        sample_weight : array-like of shape (rows,), optional
            Multiplies each row's vote, and its say in learning. Weight 0 removes the row.
        groups : array-like of shape (rows,), optional
            Rows of one group, such as one patient's, do not vouch for each other in learning.
        """
        self._check_parameters(
            n_neighbors=COUNT | one_of("auto") | NONE,
            metric=one_of("auto", *METRICS),
            weights=one_of("auto") | RULES["weights"],
            learn=FLAG,
        )
        given = self._labelled(self._first_rows(X), y, sample_weight)
        kept = self._masses(given) > 0
        rows = given if kept.all() else given.take(kept)
        if len(rows.frame) < 2:
            raise ValueError("Fitting needs at least 2 rows, but there is only 1 sample.")
        if self.n_neighbors not in (None, "auto") and self.n_neighbors > len(rows.frame):
            raise ValueError(
                f"n_neighbors={self.n_neighbors}, but there are {len(rows.frame)} rows."
            )
        if groups is not None:
            groups = number_groups(number_groups(groups, len(kept))[kept], len(rows.frame))
        columns, values = self._profile(rows)
        classes = self._classes(rows.targets)
        targets = rows.targets if classes is None else class_numbers(classes, rows.targets)
        training = in_content_order(in_use(columns), values, targets, self._masses(rows), groups)
        space, tuned = learn(training, self, Effort())
        importances = column_importances(training, space, tuned.rule)
        del training
        self._state = self._stocked(rows, columns, space, values, Settings(tuned, importances))
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store more rows, keeping the learned distance and vote. If not yet fitted, fit."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        more = self._labelled(self._more_rows(X), y, sample_weight)
        return self._add(more.take(self._masses(more) > 0))

    def report(self, X: Any, coverage: float = 0.9) -> Any:
        """Return a frame of each row's `prediction`, how sure it is, and `unfamiliar`.

        A class comes with its chance, `confidence`, and a number with its interval at `coverage`,
        `low` and `high`. This takes one search, where the separate methods take one each.
        """
        assessed = self._assess(X)
        columns = self._sureness(assessed, coverage) | {"unfamiliar": assessed.unfamiliar()}
        return as_frame(X)[1].result(pd.DataFrame(columns, assessed.frame.index))

    def explain(self, X: Any) -> list[Explanation]:
        """Return, for each row, the neighbours whose weights and targets give its prediction."""
        return explanations_of(self._assess(X), self._account)

    def audit(self, X: Any = None, y: Any = None, k: int = USUAL_K) -> Any:
        """Judge each stored row by the others. Returns a frame, the most suspect row first.

        Its columns are `row`, `target`, the neighbours' `prediction`, `suspicion`, `contradicted`,
        `conflicting_duplicate` and `shapley`. The last is the row's exact share of a plain
        `k`-neighbour vote's score on `X` and `y`, or by default on the stored rows in turn.
        """
        COUNT.check("k", k, "audit")
        state, test = self._fitted(), None
        if X is not None:
            frame, values = self._read(X, state.memory)
            test = values, self._labelled(self._first_rows(frame), y, None).targets
        report = audit_report(self, state, k, test)
        return state.memory.rows.origin.result(report.reset_index(drop=True))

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
        return self._fitted().settings.tuned.rule.k

    @property
    def metric_(self) -> str:
        """The metric between the points that rows become."""
        return self._fitted().memory.space.metric

    @property
    def learned_(self) -> bool:
        """Whether the distance was learned, or is the plain scaled one."""
        return self._fitted().memory.space.clamped

    @property
    def sweep_(self) -> pd.Series:
        """The held-out loss for each k: log loss, or root mean squared error."""
        tuned = self._fitted().settings.tuned
        return pd.Series(tuned.losses, pd.Index(tuned.ks, name="k"), name="loss", copy=True)

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share in telling rows apart, in the table's order. They sum to 1."""
        state = self._fitted()
        importances = np.zeros(len(state.memory.columns))
        importances[[c.kind != "ignored" for c in state.memory.columns]] = (
            state.settings.importances
        )
        return importances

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

    def _stocked(
        self, rows: Rows, columns: list[Column], space: Space, values: Floats, settings: Settings
    ) -> State:
        classes = self._classes(rows.targets)
        labels = (
            np.zeros(len(values), int) if classes is None else class_numbers(classes, rows.targets)
        )
        memory, masses = (
            Memory(rows, columns, space, values, labels, self.n_jobs, self.device),
            self._masses(rows),
        )
        return State(
            memory,
            settings._replace(classes=classes),
            Familiarity.of(memory),
            masses,
            memory.by_entry(masses),
            self._by_entry(memory, labels, masses),
        )

    def _answers(self, values: Floats) -> Any:
        """Return only the predictions, which unlike every class's chance are few."""
        state, answers = self._state, np.empty(len(values))
        for voters, weights, guide in ballots(state, values):
            results, classes = self._results(state, voters, weights, guide), state.settings.classes
            answers[voters.asked] = results[:, 0] if classes is None else classes[results.argmax(1)]
        return answers

    def _assess_values(self, state: State, frame: pd.DataFrame, values: Floats) -> Assessment:
        results, nearest = empty_results(state, len(values)), np.empty(len(values))
        for voters, weights, guide in ballots(state, values):
            results[voters.asked] = self._results(state, voters, weights, guide)
            nearest[voters.asked] = voters.distances[:, 0]
        return Assessment(state, frame, values, results, nearest)

    def _assess(self, X: Any, *, warn: bool = False) -> Assessment:
        state = self._fitted()
        frame, values = self._read(X, state.memory)
        assessed = self._assess_values(state, frame, values)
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

    def _threshold(self, state: State, coverage: float) -> float:
        """Return the nonconformity that a new row stays within, with chance `coverage`."""
        number(lambda share: 0 < share < 1, "in (0, 1)").check("coverage", coverage, "this method")
        scores = state.settings.tuned.scores
        rank = math.ceil((len(scores) + 1) * coverage - 1e-9)
        return float(scores[rank - 1]) if rank <= len(scores) else math.inf

    def _masses(self, rows: Rows) -> Floats:
        return rows.weights

    def _classes(self, targets: Any) -> Any:
        return None

    def _checked(self, targets: Any, labels: pd.Index) -> Any:
        raise NotImplementedError

    def _by_entry(self, memory: Memory, labels: Longs, masses: Floats) -> Any:
        raise NotImplementedError

    def _results(
        self, state: State, voters: Voters, weights: Floats, guide: Floats, own: Longs | None = None
    ) -> Floats:
        raise NotImplementedError

    def _sureness(self, assessed: Assessment, coverage: float) -> dict[str, Any]:
        raise NotImplementedError

    def _judge(self, state: State, results: Floats, targets: Any) -> dict[str, Any]:
        """Return an audit's `prediction`, `suspicion` and `contradicted`."""
        raise NotImplementedError

    def _account(
        self, state: State, result: Floats, votes: dict[str, Any], entries: Longs, guide: float
    ) -> dict[str, Any]:
        """Return the fields of an explanation that depend on the task."""
        raise NotImplementedError
