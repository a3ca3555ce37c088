"""Tests that compare each fast path with the general implementation."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import newton_errors, problem
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone

from maxent import CRF, ConditionalLogit, LogisticRegression, per_label
from maxent.design.base import Design
from maxent.design.dense import DenseMatrix
from maxent.design.sparse import SparseMatrix
from maxent.encoding.choice_sets import ChoiceSets
from maxent.objective import fused
from maxent.objective.hessian_operator import HessianOperator
from maxent.objective.objective import Objective
from maxent.objective.targets import Outcomes
from maxent.objective.tiling import Batch
from maxent.solvers import auto
from maxent.solvers.dual_ascent import DualAscent
from maxent.structures.binary import Bernoulli
from maxent.structures.categorical import Categorical


def build_objective(matrix, y, width, intercept, rng):
    n = len(y)
    design = Design(n, n * width, (matrix,), n_labels=width, intercept=intercept)
    l2 = np.full(design.n_weights, 2.0)
    l2[matrix.shape[1] * width :] = 0
    batch = Batch(design, Bernoulli(n) if width == 1 else Categorical(n, width))
    return Objective(batch, Outcomes(y.astype("i4"), rng.integers(0, 3, n) / 2), l2)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    ("n", "d", "order"), [(50_001, 13, "C"), (50_001, 13, "F"), (401, 2001, "C")]
)
def test_fused_pass_matches_unfused_pass(dtype, intercept, n, d, order):
    rng = np.random.default_rng(0)
    X, y = problem(0, n, d)
    matrix = DenseMatrix(X.astype(dtype, order), rng.normal(size=d) if intercept else None)
    objective = build_objective(matrix, y, 1, intercept, rng)
    assert fused.supports_batch(objective.batch, objective.target)
    weights, vector = rng.normal(size=(2, objective.n_weights)) * (13 / d) ** 0.5
    fast, unfused = (
        objective.compute_value_and_gradient(weights),
        objective.compute_value_and_gradient(weights, keep_scores=True),
    )
    assert_allclose(fast.value, unfused.value, rtol=1e-13)
    assert_allclose(fast.gradient, unfused.gradient, rtol=1e-11, atol=1e-11 * (d > 13))
    rows, hessian = (
        objective.batch.design.to_dense_attributes(float),
        HessianOperator(objective, fast),
    )
    variances = expit(rows @ weights) * expit(-rows @ weights) * objective.target.weights
    product = (variances * (rows @ vector)) @ rows + objective.l2 * vector
    assert_allclose(hessian.multiply(vector), product, rtol=1e-10, atol=1e-10)
    assert_allclose(hessian.compute_diagonal(), variances @ rows**2 + objective.l2, rtol=1e-11)


def test_sparse_products_with_binary_and_nonbinary_values():
    rng = np.random.default_rng(0)
    X = sparse.random_array((3000, 200), density=0.05, format="csr", rng=rng).sign()
    for last_value in 1, 2:
        X.data[-1], vector, residuals = last_value, rng.random((200, 1)), rng.random((3000, 1))
        assert_allclose(SparseMatrix.from_csr(X).multiply(vector), X @ vector)
        assert_allclose(
            SparseMatrix.from_csr(X).multiply_transposed(residuals, True), (X * X).T @ residuals
        )


@given(st.integers(0, 1000), st.sampled_from([1, 3, 33, 70]), st.booleans())
def test_dual_ascent_reaches_the_optimum(seed, width, intercept):
    rng = np.random.default_rng(seed)
    X = sparse.random_array((400, 300), density=0.05, format="csr", rng=rng)
    y = np.arange(400) % max(width, 2)
    objective = build_objective(SparseMatrix.from_csr(X), y, width, intercept, rng)
    objective.target.weights[:70] = 1
    assert DualAscent.supports_objective(objective)
    ascent = DualAscent(objective, np.zeros(objective.n_weights))
    gaps = [ascent.run_epoch() for _ in range(80)]
    assert gaps[-1] < 1e-8 * gaps[0]
    assert (
        np.abs(objective.compute_value_and_gradient(ascent.compute_weights()).gradient).max() < 1e-3
    )


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("scenario", ["none", "period", "sorted", "rare class"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_unrepresentative_subsample_does_not_change_the_optimum(k, scenario, order):
    X, y = problem(0, 120_000, 12, k)
    if scenario == "period":  # Each likely subsampling stride aliases with one of these periods.
        X[:, :6] = np.arange(len(y))[:, None] % [3, 5, 7, 11, 13, 23] == 1
    elif scenario == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif scenario == "rare class":
        y = np.where(np.arange(len(y)) % 40_000 == 1, 0, np.maximum(y, 1))
    model = LogisticRegression().fit(np.asarray(X, order=order), y)
    assert newton_errors(model, X, y)[1] <= 1e-6


@pytest.mark.parametrize(("order", "dtype"), [("C", float), ("F", float), ("C", np.uint8)])
def test_dense_indicator_columns_match_sparse_fit(order, dtype):
    rng = np.random.default_rng(0)
    X = (rng.random((12_000, 50)) < 0.1) * rng.integers(1, 4, 50)
    y = X @ rng.normal(0, 0.3, 50) + rng.logistic(size=len(X)) > 0
    dense, compressed = np.array(X, dtype, order=order), sparse.csr_array(X)
    actual, expected = (
        LogisticRegression(l2=0).fit(matrix, y).summary(matrix, y) for matrix in (dense, compressed)
    )
    assert_allclose(actual.to_frame(), expected.to_frame(), rtol=1e-9)


def fit_with_and_without_small_kernel(monkeypatch, fit):
    """Return one fit solved by `minimize_small`, and one with that kernel disabled."""
    results = []
    minimize_small = auto.minimize_small
    monkeypatch.setattr(
        auto,
        "minimize_small",
        lambda *arguments: results.append(minimize_small(*arguments)) or results[-1],
    )
    fast = fit()
    monkeypatch.setattr(auto, "minimize_small", lambda *_: None)
    assert results[0]
    return fast, fit()


@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize("l2", [0, 3])
@pytest.mark.parametrize("kind", ["table", "counts", "no intercept", "choices"])
def test_the_small_kernel_equals_the_general_method(monkeypatch, k, l2, kind):
    rng = np.random.default_rng(k)
    X, y = problem(k, 300, 4, k)
    X[:, 0], weights = X[:, 0] * 1e4 + 1e5 * (kind != "no intercept"), rng.integers(0, 3, 300)
    model, arguments = LogisticRegression(l2=l2, fit_intercept=kind != "no intercept"), (y, weights)
    if kind == "counts":
        arguments = (np.eye(k)[y] + rng.random((300, k)),)
    elif kind == "choices":
        groups = np.sort(rng.integers(0, 300 // k, 300))
        model = ConditionalLogit(l2=l2, likelihood="multinomial")
        arguments = (y, groups, None, groups % 3, X[:, 1] ** 2)
    fast, general = fit_with_and_without_small_kernel(
        monkeypatch, lambda: clone(model).fit(X, *arguments)
    )
    assert_allclose(fast.weights_, general.weights_, rtol=1e-5)
    assert fast.objective_ == pytest.approx(general.objective_, rel=1e-12)
    assert fast.report_.history[0] == pytest.approx(general.report_.history[0], rel=1e-12)


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("scenario", ["none", "repeated rows", "scales", "large offset"])
def test_wide_table_is_fitted_in_its_row_space(k, scenario):
    X, y = problem(0, 40, 2500, k)
    X = (
        X[np.arange(40) % 30]
        if scenario == "repeated rows"
        else X + 1e7 * (scenario == "large offset")
    )
    X[:, :3] *= 1e7 if scenario == "scales" else 1
    fast, general = LogisticRegression().fit(X, y), LogisticRegression(max_iter=99).fit(X, y)
    assert fast.objective_ == pytest.approx(general.objective_, rel=1e-6, abs=1e-6)
    assert scenario == "scales" or fast.report_.n_iter == 1


def to_column_major_frame(X):
    return pd.DataFrame(np.asfortranarray(X))


MATRIX_CONVERTERS = [
    np.array,
    np.asfortranarray,
    np.float32,
    np.int64,
    to_column_major_frame,
    sparse.csr_array,
    sparse.csc_matrix,
]


@pytest.mark.parametrize("convert_matrix", MATRIX_CONVERTERS)
@pytest.mark.parametrize(("k", "d"), [(2, 3), (2, 70), (3, 5), (7, 5), (20, 5)])
@pytest.mark.parametrize("n", [1, 6, 60_001])
def test_the_scorer_equals_the_general_path(convert_matrix, k, d, n):
    X, y = problem(0, 200, d, k)
    model = LogisticRegression(reference=1 if k == 3 else None, fit_intercept=k != 7).fit(X, y)
    X = convert_matrix(np.random.default_rng(0).integers(-3, 4, (n, d)).astype(float))
    assert model._infer_with_scorer(X, None, lambda _, scores: scores) is not None
    for name in "predict", "predict_proba", "predict_log_proba", "decision_function":
        method = getattr(model, name)
        assert_allclose(method(X), method(X, offset=np.zeros((n, k))), rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("convert_matrix", MATRIX_CONVERTERS[:3] + MATRIX_CONVERTERS[5:])
@pytest.mark.parametrize("k", [2, 3, 20])
@pytest.mark.parametrize("invalid_value", [np.nan, -np.inf, 1e200])
def test_scorer_rejects_invalid_values_even_with_zero_weight(convert_matrix, k, invalid_value):
    X, y = problem(0, 200, 3, k)
    X[:, 1] = 0
    model = LogisticRegression().fit(X, y)
    X[197, 1] = invalid_value
    with np.errstate(over="ignore"), pytest.raises(ValueError, match="In row 197 of X, 'x1' is"):
        model.predict(convert_matrix(X))


@pytest.mark.parametrize("sparse_type", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(
    ("attribute", "value"), [("indices", 900), ("indices", -1), ("indptr", 9000)]
)
def test_scorer_validates_sparse_indices(sparse_type, attribute, value):
    X, y = problem(0, 200, 3)
    model, X = LogisticRegression().fit(X, y), sparse_type(X)
    getattr(X, attribute)[1] = value
    with pytest.raises(ValueError, match="malformed sparse matrix"):
        model.predict(X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, t: {"word": x[t], "size": len(x[t]) / 3},
        lambda x, t: x[t][-2:],
        lambda x, t: {"vector": np.array([len(x[t]), t]), "near": {"end": x[t - 1][-1]}},
    ],
)
def test_tagger_matches_batch_prediction_with_a_feature_function(treebank, function):
    X, y = (sequences[:30] for sequences in treebank)
    model = CRF(per_label(function)).fit(X[:20], y[:20])
    assert model._tagger.tag_sequences([[], *X], model.features, 1) == model.predict(iter([[], *X]))
    with pytest.raises(TypeError) as caught:
        model.predict([["a", None]])
    assert "X[0][" in caught.value.__notes__[0]


@pytest.mark.parametrize("pairs", ["seen", "all"])
def test_tagger_matches_batch_prediction_on_arrays(pairs):
    X, y = problem(0, 300, 6, 4)
    X[y == 1, 2], X[:, 4] = 0, 0
    X, y = np.split(X, [7, 7, 8, 90]), [labels.tolist() for labels in np.split(y, [7, 7, 8, 90])]
    model = CRF(pairs=pairs).fit(X, y)
    assert model._tagger.tag_sequences(X, None, 1) == model.predict(iter(X))
    X[2][0, 4] = np.inf
    with pytest.raises(ValueError, match=r"X\[2\]\[0\]"):
        model.predict(X)


def test_list_and_iterator_inputs_give_the_same_model(treebank):
    X, y = ([*sequences[:300], []] for sequences in treebank)
    from_lists, from_iterators = CRF(max_iter=999).fit(X, y), CRF().fit(iter(X), iter(y))
    assert dict(from_lists.weights_) == dict(from_iterators.weights_)
    with pytest.raises(ValueError, match=r"y\[300\] has 1 labels, but X\[300\] has 0 tokens"):
        CRF().fit(X, [*y[:-1], ["NOUN"]])


@pytest.mark.parametrize("convert_matrix", [np.array, pd.DataFrame, pl.DataFrame, sparse.csr_array])
@pytest.mark.parametrize("constants", [False, True])
@pytest.mark.parametrize("shuffled", [False, True])
def test_choice_scorer_matches_the_general_path(convert_matrix, constants, shuffled):
    rng = np.random.default_rng(0)
    rows = rng.permutation(400) if shuffled else np.arange(400)
    X, groups, alternatives = convert_matrix(rng.normal(size=(400, 3))), rows // 4, rows % 4
    model = ConditionalLogit(constants=constants, reference=2)
    model.fit(X, alternatives == rng.integers(4, size=100)[groups], groups, alternatives)
    assert model._compute_scores_fast(ChoiceSets(X, groups, alternatives)) is not None
    for method in model.predict, model.predict_proba, model.predict_log_proba:
        general = method(X, groups, alternatives, offset=np.zeros(400))
        assert_allclose(method(X, groups, alternatives), general, rtol=1e-12)
