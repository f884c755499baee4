"""Saving is whole and atomic, and loading trusts nothing."""

import datetime
import decimal
import hashlib
import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import cli

RELEASED = Path(__file__).parent / "version-1"
PENGUINS = pd.read_csv(Path(__file__).parents[2] / "examples/penguins.csv")


def answers(model, new):
    """Return numbers that depend on everything that a table model stores."""
    if isinstance(model, nearkin.Classifier):
        return np.c_[model.predict_proba(new), model.predict_set(new, 0.8)]
    if isinstance(model, nearkin.Regressor):
        return model.predict_interval(new, 0.8)
    if isinstance(model, nearkin.Imputer):
        return np.asarray(model.transform(new.assign(bill_depth_mm=np.nan))["bill_depth_mm"])
    if isinstance(model, nearkin.OutlierDetector):
        return model.score_samples(new)
    return np.array([why.neighbors.to_numpy() for why in model.find(new, 2)])


@pytest.mark.filterwarnings("ignore::nearkin.UnfamiliarWarning")
@pytest.mark.parametrize(
    "name", ["Classifier", "Regressor", "Imputer", "OutlierDetector", "Lookalikes"]
)
def test_table_models_survive_and_files_of_each_version_still_open(tmp_path, name):
    y = PENGUINS.species if name == "Classifier" else PENGUINS.year
    model = getattr(nearkin, name)(columns={"year": "ignored"}).fit(PENGUINS[::3], y[::3])
    model.save(tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model")
    assert_array_equal(answers(loaded, PENGUINS[:20]), answers(model, PENGUINS[:20]))
    assert loaded.get_params() == model.get_params()
    for folder in RELEASED, RELEASED.with_name("version-2"):
        expected = json.loads((folder / "answers.json").read_text())[name]
        assert_allclose(answers(nearkin.load(folder / f"{name}.nearkin"), PENGUINS[1:3]), expected)


@pytest.mark.filterwarnings("ignore::nearkin.UnfamiliarWarning")
def test_a_version_1_model_grows_and_is_saved_again(tmp_path):
    model, more = nearkin.load(RELEASED / "Classifier.nearkin"), PENGUINS[100:300].assign(year=1)
    more["body_mass_g"] += 1
    sweep, rows = model.sweep_, model.n_samples_fit_
    with pytest.warns(UserWarning, match="does not know the groups"):  # the file never said
        model.partial_fit(more, more.species)
    model.save(tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model")
    assert (loaded.n_samples_fit_, loaded.sweep_.tolist()) == (rows + 200, sweep.tolist())
    assert_array_equal(answers(loaded, PENGUINS), answers(model, PENGUINS))


def test_version_1_indexes_still_open():
    index = nearkin.load(RELEASED / "Index.nearkin")
    assert_allclose(index.query([[3, 3]], 3), [[[2, 5, 13]], [[1, 3, 2]]])
    assert index.add([[0, 0]]).tolist() == [4]
    assert nearkin.load(RELEASED / "SparseIndex.nearkin").query(None, 1).indices.tolist() == [
        [2],
        [0],
        [0],
    ]


def test_a_version_1_file_from_the_command_line_still_reads_new_rows(tmp_path, capsys):
    (tmp_path / "new.csv").write_text("size;note\n2,125 kg;a\n")
    assert cli.run(["predict", str(RELEASED / "command.nearkin"), str(tmp_path / "new.csv")]) == 0
    assert capsys.readouterr().out.splitlines()[1].startswith('"2,125 kg",a,small,')


def test_version_1_readings_predict_the_same_also_after_saving_again(tmp_path):
    """Its table had percentages, `12A`, `Na` and `none`, all of which are now read otherwise."""
    expected = pd.read_csv(RELEASED / "readings.csv", dtype=str, keep_default_na=False)
    expected.iloc[:, :-4].to_csv(new := tmp_path / "new.csv", index=False)
    nearkin.load(RELEASED / "readings.nearkin").save(tmp_path / "again.nearkin")
    for model in RELEASED / "readings.nearkin", tmp_path / "again.nearkin":
        assert cli.run(["predict", str(model), str(new), "-o", str(tmp_path / "out.csv")]) == 0
        found = pd.read_csv(tmp_path / "out.csv").prediction
        assert found.tolist() == pytest.approx(expected.prediction.astype(float).tolist())


def test_rows_come_back_as_they_were_given(tmp_path):
    frame = pd.DataFrame(
        {
            0: [1.5, np.nan, 3],
            ("a", 1): pd.array([2**60 + 1, None, 3], "Int64"),
            "mixed": ["x", 7, None],
            "text": pd.Series(["é\n", "", "=1"], dtype=object),
            "order": pd.Categorical(["b", "a", "b"], ["b", "a"], ordered=True),
            "when": pd.date_range("2024", periods=3, tz="Asia/Tokyo"),
            "day": [datetime.date(2024, 1, day) for day in (1, 2, 3)],
            "sum": [decimal.Decimal(n) for n in "123"],
        }
    ).set_axis(pd.MultiIndex.from_arrays([list("xxy"), [1, 2, 1]], names=["shop", None]))
    table = pl.DataFrame(
        {"n": [1, None, 3], "e": pl.Series(list("aba"), dtype=pl.Enum(["b", "a"]))}
    )
    for given in frame, table:
        nearkin.Classifier().fit(given, [True, False, True]).save(tmp_path / "model")
        rows = nearkin.load(tmp_path / "model").explain(given[:1])[0].rows
        assert rows[:1].equals(given[:1])
    nearkin.Lookalikes().fit(frame).save(tmp_path / "model")
    pd.testing.assert_frame_equal(nearkin.load(tmp_path / "model").state_.table.rows.frame, frame)


def resealed(whole, name, change):
    """Return a file with one member changed, and a checksum to match."""
    draft = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(whole)) as old, zipfile.ZipFile(draft, "w") as new:
        new.comment = old.comment
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    body = draft.getvalue()[:-64]
    return body + hashlib.sha256(body).hexdigest().encode()


def test_each_kind_of_damage_is_named(tmp_path):
    path = tmp_path / "index"
    nearkin.Index(np.eye(40)).save(path)
    whole = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        rows = json.loads(archive.read("nearkin.json"))["storage"]["values"]["$member"]
    for damaged, message in [
        (b"", "truncated"),
        (whole[:-1], "truncated"),
        (whole[:900], "truncated"),
        (b"a,b\n1,2\n" * 99, "not a nearkin model file"),
        *(
            (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], "altered")
            for at in (0, 10, 5000, -99, -2)
        ),
        (resealed(whole, "nearkin.json", lambda text: text.replace(b'n": 2', b'n": 3')), "newer"),
        (resealed(whole, "nearkin.json", lambda text: text.replace(b"Index", b"os")), "malformed"),
        (resealed(whole, "nearkin.json", lambda _: b"[" * 99999), "malformed"),
        (
            resealed(
                whole, rows, lambda raw: raw.replace(b"0,), }" + b" " * 9, b"0000000000,), }")
            ),
            "declares a size",
        ),
        (resealed(whole, rows, lambda raw: raw.replace(b"'<f8'", b"'<c8'")), "a type"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=message):
            nearkin.load(path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    path = tmp_path / "index"
    nearkin.Index(np.eye(2)).save(path)
    path.chmod(0o600)
    nearkin.Index(np.eye(3)).save(path)
    with pytest.raises(ValueError, match="holds no code"):
        nearkin.Index(np.eye(2), lambda a, b: 0.0).save(path)

    def full_disk(_descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        nearkin.Index(np.eye(9)).save(path)
    assert (len(nearkin.load(path)), os.listdir(tmp_path)) == (3, ["index"])
    assert path.stat().st_mode & 0o777 == 0o600
