"""Tests of compatibility with scikit-learn's `LogisticRegression`, and of the formats of `y`."""

import inspect

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import STEPS, Y8
from scipy.special import softmax
from sklearn import linear_model
from sklearn.base import clone
from sklearn.feature_selection import RFE, RFECV, SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier

import maxent
from maxent import CrossValidated, LogisticRegression

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 6))
Y = X @ [3, 1, 0.4, 0, 0, 0] + RNG.logistic(size=300) > 0


def make_reference(**settings):
    return linear_model.LogisticRegression(solver="newton-cd-gram", tol=1e-10, **settings)


def test_every_parameter_of_scikit_learn_is_accepted():
    parameters = linear_model.LogisticRegression().get_params()
    assert set(parameters) <= set(inspect.signature(LogisticRegression).parameters)
    expected = make_reference().fit(X, Y)
    assert_allclose(LogisticRegression(**parameters).fit(X, Y).coef_, expected.coef_, atol=1e-3)


@pytest.mark.parametrize("alpha", [0, 1, 8])
@pytest.mark.parametrize("l1_ratio", [0, 0.3, 1])
def test_alpha_and_l1_ratio(alpha, l1_ratio, tmp_path):
    expected = make_reference(alpha=alpha, l1_ratio=l1_ratio).fit(X, Y)
    for strength in ({"alpha": alpha}, {"C": 1 / alpha if alpha else np.inf}):
        model = LogisticRegression(l1_ratio=l1_ratio, tol=1e-10, **strength).fit(X, Y)
        model.save(tmp_path / "model")
        for copy in (model, clone(maxent.load(tmp_path / "model")).fit(X, Y)):
            assert copy.get_params() == model.get_params()
            assert_allclose(copy.coef_, expected.coef_, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": 2, "C": 3}, "alpha=2 and C=3"),
        ({"l1_ratio": 0.5, "l1": 2}, "l1_ratio=0.5.*l1=2"),
        ({"l1_ratio": 0.5, "l2": {"x0": 1}}, "l1_ratio=0.5.*l2="),
        ({"l1_ratio": 2}, "l1_ratio"),
        ({"alpha": -1}, "alpha"),
        ({"alpha": np.nan}, "alpha"),
    ],
)
def test_conflicting_and_invalid_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**settings).fit(X, Y)


def test_fitting_preserves_parameters():
    model = LogisticRegression().fit(X, Y)
    assert clone(model).l1_ratio is model.get_params()["l1_ratio"] is None
    assert repr(model) == "LogisticRegression()"
    assert model.set_params(l1=50, l2=0).fit(X, Y).sparsify().coef_.nnz == 1


def test_grid_search_over_alpha_and_l1_ratio():
    grid = {"alpha": [0.1, 10], "l1_ratio": [0, 1]}
    actual, expected = (
        GridSearchCV(model, grid, cv=2, scoring="neg_log_loss").fit(X, Y).cv_results_
        for model in (LogisticRegression(tol=1e-10), make_reference())
    )
    assert_allclose(actual["mean_test_score"], expected["mean_test_score"], rtol=1e-5)


@pytest.mark.parametrize("selector", [SelectFromModel, RFE, RFECV])
def test_feature_selectors_choose_the_same_columns(selector):
    for settings, equivalent in (
        ({}, {}),
        ({"alpha": 5, "l1_ratio": 1}, {"alpha": 5, "l1_ratio": 1}),
        ({"l1": 5, "l2": 0}, {"alpha": 5, "l1_ratio": 1}),
    ):
        assert_array_equal(
            selector(LogisticRegression(**settings)).fit(pd.DataFrame(X), Y).get_support(),
            selector(make_reference(**equivalent)).fit(X, Y).get_support(),
        )


@pytest.mark.parametrize("selector", [SelectFromModel, RFE])
def test_feature_selectors_on_a_frame_with_categories(selector):
    table = pd.DataFrame({"noise": np.resize(list("abc"), 300), "signal": X[:, 0]})
    selection = selector(LogisticRegression(), importance_getter="feature_importances_")
    assert selection.fit(table, Y).get_feature_names_out().tolist() == ["signal"]


def test_from_weights_preserves_class_order(tmp_path):
    weights = {("x0", "low"): -1, ("x0", "mid"): 0, ("x0", "high"): 1}
    LogisticRegression.from_weights(weights, ["low", "mid", "high"]).save(tmp_path / "model")
    model = maxent.load(tmp_path / "model")
    assert model.classes_.tolist() == ["low", "mid", "high"]
    assert model.predict(np.zeros((3, 1)), offset=np.eye(3)).tolist() == ["low", "mid", "high"]
    assert_allclose(model.predict_proba([[1]])[0], softmax([-1, 0, 1]))
    model.partial_fit([[1]], ["high"], classes=["high", "low", "mid"])
    assert model.classes_.tolist() == ["low", "mid", "high"]
    binary = LogisticRegression.from_weights({("x0", "yes"): 1, ("x0", "no"): 0}, ["yes", "no"])
    assert_allclose(binary.predict_proba([[1]])[0], softmax([1, 0]))


@pytest.mark.parametrize(
    "convert", [np.array, np.bool_, np.float32, pd.DataFrame, np.ndarray.tolist]
)
def test_several_ones_in_a_binary_row_are_ambiguous(convert):
    matrix = np.array([Y8, Y8[::-1], [1, 0] * 4]).T
    with pytest.raises(ValueError, match=r'multi-label.*OneVsRestClassifier.*y_format="counts"'):
        LogisticRegression().fit(STEPS, convert(matrix), sample_weight=np.arange(1, 9) / 7)
    rows, labels = np.nonzero(matrix)
    model = LogisticRegression(y_format="counts").fit(STEPS, convert(matrix))
    assert_allclose(model.coef_, LogisticRegression().fit(STEPS[rows], labels).coef_, atol=1e-6)
    assert OneVsRestClassifier(LogisticRegression()).fit(STEPS, matrix).predict(STEPS).shape == (
        8,
        3,
    )


def test_subset_of_a_count_matrix_may_be_binary():
    counts = np.array([[3, 1]] + [[1, 1], [0, 1], [1, 0]] * 3)
    search = CrossValidated(LogisticRegression(), values=[1]).fit(X[:10], counts)
    assert -np.inf < search.log_likelihood(X[1:10], counts[1:]) < 0


def test_tuples_as_labels_or_as_counts():
    y = [(1, 2) if label else (3, 0) for label in Y8]
    with pytest.raises(ValueError, match=r'y_format="labels" or y_format="counts"'):
        LogisticRegression().fit(STEPS, y)
    model, expected = LogisticRegression(y_format="labels"), LogisticRegression().fit(STEPS, Y8)
    assert model.fit(STEPS, y).classes_.tolist() == [(1, 2), (3, 0)]
    assert model.log_likelihood(STEPS, y) == pytest.approx(expected.log_likelihood(STEPS, Y8))
    model.set_params(y_format="counts").fit(STEPS, y)
    assert_allclose(model.coef_, expected.fit(STEPS, np.array(y)).coef_)


@pytest.mark.parametrize(
    "solver",
    ["liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga"],
)
def test_scikit_learn_solver_names_are_aliases_of_auto(solver, tmp_path):
    model = LogisticRegression(solver=solver, l1_ratio=1).fit(X, Y)
    assert_array_equal(model.coef_, LogisticRegression(l1_ratio=1).fit(X, Y).coef_)
    model.save(tmp_path / "model.maxent")
    loaded = maxent.load(tmp_path / "model.maxent")
    assert model.solver == clone(model).solver == loaded.solver == solver
    assert_array_equal(loaded.fit(X, Y).coef_, model.coef_)
    assert CrossValidated(model, values=[1]).fit(X, Y).model_.solver == solver
    with pytest.raises(ValueError, match="solver is"):
        maxent.MaxEnt(solver=solver).fit(X, Y)


@pytest.mark.parametrize("settings", [{}, {"l1_ratio": 1}, {"alpha": 0}, {"solver": "lbfgs"}])
def test_zero_tolerance_converges(settings, tmp_path):
    model = LogisticRegression(tol=0, **settings).fit(X, Y)
    assert model.report_.converged
    assert_allclose(model.coef_, LogisticRegression(tol=1e-12, **settings).fit(X, Y).coef_)
    model.save(tmp_path / "model")
    assert maxent.load(tmp_path / "model").tol == 0
