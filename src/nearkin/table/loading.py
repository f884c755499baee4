"""Rebuild a table model from the contents of its file, which `serialization.py` wrote."""

from typing import Any

from nearkin.files.stored_frames import unpack_frame
from nearkin.table import serialization
from nearkin.table.base import TableModel
from nearkin.table.classifier import Classifier
from nearkin.table.imputer import Imputer
from nearkin.table.lookalikes import Lookalikes
from nearkin.table.migration import Plain, from_version_1
from nearkin.table.model.training_set import Hardware
from nearkin.table.outliers import OutlierDetector, OutlierState
from nearkin.table.predictor import Predictor
from nearkin.table.regressor import Regressor
from nearkin.table.state import ImputerState, PredictorState, SearchState

_MODELS: dict[str, type[TableModel[Any]]] = {
    "Classifier": Classifier,
    "Imputer": Imputer,
    "Lookalikes": Lookalikes,
    "OutlierDetector": OutlierDetector,
    "Regressor": Regressor,
}


def load_model(contents: Plain, device: str) -> TableModel[Any]:
    frame = unpack_frame(contents["rows"]["frame"], len(contents["rows"]["weights"]))
    if contents["version"] == 1:
        contents = from_version_1(contents, frame)
    parameters = {k: serialization.unpack_parameter(v) for k, v in contents["parameters"].items()}
    model = _MODELS[contents["kind"]](**parameters, device=device)
    table, model.source_ = serialization.unpack_table(contents, frame)
    if isinstance(model, Imputer):
        unpack = serialization.unpack_column_model
        models = {each["column"]: unpack(each, table) for each in contents["fillers"]}
        model.state_ = ImputerState(table, models)
        return model
    encoder = serialization.unpack_encoder(contents["space"], table)
    hardware = Hardware(model.n_jobs, device)
    if isinstance(model, Predictor):
        tuning = serialization.unpack_tuning(contents["vote"])
        weights = table.rows.weights_under(model.class_weight)
        model.state_ = PredictorState(table, encoder, tuning, weights, hardware)
    elif isinstance(model, OutlierDetector):
        model.state_ = OutlierState(table, encoder, model)
    else:
        model.state_ = SearchState.of(table, encoder, hardware)
    return model
