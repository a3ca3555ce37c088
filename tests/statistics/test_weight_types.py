"""Frequency weights and sampling weights in `summary` and `marginal_effects`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from maxent import CRF, ConditionalLogit, Distribution, LogisticRegression, MaxEnt


def make_data(row_count=200, class_count=2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 2))
    scores = X @ rng.normal(size=(2, class_count)) + rng.gumbel(size=(row_count, class_count))
    return X, scores.argmax(axis=1), rng.uniform(0.2, 5, row_count)


def test_balanced_class_weights_preserve_the_type_i_error_rate():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(300):
        X, y = rng.normal(size=(2000, 1)), rng.random(2000) < 0.02
        model = LogisticRegression(l2=0, class_weight="balanced").fit(X, y)
        p_values.append(model.summary(X, y).p_value["x0"])
    assert 0.025 < np.mean(np.array(p_values) < 0.05) < 0.08


def test_interval_coverage_under_outcome_dependent_sampling():
    rng, true_weights, covered = np.random.default_rng(0), np.array([0.8, -2.0]), []
    for _ in range(300):
        X = rng.normal(size=(6000, 1))
        y = rng.random(6000) < expit(X[:, 0] * true_weights[0] + true_weights[1])
        probabilities = np.where(y, 0.3, 0.07) * np.where(X[:, 0] > 0, 1, 0.6)
        sampled = rng.random(6000) < probabilities
        X, y, weights = X[sampled], y[sampled], 1 / probabilities[sampled]
        summary = LogisticRegression(l2=0).fit(X, y, weights).summary(X, y, sample_weight=weights)
        covered.append(
            (np.asarray(summary.lower) < true_weights) & (true_weights < np.asarray(summary.upper))
        )
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.03)


def test_statsmodels_agrees_on_sampling_weights(sm):
    X, y, weights = make_data()
    reference = sm.GLM(y, sm.add_constant(X, False), sm.families.Binomial(), var_weights=weights)
    summary = LogisticRegression(l2=0).fit(X, y, weights).summary(X, y, sample_weight=weights)
    assert_allclose(summary.covariance, reference.fit(cov_type="HC0").cov_params(), rtol=1e-5)


def test_row_of_counts_as_one_cluster_matches_statsmodels(sm):
    X, counts = make_data(30)[0], np.random.default_rng(0).integers(1, 9, (30, 2))
    reference = sm.GLM(counts[:, ::-1], sm.add_constant(X, False), sm.families.Binomial())
    summary = LogisticRegression(l2=0).fit(X, counts).summary(X, counts, clusters=range(30))
    assert_allclose(summary.covariance, reference.fit(cov_type="HC0").cov_params(), rtol=1e-5)


@pytest.mark.parametrize(
    "model_kind", ["binary", "multinomial", "maxent", "chain", "choices", "firth"]
)
def test_a_row_with_a_sampling_weight_is_its_own_cluster(model_kind):
    X, y, weights = make_data(class_count=3 if model_kind in ("multinomial", "maxent") else 2)
    model, arguments, clusters = (
        LogisticRegression(l2=0, firth=model_kind == "firth"),
        {},
        range(200),
    )
    if model_kind == "maxent":
        model = MaxEnt()
    if model_kind == "chain":
        X, y = list(X.reshape(50, 4, 2)), y.reshape(50, 4).tolist()
        model, weights, clusters = CRF(), weights[:50], range(50)
    if model_kind == "choices":
        y, weights = np.eye(2)[y[:100]].ravel(), weights[:100].repeat(2)
        model, clusters = ConditionalLogit(), np.arange(200) // 2
        arguments["groups"] = clusters
    model.fit(X, y, sample_weight=weights, **arguments)
    summary = model.summary(X, y, sample_weight=weights, **arguments)
    expected = model.summary(X, y, clusters=clusters, sample_weight=weights, **arguments)
    assert_allclose(summary.covariance, expected.covariance, atol=1e-10)
    assert summary.n_observations == len(set(clusters))
    assert "with sampling weights. Robust standard errors" in str(summary)
    assert np.isnan([summary.aic, summary.bic]).all() and "AIC" not in str(summary)
    frequency = model.summary(X, y, sample_weight=weights, weight_type="frequency", **arguments)
    assert "with frequency weights. Observed standard errors" in str(frequency)


def test_weight_type_overrides_and_the_scale_of_sampling_weights_is_irrelevant():
    X, y, weights = make_data()
    weights = np.ceil(weights)
    model = LogisticRegression(l2=0).fit(X, y, weights)
    for method in model.summary, model.marginal_effects:
        expected = np.asarray(method(X, y, sample_weight=weights / 7).standard_error)
        sampling = method(X, y, sample_weight=1000 * weights, weight_type="sampling")
        assert_allclose(np.asarray(sampling.standard_error), expected)
        repeated = method(X, y, sample_weight=weights)
        halved = method(X, y, sample_weight=weights / 2, weight_type="frequency")
        assert_allclose(np.asarray(halved.standard_error) / 2**0.5, repeated.standard_error)
        assert f"{weights.sum():.0f} observations with frequency weights" in str(repeated)
    assert model.summary(X, y).weight_type is None
    with pytest.raises(ValueError, match="weight_type is 'survey'"):
        model.summary(X, y, weight_type="survey")


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("class_weight", ["balanced", {1: 10}])
def test_class_weights_combine_with_frequencies_and_counts(class_count, class_weight):
    X, _, row_weights = make_data(25)
    counts = np.random.default_rng(0).poisson(1, (25, class_count))
    rows, labels = np.indices(counts.shape).reshape(2, -1)
    repeated = np.repeat(np.arange(counts.size), counts.ravel())

    def compute_summary(rows, y, weights=None, **arguments):
        model = LogisticRegression(l2=0, class_weight=class_weight).fit(X[rows], y, weights)
        summary = model.summary(X[rows], y, sample_weight=weights, **arguments)
        return np.append(summary.covariance, summary.n_observations)

    expanded, clusters = (rows[repeated], labels[repeated]), range(len(repeated))
    expected = compute_summary(*expanded, clusters=clusters)
    assert_allclose(compute_summary(*expanded), expected, rtol=1e-5)
    assert_allclose(compute_summary(rows, labels, counts.ravel()), expected, rtol=1e-5)
    assert_allclose(compute_summary(np.arange(25), counts), expected, rtol=1e-5)
    expected = compute_summary(*expanded, row_weights[expanded[0]], clusters=clusters)
    assert_allclose(compute_summary(np.arange(25), counts, row_weights), expected, rtol=1e-5)


def test_class_with_zero_weight_is_excluded_from_observations():
    X, y, _ = make_data(class_count=3)
    summary = LogisticRegression(l2=0, class_weight={2: 0}).fit(X, y).summary(X, y)
    X, y = X[y < 2], y[y < 2]
    expected = LogisticRegression(l2=0).fit(X, y).summary(X, y, "robust")
    assert_allclose(summary.covariance, expected.covariance, rtol=1e-5)
    assert summary.n_observations == len(y)


def test_fractional_counts_of_a_distribution_are_sampling_weights():
    X, _, weights = make_data()
    points = X[:, 0]
    summary = Distribution().fit(points, counts=weights).summary(points, weights)
    probabilities = Distribution().fit(points, counts=weights).probabilities_
    deviations = points - probabilities @ points
    information = weights.sum() * probabilities @ deviations**2
    expected = np.linalg.norm(weights * deviations) / information
    assert summary.standard_error["x0"] == pytest.approx(expected, rel=1e-6)
    assert summary.n_observations == 200


def test_summaries_report_dropped_rows():
    X, y, _ = make_data()
    X = pd.DataFrame(X, columns=["a", "b"])
    X.loc[:6, "b"] = np.nan
    model = LogisticRegression(l2=0, missing="drop").fit(X, y)
    summary = model.summary(X, y)
    assert (summary.dropped_count, summary.n_observations, summary.weight_type) == (7, 193, None)
    for table in summary, model.marginal_effects(X, y):
        assert "Dropped 7 rows with missing values." in str(table)
