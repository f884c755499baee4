"""The commands split tables honestly, say what they leave out, and keep files safe."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearkin


@pytest.fixture
def visits(rng, run):
    """Six monthly visits by each customer, whose churn is a coin flip."""
    who = np.arange(150).repeat(6)
    frame = pd.DataFrame(
        {
            "who": [f"secret{n}" for n in who],
            "age": rng.normal(size=150)[who],
            "spend": rng.normal(size=900),
            "churn": rng.choice(["no", "yes"], 150)[who],
        }
    )
    frame.to_csv("visits.csv", index=False)
    return frame


def report(run, words):
    return json.loads(run("evaluate --json", words).out)


def accuracy(found):
    return found["scores"]["nearkin"]["accuracy"]


def test_evaluate_holds_groups_out_together_and_says_so(run, visits):
    assert accuracy(report(run, "visits.csv --target churn --folds 1")) > 0.95
    found = report(run, "visits.csv --target churn --group who --folds 3 --seed 4")
    assert accuracy(found) < 0.62
    assert 0 < found["spread"]["nearkin"]["accuracy"] < 0.1
    assert (found["test_rows"], list(found["left_out"])) == (900, ["who"])
    assert [found["split"][key] for key in ("folds", "seed", "groups")] == [3, 4, ["who"]]
    assert accuracy(report(run, "visits.csv --target churn --group who --ignore who")) < 0.62
    visits.rename(columns={"who": "customer id"}).to_csv("named.csv", index=False)
    text = run("evaluate named.csv --target churn").out
    assert "Cross-validated in 5 random folds" in text
    assert "Held out together: rows with one 'customer id'" in text
    for option in "--ignore", "--show":
        assert accuracy(report(run, f"named.csv --target churn {option} customer_id")) < 0.62
        run(f"fit named.csv --target churn {option} customer_id -o m.nearkin")
        assert nearkin.load("m.nearkin").sweep_.min() > 0.65
    assert accuracy(report(run, "named.csv --target churn --use customer_id --folds 1")) > 0.95


def test_evaluate_holds_copies_out_together(run, visits):
    once = visits.drop(columns="who")[::6]
    pd.concat([once] * 3).assign(id=range(450)).to_csv("thrice.csv", index=False)
    found = report(run, "thrice.csv --target churn")
    assert found["split"]["copies"] == 300
    assert all(scores["ROC-AUC"] < 0.65 for scores in found["scores"].values())
    error = run("evaluate thrice.csv --target churn --test thrice.csv", code=1).err
    assert "All the test rows repeat a training row" in error


def test_a_test_table_is_scored_on_new_groups_only(run, visits):
    visits[:603].to_csv("early.csv", index=False)
    visits[603:].to_csv("late.csv", index=False)
    found = report(run, "early.csv --target churn --group who --ignore who --test late.csv")
    assert (found["test_rows"], found["split"]["set_aside"]) == (294, 3)


def test_the_seed_chooses_the_split(run):
    one, same, other = (
        report(run, f"train.csv --target body_mass_g --folds 1 --seed {seed}") for seed in (1, 1, 2)
    )
    assert one == same
    assert one["scores"] != other["scores"]


def test_a_dated_table_is_also_scored_on_its_latest_rows(run, rng):
    frame = pd.DataFrame({"on": pd.date_range("2020", periods=600), "x": rng.normal(size=600)})
    frame["born"] = pd.Timestamp("1950") + pd.to_timedelta(rng.integers(0, 9000, 600), "D")
    frame.assign(sales=np.sin(frame.index / 70) * frame.index).to_csv("dated.csv", index=False)
    found = report(run, "dated.csv --target sales --folds 2")
    latest = found["latest"]
    assert (latest["column"], latest["training_rows"], latest["test_rows"]) == ("on", 450, 150)
    assert latest["scores"]["nearkin"]["R2"] < 0.5 < 0.9 < found["scores"]["nearkin"]["R2"]
    assert "The latest 150 rows by 'on'" in run("evaluate dated.csv --target sales --folds 1").out
    forward = report(run, "dated.csv --target sales --time on")
    assert forward["scores"] == forward["latest"]["scores"] == latest["scores"]
    spans = report(run, "dated.csv --target sales --time on --folds 3")
    assert (spans["split"]["method"], spans["test_rows"]) == ("forward", 300)
    assert "latest" not in report(run, "train.csv --target species --folds 1")


def test_the_latest_rows_of_a_panel_are_of_groups_that_do_not_vote(run, visits):
    visits.assign(on=[f"2024-0{1 + n % 6}-01" for n in range(900)]).to_csv("panel.csv", index=False)
    found = report(run, "panel.csv --target churn --group who --time on")
    assert found["test_rows"] > 50
    assert accuracy(found) < 0.7


@pytest.mark.parametrize(("command", "name"), [("fit", "m.nearkin"), ("explore", "page.html")])
def test_an_ignored_column_is_in_no_file_but_a_shown_one_labels_rows(run, visits, command, name):
    visits.assign(salary=987654.25 + visits.index).to_csv("paid.csv", index=False)
    words = f"{command} paid.csv --target churn -o {name} --ignore salary"
    assert "Left out 'salary': as asked." in run(words, "--ignore who --group who").err
    for trace in b"secret", b"salary", b"987654", np.float64(987654.25).tobytes():
        assert trace not in Path(name).read_bytes()
    assert "The model stores its cells" in run(words, "--show who").err
    assert b"secret" in Path(name).read_bytes()
    if command == "fit":
        assert "secret0" in run("explain m.nearkin paid.csv --row 2").out
        pd.read_csv("paid.csv")[:3].assign(spend=9).to_csv("more.csv", index=False)
        run("add m.nearkin more.csv")
        assert b"salary" not in Path(name).read_bytes()


@pytest.mark.parametrize(
    "words",
    [
        "fit named.csv --target species -o m.nearkin",
        "predict named.csv named.csv --target species",
        "explain named.csv named.csv --target species",
        "audit named.csv --target species",
        "explore named.csv --target species --folds 1 -o page.html",
        "similar named.csv --row 2",
        "outliers named.csv",
        "impute named.csv",
    ],
)
def test_every_command_says_what_it_left_out(run, words):
    frame = pd.read_csv("train.csv")
    frame.assign(name=[f"bird {n}" for n in frame.index]).to_csv("named.csv", index=False)
    assert "Left out 'name': nearly unique text." in run(words).err


def test_a_change_in_a_constant_column_is_unfamiliar(run):
    frame = pd.read_csv("train.csv").dropna().assign(faults=0, note=None)
    frame.to_csv("flat.csv", index=False)
    frame[:3].assign(faults=[0.0, 7, 0], note=[None, None, "ill"]).to_csv("odd.csv", index=False)
    found = run("predict flat.csv odd.csv --target species").frame()
    assert found.unfamiliar.tolist() == ["False", "True", "True"]


def test_files_with_and_without_time_zones_are_not_mixed(run):
    times = pd.date_range("2024", periods=40, freq="5h")
    for name, cells in ("zoned", times.tz_localize("Asia/Tokyo")), ("naive", times):
        pd.DataFrame({"at": cells, "y": times.hour * 1.5}).to_csv(f"{name}.csv", index=False)
    run("fit zoned.csv --target y -o m.nearkin")
    run("predict m.nearkin zoned.csv")
    run("audit m.nearkin -o audit.xlsx")
    assert "without a time zone" in run("predict m.nearkin naive.csv", code=1).err
    Path("both.csv").write_text(Path("zoned.csv").read_text() + "2024-03-01 10:00:00,1.5\n")
    assert "line 42, column 'at'" in run("impute both.csv", code=1).err


@pytest.mark.parametrize("option", ["--target", "--group", "--time"])
def test_a_second_column_is_refused(run, option):
    error = run("evaluate train.csv --target sex", option, "year", option, "island", code=2).err
    assert "It takes one column" in error


def test_a_table_and_a_model_never_replace_each_other(run):
    run("fit train.csv --target species -o model")
    Path("table").write_bytes(Path("new.csv").read_bytes())
    before = [Path(name).read_bytes() for name in ("new.csv", "table", "model")]
    for words in "fit train.csv --target species", "remove model 2", "add model train.csv":
        for name in "new.csv", "table":
            assert "is not a model file" in run(words, "-o", name, code=1).err
        assert "is named as a table" in run(words, "-o fresh.xlsx", code=1).err
    for command in "evaluate", "explore":
        for name in "model", "new.csv":
            run(command, "train.csv --target species --folds 1 -o", name, code=1)
    assert [Path(name).read_bytes() for name in ("new.csv", "table", "model")] == before


def test_adding_rows_again_and_learning_again_are_said(run):
    run("fit train.csv --target species -o m.nearkin")
    said = subprocess.run(
        _command("add m.nearkin train.csv"), capture_output=True, text=True
    ).stderr
    assert "172 of the 172 added rows repeat stored rows" in said
    assert "learning again" in said


def _command(words):
    return [sys.executable, "-c", "from nearkin.cli import main; main()", *words.split()]


def test_updates_at_once_all_take_effect(run):
    run("fit train.csv --target species -o m.nearkin")
    pd.read_csv("train.csv")[:2].assign(body_mass_g=4001).to_csv("more.csv", index=False)
    commands = "add m.nearkin more.csv", "remove m.nearkin 5", "remove m.nearkin 6 7 8"
    running = [subprocess.Popen(_command(words)) for words in commands]
    assert [each.wait() for each in running] == [0, 0, 0]
    assert nearkin.load("m.nearkin").n_samples_fit_ == 172 + 2 - 4
