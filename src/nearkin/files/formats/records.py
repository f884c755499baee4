"""JSON Lines, and JSON arrays of records."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.files.cells import Grid, as_column
from nearkin.files.options import LONGEST_ROW, check_size

Record = tuple[int, dict[str, Any]]  # with its line, or its place in an array

_BLOCK_RECORDS = 1 << 14
_NEEDED = "a table needs one object on each line, or one array of objects"


def array_records(text: io.TextIOBase) -> Iterator[Record]:
    for number, record in enumerate(_decoded(text.read(), 1), 1):
        if not isinstance(record, dict):
            raise ValueError(f"is JSON, but item {number} is no object: {_NEEDED}.")
        yield number, record


def line_records(text: io.TextIOBase) -> Iterator[Record]:
    count, record = 0, {}
    for line, typed in enumerate(iter(lambda: text.readline(LONGEST_ROW), ""), 1):
        if typed.strip():
            count, record = count + 1, _decoded(typed.rstrip(), line)
            if not isinstance(record, dict):
                raise ValueError(f"line {line}: this JSON is no object, but {_NEEDED}.")
            yield line, record
    parts = list(record.values())
    lists = (part for part in parts if isinstance(part, list) and part)
    tables = any(type(each[0]) in (dict, list) for each in lists)
    if count == 1 and parts and (tables or all(isinstance(part, dict | list) for part in parts)):
        raise ValueError(f"is one JSON object, but {_NEEDED}. In pandas, use orient='records'.")


def _decoded(text: str, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line, problem = line + error.lineno - 1, error.msg.lower()
    except (RecursionError, ValueError):
        problem = "a value is nested too deeply, or is too long"
    raise ValueError(f"line {line}: JSON Lines or JSON is expected, but {problem}; {_NEEDED}.")


def record_grids(records: Iterable[Record], names: dict[str, None], whole: bool) -> Iterator[Grid]:
    """Yield records under all the `names` so far, to which their own are added."""
    records = iter(records)
    while block := _block(records, names, whole):
        columns = [as_column([record.get(name) for record in block.values()]) for name in names]
        yield Grid(pa.table(columns, list(names)), np.array(list(block), np.int64))


def _block(records: Iterator[Record], names: dict[str, None], whole: bool) -> dict[int, Any]:
    block: dict[int, Any] = {}
    while more := dict(islice(records, _BLOCK_RECORDS)):
        for record in more.values():
            if not record.keys() <= names.keys():
                names |= dict.fromkeys(record)
        block |= more
        check_size(len(block), len(names))
        if not whole:
            break
    return block
