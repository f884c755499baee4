"""Text in a frame is read under one stored schema, as the same text in a file is."""

import numpy as np
import pandas as pd
import pytest

import nearkin

ROWS = np.arange(60)
DAYS = pd.date_range("2024", periods=60, freq="3D")


@pytest.mark.parametrize(
    ("texts", "values", "kind"),
    [
        ([f"${n * 100:,}.50" for n in ROWS], ROWS * 100 + 0.5, "number"),
        ([f"{n}%" for n in ROWS], ROWS / 100, "number"),
        ([f"{n},5" for n in ROWS], ROWS + 0.5, "number"),
        (DAYS.strftime("%d/%m/%Y"), DAYS, "date"),
        ([f"1:{n:02}.5" for n in ROWS], pd.to_timedelta(ROWS + 60.5, "s"), "duration"),
    ],
)
def test_text_predicts_as_its_values_do_alone_and_after_saving(texts, values, kind, tmp_path):
    written, typed = pd.DataFrame({"x": texts}), pd.DataFrame({"x": values})
    nearkin.Regressor().fit(written, ROWS).save(tmp_path / "m.nearkin")
    model = nearkin.load(tmp_path / "m.nearkin")
    expected = model.predict(typed)
    assert model.columns_.kind["x"] == kind
    assert expected == pytest.approx(ROWS, abs=0.5)
    assert [model.predict(written[n : n + 1])[0] for n in ROWS] == pytest.approx(expected)


def test_a_contradiction_is_never_read_as_a_value():
    table = pd.DataFrame({"price": [f"${n}" for n in ROWS], "day": DAYS.strftime("%d/%m/%Y")})
    new = pd.DataFrame({"price": ["¥5", "$5"], "day": ["16/01/2024", "01/16/2024"]})
    reasons = nearkin.Regressor().fit(table, ROWS).why_unfamiliar(new)
    assert ["price '¥5'" in reasons[0], "day '01/16/2024'" in reasons[1]] == [True, True]
    with pytest.raises(ValueError, match="'¥5'"):
        nearkin.Regressor(columns={"price": "number"}).fit(table, ROWS).predict(new)


@pytest.mark.parametrize("form", ["{}A", "0{}", "{}E1", "1,00{}", "01/0{}/2024"])
def test_codes_and_doubtful_text_are_levels(form):
    table = pd.DataFrame({"x": [form.format(n % 9 + 1) for n in ROWS]})
    assert nearkin.Lookalikes().fit(table).columns_.kind["x"] == "category"
