"""Equivalent specifications of a model produce the same fit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import differences, problem
from scipy import optimize, sparse
from scipy.linalg import null_space
from scipy.special import entr

from maxent import LogisticRegression, MaxEnt, per_label

seeds, label_counts = st.integers(0, 10_000), st.integers(2, 4)
penalties = st.sampled_from([0.01, 1, 30])


def assert_close(actual, expected):
    assert_allclose(np.asarray(actual), np.asarray(expected), rtol=2e-6, atol=2e-6)


def extract_attributes(x):
    return {"a": x[0], "b": x[1], "sign": "plus" if x[2] > 0 else "minus"}


@given(seeds, penalties)
def test_binary_regression_is_maxent_with_features_of_the_second_class(seed, l2):
    X, y = problem(seed)
    regression = LogisticRegression(l2=l2).fit(X, y)
    features = [lambda x, label: x * (label == 1), lambda x, label: {"intercept": label == 1}]
    model = MaxEnt(features, l2={"x0": l2, "x1": l2, "x2": l2, "intercept": 0}).fit(X, y)
    assert_close([model.weights_[name] for name in regression.weights_], regression.weights_)
    assert_close(model.predict_proba(X), regression.predict_proba(X))
    assert_close(model.objective_, regression.objective_)


@given(seeds, penalties, st.booleans())
def test_two_class_softmax_matches_the_binary_model_at_half_the_penalty(seed, l2, as_sets):
    X, y = problem(seed)
    binary = LogisticRegression(l2=l2 / 2, fit_intercept=False).fit(X, y)
    # A row that allows both labels adds no information, but forces the general code path.
    extra = ([X[0]], [{0, 1}]) if as_sets else ([], [])
    softmax = MaxEnt(l2=l2).fit([*X, *extra[0]], [*y, *extra[1]])
    assert_close(np.asarray(softmax.weights_).reshape(-1, 2), binary.coef_.T * [-0.5, 0.5])
    assert_close(softmax.objective_, binary.objective_)


@given(seeds, label_counts, penalties)
def test_per_label_matches_explicit_joint_features(seed, label_count, l2):
    X, y = problem(seed, n_labels=label_count)
    shorthand = MaxEnt(per_label(extract_attributes), l2=l2).fit(X, y)
    explicit = MaxEnt(lambda x, label: {label: extract_attributes(x)}, l2=l2).fit(X, y)
    with_candidates = MaxEnt(
        per_label(extract_attributes), candidates=lambda x: range(label_count), l2=l2
    ).fit(X, y)
    assert_close(
        [explicit.weights_[f"{label}.{name}"] for name, label in shorthand.weights_],
        shorthand.weights_,
    )
    assert_close(with_candidates.weights_, shorthand.weights_)
    assert_close(with_candidates.predict_proba(X), shorthand.predict_proba(X))


@given(seeds, label_counts, st.booleans())
def test_dense_equals_sparse(seed, label_count, intercept):
    X, y = problem(seed, d=8, n_labels=label_count)
    X[np.abs(X) < 1.2] = 0
    dense_model, sparse_model = (
        LogisticRegression(fit_intercept=intercept).fit(inputs, y)
        for inputs in (X, sparse.csr_array(X))
    )
    assert_close(sparse_model.weights_, dense_model.weights_)
    assert_close(sparse_model.predict_proba(sparse.csc_matrix(X)), dense_model.predict_proba(X))


@pytest.mark.parametrize(
    "model", [LogisticRegression(), MaxEnt(per_label(extract_attributes), min_count=25)]
)
@given(seeds, label_counts)
def test_sample_weights_match_repeated_rows(model, seed, label_count):
    X, y = problem(seed, n_labels=label_count)
    counts = np.random.default_rng(seed).integers(0, 4, len(y))
    weighted = dict(model.fit(X, y, counts).weights_), model.objective_
    model.fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert set(weighted[0]) == set(model.weights_)
    assert_close([weighted[0][name] for name in model.weights_], model.weights_)
    assert_close(weighted[1], model.objective_)


@given(seeds, label_counts)
def test_counts_match_repeated_rows(seed, label_count):
    X, _ = problem(seed, n=20)
    counts = np.random.default_rng(seed).integers(0, 4, (20, label_count))
    rows, labels = np.nonzero(counts)
    from_counts = LogisticRegression(class_weight="balanced").fit(X, counts)
    from_rows = LogisticRegression(class_weight="balanced").fit(
        X[rows], labels, counts[rows, labels]
    )
    assert_close(from_counts.weights_, from_rows.weights_)
    for method in ("score", "log_likelihood", "empirical_expectation", "model_expectation"):
        expected = getattr(from_rows, method)(X[rows], labels, counts[rows, labels])
        assert_close(getattr(from_counts, method)(X, counts), expected)


@given(seeds, label_counts)
def test_fit_is_invariant_to_row_and_label_permutations(seed, label_count):
    X, y = problem(seed, n_labels=label_count)
    rng = np.random.default_rng(seed)
    rows, renamed = rng.permutation(len(y)), rng.permutation(label_count)
    first = MaxEnt(per_label(extract_attributes)).fit(X, y)
    second = MaxEnt(per_label(extract_attributes)).fit(X[rows], renamed[y[rows]])
    assert_close(
        [second.weights_[name, renamed[label]] for name, label in first.weights_], first.weights_
    )
    first, second = (
        LogisticRegression().fit(X, y),
        LogisticRegression().fit(X[rows], renamed[y[rows]]),
    )
    assert_close(second.predict_proba(X)[:, renamed], first.predict_proba(X))


@given(seeds, label_counts)
def test_fit_maximizes_entropy_subject_to_the_expectation_constraints(seed, label_count):
    X, y = problem(seed, n=40, n_labels=label_count)
    model = MaxEnt(l2=0).fit(X, y)
    assert_close(model.model_expectation(X), model.empirical_expectation(X, y))
    probabilities = model.predict_proba(X)
    assert_close(model.entropy(X), entr(probabilities).sum(axis=1))
    # These directions preserve each row's sum and each feature's expectation.
    null_basis = null_space(
        np.vstack(
            [np.kron(X.T, np.eye(label_count)), np.kron(np.eye(len(X)), np.ones(label_count))]
        )
    )
    for coefficients in np.random.default_rng(seed).normal(size=(10, null_basis.shape[1])):
        direction = (null_basis @ coefficients).reshape(probabilities.shape)
        perturbed = probabilities + direction * 0.9 * np.min(probabilities / np.abs(direction))
        assert entr(perturbed).sum() <= entr(probabilities).sum() + 1e-7
    assert entr(np.eye(label_count)[y]).sum() < entr(probabilities).sum()


@given(seeds, label_counts, penalties, st.sampled_from([LogisticRegression, MaxEnt]))
def test_every_solver_reaches_the_same_optimum(seed, label_count, l2, model_class):
    X, y = problem(seed, n_labels=label_count)
    X = X * [1e3, 1, 1e-2] + [500, 0, 1]
    auto = model_class(l2=l2).fit(X, y)
    for solver in ("lbfgs", "newton"):
        other = model_class(l2=l2, solver=solver).fit(X, y)
        assert other.report_.converged
        assert other.report_.solver == solver
        assert_allclose(other.objective_, auto.objective_, rtol=1e-11)
        assert_allclose(other.predict_proba(X), auto.predict_proba(X), atol=1e-5)


@given(seeds, label_counts, st.sampled_from([LogisticRegression, MaxEnt]))
def test_public_objective_has_correct_derivatives_and_optimum(seed, label_count, model_class):
    X, y = problem(seed, n_labels=label_count)
    objective = model_class().objective(X, y)
    weights, direction = np.random.default_rng(seed).normal(size=(2, len(objective.names)))
    directional_derivative = differences(lambda w: objective(w)[0], weights, direction)
    assert_close(objective(weights)[1] @ direction, directional_derivative)
    hessian_product = differences(lambda w: objective(w)[1], weights, direction)
    assert_close(objective.hessp(weights, direction), hessian_product)

    fitted = model_class().fit(X, y)
    assert list(objective.names) == list(fitted.weights_)
    assert_close(objective(fitted.weights_)[0], fitted.objective_)
    result = optimize.minimize(
        objective, 0 * weights, jac=True, hessp=objective.hessp, method="trust-ncg"
    )
    assert_close(result.fun, fitted.objective_)
