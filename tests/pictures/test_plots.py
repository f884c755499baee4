"""Each picture draws what is true, on the axes that it is given."""

import numpy as np
import pandas as pd
import pytest
from inspecting import backend_of
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearkin
from nearkin import plot
from nearkin.neighbors import KNeighborsClassifier, KNeighborsRegressor
from nearkin.plot.trees import leaves_of
from nearkin.search.cpu.engine import Task
from nearkin.search.query import Query

IRIS = load_iris(return_X_y=True, as_frame=True)


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().texts]


def test_regions_are_the_models_predictions_in_the_users_units(ax):
    X = pd.DataFrame({r"cost $\oops$": [0.0, 1000], "_b": [5.0, 6]})
    assert plot.decision_regions(KNeighborsClassifier(1), X, ["_cheap", "dear"], ax=ax) is ax
    assert_array_equal(ax.images[0].get_array()[0, [0, 140, 160, -1]], [0, 0, 1, 1])
    assert_allclose(ax.get_xlim(), [-60, 1060])
    assert legend(ax) == [" _cheap", "dear"]
    with pytest.raises(ValueError, match="2 numeric columns"):
        plot.decision_regions(KNeighborsClassifier(), *IRIS, ax=ax)


def test_panels_vary_a_parameter_of_the_last_step():
    model, X = make_pipeline(StandardScaler(), KNeighborsRegressor()), IRIS[0].iloc[:, :2]
    given = Figure().subplots(1, 2)
    panels = plot.decision_panels(model, X, IRIS[1], "weights", ["uniform", "distance"], ax=given)
    assert [panel.get_title() for panel in panels] == ["weights = uniform", "weights = distance"]
    assert (panels[0].images[0].get_array() != panels[1].images[0].get_array()).any()


def test_each_voronoi_cell_holds_the_places_nearest_its_row(ax, rng):
    X, places = np.unique(rng.random((20, 2)), axis=0), rng.random((50, 2))
    cells = plot.voronoi(X, np.arange(20) % 2, ax=ax).collections[0].get_paths()
    owners = nearkin.Index(X).query(places, 1).indices[:, 0]
    assert all(
        cells[owner].contains_point(place) for owner, place in zip(owners, places, strict=True)
    )


def test_one_query_and_its_vote(ax):
    plot.neighbors([[0, 0], [1, 0], [0, 2], [9, 9]], list("abba"), [0, 0.1], 3, ax=ax)
    assert (ax.get_title(), legend(ax)) == ("k = 3 says b", ["a: 1 of 3", "b: 2 of 3", "query"])


def test_the_curve_marks_the_best_held_out_k(ax):
    trained, held, mark = plot.k_curve(KNeighborsClassifier(), *IRIS, [1, 9, 110], ax=ax).lines
    assert trained.get_ydata()[0] == 1
    assert mark.get_xdata()[0] == held.get_xdata()[held.get_ydata().argmax()]


def test_the_staircase_is_flat_outside_the_data(ax):
    line = plot.staircase(KNeighborsRegressor(2), [0, 1, 2, 3], [0, 2, 4, 6], ax=ax).lines[0]
    assert set(line.get_ydata()) == {1, 3, 5}
    assert len(ax.patches) == 2


def test_learning_takes_share_from_noise(ax, rng):
    model = nearkin.Classifier().fit(IRIS[0].assign(noise=rng.random(150)), IRIS[1])
    before, after = plot.column_shares(model, ax=ax).containers
    place = [label.get_text() for label in ax.get_yticklabels()].index("noise")
    assert after[place].get_width() < before[place].get_width() / 2


def test_noise_hurts_plain_neighbors(ax):
    scores = (
        plot.noise_curve(*IRIS, (0, 60), {"plain": KNeighborsClassifier()}, ax=ax)
        .lines[0]
        .get_ydata()
    )
    assert scores[0] > scores[1] + 0.1


def test_calibration_pairs_predicted_probabilities_with_observed_frequencies(ax):
    model = KNeighborsClassifier(4).fit([[0]] * 4 + [[9]] * 4, [0, 0, 0, 1, 1, 1, 1, 1])
    line = plot.calibration(model, [[0], [0], [9]], [0, 1, 1], ax=ax).lines[1]
    assert line.get_xydata().tolist() == [[0.25, 0.5], [1, 1]]


@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree"])
def test_the_leaves_drawn_as_visited_are_those_that_the_kernel_visits(ax, rng, algorithm):
    X = rng.random((120, 2))
    index = nearkin.Index(X, algorithm=algorithm)
    engine = backend_of(index).engine
    assert len(engine.tree.edges) == 1
    for query in rng.random((30, 2)):
        work = engine.search(Task.alone(Query(query[None], 5)))
        assert 8 + 32 * sum(leaf.visited for leaf in leaves_of(index, query, 5)) == work
    plot.tree(rng.random((3000, 2)), [0.5, 0.5], algorithm=algorithm, ax=ax)
    visited, skipped = (int(text.split()[1]) for text in legend(ax)[:2])
    assert 0 < visited < skipped / 5
    assert len(ax.patches) == visited + skipped + 1
