"""Default settings reach the optimum at any feature scale, or the fit warns or raises."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import P8, STEPS, Y8, newton_errors, problem
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, cross_val_score

from maxent import LogisticRegression, MaxEnt, SeparationError, Words, per_label

parametrize_solvers = pytest.mark.parametrize("solver", ["auto", "lbfgs", "newton"])


def assert_coefficients(model, intercept, slope):
    assert_allclose([model.intercept_[0], model.coef_[0, 0]], [intercept, slope], rtol=1e-6)


@parametrize_solvers
def test_unpenalized_fit_with_one_feature(solver):
    assert_coefficients(
        LogisticRegression(l2=0, solver=solver).fit(STEPS, Y8), -2.079295261, 0.5940843602
    )


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_timestamps(convert_matrix):
    X = convert_matrix(np.column_stack([1.7e9 + 86400 * STEPS, np.zeros((8, 5))]))
    model = LogisticRegression().fit(X, Y8)
    assert_allclose(model.predict_proba(X)[:, 1], P8, rtol=1e-6)
    assert model.coef_[0, 0] == pytest.approx(6.875976391e-6, rel=1e-6)


@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 86400), (1.7e9, 1), (0, 1e-30), (1e40, 1e38)])
def test_any_scale_and_origin_with_and_without_an_intercept(origin, unit):
    x = origin + unit * STEPS.ravel()
    inputs = [{"t": value, "bias": 1} for value in x]
    for model, X in (
        (LogisticRegression(l2=0), x[:, None]),
        (MaxEnt(l2=0), inputs),
        (MaxEnt(lambda row, label: row if label else None, l2=0), inputs),
    ):
        assert_allclose(model.fit(X, Y8).predict_proba(X)[:, 1], P8, atol=2e-6)


@pytest.mark.parametrize(
    ("weights", "l2", "intercept", "slope"),
    [
        ([999990, 10, 999950, 50], 0, -11.51291546, 1.609477914),
        ([999990, 10, 999950, 50], 1, -11.37793186, 1.445163663),
        ([3, 1, 1, 3], 0, -np.log(3), np.log(9)),
        ([3e-12, 1e-12, 1e-12, 3e-12], 0, -np.log(3), np.log(9)),
        ([1, 1e15, 1e15, 1], 0, np.log(1e15), -np.log(1e30)),
    ],
)
def test_frequency_weights(weights, l2, intercept, slope):
    model = LogisticRegression(l2=l2).fit([[0], [0], [1], [1]], [0, 1, 0, 1], weights)
    assert_coefficients(model, intercept, slope)


@pytest.mark.parametrize("outlier", [1e6, 1e15, 1e30])
def test_outlier_does_not_dominate_the_fit(outlier):
    model = LogisticRegression().fit([*STEPS, [outlier]], [*Y8, 1])
    assert_coefficients(model, -1.773965500, 0.5068472857)


def test_three_separated_classes():
    X, y = np.array([[0], [1], [2], [3], [4], [20]]), [0, 0, 1, 1, 2, 2]
    model = LogisticRegression().fit(X, y)
    assert_allclose(model.intercept_, [1.999678183, 0.2813022540, -2.280980437], atol=1e-6)
    assert_allclose(model.coef_.ravel(), [-0.9107860734, 0.1286913285, 0.7820947449], atol=1e-6)
    with pytest.raises(SeparationError, match="x0"):
        LogisticRegression(l2=0).fit(X, y)


@parametrize_solvers
@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([0, 0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1, 1]),
        ([1, 4], [0, 1]),
        ([1, 2, 3, 3, 5], [0, 0, 0, 1, 1]),
    ],
)
def test_separation(x, y, solver):
    with pytest.raises(SeparationError, match=r"'x0'.*Penalize"):
        LogisticRegression(l2=0, solver=solver).fit(np.array(x)[:, None], y)


def test_separation_error_names_only_the_separating_features():
    X, y = problem(0, n=200, d=4)
    X[:, 3] = X[:, 2] + np.where(np.arange(200) > 190, 2 * y - 1, 0)
    with pytest.raises(SeparationError, match=r"by 'x[23]', 'x[23]':"):
        LogisticRegression(C=np.inf).fit(X, y)


def test_separation_among_many_weights(banking):
    with pytest.raises(SeparationError):
        MaxEnt(per_label(Words()), l2=0).fit(*banking)


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(2, 3), st.integers(6, 14))
@pytest.mark.filterwarnings("ignore:The features .* are collinear")
def test_separation_detection_matches_a_linear_program(seed, k, n):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(-2, 3, (n, 2)), rng.permutation(n) % k
    rows = np.kron(np.column_stack([X, np.ones(n)]), np.eye(k)).reshape(n, k, -1)
    margins = (rows[np.arange(n), y][:, None] - rows).reshape(n * k, -1)
    solution = optimize.linprog(-margins.sum(axis=0), -margins, np.zeros(n * k), bounds=(-1, 1))
    if solution.fun < -1e-6:
        with pytest.raises(SeparationError):
            LogisticRegression(l2=0).fit(X, y)
    else:
        assert LogisticRegression(l2=0).fit(X, y).report_.converged


@pytest.mark.parametrize("C", [1e5, 1e10, 1e42])
def test_weak_penalty_on_separated_data_reaches_the_optimum(C):
    model = LogisticRegression(C=C).fit([[-1], [1]], [0, 1])
    slope = optimize.brentq(lambda w: np.log(2 * C / w) - np.logaddexp(0, w), 1, 200)
    optimum = 2 * np.logaddexp(0, -slope) + slope**2 / (2 * C)
    assert model.objective_ == pytest.approx(optimum, abs=1e-12)


@parametrize_solvers
def test_collinear_features_are_named(solver):
    X, y = problem(1)
    redundant = np.column_stack([X, X[:, 0] - 2 * X[:, 1], np.full(len(y), 0.1)])
    with pytest.warns(UserWarning, match="collinear") as caught:
        model = LogisticRegression(l2=0, solver=solver).fit(redundant, y)
    assert [f"'x{j}'" in str(caught[0].message) for j in range(5)] == [1, 1, 0, 1, 1]
    expected = LogisticRegression(l2=0).fit(X, y).predict_proba(X)
    assert_allclose(model.predict_proba(redundant), expected, atol=1e-6)


def test_nearly_collinear_features_are_not_reported_as_collinear():
    X, y = problem(2, n=300)
    nearly_collinear = X @ [[1, 1, 0], [0, 1e-8, 0], [0, 0, 1]]
    expected = LogisticRegression(l2=0).fit(X, y).objective_
    assert LogisticRegression(l2=0).fit(nearly_collinear, y).objective_ == pytest.approx(
        expected, rel=1e-7
    )


def test_large_scores():
    model = LogisticRegression.from_weights({("x0", 0): 0, ("x0", 1): 800, ("x0", 2): 1000})
    assert_allclose(model.predict_log_proba([[1]]), [[-1000, -200, -np.exp(-200)]], rtol=1e-14)


def test_a_class_missing_from_a_fold():
    X, y = np.arange(11)[:, None], [*Y8, 0, 1, 2]
    assert np.isfinite(cross_val_score(LogisticRegression(), X, y, cv=KFold(5))).all()
    probabilities = LogisticRegression().fit(X, y).predict_proba([[10]])
    assert_allclose(probabilities, [[0.0903675332, 0.3782740834, 0.5313583834]], atol=1e-6)


def test_ragged_choice_sets():
    model = MaxEnt({"v": lambda x, i: x[i]}, candidates=lambda x: range(len(x)), l2=0)
    model.fit([[1, 0], [1, 0, 0], [1, 0]], [0, 0, 1])
    assert model.weights_["v"] == pytest.approx(0.9406136421, rel=1e-6)


def test_negative_values():
    X = [{"bias": 1, "v": v} for v in (-3, -4, -1, -2)]
    probabilities = MaxEnt().fit(X, list("aabb")).predict_proba(X)[:, 1]
    assert_allclose(
        probabilities, [0.3175336793, 0.2117078755, 0.5827164771, 0.4463085087], atol=1e-6
    )


@parametrize_solvers
@pytest.mark.parametrize("zero_feature_count", [0, 1500])
def test_solver_escapes_a_saddle_point(solver, zero_feature_count):
    # Half the rows accept a or b and half c or d, so the gradient at zero vanishes.
    def extract_agreement(x, label):
        return {"side": {"a": 1, "b": -1}.get(label, 0) * (x == 0)}

    zero_features = per_label(lambda x: dict.fromkeys(range(zero_feature_count), 0))
    model = MaxEnt([extract_agreement, zero_features], solver=solver)
    model.fit([0] * 20 + [1], [{"a", "b"}] * 20 + [{"a", "b", "c"}])
    solution = optimize.minimize_scalar(
        lambda w: 20 * np.log1p(0.5 / np.cosh(w)) + w * w / 2, (1, 3)
    )
    assert model.objective_ == pytest.approx(solution.fun, rel=1e-6)
    assert model.objective_ < 20 * np.log(1.5) - 1


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from([(40, 3), (300, 20), (30_000, 6)]),
    k=st.sampled_from([2, 2, 3, 6]),
    l2=st.sampled_from([1e-4, 1, 1, 1e3]),
    strength=st.sampled_from([0.1, 1, 10]),
)
def test_ill_conditioned_problems_reach_the_optimum(seed, shape, k, l2, strength):
    rng = np.random.default_rng(seed)
    X, y = problem(seed, *shape, k, strength)
    X[:, 1] = X[:, 0] + X[:, 1] * 10.0 ** -rng.integers(4)
    X[:, 2] = rng.random(len(y)) < 5 / len(y)  # A subsample is likely to miss these rows.
    X = (X + rng.normal(size=shape[1]) * 10.0 ** rng.integers(4)) * 10 ** rng.uniform(
        -4, 6, shape[1]
    )
    weights = np.exp(rng.normal(size=len(y)) * rng.integers(3))
    model = LogisticRegression(l2=l2).fit(X, y, weights)
    gap, max_error = newton_errors(model, X, y, l2, weights)
    assert gap <= 1e-6 * max(model.objective_, 1)
    assert max_error <= 1e-6


@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize("l2", [1e-3, 1])
def test_many_weights_on_mixed_scales_converge_within_tol(k, l2):
    rng = np.random.default_rng(k)
    X, y = problem(k, 1500, 3, k)
    levels = sparse.csr_array((np.ones(1500), (np.arange(1500), rng.zipf(1.2, 1500) % 7000)))
    X = sparse.hstack([X * [1e6, 1, 1e-3] + [1e9, 50, 0], levels]).tocsr()
    model = LogisticRegression(l2=l2).fit(X, y)
    nonzero_columns = X[:, np.unique(X.indices)].toarray()
    optimum = LogisticRegression(l2=l2, tol=1e-12).fit(nonzero_columns, y).objective_
    assert -1e-7 < model.objective_ - optimum <= min(1e-6 * optimum, model.report_.gap + 1e-7)


@parametrize_solvers
@pytest.mark.parametrize("slope", [300, -1e4])
def test_warm_start_with_saturated_probabilities(solver, slope):
    model = LogisticRegression.from_weights({"x0": slope}, l2=0, solver=solver, warm_start=True)
    assert_coefficients(model.fit(STEPS, Y8), -2.079295261, 0.5940843602)


def test_a_huge_offset():
    model = LogisticRegression(l2=0).fit(STEPS, Y8, offset=np.full(8, 2000))
    assert_allclose(model.predict_proba(STEPS, np.full(8, 2000))[:, 1], P8, atol=1e-6)


@parametrize_solvers
def test_reaching_max_iter_warns_and_reports_nonconvergence(letter, solver):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        report = LogisticRegression(max_iter=2, solver=solver).fit(*letter).report_
    assert not report.converged
    assert report.n_iter == 2


def make_outlier_data(value, extra_column_count=0):
    """Return X with `value` in its first positive row, a copy with 1,000 there instead, and y."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    y = 2 * x + rng.logistic(size=1000) > 0
    extra_columns = sparse.random_array((1000, extra_column_count), density=0.002, rng=rng)
    columns = (
        np.where(np.arange(1000) == y.argmax(), outlier, x)[:, None] for outlier in (value, 1e3)
    )
    return *(
        sparse.hstack([column, extra_columns], format="csr")
        for column in map(sparse.csr_array, columns)
    ), y


@pytest.mark.parametrize(
    ("value", "extra_column_count", "l2"), [(999_999_999, 2500, 1), (1e12, 7000, 1), (1e16, 0, 0)]
)
def test_gap_bounds_remain_valid_with_an_outlier(value, extra_column_count, l2):
    X, moderate_X, y = make_outlier_data(value, extra_column_count)
    expected = LogisticRegression(l2=l2, tol=1e-9).fit(moderate_X, y).objective_
    assert LogisticRegression(l2=l2).fit(X, y).objective_ == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("solver", ["lbfgs", "newton"])
@pytest.mark.parametrize("value", [1e11, 1e13, 1e16])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_outlier_causes_no_false_convergence_or_false_separation(solver, value):
    X, moderate_X, y = make_outlier_data(value)
    model, expected = (
        LogisticRegression(l2=0, solver=solver).fit(X, y),
        LogisticRegression(l2=0).fit(moderate_X, y),
    )
    assert model.report_.converged == (model.objective_ < expected.objective_ * (1 + 1e-6))


def test_values_beyond_float32_among_many_weights():
    _, X, y = make_outlier_data(0, 7000)
    large, huge = (X @ sparse.diags_array(np.r_[scale, np.ones(7000)]) for scale in (1e8, 1e40))
    expected = LogisticRegression().fit(large, y).objective_
    assert LogisticRegression().fit(huge, y).objective_ == pytest.approx(expected, rel=1e-6)


@parametrize_solvers
def test_very_small_sample_weights(solver):
    model = LogisticRegression(l2=0, solver=solver).fit(STEPS, Y8, np.full(8, 1e-30))
    assert_coefficients(model, -2.079295261, 0.5940843602)


def test_label_sets_with_large_feature_values():
    X, y = problem(0, 50, 10, 4)
    sets = [{label, i % 4} for i, label in enumerate(y.tolist())]
    assert MaxEnt(max_iter=500).fit(1000 * X, sets).report_.converged


def test_joint_feature_with_a_large_offset():
    X, y = problem(0, 40, 3, 3)
    X = np.round(X * 64) / 64
    unshifted, shifted = (
        MaxEnt({"time": lambda x, i: x[i]}, l2=0).fit(X + origin, y) for origin in (0, 1.7e12)
    )
    assert shifted.weights_["time"] == pytest.approx(unshifted.weights_["time"], rel=1e-6)
