"""Bring the contents of a table model's file from format version 1 to version 2."""

from typing import Any

import numpy as np
import pandas as pd

from nearkin.files.stored_cells import pack_cell
from nearkin.files.stored_frames import as_tuples, pack_frame
from nearkin.table.columns.cells import as_numbers, as_timestamps, is_text
from nearkin.table.model.conformal import NO_CLASS
from nearkin.table.model.rows import Rows

Plain = dict[str, Any]

# Version 1 read these as missing in any letter case, so new rows must be read the same way.
_MISSING = ["na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "nat", r"\n", "?"]


def from_version_1(contents: Plain, frame: pd.DataFrame) -> Plain:
    """Fill in what version 1 did not record, so that the model gives the answers that it gave."""
    columns = [
        _column(column, cells, from_file="source" in contents)
        for column, (_, cells) in zip(contents["columns"], frame.items(), strict=True)
    ]
    rows = contents["rows"] | {"learned": len(frame), "groups": None, "times": None}
    if "vote" in contents and "source" not in contents:  # it may have been fitted with groups
        unknown = pd.DataFrame({"cells": pd.Series(np.nan, range(len(frame)))})
        rows["groups"] = {"column": None, "frame": pack_frame(unknown)}
    migrated = _learned_parts(contents) | {"version": 2, "columns": columns, "rows": rows}
    migrated["parameters"] = {k: _parameter(v) for k, v in contents["parameters"].items()}
    if "fillers" in contents:
        migrated["fillers"] = [_learned_parts(filler) for filler in contents["fillers"]]
    return migrated


def with_schema(source: Plain, rows: Rows) -> Plain:
    """Turn the `readings` of a model from the command line into a schema that reads as they did."""
    if "readings" not in source:
        return source
    schema = {}
    for name, (kind, convention, keeps_na, typical, unit) in source["readings"].items():
        own: Plain = {"kind": kind, "missing": [*_MISSING, "none"]}
        if kind == "text":
            own |= {"missing": _MISSING, "keeps": ["NA"] if keeps_na else []}
        elif kind == "number":
            stored = rows.frame[name] if name in rows.frame else pd.Series(rows.targets)
            points = _percentage_points(typical, stored)
            own |= {"decimal": convention, "grouped": True, "unit": unit, "points": points}
        elif kind == "time":
            own |= {"kind": "duration", "order": "h:m"}
        else:
            own["order"] = convention
        schema[name] = own
    return {"target": source["target"], "schema": schema}


def _percentage_points(typical: float | None, stored: pd.Series) -> float:
    """Return the size up to which a percentage keeps its number.

    45% was stored as 45, or as 0.45 among fractions, and the file does not say which. Only small
    numbers can be fractions. Among those, a percentage far above them all must be one too.
    """
    largest = np.nanmax(np.abs(as_numbers(stored)), initial=0)
    return float(2 * largest) if typical and typical <= 1 and largest else np.inf


def _parameter(old: Any) -> Any:
    if not isinstance(old, dict):
        return old
    return {"pairs": [[pack_cell(as_tuples(key)), pack_cell(each)] for key, each in old["pairs"]]}


def _column(old: Plain, cells: pd.Series, *, from_file: bool) -> Plain:
    kind, note = old["kind"], old["note"]
    column = {"name": pack_cell(as_tuples(old["name"])), "kind": kind, "note": note}
    if kind == "ignored":
        return column | {"kind": "constant" if note == "constant" else kind}
    if kind in ("category", "ordered"):
        column |= {"levels": old["levels"], "cased": old["cased"]}
        return column | {"from_text": is_text(cells)}
    column |= {"from_text": note.startswith("text read as"), "strict": note == "as asked"}
    if kind == "date":
        # The command line stored times with a zone as UTC without one, so nothing tells which.
        seconds, zoned = as_timestamps(cells)
        seen = set(zoned[~np.isnan(seconds)].tolist())
        column["zoned"] = seen.pop() if len(seen) == 1 and not from_file else None
    return column


def _learned_parts(old: Plain) -> Plain:
    """Migrate a `space` and a `vote`. Scores had no class, so all classes share them."""
    new = dict(old)
    if "space" in old:
        features = [[*feature, 0.0] for feature in old["space"]["features"]]
        new["space"] = old["space"] | {"features": features}
    if "vote" in old:
        new["vote"] = old["vote"] | {"score_classes": np.full(len(old["vote"]["scores"]), NO_CLASS)}
    return new
