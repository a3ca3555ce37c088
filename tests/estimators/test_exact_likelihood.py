"""Tests of `ConditionalLogit(likelihood="exact")` on matched sets with several cases."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import logsumexp, softmax
from sklearn.base import clone

import maxent
from maxent import ConditionalLogit, CrossValidated, SeparationError

EXPOSED = np.array([1, 1, 0, 0, 1, 0, 1, 0, 1, 0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 0.0])[:, None]
MATCHED = EXPOSED, np.tile([1, 1, 0, 0], 5), np.repeat(range(5), 4)


def simulate_panel(set_count=60):
    """Return shuffled rows in sets of 1 to 7 rows, with any number chosen per set."""
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(range(set_count), rng.integers(1, 8, set_count)))
    X = rng.normal(size=(len(groups), 3))
    noise = rng.logistic(size=len(groups)) + rng.normal(size=set_count)[groups]
    return X, (noise < X @ [1, -0.5, 0]).astype(int), groups


def enumerate_likelihood(X, y, groups, weights):
    """Return the log-likelihood, each set's gradient, and the information matrix."""
    total, gradients, information = 0, [], 0
    for group in np.unique(groups):
        rows, chosen = X[groups == group], y[groups == group]
        subsets = combinations(range(len(rows)), chosen.sum())
        features = np.array([rows[list(subset)].sum(axis=0) for subset in subsets])
        probabilities = softmax(features @ weights)
        deviations = features - probabilities @ features
        total += chosen @ rows @ weights - logsumexp(features @ weights)
        gradients.append(chosen @ rows - probabilities @ features)
        information += deviations.T * probabilities @ deviations
    return total, np.array(gradients), information


def fit_exact(*arguments, **keywords):
    return ConditionalLogit(likelihood="exact").fit(*arguments, **keywords)


def test_multiple_cases_per_set_require_an_explicit_likelihood():
    assert fit_exact(*MATCHED).weights_["x0"] == pytest.approx(1.11749, abs=5e-6)
    multinomial = ConditionalLogit(likelihood="multinomial").fit(*MATCHED)
    assert multinomial.weights_["x0"] == pytest.approx(0.7022, abs=5e-5)
    message = r'ones in the choice set 0.*likelihood="exact".*likelihood="multinomial"'
    for method in (
        ConditionalLogit().fit,
        ConditionalLogit().feature_table,
        ConditionalLogit.from_weights({"x0": 1.0}).log_likelihood,
        lambda X, y, groups: CrossValidated(ConditionalLogit()).fit(X, y, groups=groups),
    ):
        with pytest.raises(ValueError, match=message):
            method(*MATCHED)


@pytest.mark.parametrize("set_count", [60, 1500])
def test_estimates_and_covariances_match_enumeration(set_count):
    X, y, groups = simulate_panel(set_count)
    model = fit_exact(X, y, groups)
    total, gradients, information = enumerate_likelihood(X, y, groups, np.asarray(model.weights_))
    assert model.log_likelihood(X, y, groups) == pytest.approx(total, rel=1e-12)
    inverse = np.linalg.inv(information)
    assert_allclose(inverse @ gradients.sum(axis=0), 0, atol=1e-7)
    summary = model.summary(X, y, groups=groups)
    assert_allclose(summary.covariance, inverse, rtol=1e-9)
    assert summary.null_log_likelihood == pytest.approx(
        enumerate_likelihood(X, y, groups, np.zeros(3))[0]
    )
    robust = model.summary(X, y, "robust", groups=groups)
    assert_allclose(robust.covariance, inverse @ gradients.T @ gradients @ inverse, rtol=1e-8)
    sums = gradients.reshape(-1, 3, 3).sum(axis=1)
    clustered = model.summary(X, y, clusters=groups // 3, groups=groups)
    assert_allclose(clustered.covariance, inverse @ sums.T @ sums @ inverse, rtol=1e-8)


@pytest.mark.filterwarnings("ignore:Dropped .* groups")
def test_exact_likelihood_matches_statsmodels(import_peer):
    X, y, groups = simulate_panel()
    conditional_models = import_peer("statsmodels.discrete.conditional_models")
    expected = conditional_models.ConditionalLogit(y, X, groups=groups).fit(method="newton", disp=0)
    summary = fit_exact(X, y, groups).summary(X, y, groups=groups)
    assert_allclose(summary.estimate, expected.params, rtol=1e-6)
    assert_allclose(summary.standard_error, expected.bse, rtol=1e-6)
    assert summary.log_likelihood == pytest.approx(expected.llf)


def test_one_case_per_set_matches_the_multinomial_likelihood(travel):
    X, y, sets = travel
    X, model = X[["gc", "ttme"]], ConditionalLogit(constants=True)
    expected = clone(model).fit(X, y, **sets).summary(X, y, **sets)
    summary = model.set_params(likelihood="exact").fit(X, y, **sets).summary(X, y, **sets)
    assert_allclose(summary.estimate, expected.estimate, rtol=1e-6)
    assert_allclose(summary.standard_error, expected.standard_error, rtol=1e-6)


@pytest.mark.parametrize("shift", [1.7e9, np.repeat([1e12, -3e11, 0, 5, 1e9], 4)[:, None]])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_estimates_are_invariant_to_column_shifts(shift, convert):
    X, y, groups = MATCHED
    summary = fit_exact(X := convert(X + shift), y, groups).summary(X, y, groups=groups)
    assert summary.estimate["x0"] == pytest.approx(1.11749, abs=5e-6)
    assert summary.standard_error["x0"] == pytest.approx(0.912713, abs=1e-6)


def test_sample_weights_offsets_and_penalties():
    X, y, groups = simulate_panel()
    weights, duplicated = groups % 3, groups % 3 == 2
    rows = np.r_[np.flatnonzero(weights), np.flatnonzero(duplicated)]
    expected = fit_exact(X[rows], y[rows], np.r_[groups[weights > 0], -groups[duplicated]]).weights_
    model = fit_exact(X, y, groups, sample_weight=weights, offset=2 * X[:, 0])
    assert_allclose(model.weights_, np.subtract(expected, [2, 0, 0]), atol=1e-6)

    model = ConditionalLogit(likelihood="exact", l1=4, l2=2).fit(X, y, groups)
    fitted = np.asarray(model.weights_)
    gradient = enumerate_likelihood(X, y, groups, fitted)[1].sum(axis=0) - 2 * fitted
    assert_allclose(gradient[:2], [4, -4], atol=1e-5)
    assert fitted[2] == 0 and abs(gradient[2]) < 4


def test_separation_and_collinearity_are_detected():
    X, y, groups = simulate_panel()
    X = pd.DataFrame(X, columns=list("abc"))
    # The sets with sample_weight=0 contradict the separation and must not prevent its detection.
    jointly_separated = X.assign(d=X["a"] + y * (groups < 20) - y * (groups >= 50))
    with pytest.raises(SeparationError) as caught:
        fit_exact(jointly_separated, y, groups, sample_weight=groups < 50)
    assert sorted(caught.value.features) == ["a", "d"]
    with pytest.raises(SeparationError):  # The multinomial likelihood has an optimum here.
        fit_exact([[3], [1], [2]], [1, 0, 1], [0, 0, 0])
    matched_on = X.assign(age=np.sqrt(groups))
    with pytest.warns(UserWarning, match="'age' are collinear"):
        summary = fit_exact(matched_on, y, groups).summary(matched_on, y, groups=groups)
    expected = fit_exact(X, y, groups).summary(X, y, groups=groups)
    assert_allclose(summary.standard_error, [*expected.standard_error.values(), np.nan], rtol=1e-6)


def test_scoring_saving_and_cross_validation(tmp_path):
    X, y, groups = simulate_panel()
    model = fit_exact(X, y, groups)
    model.save(tmp_path / "model")
    by_set = pd.DataFrame({"y": y, "score": -X @ np.asarray(model.weights_)}).groupby(groups)
    predicted = by_set["score"].rank() <= by_set["y"].transform("sum")
    chosen = y * (by_set["y"].transform("min") == 0)
    for copy in maxent.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert copy.log_likelihood(X, y, groups) == pytest.approx(-model.objective_)
        assert copy.score(X, y, groups) == pytest.approx(chosen @ predicted / chosen.sum())
        assert_allclose(np.bincount(groups, copy.predict_proba(X, groups)), 1)
    assert model.feature_values(X[:3], 1)["x0"] == X[1, 0]

    train, test = np.flatnonzero(groups < 40), np.flatnonzero(groups >= 40)
    search = CrossValidated(model, values=[3], cv=[(train, test)]).fit(X, y, groups=groups)
    fold = clone(model).set_params(l2=3).fit(X[train], y[train], groups[train])
    total = fold.log_likelihood(X[test], y[test], groups[test])
    set_count = (by_set["y"].nunique()[40:] == 2).sum()
    assert search.scores_[0] == pytest.approx(total / set_count, rel=1e-3)


def test_cross_validation_skips_a_fold_with_no_informative_set():
    X, y, groups = MATCHED
    y, model = np.where(groups == 4, 1, y), ConditionalLogit(likelihood="exact")
    search = CrossValidated(model, values=[1], cv=5).fit(X, y, groups=groups)
    expected = CrossValidated(model, values=[1], cv=4).fit(X[:16], y[:16], groups=groups[:16])
    assert_allclose(search.scores_, expected.scores_, rtol=1e-3)


@pytest.mark.parametrize(
    ("likelihood", "y", "message"),
    [
        ("exact", MATCHED[1] * 2, r"y\[0\] is 2, in the choice set 0"),
        ("exact", MATCHED[2] % 2, "both a 1 and a 0"),
        ("efron", MATCHED[1], "likelihood is 'efron'"),
    ],
)
def test_invalid_targets_and_settings(likelihood, y, message):
    with pytest.raises(ValueError, match=message):
        ConditionalLogit(likelihood=likelihood).fit(EXPOSED, y, MATCHED[2])


def test_nearly_collinear_columns_are_separated_only_if_their_difference_separates():
    rng, groups = np.random.default_rng(0), np.arange(500) // 10
    start, duration = rng.normal(size=500), rng.normal(size=500)
    y = start + duration + rng.logistic(size=500) > 0
    X = np.column_stack([1e7 * start, 1e7 * start + duration])
    model = ConditionalLogit(l2=0, likelihood="exact")
    expected = model.fit(np.column_stack([start, duration]), y, groups).objective_
    with pytest.warns(UserWarning, match="collinear"):
        assert model.fit(X, y, groups).objective_ == pytest.approx(expected)
    with pytest.raises(SeparationError):
        model.fit(X, duration > 0, groups)
