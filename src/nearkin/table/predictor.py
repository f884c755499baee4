"""What `Classifier` and `Regressor` share: from a raw table to weighted neighbours."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from nearkin.files.text import printable
from nearkin.neighbors.groups import number_groups
from nearkin.parameters import COUNT, FLAG, NONE, RULES, as_row_weights, number, one_of
from nearkin.search.runtime.threads import spans
from nearkin.table import audit
from nearkin.table.columns import Column
from nearkin.table.explanations import Explanation
from nearkin.table.familiarity import Familiarity, UnfamiliarWarning
from nearkin.table.frames import as_frame, listed
from nearkin.table.learning.importances import column_importances
from nearkin.table.learning.members import Effort
from nearkin.table.learning.plan import in_content_order, learn
from nearkin.table.learning.tuning import Tuned
from nearkin.table.memory import Memory, Rows, Voters, in_use
from nearkin.table.model import TableModel
from nearkin.table.ordering import content_order
from nearkin.table.space import METRICS, Space
from nearkin.voting import Floats, Longs

_NOTABLE = 0.1  # the share of unfamiliar rows that earns a warning
_BLOCK_VALUES = 1 << 22


class Settings(NamedTuple):
    tuned: Tuned
    importances: Floats  # by column in use
    classes: Any = None  # in order


class State(NamedTuple):
    memory: Memory
    settings: Settings
    familiarity: Familiarity
    row_masses: Floats  # each row's weight, times its class's
    masses: Floats  # their sum for each entry
    targets: Any  # by entry, in the subclass's own form


class Assessment(NamedTuple):
    """All that one search tells about some rows."""

    state: State
    frame: pd.DataFrame
    values: Floats
    results: Floats  # each class's chance; or the prediction and the local spread
    nearest: Floats

    def unfamiliar(self) -> Any:
        return self.state.familiarity.flags(self.values, self.nearest)

    def reason(self, row: int) -> str:
        cells = self.frame.iloc[row : row + 1]
        return self.state.familiarity.reason(self.values[row], self.nearest[row], cells)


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
        targets = rows.targets if classes is None else _class_numbers(classes, rows.targets)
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
        return self._explain(self._assess(X))

    def _explain(self, assessed: Assessment) -> list[Explanation]:
        state, memory = assessed.state, assessed.state.memory
        explanations: dict[int, Explanation] = {}
        for voters, weights, guide in self._ballots(state, assessed.values):
            for line, row in enumerate(voters.asked.tolist()):
                voting = voters.places[line] > 0
                entries = voters.entries[line, voting]
                positions, places = memory.members_of(entries)
                distances = voters.distances[line, voting][places]
                order = np.lexsort((positions, distances))
                positions, places = positions[order], places[order]
                per_mass = weights[line, voting] / state.masses[entries]
                votes = {
                    "weight": per_mass[places] * state.row_masses[positions],
                    "target": memory.rows.targets[positions],
                }
                explanations[row] = Explanation(
                    memory,
                    assessed.frame.iloc[row : row + 1].copy(),
                    assessed.values[row],
                    positions,
                    distances[order],
                    unfamiliar=assessed.reason(row),
                    **self._account(
                        state, assessed.results[row], votes, entries[places], guide[line]
                    ),
                )
        return [explanations[row] for row in range(len(explanations))]

    def audit(self, X: Any = None, y: Any = None, k: int = 10) -> Any:
        """Judge each stored row by the others. Returns a frame, the most suspect row first.

        Its columns are `row`, `target`, the neighbours' `prediction`, `suspicion`, `contradicted`,
        `conflicting_duplicate` and `shapley`. The last is the row's exact share of a plain
        `k`-neighbour vote's score on `X` and `y`, or by default on the stored rows in turn.
        """
        COUNT.check("k", k, "audit")
        return self._fitted().memory.rows.origin.result(self._audit(X, y, k)[0])

    def _audit(self, X: Any, y: Any, k: int) -> tuple[pd.DataFrame, Any]:
        state, test = self._fitted(), None
        memory, rows, classes = state.memory, state.memory.rows, state.settings.classes

        def numbered(targets: Any) -> Any:
            return targets if classes is None else _class_numbers(classes, targets)

        if X is not None:
            frame, values = self._read(X, memory)
            truths = self._labelled(self._first_rows(frame), y, None).targets
            test = memory.space.embed(values)[0], numbered(truths)
        targets = numbered(rows.targets)
        order = content_order(memory.values, targets).rows
        report = pd.DataFrame({"row": rows.frame.index.to_flat_index(), "target": rows.targets})
        report = report.assign(
            **self._judge(state, self._left_out_results(state), targets),
            conflicting_duplicate=audit.disagreeing_twins(memory.values, targets),
            shapley=audit.shapley_values(memory, order, targets, k, test),
        )
        report = report.sort_values("suspicion", ascending=False, kind="stable")
        return report.reset_index(drop=True), report.index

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
        given = np.array(y, object) if isinstance(y, list | tuple) else np.asarray(y)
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
            np.zeros(len(values), int) if classes is None else _class_numbers(classes, rows.targets)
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

    def _ballots(
        self, state: State, values: Floats, own: Longs | None = None
    ) -> Iterator[tuple[Voters, Floats, Floats]]:
        """Yield some queries' voters, the weights of those entries, and the queries' guide.

        With `own`, the queries are the stored rows, in these entries, and do not vote.
        """
        rule, memory = state.settings.tuned.rule, state.memory
        for block in spans(len(values), _BLOCK_VALUES // memory.index.shape[1]):
            points, guide = memory.space.embed(values[block])
            for voters in memory.voters(points, rule.k, None if own is None else own[block]):
                asked, masses = voters.asked + block.start, state.masses[voters.entries]
                if own is not None:
                    masses -= (voters.entries == own[asked, None]) * state.row_masses[asked, None]
                weights = rule.weigh(voters.distances, voters.places * masses, voters.bandwidths)
                yield voters._replace(asked=asked), weights, guide[voters.asked]

    def _left_out_results(self, state: State) -> Floats:
        own, results = state.memory.entries_by_row(), _empty_results(state, len(state.row_masses))
        for voters, weights, guide in self._ballots(state, state.memory.values, own):
            results[voters.asked] = self._results(state, voters, weights, guide, own[voters.asked])
        return results

    def _answers(self, values: Floats) -> Any:
        """Return only the predictions, which unlike every class's chance are few."""
        state, answers = self._state, np.empty(len(values))
        for voters, weights, guide in self._ballots(state, values):
            results, classes = self._results(state, voters, weights, guide), state.settings.classes
            answers[voters.asked] = results[:, 0] if classes is None else classes[results.argmax(1)]
        return answers

    def _assess_values(self, state: State, frame: pd.DataFrame, values: Floats) -> Assessment:
        results, nearest = _empty_results(state, len(values)), np.empty(len(values))
        for voters, weights, guide in self._ballots(state, values):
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


def _empty_results(state: State, rows: int) -> Floats:
    return np.empty((rows, 2 if state.settings.classes is None else len(state.settings.classes)))


def _class_numbers(classes: Any, targets: Any) -> Longs:
    return pd.Index(classes).get_indexer(targets)
