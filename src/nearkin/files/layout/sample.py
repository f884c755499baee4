"""A few rows from the top or the bottom of a table, with what each cell would be by itself."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nearkin.arrays import Floats
from nearkin.files.cells import TEXT, spell
from nearkin.files.formats.delimited import Row
from nearkin.files.schema.column_schema import ColumnSchema
from nearkin.files.schema.conversion import missing_values
from nearkin.files.schema.forms import BLANK
from nearkin.files.schema.numerals import is_unit_symbol
from nearkin.files.schema.texts import Texts

VALUE_KINDS = "number", "date", "duration", "boolean"

_UNIT_LIKE = re.compile(r"[(\[].*[)\]]|units?:?|[ymdhs]{1,4}([-/:. ][ymdhs]{1,4})+", re.I)


def text_of(cell: Any) -> str:
    return "" if cell is None else " ".join(spell(cell).split())


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_comment(cells: Sequence[Any]) -> bool:
    return bool(cells) and isinstance(cells[0], str) and cells[0].lstrip().startswith(("#", "//"))


def are_units(cells: Sequence[Any]) -> bool:
    """Tell a row that is mostly such as `kg`, `(years)` or `dd/mm/yyyy`."""
    texts = [text for cell in cells if (text := text_of(cell)) not in ("", "-")]
    units = [text for text in texts if _UNIT_LIKE.fullmatch(text) or is_unit_symbol(text)]
    return 2 * len(units) > len(texts)


class CellSample:
    """`kinds` is rows x places. Its entries are the kinds of forms, or "blank"."""

    def __init__(self, rows: Sequence[Row], missing: Sequence[str], width: int = 0) -> None:
        self.rows, width = rows, max([width, *(len(cells) for _, cells in rows)])
        flat = [cell for _, cells in rows for cell in (*cells, *[None] * (width - len(cells)))]
        written = [cell if cell is None or type(cell) is str else spell(cell) for cell in flat]
        self._texts = texts = Texts.of(pa.array(written, TEXT))
        kinds = np.where(texts.spelled_as(missing), "missing", texts.kinds())
        self.kinds = np.where(texts.where(BLANK.__eq__), "blank", kinds).reshape(len(rows), width)
        self.filled = self.kinds != "blank"

    @cached_property
    def numbers(self) -> Floats:
        """Roughly what each cell's number is, or NaN."""
        bare = self._texts._replace(labels=np.zeros_like(self._texts.labels))
        return missing_values(bare, ColumnSchema("number")).reshape(self.kinds.shape)

    def column_kinds(self, rows: Any) -> NDArray[np.str_]:
        """Return the commonest kind at each place in these rows; "" where they hold nothing."""
        candidates = np.array([*VALUE_KINDS, "text"])
        counts = np.array([(self.kinds[rows] == kind).sum(axis=0) for kind in candidates])
        return np.where(counts.any(axis=0), candidates[counts.argmax(axis=0)], "")

    def values_and_words(self, column_kinds: Any) -> tuple[Any, Any]:
        """Mark the cells in columns of values that are such values, and that are anything else."""
        kinds, valued = self.kinds[:, : len(column_kinds)], np.isin(column_kinds, VALUE_KINDS)
        values = (kinds == column_kinds) & valued
        return values, valued & ~values & ~np.isin(kinds, ("blank", "missing", "placeholder"))
