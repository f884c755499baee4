"""A table model as the plain values and arrays of a model file, and back.

Every key here is part of the format that `docs/model-file.md` specifies, so each is spelled out,
and none follows the name of a field. These differ most from the names in the source::

    space    Encoder             vote     Tuning                 fillers    ColumnModel
    guide    Encoder.baseline    share    VoteRule.adjustment    completer  GaussianModel
    clamped  Encoder.learned     counted  Rows.next_label        places     GaussianModel.columns
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nearkin.files.schema.column_schema import ColumnSchema
from nearkin.files.stored_cells import pack_cell, unpack_cell
from nearkin.files.stored_frames import pack_frame, unpack_frame
from nearkin.table.columns import kinds
from nearkin.table.columns.encoder import Encoder, table_size
from nearkin.table.columns.features import Feature
from nearkin.table.frames import TableOrigin
from nearkin.table.imputation.column_models import ColumnModel
from nearkin.table.imputation.gaussian import GaussianModel
from nearkin.table.migration import Plain, with_schema
from nearkin.table.model.conformal import Calibration
from nearkin.table.model.rows import Rows, StoredTable
from nearkin.table.model.training_file import TrainingFile
from nearkin.table.model.vote_rule import Falloff, Tuning, VoteRule
from nearkin.table.state import FittedState, ImputerState, PredictorState, SearchState

_COLUMNS: dict[str, type[kinds.Column]] = {
    "boolean": kinds.BooleanColumn,
    "category": kinds.Category,
    "constant": kinds.Constant,
    "date": kinds.Date,
    "duration": kinds.Duration,
    "groups": kinds.Groups,
    "ignored": kinds.Ignored,
    "ignored groups": kinds.IgnoredGroups,
    "latitude": kinds.Latitude,
    "longitude": kinds.Longitude,
    "number": kinds.Number,
    "ordered": kinds.Ordered,
    "time": kinds.TimeOfDay,
}
_COLUMN_KINDS = {column: kind for kind, column in _COLUMNS.items()}


def pack_model(
    kind: str, parameters: Plain, state: FittedState, source: TrainingFile | None
) -> Plain:
    """Describe the model of the class named `kind`. `loading.py` reverses this."""
    contents: Plain = {
        "kind": kind,
        "parameters": {k: _pack_parameter(v) for k, v in parameters.items() if k != "device"},
        "rows": _pack_rows(state.table.rows),
        "columns": [_pack_column(column) for column in state.table.columns],
    }
    if source is not None:
        schema = {name: _pack_schema(each) for name, each in source.schema.items()}
        contents["source"] = {"target": source.target, "schema": schema}
    if isinstance(state, ImputerState):
        contents["fillers"] = [_pack_column_model(*pair) for pair in state.models.copy().items()]
    if isinstance(state, SearchState):
        contents["space"] = _pack_encoder(state.training_set.encoder)
    if isinstance(state, PredictorState):
        contents["vote"] = _pack_tuning(state.tuning)
    return contents


def _pack_parameter(value: Any) -> Any:
    if not hasattr(value, "items"):
        return value
    return {"pairs": [list(map(pack_cell, pair)) for pair in value.items()]}


def unpack_parameter(packed: Any) -> Any:
    if not isinstance(packed, dict):
        return packed
    return {unpack_cell(key): unpack_cell(value) for key, value in packed["pairs"]}


def unpack_table(contents: Plain, frame: pd.DataFrame) -> tuple[StoredTable, TrainingFile | None]:
    """Return the stored table, given its unpacked `frame`, and any file that it was read from."""
    columns = [_unpack_column(each) for each in contents["columns"]]
    rows = _unpack_rows(contents["rows"], frame, classifying=contents["kind"] == "Classifier")
    if "source" not in contents:
        return StoredTable.of(rows, columns), None
    packed = with_schema(contents["source"], rows)
    schema = {name: _unpack_schema(each) for name, each in packed["schema"].items()}
    source = TrainingFile(packed["target"], schema)
    return StoredTable.of(rows, [source.applied_to(column) for column in columns]), source


def _pack_rows(rows: Rows) -> Plain:
    targets, schema = rows.targets, rows.origin.schema
    if targets is not None:
        targets = pack_frame(pd.DataFrame({"target": pd.Series(targets, dtype=targets.dtype)}))
    return {
        "frame": pack_frame(rows.frame),
        "library": rows.origin.library,
        "schema": None if schema is None else memoryview(schema.serialize()),
        "targets": targets,
        "weights": rows.weights,
        "counted": rows.next_label,
        "learned": rows.learned,
        "groups": _pack_series(rows.groups),
        "times": _pack_series(rows.times),
    }


def _unpack_rows(packed: Plain, frame: pd.DataFrame, *, classifying: bool) -> Rows:
    weights, schema, targets = packed["weights"], packed["schema"], packed["targets"]
    if weights.ndim != 1 or packed["library"] not in ("pandas", "polars", "pyarrow", "array"):
        raise ValueError("its rows are of no known form")
    return Rows(
        frame,
        TableOrigin(packed["library"], schema and pa.ipc.read_schema(pa.py_buffer(schema))),
        weights,
        int(packed["counted"]),
        int(packed["learned"]),
        targets and unpack_frame(targets, len(frame))["target"].to_numpy(),
        classifying,
        _unpack_series(packed["groups"], len(frame)),
        _unpack_series(packed["times"], len(frame)),
    )


def _pack_series(cells: pd.Series | None) -> Plain | None:
    if cells is None:
        return None
    frame = cells.reset_index(drop=True).to_frame("cells")
    return {"column": pack_cell(cells.name), "frame": pack_frame(frame)}


def _unpack_series(packed: Plain | None, rows: int) -> pd.Series | None:
    if packed is None:
        return None
    return unpack_frame(packed["frame"], rows)["cells"].rename(unpack_cell(packed["column"]))


def _pack_column(column: kinds.Column) -> Plain:
    packed = {
        "name": pack_cell(column.name),
        "kind": _COLUMN_KINDS[type(column)],
        "note": column.note,
    }
    if isinstance(column, kinds.Levelled):
        packed |= {"levels": column.levels, "cased": column.cased, "from_text": column.from_text}
    if isinstance(column, kinds.Quantity):
        packed |= {"from_text": column.from_text, "strict": column.strict}
        packed["schema"] = column.schema and _pack_schema(column.schema)
    if isinstance(column, kinds.Date):
        packed["zoned"] = column.zoned
    if isinstance(column, kinds.Coordinate):
        packed["partner"] = pack_cell(column.partner)
    if isinstance(column, kinds.Longitude):
        packed["meridian"] = column.meridian
    return packed


def _unpack_column(packed: Plain) -> kinds.Column:
    readers: dict[str, Any] = {"name": unpack_cell, "partner": unpack_cell, "levels": tuple}
    readers["schema"] = lambda schema: schema and _unpack_schema(schema)
    fields = {
        key: readers[key](value) if key in readers else value
        for key, value in packed.items()
        if key != "kind"
    }
    return _COLUMNS[packed["kind"]](**fields)


def _pack_schema(schema: ColumnSchema) -> Plain:
    return {
        "kind": schema.kind,
        "decimal": schema.decimal,
        "grouped": schema.grouped,
        "unit": schema.unit,
        "order": schema.order,
        "zoned": schema.zoned,
        "missing": schema.missing,
        "keeps": schema.keeps,
        "points": schema.points,
    }


def _unpack_schema(packed: Plain) -> ColumnSchema:
    lists: Plain = {key: tuple(packed.get(key, ())) for key in ("missing", "keeps")}
    return ColumnSchema(**packed | lists)


def _pack_encoder(encoder: Encoder) -> Plain:
    """Join the features' arrays, or a wide table would make thousands of ZIP members."""
    return {
        "features": [
            [f.column, f.part, f.fill, f.other, len(f.knots), table.shape[1], f.meridian]
            for f, table in zip(encoder.features, encoder.own, strict=True)
        ],
        "knots": np.concatenate([feature.knots for feature in encoder.features]),
        "own": np.concatenate([table.ravel() for table in encoder.own]),
        "mismatches": encoder.mismatches,
        "shared": encoder.shared,
        "metric": encoder.metric,
        "clamped": encoder.learned,
        "guide": encoder.baseline,
    }


def unpack_encoder(packed: Plain, table: StoredTable) -> Encoder:
    features, tables = [], []
    knots, own = packed["knots"], packed["own"]  # each feature takes its part off their fronts
    used = table.used
    for column, part, fill, other, count, width, meridian in packed["features"]:
        features.append(Feature(column, part, knots[:count], fill, other, meridian))
        slots = table_size(features[-1], used)
        tables.append(own[: slots * width].reshape(slots, width))
        knots, own = knots[count:], own[slots * width :]
    if packed["shared"].shape[0] != sum(map(len, tables)):
        raise ValueError("its tables do not match its features")
    return Encoder(
        features,
        tables,
        packed["mismatches"],
        packed["shared"],
        packed["metric"],
        learned=packed["clamped"],
        baseline=packed["guide"],
    )


def _pack_tuning(tuning: Tuning) -> Plain:
    rule = tuning.rule
    weighting: Any = rule.weighting
    if isinstance(weighting, Falloff):
        weighting = {
            "sharpness": weighting.sharpness,
            "spike": weighting.spike,
            "softening": weighting.softening,
        }
    return {
        "rule": {
            "k": rule.k,
            "weighting": weighting,
            "prior": rule.prior,
            "share": rule.adjustment,
            "logarithm": rule.logarithm,
        },
        "ks": tuning.ks,
        "losses": tuning.losses,
        "scores": tuning.calibration.scores,
        "score_classes": tuning.calibration.classes,
        "least_spread": tuning.calibration.least_spread,
    }


def unpack_tuning(packed: Plain) -> Tuning:
    rule = packed["rule"]
    weighting = rule["weighting"]
    if isinstance(weighting, dict):
        weighting = Falloff(weighting["sharpness"], weighting["spike"], weighting["softening"])
    return Tuning(
        VoteRule(rule["k"], weighting, rule["prior"], rule["share"], rule["logarithm"]),
        packed["ks"],
        packed["losses"],
        Calibration(packed["scores"], packed["score_classes"], packed["least_spread"]),
    )


def _pack_column_model(column: int, model: ColumnModel) -> Plain:
    return {
        "column": column,
        "completer": {
            "places": model.gaussian.columns,
            "means": model.gaussian.means,
            "spreads": model.gaussian.spreads,
            "precision": model.gaussian.precision,
        },
        "space": _pack_encoder(model.encoder),
        "vote": _pack_tuning(model.tuning),
    }


def unpack_column_model(packed: Plain, table: StoredTable) -> ColumnModel:
    own = packed["completer"]
    gaussian = GaussianModel(own["places"], own["means"], own["spreads"], own["precision"])
    encoder = unpack_encoder(packed["space"], table)
    return ColumnModel(gaussian, encoder, unpack_tuning(packed["vote"]))
