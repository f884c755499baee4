"""The cases behind one answer, as frames, as text and as notebook HTML."""

import html
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from nearkin.arrays import Array, Floats, Longs
from nearkin.files.text import printable
from nearkin.table.columns.cells import number_text
from nearkin.table.columns.encoder import Encoder
from nearkin.table.columns.kinds import AS_ASKED, Constant, UsedColumn
from nearkin.table.model.rows import StoredTable

# A summary is meant to fit in a terminal, and the frames hold all the rest.
_MOST_ROWS, _MOST_COLUMNS, _MOST_LABELS, _WIDEST_CELL = 5, 5, 3, 18
_ENOUGH_WEIGHT = 0.9  # rows that carry this share of the vote explain it


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """One row's neighbours, nearest first. Print it for a summary.

    `explain` and `find` return these. Frames come in the library of the training table.

    Attributes
    ----------
    prediction : object
        The class, the value or the outlier score; None for lookalikes.
    prior : ndarray or None
        The share that each class gets beforehand. With the weights, it sums to 1.
    unfamiliar : str
        Why the row is unlike those stored, or "".
    headline : str
        The first line of the summary.
    positions, distances : ndarray
        Each neighbour's position among the stored rows, and its distance.
    votes : dict
        The other columns of `neighbors`, as arrays.
    added_distances : dict
        By column, the part of every distance that is due to a change in a constant column.

    Examples
    --------
    >>> import pandas as pd
    >>> import nearkin
    >>> homes = pd.DataFrame({"area": [50, 60, 110, 120], "floor": [1, 1, 1, 9]})
    >>> (found,) = nearkin.Lookalikes().fit(homes).find(rows=[0], k=2)
    >>> found.rows.area.tolist(), found.differences
    ([60, 110], {'area': 1.0})
    """

    _table: StoredTable
    _encoder: Encoder
    _query: pd.DataFrame  # one row
    _values: Floats
    positions: Longs
    distances: Floats
    votes: dict[str, Array] = field(default_factory=dict)
    added_distances: dict[Any, float] = field(default_factory=dict)
    headline: str = "Most similar rows"
    prediction: Any = None
    prior: Floats | None = None
    unfamiliar: str = ""

    @property
    def neighbors(self) -> Any:
        """A frame of `row`, the stored row's own label, and `distance`.

        A prediction adds `weight` and `target`. A regressor also adds `adjusted_target`, whose
        weighted sum is the prediction.
        """
        return self._table.rows.origin.result(self._neighbors())

    @property
    def rows(self) -> Any:
        """The neighbours' stored rows, as they were given."""
        return self._table.rows.origin.rows(self._table.rows.frame.iloc[self.positions])

    @property
    def contributions(self) -> Any:
        """A frame of neighbours x columns, in which each row sums to that neighbour's distance."""
        return self._table.rows.origin.result(self._contributions())

    @property
    def differences(self) -> dict[Any, float]:
        """Each column's share of the distance to the neighbours, largest first."""
        weights = self.votes.get("weight", np.ones(len(self.positions)))
        totals = (self._contributions().T @ weights).sort_values(ascending=False, kind="stable")
        return (totals[totals > 0] / totals.sum()).to_dict()

    def to_dict(self) -> dict[str, Any]:
        """Return the explanation as built-in values, as `nearkin explain --json` prints it.

        Returns
        -------
        dict
            `prediction`, `unfamiliar`, `prior`, `differences`, and a list of the `neighbors`.
        """
        is_numpy = isinstance(self.prediction, np.generic)
        return {
            "prediction": self.prediction.item() if is_numpy else self.prediction,
            "unfamiliar": self.unfamiliar,
            "prior": None if self.prior is None else self.prior.tolist(),
            "differences": {str(name): share for name, share in self.differences.items()},
            "neighbors": self._neighbors().to_dict("records"),
        }

    def to_html(self, hidden: Collection[Hashable] = ()) -> str:
        """Return the summary as HTML, as a notebook shows it.

        Parameters
        ----------
        hidden : collection of column names, optional
            Ignored columns that must not be shown to label the rows.

        Returns
        -------
        str
            One element, in which all of the table's text is escaped.
        """
        above, table, below = self._summary(hidden)
        first, *rest = (f"<p>{html.escape(line)}</p>" for line in above + below)
        rest.insert(len(above) - 1, table.to_html(index=False, border=0))
        # The classes keep a notebook from typesetting text between dollar signs.
        body = f"<strong>{first}</strong>{''.join(rest)}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'

    _repr_html_ = to_html

    def __repr__(self) -> str:
        above, table, below = self._summary(hidden=())
        lines = [*map(printable, above), table.to_string(index=False), *map(printable, below)]
        return "\n".join(lines)

    def _neighbors(self) -> pd.DataFrame:
        labels = self._table.rows.frame.index[self.positions].to_flat_index()
        return pd.DataFrame({"row": labels, "distance": self.distances, **self.votes})

    def _contributions(self) -> pd.DataFrame:
        table = self._table
        encoded = self.distances - sum(self.added_distances.values())
        stored = table.values[self.positions]
        parts = self._encoder.contributions(self._values[None], stored, encoded)
        used = pd.Index([column.name for column in table.used], tupleize_cols=False)
        frame = pd.DataFrame(parts, columns=used)
        frame = frame.reindex(columns=table.rows.frame.columns, fill_value=0.0)
        for name, distance in self.added_distances.items():
            frame[name] += distance
        return frame

    def _summary(self, hidden: Collection[Hashable]) -> tuple[list[str], pd.DataFrame, list[str]]:
        """Return the lines above the table, the table as text, and the lines below it."""
        shown = self._neighbors()
        above = [self.headline]
        below = []
        if self.unfamiliar:
            above.append(f"Unfamiliar: {self.unfamiliar}.")
        if "weight" in shown:
            shown = shown.sort_values("weight", ascending=False, kind="stable")
            count = min(_MOST_ROWS, int((shown.weight.cumsum() < _ENOUGH_WEIGHT).sum()) + 1)
            if count < len(shown):
                below.append(_the_rest(shown[count:]))
            shown = shown[:count].assign(weight=shown.weight[:count].map("{:.1%}".format))
        differences = self.differences
        if shares := list(differences.items())[:_MOST_COLUMNS]:
            listing = ", ".join(f"{name} {share:.0%}" for name, share in shares)
            below.append(f"Where they differ from this row: {listing}.")
        names = self._columns_to_show(differences, hidden)
        own = [self._query[name].iloc[0] if name in self._query else "" for name in names]
        rows = [["this row", *[""] * (shown.shape[1] - 1), *own]]
        stored = self._table.rows.frame.iloc[self.positions[shown.index]][names]
        cells = stored.astype(object).to_numpy().tolist()
        for (label, distance, *vote), row in zip(shown.itertuples(index=False), cells, strict=True):
            rows.append([str(label), f"{distance:.3g}", *vote, *row])
        header = [_cell(name) for name in [*shown.columns, *names]]
        return above, pd.DataFrame([list(map(_cell, row)) for row in rows], columns=header), below

    def _columns_to_show(self, differences: Iterable[Any], hidden: Collection[Any]) -> list[Any]:
        """Pick the columns that name the rows, if any do, and those that differ most."""
        table = self._table
        labels = [each for each in table.columns if not isinstance(each, UsedColumn | Constant)]
        labels = [each for each in labels if each.name not in hidden]
        naming = [each for each in labels if each.note == AS_ASKED][:_MOST_LABELS] or labels[:1]
        telling = dict.fromkeys([*differences, *(each.name for each in table.used)])
        return [each.name for each in naming] + list(telling)[:_MOST_COLUMNS]


def _cell(value: object) -> str:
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
