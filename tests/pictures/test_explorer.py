"""The page, in a real browser, finds what Python finds."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from playwright.sync_api import expect, sync_playwright

from nearkin import Regressor, cli, neighbors
from nearkin.explore import Explorer

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
MARKUP = "</script><img src=x onerror=alert(1)>$x"


@pytest.fixture
def show(tmp_path):
    """Open a page, and fail on any error, dialog or request for something else."""
    path, problems = tmp_path / "page.html", []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))

        def show(html, **options):
            path.write_text(html, "utf-8")
            page = browser.new_page(**{"viewport": {"width": 1200, "height": 950}} | options)
            page.on("console", lambda message: problems.append(message.text))
            page.on("pageerror", lambda error: problems.append(error))
            page.on("dialog", lambda dialog: problems.append(dialog))
            page.on("request", lambda each: each.url == path.as_uri() or problems.append(each.url))
            page.goto(path.as_uri())
            return page

        yield show
        browser.close()
    assert problems == []


def query_of(page):
    return json.loads(page.locator("#position").get_attribute("data-query"))


def listed(page, column):
    return page.locator(f"#neighbours td:nth-child({column})").all_inner_texts()


def drag(page, across, down):
    box = page.locator("#map").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * across, box["y"] + box["height"] * down, steps=3)
    page.mouse.up()


def test_the_teaching_set(show, tmp_path):
    assert cli.run(["explore", "-o", str(tmp_path / "taught.html")]) == 0
    page = show(Path(tmp_path / "taught.html").read_text("utf-8"))
    assert (query_of(page), listed(page, 3), listed(page, 4)) == ([4, 4.5], ["●A"], ["0.28"])
    expect(page.locator("#challenge")).to_contain_text("Can you find a k")
    for k, votes in (3, "1 of 3▲B2 of 3"), (5, "1 of 5▲B4 of 5"):
        page.fill("#k", str(k))
        expect(page.locator("#tally")).to_contain_text(votes)
        expect(page.locator("#challenge")).to_contain_text(f"You found one: k = {k} says B")


@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
def test_every_control_agrees_with_python(show, rng, task):
    table = pd.DataFrame(rng.normal(size=(400, 3)) * [1, 30, 5], columns=["a", "b", "c"])
    signal = table.a + table.b / 50 + rng.normal(size=400)
    table["y"] = (
        np.array(list("pqr"))[np.digitize(signal, [-1, 1])] if task == "Classifier" else signal
    )
    table.loc[:9, "c"] = np.nan
    page = show(Explorer(table, "y").html)
    columns, options, scaled = ["a", "b"], {"n_neighbors": 5}, True
    steps = [
        (lambda: drag(page, 0.7, 0.3), {}),
        (lambda: page.fill("#k", "12"), {"n_neighbors": 12}),
        (lambda: page.select_option("#metric", "1"), {"p": 1}),
        (lambda: page.press("#map", "Shift+ArrowLeft"), {}),
        (lambda: page.select_option("#weights", "distance"), {"weights": "distance"}),
        (lambda: page.select_option("#metric", "p"), {"p": 3}),
        (lambda: page.fill("#p", "1.5"), {"p": 1.5}),
        (lambda: page.uncheck("#scaled"), "raw"),
        (lambda: page.select_option("#up", label="c"), "c"),
    ]
    for act, change in steps:
        before = query_of(page)
        act()
        assert (query_of(page) != before) == (change in ({}, "c"))
        options |= change if isinstance(change, dict) else {}
        scaled, columns[1] = scaled and change != "raw", "c" if change == "c" else columns[1]
        shown = table.dropna(subset=columns)
        units = shown[columns].std(ddof=0).to_numpy() if scaled else np.ones(2)
        model = getattr(neighbors, f"KNeighbors{task}")(**options)
        model.fit(shown[columns].to_numpy() / units, shown.y)
        (distances,), (rows,) = model.kneighbors([query_of(page) / units])
        assert list(map(int, listed(page, 2))) == list(shown.index[rows])
        assert_allclose(list(map(float, listed(page, 4))), distances, rtol=6e-3)
        (expected,) = model.predict([query_of(page) / units])
        said, title = page.inner_text("#prediction")[10:], page.inner_text("#curve-title")
        if task == "Classifier":
            assert said == expected
            assert float(title.split(": ")[1][:-1]) == pytest.approx(
                100 * model.score(None, shown.y), abs=0.51
            )
        else:
            assert float(said) == pytest.approx(expected, rel=1e-4)
            error = np.mean((model.predict(None) - shown.y) ** 2) ** 0.5
            assert float(title.split(": ")[1]) == pytest.approx(error, rel=1e-3)
    expect(page.locator("#sample")).to_contain_text("10 rows lack")
    page.click("#report-tab")
    expect(page.locator("#report h3")).to_have_count(5)
    expect(page.locator("#map")).to_be_hidden()


def test_regions_follow_k(show):
    page, pictures = show(Explorer().html), []
    for k in ("1", "5"):
        page.fill("#k", k)
        expect(page.locator("#map")).to_have_attribute("aria-busy", "false")
        pictures.append(
            page.evaluate("[...layers.regions.getContext('2d').getImageData(132, 85, 1, 1).data]")
        )
    assert pictures == [[0, 114, 178, 255], [230, 159, 0, 255]]


def test_a_large_table_on_a_phone_with_text_that_looks_like_markup(show, rng):
    table = pd.DataFrame({MARKUP: rng.integers(0, 9, 21_000), "b": rng.integers(0, 9, 21_000)})
    table[f"y{MARKUP}"] = np.where(rng.random(21_000) < 0.5, MARKUP, "<b>")
    explorer = Explorer(table.set_axis([f"<i>{n}" for n in table.index]), f"y{MARKUP}")
    page = show(explorer.html, viewport={"width": 390, "height": 800}, has_touch=True)
    before = query_of(page)
    page.tap("#map", position={"x": 100, "y": 60})
    assert query_of(page) != before
    expect(page.locator("#sample")).to_contain_text("sample of 20,000 of the 21,000")
    expect(page.locator("#tally")).to_contain_text(MARKUP)
    assert page.locator("img, b, i").count() == 0
    for tab in ("#report-tab", "#explore-tab"):
        page.click(tab)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_it_works_inline_in_a_notebook(show):
    page = show('<link rel="icon" href="data:,">' + Explorer()._repr_html_())
    expect(page.frame_locator("iframe").locator("#prediction")).to_have_text("Predicts ●A")


def test_the_curve_leaves_a_rows_copies_out_with_it(show, rng):
    coins = pd.DataFrame(rng.normal(size=(200, 2)), columns=["x", "y"])
    coins["side"] = rng.choice(["heads", "tails"], 200)
    page = show(Explorer(pd.concat([coins, coins], ignore_index=True), "side", folds=1).html)
    page.locator("#k").fill("1")
    assert float(page.inner_text("#curve-title").split(": ")[1].rstrip("%")) < 62


def test_a_column_that_the_model_ignores_is_on_the_page_only_if_shown(rng):
    table = pd.DataFrame(rng.normal(size=(60, 3)), columns=["x", "y", "z"]).assign(pay=987654.25)
    table["name"] = [f"secret {row}" for row in range(60)]
    model = Regressor(columns={"name": "ignored", "pay": "ignored"})
    hidden, shown = (
        Explorer(table, "z", model, show=each, folds=1).html for each in ([], ["name"])
    )
    assert "secret" not in hidden
    assert '"59 secret 59"' in shown
    assert "987654" not in hidden + shown
