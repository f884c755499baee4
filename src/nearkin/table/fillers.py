"""For one column: a model that predicts it from the others, and the cells that its answers mean."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearkin.table.classifier import Classifier
from nearkin.table.columns import Column, spellings
from nearkin.table.completing import Completer, correlations
from nearkin.table.learning.members import Effort
from nearkin.table.learning.plan import in_content_order, learn
from nearkin.table.memory import Rows, in_use
from nearkin.table.predictor import Predictor
from nearkin.table.regressor import Regressor
from nearkin.table.space import Space
from nearkin.table.states import Settings
from nearkin.voting import Floats

_EFFORT = Effort(rows=10_000, folds=2, steps=80, k=70)
_MOST_PREDICTORS = 48
_FEW_VALUES = 20  # a column with no more distinct numbers is filled with one of them


class Filler(NamedTuple):
    """What was learned for one column. Its features are numbered as the whole table's are."""

    completer: Completer
    space: Space
    settings: Settings


def holes_of(column: Column, cells: pd.Series, values: Floats) -> Any:
    if column.kind not in ("category", "ordered"):
        return np.isnan(values)
    codes, keys = spellings(cells, column.cased)
    return np.isin(keys, [""])[codes]


def _model_for(column: Column, options: Any) -> Predictor:
    kind = Classifier if column.kind in ("category", "boolean") else Regressor
    return kind(options.n_neighbors, n_jobs=options.n_jobs, device=options.device)


def _donors(holes: Any, place: int) -> tuple[Any, Floats]:
    """Return the rows that can give this column, and their weights: less, the emptier they are."""
    known = (holes.shape[1] - holes.sum(axis=1)) * ~holes[:, place] - 1.0
    usual = np.median(known[known >= 0])
    donors = np.flatnonzero(known >= usual / 2)
    return donors, ((known[donors] + 1) / holes.shape[1]) ** 2


def _targets(model: Predictor, values: Floats) -> Any:
    return values.astype(np.int64) if isinstance(model, Classifier) else values.copy()


def learn_filler(
    columns: list[Column], values: Floats, holes: Any, turns: Any, place: int, options: Any
) -> Filler:
    """Learn from a sample of the rows, taken by their `turns`."""
    model, (donors, weights) = _model_for(columns[place], options), _donors(holes, place)
    chosen = np.argsort(turns[donors])[: _EFFORT.rows]
    sample, weights = values[donors[chosen]], weights[chosen]
    others = np.delete(np.arange(len(columns)), place)
    if len(others) > _MOST_PREDICTORS:
        ties = np.abs(correlations(sample[:2000], slice(place, place + 1))[others, 0])
        others = np.sort(others[np.argsort(-ties, kind="stable")[:_MOST_PREDICTORS]])
    numeric = np.array([columns[other].kind != "category" for other in others], bool)
    completer, targets = Completer.of(sample, others[numeric]), _targets(model, sample[:, place])
    if len(sample) == 1:  # a lone donor stands in for the second row that learning needs
        sample, targets, weights = (each.repeat(2, axis=0) for each in (sample, targets, weights))
    sample = prepare(sample, completer, place)
    others = others if len(others) else np.array([place])
    training = in_content_order(
        [columns[o] for o in others], sample[:, others], targets, weights, None
    )
    space, tuned = learn(training, model, _EFFORT)
    features = [feature.renumbered(others) for feature in space.features]
    return Filler(completer, replace(space, features=features), Settings(tuned, np.empty(0)))


def prepare(values: Floats, completer: Completer, place: int) -> Floats:
    """In place, guess the other holes and blank the column to fill."""
    completer(values)
    values[:, place] = 0
    return values


def stocked_model(
    filler: Filler,
    rows: Rows,
    columns: list[Column],
    values: Floats,
    holes: Any,
    place: int,
    options: Any,
) -> Predictor:
    """Return a predictor that holds the donors."""
    used = in_use(columns)
    model, (donors, weights) = _model_for(used[place], options), _donors(holes, place)
    targets = _targets(model, values[donors, place])
    own = rows._replace(frame=rows.frame.iloc[donors], targets=targets, weights=weights)
    completed = prepare(values[donors], filler.completer, place)
    model._state = model._stocked(own, columns, filler.space, completed, filler.settings)
    return model


def cells_for(answers: Floats, stored: pd.Series, stored_values: Floats, column: Column) -> Any:
    """Turn predictions into cells: a real stored one, unless the column is free-ranging numbers."""
    distinct, firsts = np.unique(stored_values, return_index=True)
    if column.kind == "number" and stored.dtype.kind in "iuf" and len(distinct) > _FEW_VALUES:
        return answers if (distinct % 1).any() else answers.round()
    if column.kind == "category":  # the commonest spelling of each level
        spelled = pd.DataFrame({"level": stored_values, "text": stored.astype(str).to_numpy()})
        spelled["count"] = spelled.groupby(["level", "text"])["level"].transform("size")
        best = spelled.sort_values(["level", "count", "text"], ascending=[True, False, True])
        firsts = best.drop_duplicates("level").index.to_numpy()
    nearest = np.searchsorted((distinct[1:] + distinct[:-1]) / 2, answers)
    return stored.iloc[firsts[nearest]].array


def filled(cells: pd.Series, holes: Any, answers: Any) -> pd.Series:
    """Return a column with its holes filled, in its own dtype if that can hold the answers."""
    cells = cells.copy()
    if isinstance(cells.dtype, pd.CategoricalDtype):
        answers = np.asarray(answers, object)
        new = [cell for cell in pd.unique(answers) if cell not in cells.cat.categories]
        cells = cells.cat.add_categories(new)
    elif cells.dtype.kind == "f" and answers.dtype.kind in "iuf":
        answers = pd.array(answers, cells.dtype)
    elif cells.dtype != answers.dtype:
        answers = np.asarray(answers, object)
    try:
        cells[holes] = answers
    except (TypeError, ValueError):  # such as a column that is all NaN, where text belongs
        cells = cells.astype(object)
        cells[holes] = np.asarray(answers, object)
    return cells
