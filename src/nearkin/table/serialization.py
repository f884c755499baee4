"""A table model as the plain values and arrays of a model file, and back.

Every key here is part of the format that `docs/model-file.md` specifies, so each is spelled out,
and none follows the name of a field.
"""

import os
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nearkin.files.archive import write_archive
from nearkin.files.schema.column_schema import ColumnSchema
from nearkin.files.stored_cells import pack_cell, unpack_cell
from nearkin.files.stored_frames import pack_frame, unpack_frame
from nearkin.table.classifier import Classifier
from nearkin.table.columns import kinds
from nearkin.table.columns.encoder import Encoder, table_size
from nearkin.table.columns.features import Feature
from nearkin.table.frames import Origin
from nearkin.table.imputation.column_models import Filler
from nearkin.table.imputation.gaussian import Completer
from nearkin.table.imputer import Imputer, ImputerState
from nearkin.table.learning.tuning import Tuned
from nearkin.table.lookalikes import Lookalikes
from nearkin.table.migration import from_version_1, with_schema
from nearkin.table.model.conformal import Calibration
from nearkin.table.model.rows import Rows, StoredTable
from nearkin.table.model.training_file import Source
from nearkin.table.model.vote_rule import Falloff, Rule
from nearkin.table.outliers import OutlierDetector
from nearkin.table.predictor import Predictor
from nearkin.table.regressor import Regressor

Plain = dict[str, Any]

_MODELS: dict[str, Any] = {
    "Classifier": Classifier,
    "Imputer": Imputer,
    "Lookalikes": Lookalikes,
    "OutlierDetector": OutlierDetector,
    "Regressor": Regressor,
}
_COLUMNS: dict[str, type[kinds.Column]] = {
    "boolean": kinds.Boolean,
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


def save_model(model: Any, path: str | os.PathLike[str]) -> None:
    (kind,) = (name for name, known in _MODELS.items() if isinstance(model, known))
    state = model._fitted()
    parameters = {
        name: {"pairs": [list(map(pack_cell, pair)) for pair in value.items()]}
        if hasattr(value, "items")
        else value
        for name, value in model.get_params().items()
        if name != "device"
    }
    contents = {
        "kind": kind,
        "parameters": parameters,
        "rows": _pack_rows(state.table.rows),
        "columns": [_pack_column(column) for column in state.table.columns],
    }
    if hasattr(model, "source_"):
        target, schema = model.source_
        contents["source"] = {
            "target": target,
            "schema": {name: _pack_schema(each) for name, each in schema.items()},
        }
    if isinstance(model, Imputer):
        contents["fillers"] = [_pack_filler(*pair) for pair in dict(state.fillers).items()]
    else:
        contents["space"] = _pack_encoder(state.training_set.encoder)
    if isinstance(model, Predictor):
        contents["vote"] = _pack_vote(state.tuned)
    write_archive(path, contents)


def load_model(contents: Plain, device: str) -> Any:
    frame = unpack_frame(contents["rows"]["frame"], len(contents["rows"]["weights"]))
    if contents["version"] == 1:
        contents = from_version_1(contents, frame)
    parameters = {
        name: {unpack_cell(key): unpack_cell(each) for key, each in value["pairs"]}
        if isinstance(value, dict)
        else value
        for name, value in contents["parameters"].items()
    }
    model = _MODELS[contents["kind"]](**parameters, device=device)
    columns = [_unpack_column(each) for each in contents["columns"]]
    rows = _unpack_rows(contents["rows"], frame)
    if "source" in contents:
        source = with_schema(contents["source"], rows)
        schema = {name: _unpack_schema(each) for name, each in source["schema"].items()}
        model.source_ = Source(source["target"], schema)
        columns = [model.source_.applied_to(column) for column in columns]
    table = StoredTable.of(rows, columns)
    if isinstance(model, Imputer):
        fillers = {each["column"]: _unpack_filler(each, table) for each in contents["fillers"]}
        model._state = ImputerState.of(table, fillers)
    elif isinstance(model, Predictor):
        encoder = _unpack_encoder(contents["space"], table)
        model._state = model._built(table, encoder, _unpack_vote(contents["vote"]))
    else:
        model._state = model._built(table, _unpack_encoder(contents["space"], table))
    return model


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
        "counted": rows.counted,
        "learned": rows.learned,
        "groups": _pack_series(rows.groups),
        "times": _pack_series(rows.times),
    }


def _unpack_rows(packed: Plain, frame: pd.DataFrame) -> Rows:
    weights, schema, targets = packed["weights"], packed["schema"], packed["targets"]
    if weights.ndim != 1 or packed["library"] not in ("pandas", "polars", "pyarrow", "array"):
        raise ValueError("its rows are of no known form")
    return Rows(
        frame,
        Origin(packed["library"], schema and pa.ipc.read_schema(pa.py_buffer(schema))),
        weights,
        int(packed["counted"]),
        int(packed["learned"]),
        targets and unpack_frame(targets, len(frame))["target"].to_numpy(),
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
    """Join the features' arrays, so that a wide table does not make thousands of members."""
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


def _unpack_encoder(packed: Plain, table: StoredTable) -> Encoder:
    features, tables, knots, own, used = [], [], packed["knots"], packed["own"], table.used
    for column, part, fill, other, count, width, meridian in packed["features"]:
        features.append(Feature(column, part, knots[:count], fill, other, meridian))
        lines = table_size(features[-1], used)
        tables.append(own[: lines * width].reshape(lines, width))
        knots, own = knots[count:], own[lines * width :]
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


def _pack_vote(tuned: Tuned) -> Plain:
    rule, weighting = tuned.rule, tuned.rule.weighting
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
            "share": rule.share,
            "logarithm": rule.logarithm,
        },
        "ks": tuned.ks,
        "losses": tuned.losses,
        "scores": tuned.calibration.scores,
        "score_classes": tuned.calibration.classes,
        "least_spread": tuned.calibration.least_spread,
    }


def _unpack_vote(packed: Plain) -> Tuned:
    rule, weighting = packed["rule"], packed["rule"]["weighting"]
    if isinstance(weighting, dict):
        weighting = Falloff(weighting["sharpness"], weighting["spike"], weighting["softening"])
    return Tuned(
        Rule(rule["k"], weighting, rule["prior"], rule["share"], rule["logarithm"]),
        packed["ks"],
        packed["losses"],
        Calibration(packed["scores"], packed["score_classes"], packed["least_spread"]),
    )


def _pack_filler(column: int, filler: Filler) -> Plain:
    completer = filler.completer
    return {
        "column": column,
        "completer": {
            "places": completer.places,
            "means": completer.means,
            "spreads": completer.spreads,
            "precision": completer.precision,
        },
        "space": _pack_encoder(filler.encoder),
        "vote": _pack_vote(filler.tuned),
    }


def _unpack_filler(packed: Plain, table: StoredTable) -> Filler:
    keys = "places", "means", "spreads", "precision"
    completer = Completer(*(packed["completer"][key] for key in keys))
    return Filler(completer, _unpack_encoder(packed["space"], table), _unpack_vote(packed["vote"]))
