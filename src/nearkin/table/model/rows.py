"""The rows that a table model stores: as they were given, and as values."""

from typing import Any, NamedTuple

import pandas as pd

from nearkin.arrays import Floats, Mask
from nearkin.table.columns.kinds import Column, UsedColumn, in_use, read_columns
from nearkin.table.frames import Origin


class Rows(NamedTuple):
    """What the user gave. `groups` and `times` are named for their column, if they are one."""

    frame: pd.DataFrame
    origin: Origin
    weights: Floats
    counted: int  # how many rows have ever been given, which labels those that bring no label
    learned: int  # how many of the first rows were there when the model last learned
    targets: Any = None  # an array
    groups: pd.Series | None = None
    times: pd.Series | None = None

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
