"""The fitted optimum matches that of scikit-learn and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from maxent import LogisticRegression, MaxEnt, Words, per_label


def make_reference(solver="newton-cholesky", **settings):
    return linear_model.LogisticRegression(solver=solver, tol=1e-12, max_iter=1000, **settings)


def assert_same_coefficients(model, reference, tolerance=1e-6):
    assert_allclose(model.coef_, reference.coef_, rtol=tolerance, atol=tolerance)
    assert_allclose(model.intercept_, reference.intercept_, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"alpha": 0.1},
        {"alpha": 0},
        {"fit_intercept": False},
        {"class_weight": {1: 3}},
        {"class_weight": "balanced"},
    ],
)
def test_binary_regression_matches_scikit_learn(heart, settings):
    X, y = heart
    weights = 1 + np.arange(len(y)) % 3
    model = LogisticRegression(**settings).fit(X, y, weights)
    reference = make_reference(**settings).fit(X, y, weights)
    assert_same_coefficients(model, reference)
    assert_allclose(model.decision_function(X), reference.decision_function(X), atol=1e-5)
    assert np.array_equal(model.predict(X), reference.predict(X))
    assert model.score(X, y, weights) == pytest.approx(reference.score(X, y, weights))


def test_multiclass_regression_matches_scikit_learn(letter):
    X, y = letter
    model, reference = LogisticRegression().fit(X, y), make_reference().fit(X, y)
    assert_same_coefficients(model, reference, 1e-5)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-6)
    assert abs(model.intercept_.sum()) < 1e-9


def test_unscaled_data_frame_matches_scikit_learn(adult):
    X, y = adult
    model = LogisticRegression().fit(X, y)
    dummies = pd.get_dummies(X.fillna("missing"), prefix_sep="=", dtype=float)
    dummies = dummies[list(model.weights_)[:-1]]
    assert_same_coefficients(model, make_reference().fit(dummies, y), 1e-5)


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "newton"])
def test_text_classifier_matches_scikit_learn(banking, solver):
    texts, y = banking
    model = MaxEnt(per_label(Words(2)), solver=solver).fit(texts, y)
    vectorizer = CountVectorizer(token_pattern=r"\w+", ngram_range=(1, 2))
    X = vectorizer.fit_transform(texts)
    reference = make_reference("newton-cg", fit_intercept=False).set_params(tol=1e-9).fit(X, y)
    rows = {label: row for row, label in enumerate(reference.classes_)}
    reference_weights = [
        reference.coef_[rows[label], vectorizer.vocabulary_[word]] for word, label in model.weights_
    ]
    objective = model.objective(texts, y)
    optimum, gradient = objective(reference_weights)
    assert len(model.weights_) == reference.coef_.size
    assert -1e-9 < model.objective_ - optimum <= 1e-6 * optimum
    # The gap can be below the rounding error of the objective, so the difference of the
    # objective values is computed from the mean gradient.
    suboptimality = (
        (gradient + objective(model.weights_)[1])
        @ np.subtract(model.weights_, reference_weights)
        / 2
    )
    assert suboptimality <= model.report_.gap <= 1e-6 * optimum
    assert_allclose(model.predict_proba(texts), reference.predict_proba(X), atol=2e-3)


def test_feature_functions_match_dict_vectorizer(names):
    def extract_suffix_features(name):
        return {"last": name[-1], "last2": name[-2:], "length": len(name)}

    X, y = names
    vectorizer = DictVectorizer(sparse=False)
    table = vectorizer.fit_transform(map(extract_suffix_features, X))
    reference = make_reference(alpha=0.5, fit_intercept=False).fit(table, y)
    model = MaxEnt(per_label(extract_suffix_features)).fit(X, y)
    male_weights = [model.weights_[name, "male"] for name in vectorizer.feature_names_]
    assert_allclose(male_weights, reference.coef_[0] / 2, atol=1e-6)


def test_logit_with_offset_and_soft_labels_matches_statsmodels(heart, sm):
    X, y = heart[0].toarray(), (heart[1] > 0) * 0.8 + 0.1
    offset = np.sin(np.arange(len(y)))
    model = LogisticRegression(l2=0).fit(X, np.column_stack([1 - y, y]), offset=offset)
    design = sm.add_constant(X, prepend=False)
    reference = sm.GLM(y, design, family=sm.families.Binomial(), offset=offset).fit(tol=1e-12)
    assert_allclose(np.asarray(model.weights_), reference.params, atol=1e-6)
    assert_allclose(model.predict_proba(X, offset)[:, 1], reference.fittedvalues, atol=1e-6)


def test_multinomial_logit_matches_statsmodels(adult, sm):
    X, y = adult[0][["age", "fnlwgt", "hours-per-week"]], adult[0]["relationship"]
    model = LogisticRegression(C=np.inf).fit(X, y)
    reference = sm.MNLogit(y, sm.add_constant(X, prepend=False)).fit(disp=0)
    assert_allclose(np.asarray(model.weights_), reference.params.to_numpy().ravel(), rtol=1e-5)
    assert model.log_likelihood(X, y) == pytest.approx(reference.llf, rel=1e-12)
    assert not model.coef_[0].any()


def test_every_scikit_learn_check_passes(monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # One check is skipped if this is unset.
    assert {result["status"] for result in check_estimator(LogisticRegression())} == {"passed"}


def test_parallel_grid_search_over_a_pipeline_matches_scikit_learn(letter):
    def run_grid_search(estimator):
        pipeline, grid = (
            make_pipeline(StandardScaler(), estimator),
            {"logisticregression__alpha": [0.1, 10]},
        )
        return GridSearchCV(pipeline, grid, cv=2, n_jobs=2, scoring="neg_log_loss").fit(*letter)

    actual, expected = run_grid_search(LogisticRegression()), run_grid_search(make_reference())
    assert_allclose(
        *(search.cv_results_["mean_test_score"] for search in (actual, expected)), rtol=1e-6
    )


def test_grid_search_over_maxent(banking):
    search = GridSearchCV(
        MaxEnt(per_label(Words())), {"l2": [1, 1e4]}, cv=2, scoring="neg_log_loss"
    )
    assert search.fit(*banking).best_params_ == {"l2": 1}


def test_sandwich_errors_of_binomial_counts_match_statsmodels(sm):
    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=(60, 2)), rng.integers(1, 6, (60, 2))
    design = sm.add_constant(X, prepend=False)
    expected = sm.GLM(counts[:, ::-1], design, family=sm.families.Binomial()).fit(cov_type="HC0")
    summary = LogisticRegression(l2=0).fit(X, counts).summary(X, counts, clusters=range(60))
    assert_allclose(summary.estimate, expected.params, atol=1e-6)
    assert_allclose(summary.standard_error, expected.bse, rtol=1e-5)


def test_sampling_weights_and_binary_marginal_effect_match_statsmodels(sm):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"x": rng.normal(size=90), "g": list("abb") * 30}), rng.integers(0, 2, 90)
    design = sm.add_constant(pd.get_dummies(X, drop_first=True, dtype=float), prepend=False)
    effects = LogisticRegression(l2=0).fit(X, y).marginal_effects(X, y)
    expected = sm.Logit(y, design).fit(disp=False).get_margeff(dummy=True)
    assert_allclose(effects.estimate, expected.margeff, atol=1e-6)
    weights = rng.uniform(0.5, 3, 90)
    summary = LogisticRegression(l2=0).fit(X, y, weights).summary(X, y, sample_weight=weights)
    glm = sm.GLM(y, design, family=sm.families.Binomial(), var_weights=weights)
    assert_allclose(summary.standard_error, glm.fit(cov_type="HC0").bse, rtol=1e-5)
