"""Read a delimited text file: first as the cells that were typed, then as numbers and text."""

import csv
import io
import os
from pathlib import Path

import numpy as np
import pandas as pd

_MISSING = ("", "?", "na", "n/a", "nan", "null", "#n/a")


def read_table(path: str | os.PathLike[str], header: bool = True) -> pd.DataFrame:
    """Read a UTF-8 CSV or TSV file into a pandas frame."""
    return typed(read_cells(path, header), path).reset_index(drop=True)


def read_cells(path: str | os.PathLike[str], header: bool = True) -> pd.DataFrame:
    """Return the file's cells as text, indexed by line number."""
    try:
        text = Path(path).read_text("utf-8-sig")
        delimiter = csv.Sniffer().sniff(text.partition("\n")[0], ",;\t|").delimiter
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
        lines = dict((reader.line_num, row) for row in reader if any(map(str.strip, row)))  # noqa: C402
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(
            f"{path} is not a UTF-8 table with column names on line 1: {error}"
        ) from None
    first = next(iter(lines.values()))
    for line, row in lines.items():
        if len(row) != len(first):
            raise ValueError(
                f"{path}, line {line}: {len(row)} cells, but the first has {len(first)}."
            )
    names = pd.Index([name.strip() for name in first]) if header else pd.RangeIndex(len(first))
    if names.has_duplicates:
        raise ValueError(f"{path} has two columns named {names[names.duplicated()][0]!r}.")
    return pd.DataFrame(list(lines.values()), list(lines), names).iloc[int(header) :]


def typed(
    cells: pd.DataFrame, path: str | os.PathLike[str], like: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Turn columns of numbers into numbers. Columns also in `like` are read as they were there."""
    columns = {}
    for name in cells:
        text = cells[name].str.strip()
        text = text.mask(text.str.lower().isin(_MISSING))
        numbers = pd.to_numeric(text, errors="coerce")
        numeric = text.str.fullmatch(r"[-+$€£]?[\d.,]+\s*%?", na=False).sum() > text.count() / 2
        if like is not None and name in like:
            numeric = like[name].dtype.kind in "iuf"
        if numeric and (bad := np.flatnonzero(numbers.isna() & text.notna())).size:
            raise ValueError(
                f"{path}, line {text.index[bad[0]]}, column {name!r}: {text.iloc[bad[0]]!r} is not "
                "a plain number, such as 1234.5."
            )
        columns[name] = numbers if numeric else text
    return pd.DataFrame(columns)
