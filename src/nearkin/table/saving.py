"""A table model as the plain values and arrays of a model file, and back.

Every key here is part of the format that `docs/model-file.md` specifies.
"""

import os
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nearkin.files.archive import write_archive
from nearkin.files.stored_frames import as_tuples, pack_frame, unpack_frame
from nearkin.table.classifier import Classifier
from nearkin.table.columns import Column, read_columns
from nearkin.table.completing import Completer
from nearkin.table.features import Feature
from nearkin.table.fillers import Filler
from nearkin.table.frames import Origin
from nearkin.table.imputer import Imputer
from nearkin.table.learning.tuning import Tuned
from nearkin.table.lookalikes import Lookalikes
from nearkin.table.memory import Rows, in_use
from nearkin.table.outliers import OutlierDetector
from nearkin.table.predictor import Predictor
from nearkin.table.regressor import Regressor
from nearkin.table.rules import Falloff, Rule
from nearkin.table.space import Space, table_size
from nearkin.table.states import Settings

Plain = dict[str, Any]

_KINDS: dict[str, Any] = {
    k.__name__: k for k in (Classifier, Imputer, Lookalikes, OutlierDetector, Regressor)
}


def save_model(model: Any, state: Any, path: str | os.PathLike[str]) -> None:
    (kind,) = (name for name, known in _KINDS.items() if isinstance(model, known))
    parameters = {
        name: {"pairs": list(value.items())} if hasattr(value, "items") else value
        for name, value in model.get_params().items()
        if name != "device"
    }
    contents = {
        "kind": kind,
        "parameters": parameters,
        "rows": _pack_rows(state.memory.rows),
        "columns": [vars(column) for column in state.memory.columns],
    }
    if hasattr(model, "source_"):
        contents["source"] = model.source_
    if isinstance(model, Imputer):
        contents["fillers"] = [_pack_filler(*pair) for pair in dict(state.settings).items()]
    else:
        contents["space"] = _pack_space(state.memory.space)
    if isinstance(model, Predictor):
        contents["vote"] = _pack_vote(state.settings)
    write_archive(path, contents)


def load_model(contents: Plain, device: str) -> Any:
    parameters = {
        name: {as_tuples(key): each for key, each in value["pairs"]}
        if isinstance(value, dict)
        else value
        for name, value in contents["parameters"].items()
    }
    model = _KINDS[contents["kind"]](**parameters, device=device)
    rows = _unpack_rows(contents["rows"])
    columns = [Column(**{k: as_tuples(v) for k, v in each.items()}) for each in contents["columns"]]
    used, space = in_use(columns), None
    settings: Any = _unpack_vote(contents["vote"]) if "vote" in contents else None
    if isinstance(model, Imputer):
        settings = {each["column"]: _unpack_filler(each, used) for each in contents["fillers"]}
    else:
        space = _unpack_space(contents["space"], used)
    model._state = model._stocked(rows, columns, space, read_columns(used, rows.frame), settings)
    if "source" in contents:
        model.source_ = contents["source"]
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
    }


def _unpack_rows(packed: Plain) -> Rows:
    weights, schema, targets = packed["weights"], packed["schema"], packed["targets"]
    if weights.ndim != 1 or packed["library"] not in ("pandas", "polars", "pyarrow", "array"):
        raise ValueError("its rows are of no known form")
    return Rows(
        unpack_frame(packed["frame"], len(weights)),
        Origin(packed["library"], schema and pa.ipc.read_schema(pa.py_buffer(schema))),
        targets and unpack_frame(targets, len(weights))["target"].to_numpy(),
        weights,
        int(packed["counted"]),
    )


def _pack_space(space: Space) -> Plain:
    """Join the features' arrays, so that a wide table does not make thousands of members."""
    return {
        "features": [
            [each.column, each.part, each.fill, each.since, len(each.knots), table.shape[1]]
            for each, table in zip(space.features, space.own, strict=True)
        ],
        "knots": np.concatenate([feature.knots for feature in space.features]),
        "own": np.concatenate([table.ravel() for table in space.own]),
        **{
            name: getattr(space, name)
            for name in ("mismatches", "shared", "metric", "clamped", "guide")
        },
    }


def _unpack_space(packed: Plain, columns: list[Column]) -> Space:
    features, tables, knots, own = [], [], packed["knots"], packed["own"]
    for column, part, fill, since, count, width in packed["features"]:
        features.append(Feature(column, part, knots[:count], fill, since))
        lines = table_size(features[-1], columns)
        tables.append(own[: lines * width].reshape(lines, width))
        knots, own = knots[count:], own[lines * width :]
    if packed["shared"].shape[0] != sum(map(len, tables)):
        raise ValueError("its tables do not match its features")
    rest = (packed[name] for name in ("mismatches", "shared", "metric", "clamped", "guide"))
    return Space(features, tables, *rest)


def _pack_vote(settings: Settings) -> Plain:
    rule, *rest = settings.tuned
    weighting = rule.weighting._asdict() if isinstance(rule.weighting, Falloff) else rule.weighting
    return {
        "rule": rule._replace(weighting=weighting)._asdict(),
        **dict(zip(("ks", "losses", "scores", "least_spread"), rest, strict=True)),
        "importances": settings.importances,
    }


def _unpack_vote(packed: Plain) -> Settings:
    rule = Rule(**packed["rule"])
    if isinstance(rule.weighting, dict):
        rule = rule._replace(weighting=Falloff(**rule.weighting))
    rest = (packed[name] for name in ("ks", "losses", "scores", "least_spread"))
    return Settings(Tuned(rule, *rest), packed["importances"])


def _pack_filler(place: int, filler: Filler) -> Plain:
    return {
        "column": place,
        "completer": filler.completer._asdict(),
        "space": _pack_space(filler.space),
        "vote": _pack_vote(filler.settings),
    }


def _unpack_filler(packed: Plain, columns: list[Column]) -> Filler:
    space = _unpack_space(packed["space"], columns)
    return Filler(Completer(**packed["completer"]), space, _unpack_vote(packed["vote"]))
