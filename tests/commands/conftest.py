import io
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from nearkin import cli

TABLE = pd.read_csv(Path(__file__).parents[2] / "examples/penguins.csv", dtype=str)
TRAINING = TABLE.index % 4 < 2  # the sexes alternate


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE[TRAINING].to_csv("train.csv", index=False)
    TABLE[~TRAINING].drop(columns="species").to_csv("new.csv", index=False)

    def run(*words, code=0):
        found = cli.run(
            [
                str(word)
                for each in words
                for word in (each.split() if isinstance(each, str) else [each])
            ]
        )
        out, err = capsys.readouterr()
        assert found == code, err
        return SimpleNamespace(
            out=out, err=err, frame=lambda: pd.read_csv(io.StringIO(out), dtype=str)
        )

    return run
