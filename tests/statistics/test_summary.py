"""`summary`, marginal effects and Firth's correction, against statsmodels and closed forms."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, softmax

from maxent import CRF, LogisticRegression, MaxEnt, likelihood_ratio_test

Y8 = [0, 0, 1, 0, 1, 0, 1, 1]


def to_array(values):
    return np.asarray(values)


def simulate_data(seed, n_classes, n=300, d=3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    scores = X @ rng.normal(0, 0.6, (d, n_classes)) + rng.gumbel(size=(n, n_classes))
    return X * 10.0 ** np.arange(d) + 2, scores.argmax(axis=1)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("covariance_type", ["observed", "robust", "clustered"])
@pytest.mark.parametrize(("n_classes", "d"), [(2, 1), (2, 3), (4, 3)])
def test_summary_matches_statsmodels(sm, n_classes, d, covariance_type, convert):
    X, y = simulate_data(0, n_classes, d=d)
    clusters = np.arange(len(y)) % 40
    model_type, free_class_count = sm.Logit if n_classes == 2 else sm.MNLogit, n_classes - 1
    fit_options = {
        "observed": {},
        "robust": {"cov_type": "HC0"},
        "clustered": {
            "cov_type": "cluster",
            "cov_kwds": {"groups": clusters, "use_correction": False},
        },
    }
    reference = model_type(y, sm.add_constant(X, prepend=False)).fit(
        disp=0, **fit_options[covariance_type]
    )
    summary_options = (
        {"clusters": clusters}
        if covariance_type == "clustered"
        else {"covariance": covariance_type}
    )
    model = LogisticRegression(l2=0).fit(X := convert(X), y)
    summary = model.summary(X, y, **summary_options)
    for actual_values, expected_values in zip(
        (summary.estimate, summary.standard_error, summary.p_value),
        (reference.params, reference.bse, reference.pvalues),
        strict=True,
    ):
        assert_allclose(to_array(actual_values), expected_values.ravel(), rtol=1e-5, atol=1e-9)
    order = np.arange((d + 1) * free_class_count).reshape(free_class_count, -1).T.ravel()
    assert_allclose(
        summary.covariance, reference.cov_params()[np.ix_(order, order)], rtol=1e-4, atol=1e-12
    )
    limits = reference.conf_int().reshape(-1, 2)[order]
    assert_allclose(np.column_stack([summary.lower, summary.upper]), limits, rtol=1e-5)
    assert_allclose(
        [
            summary.log_likelihood,
            summary.null_log_likelihood,
            summary.pseudo_r2,
            summary.aic,
            summary.bic,
        ],
        [reference.llf, reference.llnull, reference.prsquared, reference.aic, reference.bic],
        rtol=1e-6,
    )
    effects, expected = model.marginal_effects(X, y, **summary_options), reference.get_margeff()
    assert_allclose(to_array(effects.estimate), expected.margeff.ravel(), rtol=1e-5)
    assert_allclose(to_array(effects.standard_error), expected.margeff_se.ravel(), rtol=1e-5)


def test_null_model_includes_the_offset(sm):
    X, y = simulate_data(1, 2)
    offset = X[:, 0] / 2
    summary = LogisticRegression(l2=0).fit(X, y, offset=offset).summary(X, y, offset=offset)
    reference = sm.GLM(y, sm.add_constant(X, False), sm.families.Binomial(), offset=offset).fit()
    assert_allclose(to_array(summary.standard_error), reference.bse, rtol=1e-5)
    assert summary.null_log_likelihood == pytest.approx(reference.llnull)


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1.7e9, 86400), (1e12, 1)])
def test_standard_errors_are_invariant_to_origin_and_unit(origin, unit):
    X = origin + unit * np.arange(8)[:, None]
    model = LogisticRegression(l2=0).fit(X, Y8)
    errors = model.summary(X, Y8).standard_error
    assert errors["x0"] * unit == pytest.approx(0.4322415796, rel=1e-6)
    assert origin or errors["intercept"] == pytest.approx(1.732866159)


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1.7e9, 86400), (1e12, 1)])
def test_marginal_effect_errors_are_invariant_to_origin_and_unit(sm, origin, unit):
    X = origin + unit * np.arange(8)[:, None]
    model = LogisticRegression(l2=0).fit(X, Y8)
    expected = sm.Logit(Y8, sm.add_constant(np.arange(8))).fit(disp=0).get_margeff().margeff_se[0]
    assert model.marginal_effects(X, Y8).standard_error["x0"] * unit == pytest.approx(expected)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("covariance_type", ["observed", "robust", "clustered"])
def test_weights_and_counts_equal_repeated_rows(n_classes, covariance_type):
    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=(25, 2)), rng.poisson(1, (25, n_classes))
    rows, labels = np.indices(counts.shape).reshape(2, -1)
    repeated = np.repeat(np.arange(counts.size), counts.ravel())

    def compute_statistics(rows, y, **weight_arguments):
        summary_options = (
            {"clusters": rows // 2}
            if covariance_type == "clustered"
            else {"covariance": covariance_type}
        )
        summary = (
            LogisticRegression(l2=0)
            .fit(X[rows], y, **weight_arguments)
            .summary(X[rows], y, **summary_options, **weight_arguments)
        )
        return np.append(summary.covariance, [summary.bic, summary.pseudo_r2])

    expected = compute_statistics(rows[repeated], labels[repeated])
    assert_allclose(
        compute_statistics(rows, labels, sample_weight=counts.ravel()), expected, rtol=1e-5
    )
    assert_allclose(compute_statistics(np.arange(25), counts), expected, rtol=1e-5)


def test_standard_errors_of_a_two_by_two_table():
    X, y, weights = [[0], [0], [1], [1]], [0, 1, 0, 1], [3, 1, 1, 3]
    summary = LogisticRegression(l2=0).fit(X, y, weights).summary(X, y, sample_weight=weights)
    assert_allclose(to_array(summary.standard_error), [1.632993162, 1.154700538], rtol=1e-6)
    assert summary.odds_ratio["x0"] == pytest.approx(9)


def test_clusters_that_span_chunks():
    X, y = simulate_data(2, 2, n=300_000)
    clusters = np.random.default_rng(0).integers(0, 7, len(y))
    model = LogisticRegression(l2=0).fit(X, y)
    inverse_hessian = model.summary(X, y).covariance
    scores = np.column_stack([X, np.ones(len(y))]) * (model.predict_proba(X)[:, 1] - y)[:, None]
    sums = pd.DataFrame(scores).groupby(clusters).sum().to_numpy() @ inverse_hessian
    assert_allclose(model.summary(X, y, clusters=clusters).covariance, sums.T @ sums, rtol=1e-6)


def test_confidence_interval_coverage():
    rng, true_weights, covered = np.random.default_rng(0), np.array([1, -0.5, 0.3]), []
    for _ in range(300):
        X = rng.normal(size=(400, 2))
        y = rng.random(400) < expit(X @ true_weights[:2] + true_weights[2])
        # Tripling each row adds no information; only clustered errors account for that.
        rows = np.arange(400).repeat(3)
        model = LogisticRegression(l2=0).fit(X, y)
        summaries = [model.summary(X, y), model.summary(X, y, "robust")]
        summaries.append(model.summary(X[rows], y[rows], clusters=rows))
        covered.append(
            [
                (to_array(s.lower) < true_weights) & (true_weights < to_array(s.upper))
                for s in summaries
            ]
        )
    assert_allclose(np.mean(covered, axis=(0, 2)), 0.95, atol=0.02)


def compute_numerical_hessian(model, X, y):
    objective, weights = model.objective(X, y), to_array(model.weights_)
    steps = 1e-5 * np.eye(len(weights))
    return np.array([objective(weights + h)[1] - objective(weights - h)[1] for h in steps]) / 2e-5


@pytest.mark.parametrize("kind", ["labels", "sets", "chain", "intercepts"])
def test_penalized_covariance_is_the_inverse_hessian_of_the_objective(kind):
    X, y = simulate_data(3, 3, n=60, d=1)
    if kind == "sets":
        y = [{label, 0} if i % 4 else label for i, label in enumerate(y)]
    if kind == "chain":
        X, y = list(X.reshape(20, 3, 1)), y.reshape(20, 3).tolist()
    model = {"chain": CRF(), "intercepts": LogisticRegression()}.get(kind, MaxEnt()).fit(X, y)
    summary, inverse = (
        model.summary(X, y),
        np.linalg.pinv(compute_numerical_hessian(model, X, y), 1e-7),
    )
    assert_allclose(summary.covariance, inverse, atol=1e-6)
    assert np.isnan(to_array(summary.p_value)).all()
    assert (
        "shrunk" in str(summary).splitlines()[0] and "p-value" not in str(summary).split("\n\n")[1]
    )
    if kind != "intercepts":
        weights = to_array(model.weights_)
        scores = [
            model.objective(X[i : i + 1], y[i : i + 1])(weights)[1] - weights for i in range(len(y))
        ]
        root = np.array(scores) @ inverse
        assert_allclose(model.summary(X, y, "robust").covariance, root.T @ root, atol=1e-6)


def test_unidentified_and_fixed_weights_have_no_standard_error():
    X, y = simulate_data(4, 2)
    full_rank = LogisticRegression(l2=0).fit(X, y).summary(X, y)
    collinear = np.column_stack([X, 3 * X[:, 1]])
    with pytest.warns(UserWarning, match="collinear"):
        summary = LogisticRegression(l2=0).fit(collinear, y).summary(collinear, y)
    expected = np.insert(to_array(full_rank.standard_error), 3, np.nan) * [1, np.nan, 1, 1, 1]
    assert_allclose(to_array(summary.standard_error), expected, rtol=1e-5)
    assert summary.aic == pytest.approx(full_rank.aic)
    assert "Not identified, so with no standard error: 'x1', 'x3'" in str(summary)
    reduced_errors = LogisticRegression(l2=0).fit(X[:, 1:], y).summary(X[:, 1:], y).standard_error
    for params in {"l1": {"x0": 1e3}}, {"bounds": ({"x0": 0}, {"x0": 0})}:
        errors = LogisticRegression(l2=0, **params).fit(X, y).summary(X, y).standard_error
        assert_allclose(to_array(errors), [np.nan, *reduced_errors.values()], rtol=1e-5)
    assert np.isnan(MaxEnt(l2=0).fit(X, y).summary(X, y).covariance).all()


def test_table_escapes_names_and_detects_non_training_data():
    X, y = simulate_data(5, 2)
    X = pd.DataFrame(X, columns=["<script>alert(1)</script>", "a\nb\x1b[2J", "$x$ & y"])
    model = LogisticRegression(l2=0).fit(X, y)
    summary = model.summary(X, y)
    assert "<script>" not in summary._repr_html_() and "&lt;script&gt;" in summary._repr_html_()
    assert r"a\nb\x1b[2J" in str(summary) and "not the optimum" not in str(summary)
    assert summary.to_frame().loc["$x$ & y", "upper"] == summary.upper["$x$ & y"]
    assert "not the optimum" in str(model.summary(X[:50], y[:50]))


@pytest.mark.parametrize("l2", [0, 1])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_marginal_effect_of_a_level_is_a_probability_difference(n_classes, l2):
    X, y = simulate_data(6, n_classes)
    X = pd.DataFrame(
        {"size": X[:, 0], "shade": np.array(list("abc"))[np.digitize(X[:, 1], [-2, 6])]}
    )
    model = LogisticRegression(l2=l2).fit(X, y)

    def compute_effect(weights):
        perturbed = LogisticRegression.from_weights(
            dict(zip(model.weights_, weights, strict=True)), model.classes_
        )
        levels = {f"shade={level}": X.assign(shade=level) for level in "ac"}
        level_probability, base_probability = (
            perturbed.predict_proba(levels[name]).mean(axis=0)[-1]
            for name in ("shade=c", "shade=a")
        )
        return level_probability - base_probability

    weights, name = to_array(model.weights_), "shade=c" if n_classes == 2 else ("shade=c", 2)
    gradient = (
        np.array(
            [
                compute_effect(weights + h) - compute_effect(weights - h)
                for h in 1e-6 * np.eye(len(weights))
            ]
        )
        / 2e-6
    )
    effects = model.marginal_effects(X, y)
    assert effects.estimate[name] == pytest.approx(compute_effect(weights))
    variance = gradient @ model.summary(X, y).covariance @ gradient
    assert effects.standard_error[name] == pytest.approx(np.sqrt(variance), rel=1e-5)
    assert "shade=a" not in str(effects)


def test_likelihood_ratio_matches_statsmodels(sm):
    X, y = simulate_data(7, 3)

    def summarize(columns, rows=slice(None), l2=0):
        return (
            LogisticRegression(l2=l2)
            .fit(X[rows, columns], y[rows])
            .summary(X[rows, columns], y[rows])
        )

    small, large = summarize(slice(1)), summarize(slice(3))
    log_likelihoods = [sm.MNLogit(y, sm.add_constant(X[:, :d])).fit(disp=0).llf for d in (1, 3)]
    result = likelihood_ratio_test(large, small)
    assert result.degrees_of_freedom == 4
    assert result.statistic == pytest.approx(2 * (log_likelihoods[1] - log_likelihoods[0]))
    assert result.p_value == pytest.approx(
        np.exp(-result.statistic / 2) * (1 + result.statistic / 2)
    )
    for other, message in (
        (summarize(slice(3), l2=1), "no penalty"),
        (summarize(slice(3), slice(200)), "same rows"),
        (summarize(slice(1, 2)), "not nested"),
        (LogisticRegression(), "must be Summary objects"),
    ):
        with pytest.raises(ValueError, match=message):
            likelihood_ratio_test(small, other)


@pytest.mark.parametrize(
    ("summary_options", "message"),
    [
        ({"covariance": "HC3"}, '"observed" or "robust"'),
        ({"clusters": [1] * 8}, "only one value"),
        ({"clusters": [1, 2]}, "2 entries"),
        ({"clusters": [1, 2, np.nan] + [1] * 5}, r"clusters\[2\] is missing"),
    ],
)
def test_bad_arguments(summary_options, message):
    X = np.arange(8)[:, None]
    with pytest.raises(ValueError, match=message):
        LogisticRegression().fit(X, Y8).summary(X, Y8, **summary_options)


def test_too_many_weights_are_rejected():
    X = sparse.eye_array(8, 5_001, format="csr")
    with pytest.raises(ValueError, match="5,002 weights"):
        LogisticRegression().fit(X, Y8).summary(X, Y8)
    with pytest.raises(ValueError, match="firth=True takes at most 5,000"):
        LogisticRegression(firth=True).fit(X, Y8)


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1.7e9, 86400), (0, 1e-9)])
def test_firth_on_partial_separation(origin, unit):
    X, y = origin + unit * np.array([[0], [0], [0], [0], [1], [1], [1]]), [0, 0, 0, 1, 1, 1, 1]
    model = LogisticRegression(firth=True).fit(X, y)
    assert model.weights_["x0"] * unit == pytest.approx(2.793208009)
    assert model.decision_function(X[:1]) == pytest.approx(-0.8472978604)
    assert 0 < model.summary(X, y).p_value["x0"] < 1


def compute_firth_objective(weights, X, counts):
    """Return the Firth objective and the Fisher information, with class 0 as the reference."""
    X = np.column_stack([X, np.ones(len(X))])
    p = softmax(np.insert(X @ weights.reshape(X.shape[1], -1), 0, 0, axis=1), axis=1)
    information = sum(
        total * np.kron(np.outer(x, x), np.diag(q) - np.outer(q, q))
        for x, q, total in zip(X, p[:, 1:], counts.sum(axis=1), strict=True)
    )
    return -np.sum(counts * np.log(p)) - np.linalg.slogdet(information)[1] / 2, information


@given(st.integers(0, 999), st.integers(2, 4), st.booleans())
def test_firth_converges_to_a_minimum(seed, n_classes, separated):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(2, size=(14, 2))
    labels = X[:, 0].argsort().argsort() * n_classes // 14
    counts = np.eye(n_classes)[labels if separated else rng.permutation(labels)]
    counts *= rng.integers(1, 4, (14, 1))
    model = LogisticRegression(firth=True).fit(X, counts)
    weights = to_array(model.weights_)
    value, information = compute_firth_objective(weights, X, counts)
    assert model.objective_ == pytest.approx(value)
    assert_allclose(
        model.summary(X, counts).covariance @ information, np.eye(len(weights)), atol=1e-6
    )
    steps = 1e-4 * np.linalg.inv(np.linalg.cholesky(information))
    gradient = [
        compute_firth_objective(weights + h, X, counts)[0]
        - compute_firth_objective(weights - h, X, counts)[0]
        for h in steps
    ]
    assert np.abs(gradient).max() / 2e-4 < 1e-5
    assert np.linalg.eigvalsh(compute_numerical_hessian(model, X, counts)).min() > 0


def test_firth_escapes_a_stationary_point_that_is_not_a_minimum():
    # At weight 0 the offsets saturate both rows; a weight of either sign desaturates one.
    X, y, offset = np.array([[1], [1]]), [1, 0], [6, -6]
    model = LogisticRegression(firth=True, fit_intercept=False).fit(X, y, [0.1, 0.1], offset)
    value_at_zero, gradient = model.objective(X, y, [0.1, 0.1], offset)([0])
    assert abs(gradient[0]) < 1e-12
    assert model.objective_ < value_at_zero - 1


def test_firth_with_collinear_columns_and_unsupported_parameters():
    X = np.arange(8.0)[:, None]
    expected = LogisticRegression(firth=True).fit(X, Y8).predict_proba(X)
    with pytest.warns(UserWarning, match="'x.', 'x.' are collinear"):
        model = LogisticRegression(firth=True).fit(X * [1, 2], Y8)
    assert_allclose(model.predict_proba(X * [1, 2]), expected, atol=1e-6)
    for params, message in (
        ({"solver": "sgd"}, "does not take firth"),
        ({"bounds": (0, 1)}, "bounds is"),
    ):
        with pytest.raises(ValueError, match=message):
            LogisticRegression(firth=True, **params).fit(X, Y8)
