"""The rows that a table model stores: as they were given, and as values."""

from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from nearkin.arrays import Array, Floats, Mask, on_host
from nearkin.parameters import as_row_weights, with_class_weights
from nearkin.search import LARGEST_VALUE
from nearkin.table.columns.cells import as_numbers
from nearkin.table.columns.kinds import Column, UsedColumn, in_use, read_columns
from nearkin.table.frames import TableOrigin, as_frame, listed


class Rows(NamedTuple):
    """What the user gave. `groups` and `times` are named for their column, if they are one."""

    frame: pd.DataFrame
    origin: TableOrigin
    weights: Floats
    next_label: int  # for an added row that brings no label; never one that was used before
    learned: int  # how many of the first rows were there when the model last learned
    targets: Any = None  # an array, for a classifier or a regressor
    classifying: bool = False
    groups: pd.Series | None = None
    times: pd.Series | None = None

    @classmethod
    def of(cls, X: Any) -> "Rows":
        """Copy a table."""
        frame, origin = as_frame(X)
        if len(frame) == 0:
            raise ValueError("The table has no rows.")
        return cls(frame.copy(), origin, np.ones(len(frame)), len(frame), len(frame))

    def labelled(self, y: Any, *, classifying: bool, sample_weight: Any = None) -> "Rows":
        """Return the rows with a checked copy of their targets and weights."""
        # As objects first, or NumPy would spell a missing label "nan", and drop a mask.
        given = np.array(y, object) if isinstance(y, list | tuple) else np.asarray(on_host(y))
        targets = pd.Series(column_or_1d(given, warn=True)).infer_objects().to_numpy(copy=True)
        if len(targets) != len(self.frame):
            raise ValueError(f"The table has {len(self.frame):,} rows, but y has {len(targets):,}.")
        if (missing := pd.isna(targets) | np.ravel(np.ma.getmask(y))).any():
            raise ValueError(
                f"The target is missing (NaN) in rows {listed(self.frame.index[missing])}. Drop "
                "those rows, or fill it in."
            )
        weights = as_row_weights(sample_weight, len(targets))
        return self._replace(
            weights=self.weights if weights is None else weights,
            targets=_as_classes(targets) if classifying else _as_amounts(targets, self.frame.index),
            classifying=classifying,
        )

    def classes(self) -> Array:
        """Return the classes in order. There are none unless `classifying`."""
        return np.sort(pd.unique(self.targets)) if self.classifying else np.empty(0)

    def coded(self, targets: Array) -> Array:
        """Return each target's position among these rows' classes, or -1. Amounts are kept."""
        if not self.classifying:
            return targets
        return pd.Index(self.classes()).get_indexer(targets).astype(np.int64)

    def coded_targets(self) -> Array:
        return self.coded(self.targets)

    def weights_under(self, class_weight: Any) -> Floats:
        """Multiply the weights by those of the classes. A dict may name classes that are absent."""
        if not isinstance(class_weight, dict):
            return cast(Floats, with_class_weights(self.weights, class_weight, self.targets))
        factors = pd.Series(self.targets).map(class_weight).astype(float).fillna(1).to_numpy()
        return cast(Floats, as_row_weights(self.weights * factors, len(factors)))

    def take(self, kept: Mask) -> "Rows":
        return self._replace(
            frame=self.frame[kept],
            weights=self.weights[kept],
            learned=int(kept[: self.learned].sum()),
            targets=None if self.targets is None else self.targets[kept],
            groups=None if self.groups is None else self.groups[kept],
            times=None if self.times is None else self.times[kept],
        )


class StoredTable(NamedTuple):
    rows: Rows
    columns: list[Column]
    values: Floats  # rows x columns in use

    @classmethod
    def of(cls, rows: Rows, columns: list[Column]) -> "StoredTable":
        return cls(rows, columns, read_columns(in_use(columns), rows.frame))

    @property
    def used(self) -> list[UsedColumn]:
        return in_use(self.columns)

    def read(self, frame: pd.DataFrame) -> Floats:
        """Return the values of other rows that have the same column names."""
        return read_columns(self.used, frame)


def _as_classes(targets: Array) -> Array:
    if targets.dtype.kind in "fc":
        continuous = targets[~np.isfinite(targets) | (targets != targets.round())]
        if len(continuous):
            raise ValueError(
                f"Unknown label type: the target is continuous, such as {listed(continuous, 1)}. "
                "Use Regressor, or turn the labels into text."
            )
    if targets.dtype.kind == "O" and pd.api.types.infer_dtype(targets).startswith("mixed"):
        raise ValueError("Unknown label type: the target mixes kinds, such as text and numbers.")
    return targets


def _as_amounts(targets: Array, labels: pd.Index) -> Floats:
    if targets.dtype.kind in "mMc":
        raise ValueError(f"The target must be real numbers, but its type is {targets.dtype}.")
    values = as_numbers(pd.Series(targets))
    if (invalid := ~(np.abs(values) <= LARGEST_VALUE)).any():
        raise ValueError(
            f"The target is {listed(targets[invalid][:1])} in row {listed(labels[invalid][:1])}, "
            "but must be a finite number. For labels, use Classifier."
        )
    return values
