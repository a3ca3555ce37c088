"""Tests of the epoch-based solvers: SGD and iterative scaling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

from maxent import CRF, SGD, LogisticRegression, MaxEnt, per_label, per_transition


def test_lazy_updates_match_eager_proximal_steps():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(23, 30)) * (rng.random((23, 30)) < 0.1), np.arange(23) % 2
    l1, l2, mean = 0.2, rng.integers(3, size=30), 0.05
    model = LogisticRegression(
        l1=l1, l2=l2, prior_mean=mean, bounds=(-0.2, None), fit_intercept=False
    )
    with pytest.warns(ConvergenceWarning, match="3 passes"):
        model.set_params(solver=SGD(4, 3, 0.8, 0.5), random_state=7).fit(sparse.csr_array(X), y)
    w, shuffle_rng = np.full(30, mean), np.random.RandomState(7)
    for rate in 0.8, 0.4, 0.2:
        for rows in np.split(shuffle_rng.permutation(23), range(4, 23, 4)):
            w = w - rate * (expit(X[rows] @ w) - y[rows]) @ X[rows] / len(rows) - mean
            w = mean + np.sign(w) * np.maximum(abs(w) - rate * l1 / 23, 0) / (1 + rate * l2 / 23)
            w = np.maximum(w, -0.2)
    assert_allclose(model.coef_[0], w, atol=1e-14)
    assert len(model.report_.history) == 4


def extract_name_features(name):
    return {"last": name[-1], "size": len(name) / 8, "bias": 1}


def has_female_vowel_ending(name, gender):
    return name[-1] in "aeiy" and gender == "female"


@pytest.mark.parametrize("solver", ["gis", "iis"])
@pytest.mark.parametrize("settings", [{}, {"l2": 5, "prior_mean": {"bias": 0.5}}])
def test_iterative_scaling_reaches_the_optimum(names, solver, settings):
    weights = np.arange(len(names[0])) % 3
    optimal, model = (
        MaxEnt(
            [has_female_vowel_ending, per_label(extract_name_features)],
            solver=solver_name,
            **settings,
        ).fit(*names, weights)
        for solver_name in ("auto", solver)
    )
    assert 0 < model.objective_ - optimal.objective_ < 1e-6 * optimal.objective_
    assert np.all(np.diff(model.report_.history) < 0)


def test_sgd_approaches_the_optimum_and_reports_the_gap(names):
    model, weights = (
        MaxEnt([has_female_vowel_ending, per_label(extract_name_features)], l2=5),
        np.arange(len(names[0])) % 3,
    )
    optimum = model.fit(*names, weights).objective_
    with pytest.warns(ConvergenceWarning, match="100 passes"):
        model.set_params(solver=SGD(20, learning_rate=1)).fit(*names, weights)
    assert model.objective_ - optimum == pytest.approx(model.report_.gap, rel=0.1)
    assert model.report_.gap < 1e-3 * optimum


def test_scaling_with_no_penalty_matches_expectations():
    X, y = np.array([[0], [0], [0], [1], [1], [1], [2], [2]]), [0, 0, 1, 0, 1, 1, 0, 1]
    optimal, gis, iis = (
        LogisticRegression(l2=0, solver=solver_name, tol=1e-12).fit(X, y)
        for solver_name in ("auto", "gis", "iis")
    )
    assert_allclose([gis.coef_, iis.coef_], [optimal.coef_] * 2, atol=1e-4)
    assert iis.report_.n_iter < gis.report_.n_iter


def test_gis_step_matches_the_darroch_ratcliff_update():
    X, y = [["a", "b"], ["a"], ["b"], ["a"], ["b"]], [0, 0, 1, 1, 0]
    with pytest.warns(ConvergenceWarning):
        model = MaxEnt(l2=0, solver="gis", max_iter=1).fit(X, y)
    steps = np.log(np.array([2, 1, 2, 1]) / 1.5) / 2
    assert_allclose(np.asarray(model.weights_), steps - steps.mean(), atol=1e-6)


@pytest.mark.parametrize("has_edge_scores", [False, True])
def test_sgd_on_chains(treebank, has_edge_scores):
    X, y = treebank[0][:60], [[tag[0] < "P" for tag in tags] for tags in treebank[1][:60]]
    y[0][0] = None
    features = [
        per_label(lambda x, t: {"end": x[t][-1]}),
        *[per_transition(lambda x, t: x[t].islower())] * has_edge_scores,
    ]
    optimum = CRF(features).fit(X, y).objective_
    with pytest.warns(ConvergenceWarning):
        assert CRF(features, solver=SGD(5, 80, 0.2)).fit(X, y).objective_ < 1.01 * optimum
    with pytest.raises(ValueError, match="does not take a CRF"):
        CRF(features, solver="gis").fit(X, y)


@pytest.mark.parametrize("rate", [100, 1e299])
def test_divergent_learning_rate_raises(heart, rate):
    with pytest.raises(ValueError, match="diverged with learning_rate"):
        LogisticRegression(l2=0, solver=SGD(learning_rate=rate, decay=1)).fit(*heart)


@pytest.mark.parametrize(
    "settings", [{"batch_size": 0}, {"epochs": 1.5}, {"learning_rate": np.nan}, {"decay": 2}]
)
def test_invalid_sgd_settings_are_rejected(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} is"):
        SGD(**settings)


def test_partial_fit_on_a_stream_approximates_fit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 3))
    y = np.array(["a", "b", "c"])[(X + rng.gumbel(size=X.shape)).argmax(axis=1)]
    model = LogisticRegression().partial_fit(X[:1], y[:1], classes=["c", "b", "a"])
    for rows in np.split(np.arange(len(X)), 60):
        model.partial_fit(X[rows], y[rows])
    assert_allclose(model.coef_, LogisticRegression().fit(X, y).coef_, atol=0.1)
    previous_coef = model.coef_
    with pytest.raises(ValueError, match="'d'"):
        model.partial_fit(X[:2], ["a", "d"])
    with pytest.raises(ValueError, match="those of the first call"):
        model.partial_fit(X[:2], ["a", "b"], classes=["a", "b"])
    assert np.array_equal(model.coef_, previous_coef)


def test_partial_fit_reports_divergence_and_sgd_accepts_nested_parameters(heart):
    X, y = heart
    model = LogisticRegression(solver=SGD()).set_params(solver__learning_rate=1e6)
    with pytest.raises(ValueError, match="diverged with learning_rate=1e"):
        model.partial_fit(X, y)
    assert not hasattr(model, "weights_")
