"""Draw the docs' pictures: `python docs/make_pictures.py`. The screenshot needs Chromium."""

import shutil
import warnings
from pathlib import Path

import numpy as np
from matplotlib import pyplot as plt
from playwright.sync_api import sync_playwright
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearkin
from nearkin import plot
from nearkin.neighbors import KNeighborsClassifier, KNeighborsRegressor

DOCS = Path(__file__).parent


def save(name: str) -> None:
    plt.savefig(DOCS / f"pictures/{name}.png", dpi=80)
    plt.close()


def pair() -> np.ndarray:
    return plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")[1]


def main() -> None:
    random = np.random.default_rng(0)
    moons = datasets.make_moons(300, noise=0.33, random_state=0)
    few = moons[0][:45], np.where(moons[1][:45], "B", "A")
    left, right = pair()
    plot.voronoi(*few, ax=left).set_title("k = 1 copies the nearest row")
    plot.neighbors(*few, [0.45, 0.2], 7, ax=right)
    save("voting")

    plot.decision_panels(KNeighborsClassifier(), *moons, values=(1, 15, 200))
    save("regions")
    plot.k_curve(KNeighborsClassifier(), *moons, (1, 3, 5, 9, 15, 31, 61, 121, 201))
    save("k")

    wine, kinds = datasets.load_wine(return_X_y=True, as_frame=True)
    models = KNeighborsClassifier(), make_pipeline(StandardScaler(), KNeighborsClassifier())
    for ax, model, title in zip(pair(), models, ("raw", "scaled"), strict=True):
        plot.decision_regions(model, wine[["proline", "flavanoids"]], kinds, ax=ax).set_title(title)
    save("scale")

    iris, species = datasets.load_iris(return_X_y=True, as_frame=True)
    left, right = pair()
    plot.noise_curve(iris, species, ax=left)
    noisy = iris.assign(**{f"noise {n}": random.normal(size=150) for n in range(1, 7)})
    plot.column_shares(nearkin.Classifier().fit(noisy, species), ax=right)
    save("noise")

    x = random.uniform(0, 6, 60)
    plot.staircase(KNeighborsRegressor(5), x, x + 2 * np.sin(2 * x) + random.normal(0, 0.4, 60))
    save("staircase")

    X, y = datasets.make_moons(4000, noise=0.33, random_state=1)
    classifiers = {
        "nearkin.Classifier": nearkin.Classifier(),
        "kNN, k = 3": KNeighborsClassifier(3),
        "logistic regression": LogisticRegression(),
    }
    for model in classifiers.values():
        model.fit(X[:1000], y[:1000])
    plot.calibration(classifiers, X[1000:], y[1000:])
    save("calibration")

    cloud = random.random((900, 2))
    for ax, algorithm in zip(pair(), ("kd_tree", "ball_tree"), strict=True):
        plot.tree(cloud, [0.62, 0.4], 10, algorithm, ax=ax).set_aspect("equal")
    save("trees")

    penguins = nearkin.read_table(DOCS.parent / "examples/penguins.csv")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 810})
        page.set_content(nearkin.explore.Explorer(penguins, "species").html)
        page.fill("#k", "15")
        page.locator("#k").blur()
        page.wait_for_selector("#map[aria-busy=false]")
        page.screenshot(path=DOCS / "pictures/explorer.png")


if __name__ == "__main__":
    warnings.simplefilter("ignore", nearkin.UnfamiliarWarning)
    main()
