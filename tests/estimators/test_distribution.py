"""`Distribution` is checked against closed forms and its optimality conditions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.base import clone

from maxent import Distribution, InfeasibleError, SeparationError, load

DIE = range(1, 7)
SQUARE = np.array([[x, x * x] for x in DIE])


def pips(face):
    return face


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "newton"])
@pytest.mark.parametrize("shift", [0, 1.7e9])
def test_loaded_die_matches_the_known_solution(solver, shift):
    for model, targets in (
        (Distribution(solver=solver), 4.5 + shift),
        (Distribution(pips, solver=solver), {"pips": 4.5 + shift}),
    ):
        model.fit([shift + face for face in DIE], targets)
        assert_allclose(np.asarray(model.weights_), 0.3710489381, atol=1e-6)
        assert_allclose(model.probabilities_[[0, 5]], [0.05435316783, 0.3474940658], atol=1e-6)
        assert model.entropy_ == pytest.approx(1.613581098) == model.objective_
        assert model.report_.history[0] == pytest.approx(np.log(6))
        assert not hasattr(model, "predict")


@pytest.mark.parametrize(
    ("support", "targets", "settings", "error", "names"),
    [
        (DIE, [6], {}, SeparationError, "'x0'"),
        (DIE, [1], {}, SeparationError, "'x0'"),
        (DIE, [7], {}, InfeasibleError, "'x0'"),
        (DIE, [6.000001], {}, InfeasibleError, "'x0'"),
        (DIE, [1e9], {}, InfeasibleError, "'x0'"),
        (DIE, [7], {"l1": 1}, SeparationError, "'x0'"),
        (DIE, [7], {"l1": 0.5}, InfeasibleError, "'x0'"),
        (DIE, [7], {"bounds": (0, None)}, InfeasibleError, "'x0'"),
        (SQUARE, [2.5, 6.5], {}, SeparationError, "'x.', 'x.'"),
        (SQUARE, [2.5, 6.4], {}, InfeasibleError, "'x0', 'x1'"),
        (SQUARE, [3, 40], {"l2": {"x0": 1}}, InfeasibleError, "'x1'"),
        (SQUARE[:, [0, 0]], [3, 3.1], {}, InfeasibleError, "'x0', 'x1'"),
    ],
)
def test_infeasible_and_boundary_targets_are_rejected(support, targets, settings, error, names):
    model = Distribution(**settings)
    with pytest.raises(error, match=f"targets of {names}[ .]"):
        model.fit(support, targets)
    assert not hasattr(model, "weights_")


@pytest.mark.parametrize(
    ("target", "settings", "weight"),
    [
        (106, {"l2": 0.5}, 200),
        (7, {"bounds": (None, 80)}, 80),
        (7, {"l1": 4}, 0),
        (6 - 1e-7, {}, 16.118096),
    ],
)
def test_extreme_targets_with_a_finite_optimum(target, settings, weight):
    model = Distribution(**settings).fit(DIE, [target])
    assert model.weights_["x0"] == pytest.approx(weight, rel=1e-5)
    expected = (
        logsumexp(weight * np.array(DIE)) - weight * target + settings.get("l2", 0) * weight**2 / 2
    )
    assert model.objective_ == pytest.approx(expected, abs=1e-6)


@given(st.integers(0, 999))
def test_counts_and_their_means_minimize_divergence_from_the_prior(seed):
    rng = np.random.default_rng(seed)
    support, prior = rng.normal(size=(30, 3)) * [1, 1e4, 1e-3] + 5, rng.random(30)
    prior[:4] = 0
    counts = (1 + rng.poisson(3, 30)) * (prior > 0)
    means = counts @ support / counts.sum()
    model = Distribution().fit(support, means, prior=prior)
    p, weights = model.probabilities_, np.asarray(model.weights_)
    assert_allclose(p @ support, means, rtol=1e-6)
    assert np.ptp(np.log(p[4:] / prior[4:]) - support[4:] @ weights) < 1e-9
    assert not p[:4].any()
    value, gradient = model.objective(support, means, prior=prior)(weights)
    assert value == pytest.approx(logsumexp(support @ weights, b=prior) - means @ weights)
    assert value == pytest.approx(model.objective_)
    assert abs(gradient / support.std(axis=0)).max() < 1e-6

    from_counts = Distribution().fit(support, counts=counts, prior=prior)
    assert_allclose(from_counts.probabilities_, p, atol=1e-7)
    assert from_counts.log_likelihood(support, counts, prior) == pytest.approx(
        counts[4:] @ np.log(p[4:])
    )
    information = counts.sum() * np.cov(support.T, aweights=p, bias=True)
    summary = from_counts.summary(support, counts, prior=prior)
    assert_allclose(summary.covariance, np.linalg.inv(information), rtol=1e-4)


def test_data_frames_categories_sampling_and_from_weights():
    support = pd.DataFrame({"rain": [1.0, 2, 3, 4, 5, 9], "soil": list("aabbcc")})
    model = Distribution().fit(support, counts=[1, 3, 2, 2, 5, 1])
    assert list(model.weights_) == ["rain", "soil=b", "soil=c"]
    means = model.model_expectation(support)
    assert_allclose(np.asarray(means), [55 / 14, 4 / 14, 6 / 14])
    equivalents = [
        clone(model).fit(support, means),
        Distribution.from_weights(model.weights_, support),
    ]
    for equivalent in [*equivalents, pickle.loads(pickle.dumps(model))]:
        assert_allclose(equivalent.probabilities_, model.probabilities_, atol=1e-7)
    assert_allclose(model.probabilities(support[:2]), model.probabilities_[:2] * 14 / 4, rtol=1e-6)
    assert model.sample(20_000, random_state=0)["rain"].mean() == pytest.approx(55 / 14, abs=0.05)
    word_model = Distribution(len).fit(["a", "bb", "ccc"], [2])
    assert set(word_model.sample(50, random_state=0)) == {"a", "bb", "ccc"}


def test_callback_objective_and_iterative_scaling_agree():
    states = []
    model = Distribution(callback=states.append).fit(SQUARE, [3, 12])
    assert states[-1].objective == model.objective_ == model.report_.history[-1]
    assert_allclose(states[-1].model.probabilities_, model.probabilities_)
    result = minimize(Distribution().objective(SQUARE, [3, 12]), [0, 0], jac=True)
    assert result.fun == pytest.approx(model.objective_)
    assert Distribution(solver="gis").fit(DIE, [4.5]).entropy_ == pytest.approx(1.613581, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either targets"),
        ({"targets": [3], "counts": [1] * 6}, "either targets"),
        ({"targets": [3, 4]}, r"shape \(2,\)"),
        ({"targets": {"mean": 3}}, "differ in 'mean', 'x0'"),
        ({"targets": [np.nan]}, "NaN"),
        ({"counts": [1, 2]}, "each of the 6 points"),
        ({"counts": [0] * 6}, "not only zeros"),
        ({"counts": [1] * 6, "prior": [1, 0, 1, 1, 1, 1]}, r"counts\[1\] is 1, but"),
        ({"targets": [3], "prior": [-1] * 6}, r"prior\[0\]"),
        ({"targets": [3], "support": []}, "support is empty"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        Distribution().fit(**{"support": DIE} | arguments)


def test_record_support_is_saved_only_with_include_support(tmp_path):
    path, features = tmp_path / "model", {"age": lambda row: row["age"]}
    people = pd.DataFrame({"name": ["secret-1", "secret-2", "secret-3"], "age": [20, 40, 70]})
    for support in people, people.to_dict("records"):
        model = Distribution(features).fit(support, targets={"age": 40})
        model.save(path)
        loaded = load(path, features)
        assert b"secret" not in path.read_bytes() and not hasattr(loaded, "support_")
        assert_allclose(
            [loaded.probabilities_, loaded.probabilities(support)], [model.probabilities_] * 2
        )
        with pytest.raises(ValueError, match="sample needs support_"):
            loaded.sample()
        with pytest.raises(ValueError, match="include_support=True needs support_"):
            loaded.save(path, include_support=True)
        model.save(path, include_support=True)
        assert "secret" in str(load(path, features).sample(random_state=0))
    Distribution(len).fit(["a", "bb", "ccc"], targets=[2]).save(path)
    assert load(path, len).support_.tolist() == ["a", "bb", "ccc"]


def test_l1_slack_is_divided_by_the_total_count():
    counts = np.array([1, 2, 3, 4, 5, 25])
    model = Distribution(l1=2).fit(range(1, 7), counts=counts)
    assert np.arange(1, 7) @ (counts / 40 - model.probabilities_) == pytest.approx(2 / 40, 1e-4)
