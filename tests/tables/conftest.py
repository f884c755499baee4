import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def homes(rng):
    """A raw table with every kind of column, and a price that depends on several."""
    rows = 400
    frame = pd.DataFrame(
        {
            "id": rng.permutation(rows) + 5000,
            "address": [f"{number} Elm Street" for number in range(rows)],
            "area": rng.lognormal(4.5, 0.4, rows),
            "rooms": pd.array(rng.integers(1, 6, rows), "Int64"),
            "town": rng.choice(["Ayr", "Bath", "Cork"], rows),
            "state": pd.Categorical.from_codes(
                rng.integers(0, 3, rows), ["poor", "fair", "good"], ordered=True
            ),
            "garden": rng.random(rows) < 0.5,
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
            "noise": rng.normal(size=rows),
        }
    ).set_axis([f"h{number}" for number in range(rows)])
    price = frame.area * (1 + (frame.town == "Bath")) + 20 * frame.state.cat.codes
    frame.loc[rng.random(rows) < 0.1, "rooms"] = pd.NA
    return frame, price + 5 * rng.normal(size=rows)


@pytest.fixture
def graded(homes):
    frame, price = homes
    return frame, pd.Series(np.where(price > price.median(), "dear", "cheap"), frame.index)
