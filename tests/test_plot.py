"""`maxent.plot` draws the fitted model's values and renders names as literal text."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

from maxent import CRF, CrossValidated, LogisticRegression, plot

matplotlib.use("agg")
NAMES = [r"$\broken{$", "_hidden"]


@pytest.fixture
def ax():
    figure, ax = pyplot.subplots()
    yield ax
    figure.canvas.draw()
    pyplot.close("all")


def make_data(n_classes):
    rng = np.random.default_rng(0)
    y = np.arange(90) % n_classes
    return pd.DataFrame(rng.normal(size=(90, 2)) + y[:, None] * [2, -1], columns=NAMES), y


@pytest.mark.parametrize("n_classes", [2, 3])
def test_decision_boundary(ax, n_classes):
    X, y = make_data(n_classes)
    model = LogisticRegression().fit(X, y)
    assert plot.decision_boundary(model, X, y, ax=ax) is ax
    regions, *scatters = ax.collections
    for label, scatter in enumerate(scatters):
        center = scatter.get_offsets().mean(axis=0)
        assert_allclose(center, X[y == label].mean())
        assert regions.get_paths()[label].contains_point(center)
    with pytest.raises(ValueError, match="two columns"):
        plot.decision_boundary(model, X.assign(third=1))


def test_decision_boundary_of_a_model_with_an_offset(ax):
    X, y = make_data(2)
    model = LogisticRegression().fit(X, y, offset=np.linspace(4, 5, len(y)))
    regions = plot.decision_boundary(model, X, ax=ax).collections[0].get_paths()
    shaded = regions[1].contains_points(X.to_numpy())
    scores = model.decision_function(X, offset=np.zeros(len(y)))
    is_outside_margin = abs(scores) > 0.2  # The margin exceeds the grid step.
    assert shaded[is_outside_margin].tolist() == (scores[is_outside_margin] > 0).tolist()


def test_history_expectations_and_weights(ax):
    X, y = make_data(2)
    model = LogisticRegression(l2=0).fit(X, y)
    assert plot.history(model).lines[0].get_ydata().tolist() == model.report_.history
    observed, expected = plot.expectations(model, X, y).collections[0].get_offsets().T
    assert_allclose(observed, expected, atol=1e-6)
    assert_allclose(observed[-1], 0.5)
    bars = plot.weights(model.summary(X, y), ax=ax).patches
    assert [bar.get_width() for bar in bars] == sorted(model.weights_.values())
    assert len(plot.weights(model, 2).patches) == 2


def test_path(ax):
    search = CrossValidated(LogisticRegression(), values=[10, 0.1, 1]).fit(*make_data(2))
    first_line = plot.path(search, ax=ax).lines[0]
    assert first_line.get_xdata().tolist() == [0.1, 1, 10]
    assert first_line.get_ydata().tolist() == [search.path_[i][NAMES[0]] for i in (1, 2, 0)]
    assert len(ax.get_legend().get_texts()) == 3


def test_transitions(ax):
    model = CRF().fit([["a", "b", "c"]], [["B-$", "I-$", "O"]])
    table = plot.transitions(model, ax=ax).images[0].get_array()
    assert np.argwhere(table.mask).tolist() == [[2, 1]]
    assert table[0, 1] == model.weights_["transition", "B-$", "I-$"]
