"""Tests of L1, bounds and prior means against optimality conditions and other libraries."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import problem
from scipy import sparse
from sklearn import linear_model

from maxent import (
    CRF,
    LogisticRegression,
    MaxEnt,
    SeparationError,
    Words,
    per_label,
    per_transition,
)


def make_ragged_problem(rng, n, d):
    X = [list(map(tuple, rng.normal(size=(rng.integers(1, 5), d)))) for _ in range(n)]
    return MaxEnt(lambda x, y: np.array(y), candidates=list), X, [x[0] for x in X]


def make_text_problem(rng, n, d):
    X = [[f"w{i}" for i in rng.zipf(1.3, 6) % (40 * d)] for _ in range(4 * n)]
    joint = {"per label": per_label(list), "f": lambda x, y: len(set(x)) * (y == 1)}
    return MaxEnt(joint), X, [len(x[0]) + rng.integers(3) for x in X]


def make_label_set_problem(rng, n, d):
    y = [{0, 1} if label == 3 else label for label in [0, 1, 2, *rng.integers(4, size=n - 3)]]
    return MaxEnt(), rng.normal(size=(n, d)), y


def make_chain_problem(rng, n, d, features=None):
    X = [rng.normal(size=(rng.integers(1, 5), d)) for _ in range(n)]
    return CRF(features), X, [np.digitize(x[:, 0] + rng.normal(size=len(x)), [-1, 1]) for x in X]


def make_table_factory(n_classes, convert_matrix=np.asarray, **settings):
    def make_problem(rng, n, d):
        X = rng.normal(size=(n, d)) * 10 ** rng.uniform(-1, 2, d) * (rng.random((n, d)) < 0.3)
        return LogisticRegression(**settings), convert_matrix(X), np.arange(n) % n_classes

    return make_problem


PROBLEM_FACTORIES = {
    "two classes": make_table_factory(2),
    "sparse": make_table_factory(2, sparse.csr_array),
    "three classes": make_table_factory(3),
    "reference": make_table_factory(4, sparse.csr_array, reference=1),
    "candidates": make_ragged_problem,
    "words": make_text_problem,
    "sets": make_label_set_problem,
    "chains": make_chain_problem,
    "chains with edge scores": lambda *sizes: make_chain_problem(
        *sizes, per_transition(lambda x, t: x[t])
    ),
}


@pytest.mark.parametrize("kind", PROBLEM_FACTORIES)
@given(
    seed=st.integers(0, 10_000),
    d=st.sampled_from([1, 4, 12]),
    flags=st.tuples(*[st.booleans()] * 4),
)
def test_optimality_conditions(kind, seed, d, flags):
    rng = np.random.default_rng(seed)
    model, X, y = PROBLEM_FACTORIES[kind](rng, 40, d)
    loss = model.set_params(l2=1e-300).objective(X, y)  # l2=0 would select a reference class.
    n = sum("intercept" not in name for name in loss.names)
    has_l1, has_l2, has_mean, has_bounds = flags
    l1 = rng.uniform(0.1, 2, n) * (has_l1 or not has_l2)
    l2 = rng.uniform(0.1, 2, n) * has_l2
    mean = rng.normal(size=n) * has_mean * (rng.random(n) < 0.5) / 3
    lower = np.where(has_bounds & (rng.random(n) < 0.4), rng.choice([0, -0.1, 0.2], n), -np.inf)
    upper = np.where(has_bounds & (rng.random(n) < 0.4), rng.choice([0.2, 0.7], n), np.inf)
    model.set_params(l1=l1, l2=l2, prior_mean=mean, bounds=(lower, upper), tol=1e-11).fit(X, y)

    value, gradient = loss(model.weights_)
    w = np.asarray(model.weights_)[:n]
    assert model.objective_ == pytest.approx(value + l1 @ abs(w - mean) + l2 @ (w - mean) ** 2 / 2)
    assert np.all((lower <= w) & (w <= upper))
    smooth_gradient = gradient[:n] + l2 * (w - mean)
    right_derivative, left_derivative = (
        smooth_gradient + np.where(w >= mean, l1, -l1),
        smooth_gradient + np.where(w > mean, l1, -l1),
    )
    assert np.all((right_derivative > -2e-3) | (w == upper))
    assert np.all((left_derivative < 2e-3) | (w == lower))
    assert_allclose(gradient[n:], 0, atol=2e-3)


def fit_scikit_learn(X, y, **settings):
    settings = {"l1_ratio": 1, "solver": "newton-cd", "tol": 1e-10, "max_iter": 1000} | settings
    return linear_model.LogisticRegression(**settings).fit(X, y)


def test_lasso_without_an_intercept_matches_scikit_learn(heart):
    X, y = heart
    X.indices, X.indptr = X.indices.astype("i4"), X.indptr.astype("i4")
    reference = fit_scikit_learn(X, y, alpha=10, fit_intercept=False)
    model = LogisticRegression(l1=1, l2=0, C=0.1, fit_intercept=False).fit(X, y)
    assert_allclose(model.coef_, reference.coef_, atol=1e-6)
    assert np.array_equal(model.coef_ == 0, reference.coef_ == 0)
    assert 0 < np.count_nonzero(model.coef_) < 13


@pytest.mark.parametrize("l2", [0, 3])
def test_lasso_and_elastic_net_match_scikit_learn(heart, l2):
    X, y = heart[0].toarray(), heart[1] > 0
    reference = fit_scikit_learn(X, y, alpha=8 + l2, l1_ratio=8 / (8 + l2), solver="newton-cd-gram")
    model = LogisticRegression(l1=8, l2=l2).fit(X, y)
    assert_allclose(model.coef_, reference.coef_, atol=1e-6)
    assert np.array_equal(model.coef_ == 0, reference.coef_ == 0)
    assert 0 < np.count_nonzero(model.coef_) < 13


def test_tall_lasso_finishes_with_the_full_hessian():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 6))
    X[:, 5] = 0
    X[1:300:3, 5] = 1  # Few subsamples include these nonzero entries.
    y = X @ [2, -1, 0, 0, 0.5, 3] + rng.logistic(size=len(X)) > 0
    model = LogisticRegression(l1=5, l2=0).fit(X, y)
    gradient = model.objective(X, y)(np.asarray(model.weights_))[1]
    is_nonzero = np.asarray(model.weights_) != 0
    assert model.weights_["x5"] > 1
    assert abs(gradient[is_nonzero]).max() < 1e-4
    assert np.all(abs(gradient[~is_nonzero]) <= 5)


def test_lasso_on_wide_text_matches_scikit_learn(banking):
    texts, intents = banking
    y = np.array(intents) < "card_n"
    text_model = MaxEnt(Words(2), l1=0.3, l2=0).fit(texts, y)
    names = text_model.weights_.names.attributes
    X = np.array([[words.count(name) for name in names] for words in map(Words(2), texts)], float)
    reference = fit_scikit_learn(X, y, alpha=0.3, fit_intercept=False).coef_[0]
    optimum = np.logaddexp(0, (1 - 2 * y) * (X @ reference)).sum() + 0.3 * abs(reference).sum()
    assert text_model.objective_ == pytest.approx(optimum, rel=1e-6)
    for convert_matrix in np.asarray, sparse.csr_array:
        model = LogisticRegression(l1=0.3, l2=0, fit_intercept=False).fit(convert_matrix(X), y)
        assert model.objective_ == pytest.approx(optimum, rel=1e-6)


def test_elastic_net_matches_saga(letter):
    X, y = letter[0][letter[1] < "E"] / 5 - 1.5, letter[1][letter[1] < "E"]
    settings = {"l1_ratio": 0.5, "solver": "saga", "tol": 1e-11, "max_iter": 10_000}
    reference = linear_model.LogisticRegression(**settings).fit(X, y)
    model = LogisticRegression(l1=0.5, l2=0.5).fit(X, y)
    assert_allclose(model.coef_, reference.coef_, atol=1e-6)
    assert np.array_equal(model.coef_ == 0, reference.coef_ == 0)


def test_elastic_net_matches_crfsuite(treebank, tmp_path, pycrfsuite):
    X, y = (
        [[[word.lower(), f"-{word[-2:]}"] for word in x] for x in treebank[0][:150]],
        treebank[1][:150],
    )
    settings = {
        "c1": 0.1,
        "c2": 0.1,
        "feature.possible_transitions": True,
        "delta": 1e-11,
        "epsilon": 1e-9,
    }
    trainer, tagger = pycrfsuite.Trainer("lbfgs", settings, verbose=False), pycrfsuite.Tagger()
    for pair in zip(X, y, strict=True):
        trainer.append(*pair)
    trainer.train(str(tmp_path / "model"))
    tagger.open(str(tmp_path / "model"))
    optimum = trainer.logparser.last_iteration["loss"]
    model = CRF(l1=0.1, l2=0.2, boundaries=False).fit(X, y)
    assert -1e-5 < model.objective_ - optimum <= model.report_.gap <= 1e-4 * optimum
    model.set_params(tol=1e-12).fit(X, y)
    nonzero_names = {name for name, weight in model.weights_.items() if weight and len(name) == 2}
    assert nonzero_names == set(tagger.info().state_features)
    assert model.predict(X) == model.predict(iter(X)) == [tagger.tag(x) for x in X]


@pytest.mark.parametrize(
    ("scale", "n", "l1", "l2", "optimum"), [(100, 40, 0.1, 0, 88.40), (10, 1000, 1, 0, 2537.30)]
)
def test_chain_does_not_stall_at_l1_breakpoints(scale, n, l1, l2, optimum):
    rng = np.random.default_rng(0)
    codes = rng.integers(8, size=(n, 4))
    X = [[{"w": f"w{k}", "v": scale * rng.normal()} for k in sequence] for sequence in codes]
    y = [["ABC"[(k + (rng.random() < 0.3)) % 3] for k in sequence] for sequence in codes]
    model = CRF(l1=l1, l2=l2).fit(X, y)
    # `optimum` was computed by SciPy, with each weight split into positive and negative parts.
    assert model.objective_ == pytest.approx(optimum, rel=1.5e-4)
    assert 0 in model.weights_.values()


def test_fitted_weights_are_accepted_as_prior_mean(heart):
    prior_model = LogisticRegression().fit(*heart)
    model = LogisticRegression(l1=1e3, prior_mean=prior_model.weights_).fit(*heart)
    assert np.array_equal(model.coef_, prior_model.coef_)


def test_sparse_model_predicts_from_its_nonzero_weights(banking):
    def extract_length_features(text, intent):
        return {"short": len(text) < 30 and intent < "c", "never": 0}

    model = MaxEnt([Words(), extract_length_features], l1=2).fit(*banking)
    unpruned = MaxEnt.from_weights(model.weights_, features=model.features)
    assert_allclose(model.predict_proba(banking[0]), unpruned.predict_proba(banking[0]), atol=1e-14)
    nonzero_names = {name for name, _ in filter(model.weights_.get, list(model.weights_)[:-2])}
    assert set(model._prediction_state[0].attributes.names) == nonzero_names
    assert len(nonzero_names) < len(model.weights_.names.attributes) / 3


def test_penalty_settings_by_feature_name(heart):
    model = LogisticRegression(
        l1={"x0": 1e3}, prior_mean={"x0": 0.3}, bounds=({"x1": 2}, {"x2": 0.1})
    )
    weights = model.fit(*heart).weights_
    assert (weights["x0"], weights["x1"], weights["x2"]) == (0.3, 2, 0.1)


def test_scipy_solvers_support_prior_mean_and_lbfgs_supports_bounds(heart):
    for solver, bounds in ("lbfgs", (0, 0.7)), ("newton", None):
        expected, actual = (
            LogisticRegression(prior_mean=0.4, bounds=bounds, solver=solver_name).fit(*heart)
            for solver_name in ("auto", solver)
        )
        assert_allclose(actual.coef_, expected.coef_, atol=1e-5)
        assert np.array_equal(actual.coef_ == 0.7, expected.coef_ == 0.7)


def test_bound_prevents_separation_only_in_its_direction():
    X, y = [[1], [2], [3], [4]], [0, 0, 1, 1]
    assert LogisticRegression(l2=0, bounds=(None, 3)).fit(X, y).coef_.tolist() == [[3]]
    assert LogisticRegression(l2=0, l1=0.01).fit(X, y).report_.converged
    with pytest.raises(SeparationError, match="x0"):
        LogisticRegression(l2=0, bounds=(0, None)).fit(X, y)
    X, y = [[{"p": 1}, {}], [{}, {}]], [[0, 1], [1, 0]]
    assert CRF(l2={"p": 0}, bounds=(None, 2)).fit(X, y).weights_["p", 0] == 2
    with pytest.raises(SeparationError, match="'p'"):
        CRF(l2={"p": 0}, bounds=(0, None)).fit(X, y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"l1": -1}, "l1 is -1"),
        ({"l1": [1, 2]}, r"l1 has shape \(2,\), but 13"),
        ({"prior_mean": {"y": 1}}, "prior_mean names 'y'"),
        ({"prior_mean": np.inf}, "prior_mean is inf"),
        ({"bounds": 0}, "bounds is 0"),
        ({"bounds": (np.nan, 1)}, r"bounds\[0\] is NaN"),
        ({"bounds": (1, {"x2": 0})}, "bounds of 'x2' are 1.0 and 0.0"),
        ({"bounds": ({"intercept": 0}, None)}, "not a penalized weight"),
        ({"l1": 1, "solver": "lbfgs"}, "does not take an L1 penalty"),
        ({"bounds": (0, 1), "solver": "newton"}, "does not take bounds"),
        ({"l1": 1, "solver": "iis"}, "does not take an L1 penalty"),
        ({"solver": "gis"}, "never negative, but 'x0'"),
    ],
)
def test_invalid_penalty_settings_are_rejected(heart, settings, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**settings).fit(*heart)


@pytest.mark.parametrize("convert_matrix", [np.array, sparse.csr_array])
def test_sparse_table_model_predicts_from_its_nonzero_columns(convert_matrix):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 100)) * (rng.random((3000, 100)) < 0.2)
    y = np.argmax(X[:, :8] @ rng.normal(0, 4, (8, 40)) + rng.gumbel(size=(3000, 40)), axis=1)
    model = LogisticRegression(l1=15).fit(convert_matrix(X), y)
    assert 0 < model.coef_.any(axis=0).sum() < 20
    expected = X @ model.coef_.T + model.intercept_
    assert_allclose(model.decision_function(convert_matrix(X)), expected, atol=1e-12)


@pytest.mark.parametrize(
    "settings", [{"l1": 5}, {"bounds": (0, None)}, {"l2": {("x0", 1): 9}}], ids=str
)
def test_the_intercepts_sum_to_zero_under_any_penalty(settings):
    X, y = problem(0, 200, 3, 3)
    model = LogisticRegression(**settings).fit(X := X + 5, y)
    assert model.intercept_.sum() == pytest.approx(0, abs=1e-12)
    covariance = model.summary(X, y).covariance[-3:, -3:]
    assert covariance.sum() == pytest.approx(0, abs=1e-9)
