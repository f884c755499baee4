"""Turn estimates into cells, and put them into a column without changing its dtype."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nearkin.arrays import Floats, Mask
from nearkin.table.columns.cells import unpacked
from nearkin.table.columns.inference import categorical_codes
from nearkin.table.columns.kinds import Category, Number, UsedColumn

_FEW_VALUES = 20  # so few distinct numbers are likely codes or grades, with none in between


def cells_for(estimates: Floats, stored: pd.Series, values: Floats, column: UsedColumn) -> Any:
    """Return a real stored cell for each estimate, unless the column is free-ranging numbers."""
    distinct, firsts = np.unique(values, return_index=True)
    if isinstance(column, Number) and stored.dtype.kind in "iuf" and len(distinct) > _FEW_VALUES:
        return column.as_cells(estimates if (distinct % 1).any() else estimates.round(), stored)
    if isinstance(column, Category):  # the commonest spelling of each level
        texts = unpacked(stored).astype(object).map(repr).to_numpy()
        spelled = pd.DataFrame({"level": values, "text": texts})
        spelled["count"] = spelled.groupby(["level", "text"])["level"].transform("size")
        best = spelled.sort_values(["level", "count", "text"], ascending=[True, False, True])
        firsts = best.drop_duplicates("level").index.to_numpy()
    nearest = np.searchsorted((distinct[1:] + distinct[:-1]) / 2, estimates)
    return unpacked(stored.iloc[firsts[nearest]]).array


def filled(cells: pd.Series, missing: Mask, answers: Any, column: UsedColumn) -> pd.Series:
    """Return a column with its missing cells filled, in its own dtype if that can hold them."""
    if isinstance(cells.dtype, pd.SparseDtype):
        dense = filled(cells.sparse.to_dense(), missing, np.asarray(answers), column)
        return dense.astype(pd.SparseDtype(dense.dtype, cells.dtype.fill_value))
    if (objects := unpacked(cells)) is not cells:
        objects = filled(objects, missing, answers, column)
        with suppress(pa.ArrowException):
            packed = pa.array(objects.tolist(), cells.dtype.pyarrow_dtype)
            return pd.Series(packed, cells.index, cells.dtype, cells.name)
        return objects
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return _filled_categorical(cells, missing, answers, column)
    cells = cells.copy()
    if cells.dtype.kind == "f" and answers.dtype.kind in "iuf":
        answers = pd.array(np.asarray(answers, float), cells.dtype)
    elif cells.dtype != answers.dtype:
        answers = np.asarray(answers, object)
    try:
        cells[missing] = answers
    except (TypeError, ValueError, NotImplementedError):  # such as text, among only NaN
        cells = cells.astype(object)
        cells[missing] = np.asarray(answers, object)
    return cells


def _filled_categorical(
    cells: pd.Series, missing: Mask, answers: Any, column: UsedColumn
) -> pd.Series:
    """Give a categorical any answers that it lacks; if it is ordered, each at its rank."""
    objects = pd.Series(np.asarray(answers, object), dtype=object)
    found, categories = categorical_codes(objects, cells)
    codes = cells.cat.codes.to_numpy(np.int64, copy=True)
    codes[missing] = found
    whole = pd.Categorical.from_codes(codes, categories, cells.cat.ordered)
    grown = len(categories) > len(cells.cat.categories)
    if grown and cells.cat.ordered and not isinstance(column, Category):
        ranks = pd.Series(column.read(pd.Series(categories.array, dtype=object)))
        order = np.argsort(ranks.ffill().fillna(-np.inf), kind="stable")  # unseen ones stay put
        whole = whole.reorder_categories(categories[order])
    return pd.Series(whole, cells.index, name=cells.name)
