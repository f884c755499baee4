"""Columns that hold one value in the stored rows. No distance can show a change in them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd

from nearkin.arrays import Mask
from nearkin.table.columns.cells import is_blank
from nearkin.table.columns.inference import category
from nearkin.table.columns.kinds import Category


class Constants(NamedTuple):
    columns: list[Category]  # each with the stored value as its level

    @classmethod
    def of(cls, frame: pd.DataFrame, names: Iterable[Any]) -> "Constants":
        return cls([category(name, frame[name]) for name in names])

    def changes(self, frame: pd.DataFrame) -> dict[Any, Mask]:
        """Mark, by column, the rows with another value. An absent or missing one is no change."""
        changes = {}
        for column in self.columns:
            if column.name not in frame.columns:
                continue
            changed = column.locate(frame[column.name]) < 0
            if changed.any():
                changed[changed] = ~is_blank(frame[column.name][changed])
                changes[column.name] = changed
        return changes

    def reasons(self, row: pd.DataFrame) -> list[str]:
        """Describe the changes in one row."""
        changed = {name for name, marks in self.changes(row).items() if marks[0]}
        return [
            f"{column.name} is {str(row[column.name].iloc[0])!r}, where it was always "
            + (" or ".join(map(repr, filter(None, column.levels))) or "missing")
            for column in self.columns
            if column.name in changed
        ]
