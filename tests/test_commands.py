"""From a CSV file to scores and predictions."""

import io
import sys
from pathlib import Path

import pandas as pd
import pytest

from nearkin.cli import main

PENGUINS = Path(__file__).parents[1] / "examples/penguins.csv"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["nearkin", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, capsys.readouterr().out

    return run


def test_evaluate_scores_held_out_penguins(run):
    code, out = run("evaluate", PENGUINS, "--target", "species")
    assert code == 0
    assert float(out.split("accuracy: ")[1].split()[0]) > 0.95
    assert (
        float(run("evaluate", PENGUINS, "--target", "body_mass_g")[1].split("MAE: ")[1][:5]) < 300
    )


def test_predict_keeps_the_new_rows_as_typed_and_as_text(run, tmp_path):
    table = pd.read_csv(PENGUINS, dtype=str).assign(note="=1+1", prediction="007")
    table[::2].to_csv(tmp_path / "train.csv", index=False)
    table[1::2].drop(columns="species").to_csv(tmp_path / "new.csv", index=False, sep=";")
    _, out = run("predict", tmp_path / "train.csv", tmp_path / "new.csv", "--target", "species")
    result = pd.read_csv(io.StringIO(out), dtype=str)
    assert (result.prediction_.to_numpy() == table.species[1::2].to_numpy()).mean() > 0.95
    assert (set(result.note), set(result.prediction)) == ({"'=1+1"}, {"007"})


def test_mistakes_get_one_line(run, tmp_path):
    assert "Did you mean 'species'" in run("evaluate", PENGUINS, "--target", "specis")[0]
    (tmp_path / "bad.csv").write_text("x,y\n1,a\n2,b\n3o,a\n")
    assert "line 4, column 'x'" in run("evaluate", tmp_path / "bad.csv", "--target", "y")[0]
