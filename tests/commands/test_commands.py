"""Each command, from files to files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import nearkin
from nearkin import cli

PENGUINS = Path(__file__).parents[2] / "examples/penguins.csv"
TABLE = pd.read_csv(PENGUINS, dtype=str)
TRAINING = TABLE.index % 4 < 2  # the sexes alternate


def test_every_command_has_an_example(run):
    for command in cli.app.registered_commands:
        name = command.callback.__name__
        assert f"Example: nearkin {name}" in run(name, "--help").out


def test_evaluate_reports_beside_baselines_and_finds_a_leak(run):
    TABLE.assign(tag=TABLE.species.str[:2], id=range(344)).to_csv("leaky.csv", index=False)
    result = run("evaluate leaky.csv --target Species --json")
    report = json.loads(result.out)
    assert "Task: classification" in result.err
    assert (
        report["scores"]["nearkin"]["accuracy"]
        > 0.95
        > report["scores"]["trivial baseline"]["accuracy"]
    )
    assert (report["possible_leaks"], list(report["left_out"])) == (["tag"], ["id"])
    assert sum(map(sum, report["confusion"])) == 344
    quarter = json.loads(run("evaluate leaky.csv --target species --json --folds 1").out)
    assert sum(map(sum, quarter["confusion"])) == 86
    result = run("evaluate train.csv --target body_mass_g --test", PENGUINS)
    assert "Set aside 2 rows" in result.err
    assert "scored on 170 rows of the test table. Set aside 172 more" in result.out
    assert "linear regression" in result.out
    assert "RMSE" in run("evaluate train.csv --target year --task regression").out


def test_predictions_agree_from_a_table_a_model_any_form_and_any_block_size(run, monkeypatch):
    expected = run("predict train.csv new.csv --target species")
    assert (
        expected.frame().prediction.to_numpy() == TABLE.species[~TRAINING].to_numpy()
    ).mean() > 0.96
    run("fit train.csv --target species -o m.nearkin")
    monkeypatch.setattr("nearkin.files.tables._BLOCK_CELLS", 50)
    monkeypatch.setattr("nearkin.files.tables._FEWEST_BLOCK_ROWS", 1)
    assert run("predict m.nearkin new.csv").out == expected.out
    for name in ("train.csv", "new.csv"):
        table = pd.read_csv(name).rename(columns=str.upper)
        table["ISLAND"] = table.ISLAND.str.lower().where(table.index % 2 == 0, table.ISLAND)
        table.to_csv(
            f"odd-{name}", sep=";", decimal=",", index=False, na_rep="?", encoding="utf-16"
        )
    for pair in ("m.nearkin odd-new.csv", "odd-train.csv new.csv --target species"):
        found = run("predict", pair).frame()
        pd.testing.assert_frame_equal(found.iloc[:, -3:], expected.frame().iloc[:, -3:])


def test_new_rows_are_read_as_training_rows_were(run):
    rows = [
        f'{code},"{size:,}.5",{label}'
        for code, label in [("007", "a"), ("7", "b")]
        for size in range(1000, 1010)
    ]
    Path("train.csv").write_text("\n".join(["code,size,y", *rows]))
    Path("new.csv").write_text('code,size\n7,"1,005"\n')
    found = run("predict train.csv new.csv --target y").frame()
    assert found.iloc[0, [0, 1, 2, 4]].tolist() == ["7", "1,005", "b", "False"]


def test_a_column_read_as_text_is_a_category(run):
    run("fit train.csv --target species --text year -o m.nearkin")
    assert nearkin.load("m.nearkin").columns_.kind["year"] == "category"


@pytest.mark.filterwarnings("ignore:.*holds strings")
def test_cells_stay_text_and_our_names_give_way(run):
    TABLE[:3].assign(note=["=1+1", "[red]\x1b[2J\r", "-4,5"], prediction="007").to_csv(
        "new.csv", index=False, lineterminator="\r\n"
    )
    run("fit train.csv --target body_mass_g -o m.nearkin")
    found = run("predict m.nearkin new.csv").frame()
    assert found.note.tolist() == ["'=1+1", "[red]\x1b[2J\r", "-4,5"]
    assert list(found)[-5:] == ["prediction", "nearkin_prediction", "low", "high", "unfamiliar"]
    assert run("predict m.nearkin new.csv --no-escape").frame().note[0] == "=1+1"
    for suffix in ("xlsx", "parquet", "jsonl", "tsv"):
        run(f"predict m.nearkin new.csv -o out.{suffix}")
        back = nearkin.read_table(f"out.{suffix}", encoding="utf-8")
        assert back.prediction.tolist() == ["007"] * 3
        assert back.nearkin_prediction.tolist() == pytest.approx(
            found.nearkin_prediction.astype(float).tolist()
        )
    cell = openpyxl.load_workbook("out.xlsx").active["I2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_explain_similar_impute_outliers_and_audit(run):
    assert (
        "Line 2. Predicted Adelie" in run("explain train.csv new.csv --target species --row 2").out
    )
    why = json.loads(run("explain train.csv new.csv --target species --row 2 --json").out)
    assert sum(why["prior"]) + sum(each["weight"] for each in why["neighbors"]) == pytest.approx(1)
    found = run("similar train.csv --row 2 -k 3 --where island=dream --weight year=0").frame()
    assert (found.query_row.tolist(), set(found.island)) == (["2"] * 3, {"Dream"})
    assert len(run("similar train.csv new.csv -k 2").frame()) == 344
    filled = run("impute", PENGUINS).frame()
    assert filled.notna().all(axis=None)
    pd.testing.assert_frame_equal(filled.mask(TABLE.isna()), TABLE)
    table = TABLE.dropna().reset_index(drop=True)
    table.loc[5, ["species", "bill_length_mm"]] = "Gentoo", "390"
    table.to_csv("odd.csv", index=False)
    first = run("outliers odd.csv --top 3").frame().iloc[0]
    assert first[["row", "outlier", "odd_columns"]].tolist() == ["7", "True", "bill_length_mm"]
    assert run("audit odd.csv --target species --top 1").frame().row.tolist() == ["7"]


def test_add_and_remove(run):
    run("fit train.csv --target species -o m.nearkin")
    TABLE[:2].assign(species=["ADELIE", "Emperor"]).to_csv("more.csv", index=False)
    assert "as rows 174 to 175" in run("add m.nearkin more.csv").err
    assert list(nearkin.load("m.nearkin").classes_) == ["Adelie", "Chinstrap", "Emperor", "Gentoo"]
    run("remove m.nearkin 175 2")
    assert b"Emperor" not in Path("m.nearkin").read_bytes()
    assert "No row is labelled" in run("remove m.nearkin 2", code=1).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate train.csv --target specis", "Did you mean 'species'"),
        ("evaluate absent.csv --target species", "absent.csv: No such file"),
        ("evaluate train.csv", "--target"),
        ("predict train.csv new.csv --target species -o ./new.csv", "also an input"),
        ("predict train.csv new.csv --target species -o out.doc", "end it in"),
        ("predict train.csv new.csv --target sex -o out.csv", "no column 'species'"),
    ],
)
def test_a_mistake_gets_a_line_and_leaves_no_file(run, words, message):
    assert message in run(words, code=1).err.splitlines()[-1]
    assert sorted(os.listdir()) == ["new.csv", "train.csv"]


def test_standard_input_and_a_closed_pipe(run):
    run("fit train.csv --target species -o m.nearkin")
    command = [
        sys.executable,
        "-c",
        "from nearkin.cli import main; main()",
        "predict",
        "m.nearkin",
        "-",
    ]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1) as process:
        process.stdin.write(pd.concat([TABLE] * 20).to_csv(index=False).encode())
        process.stdin.close()
        assert process.stdout.readline().startswith(b"species,island")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("command", ["impute", "outliers", "similar"])
def test_typed_formats_get_numbers_and_text_stays_text(run, command):
    Path("t.csv").write_text("zip,size\n00501,1.5\n90210,2\n01234,\n90210,4\n" + "10001,3\n" * 20)
    for suffix in "parquet", "xlsx":
        run(f"{command} t.csv -o out.{suffix}")
    from_json = pd.DataFrame(map(json.loads, run(f"{command} t.csv --json").out.splitlines()))
    for table in (
        pd.read_parquet("out.parquet"),
        from_json,
        pd.read_excel("out.xlsx", dtype=object, engine="openpyxl"),
    ):
        assert pd.api.types.infer_dtype(table.zip) == "string"
        assert table["size"].median() == 3


def test_an_empty_search_and_a_model_for_a_table_are_named(run):
    assert "No row matches" in run("similar train.csv --row 2 --where island=Drem").err
    run("fit train.csv --target species -o model")
    assert "is a model file" in run("evaluate model --target species", code=1).err
