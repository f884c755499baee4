"""The cases behind one answer, as frames, as text and as notebook HTML."""

import html
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from nearkin.arrays import Floats, Longs
from nearkin.files.text import printable
from nearkin.table.columns.cells import number_text
from nearkin.table.columns.encoder import Encoder
from nearkin.table.columns.kinds import AS_ASKED, Constant, UsedColumn
from nearkin.table.model.rows import StoredTable

_MOST_ROWS, _ENOUGH_WEIGHT = 5, 0.9
_MOST_COLUMNS, _MOST_LABELS, _WIDEST_CELL = 5, 3, 18


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """One row's neighbours, nearest first. Print it for a summary.

    Attributes
    ----------
    prediction
        The class, the value or the outlier score; None for lookalikes.
    neighbors : frame
        `row`, the training row's own label; `distance`; and for a prediction, `weight` and
        `target`. A regressor adds `adjusted_target`, whose weighted sum is the prediction.
    prior : array, or None
        The share that each class gets beforehand. With the weights, it sums to 1.
    rows : frame
        Those training rows, as they were given.
    contributions : frame
        Neighbours x columns. Each line sums to that neighbour's distance.
    unfamiliar : str
        Why the row is unlike those stored, or "".
    """

    _table: StoredTable
    _encoder: Encoder
    _query: pd.DataFrame  # one row
    _values: Floats
    _positions: Longs
    _distances: Floats
    _votes: dict[str, Any] = field(default_factory=dict)
    _headline: str = "Most similar rows"
    _surcharges: dict[Any, float] = field(default_factory=dict)  # by column, within `_distances`
    _hidden: Collection[Any] = ()  # columns that the summary must not show
    prediction: Any = None
    prior: Floats | None = None
    unfamiliar: str = ""

    @property
    def neighbors(self) -> Any:
        return self._table.rows.origin.result(self._neighbors())

    @property
    def rows(self) -> Any:
        return self._table.rows.origin.rows(self._table.rows.frame.iloc[self._positions])

    @property
    def contributions(self) -> Any:
        return self._table.rows.origin.result(self._contributions())

    @property
    def differences(self) -> dict[Any, float]:
        """Each column's share of the distance to the neighbours, largest first."""
        weights = self._votes.get("weight", np.ones(len(self._positions)))
        totals = (self._contributions().T @ weights).sort_values(ascending=False, kind="stable")
        return (totals[totals > 0] / totals.sum()).to_dict()

    def _neighbors(self) -> pd.DataFrame:
        labels = self._table.rows.frame.index[self._positions].to_flat_index()
        return pd.DataFrame({"row": labels, "distance": self._distances, **self._votes})

    def _contributions(self) -> pd.DataFrame:
        table, encoded = self._table, self._distances - sum(self._surcharges.values())
        parts = self._encoder.split(self._values[None], table.values[self._positions], encoded)
        names = pd.Index([column.name for column in table.used], tupleize_cols=False)
        contributions = pd.DataFrame(parts, columns=names).reindex(
            columns=table.rows.frame.columns, fill_value=0.0
        )
        for name, surcharge in self._surcharges.items():
            contributions[name] += surcharge
        return contributions

    def _summary(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        """Return the lines above the table, the table as text, and the lines below it."""
        neighbors, differences, below = self._neighbors(), self.differences, []
        count = len(neighbors)
        if "weight" in neighbors:
            neighbors = neighbors.sort_values("weight", ascending=False, kind="stable")
            count = min(_MOST_ROWS, int((neighbors.weight.cumsum() < _ENOUGH_WEIGHT).sum()) + 1)
        shown, rest = neighbors[:count], neighbors[count:]
        frame, names = self._table.rows.frame, self._columns_to_show(differences)
        cells = frame.iloc[self._positions[shown.index]][names].astype(object).to_numpy().tolist()
        own = [self._query[name].iloc[0] if name in self._query else "" for name in names]
        lines = [["this row", *[""] * (shown.shape[1] - 1), *own]]
        for (label, distance, *vote), row in zip(shown.itertuples(index=False), cells, strict=True):
            weight = [f"{vote[0]:.1%}"] if vote else []
            lines.append([str(label), f"{distance:.3g}", *weight, *vote[1:], *row])
        header = [_cell(name) for name in [*shown.columns, *names]]
        if len(rest):
            below.append(_the_rest(rest))
        if shares := list(differences.items())[:_MOST_COLUMNS]:
            listing = ", ".join(f"{name} {share:.0%}" for name, share in shares)
            below.append(f"Where they differ from this row: {listing}.")
        above = [self._headline] + [f"Unfamiliar: {self.unfamiliar}."] * bool(self.unfamiliar)
        return (
            above,
            pd.DataFrame([list(map(_cell, line)) for line in lines], columns=header),
            below,
        )

    def _columns_to_show(self, differences: dict[Any, float]) -> list[Any]:
        """Pick the columns that name the rows, if any do, and those that differ most."""
        table = self._table
        labels = [each for each in table.columns if not isinstance(each, UsedColumn | Constant)]
        labels = [each for each in labels if each.name not in self._hidden]
        naming = [each for each in labels if each.note == AS_ASKED][:_MOST_LABELS] or labels[:1]
        telling = dict.fromkeys([*differences, *(each.name for each in table.used)])
        return [each.name for each in naming] + list(telling)[:_MOST_COLUMNS]

    def __repr__(self) -> str:
        above, table, below = self._summary()
        return "\n".join(
            [*map(printable, above), table.to_string(index=False), *map(printable, below)]
        )

    def _repr_html_(self) -> str:
        above, table, below = self._summary()
        first, *lines = (f"<p>{html.escape(line)}</p>" for line in above + below)
        lines.insert(len(above) - 1, table.to_html(index=False, border=0))
        # The classes keep a notebook from typesetting text between dollar signs.
        body = f"<strong>{first}</strong>{''.join(lines)}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _cell(value: Any) -> str:
    if pd.isna(value) is True:
        return "-"
    text = number_text(float(value)) if isinstance(value, float | np.floating) else printable(value)
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 1] + "…"


def _the_rest(rest: pd.DataFrame) -> str:
    total = rest.weight.sum()
    opening = f"{len(rest):,} more rows carry {total:.1%}"
    if "adjusted_target" in rest:
        mean = np.average(rest.adjusted_target, weights=rest.weight if total else None)
        return f"{opening}, with a mean adjusted target of {number_text(mean)}."
    votes = rest.groupby("target").weight.sum().nlargest(3)
    return f"{opening}: {', '.join(f'{name} {share:.1%}' for name, share in votes.items())}."
