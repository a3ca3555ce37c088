"""Tests of proximal Newton: its components, its duality gap, and ill-conditioned problems."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from maxent import CRF, LogisticRegression
from maxent.objective.l1_box_penalty import L1BoxPenalty
from maxent.solvers.proximal.block_metric import BlockMetric, HessianBlock
from maxent.solvers.proximal.duality import bound_residual_gain
from maxent.solvers.proximal.row_shifts import add_optimal_shifts
from maxent.solvers.proximal.subproblem import ProximalSubproblem


def make_timestamps(row_count, level_count):
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 3e7, row_count), rng.exponential(600, row_count)
    levels = rng.integers(0, level_count, row_count)
    effects = rng.normal(size=level_count)[levels]
    y = (duration - 600) / 400 + effects + rng.logistic(size=row_count) > 0
    return pd.DataFrame({"start": start, "end": start + duration, "level": levels.astype(str)}), y


def draw_penalty(rng, size):
    l1 = rng.uniform(0, 2, size) * (rng.random(size) < 0.7)
    mean = rng.normal(size=size) * (rng.random(size) < 0.3)
    lower, upper = (
        np.where(rng.random(size) < 0.3, bound, bound * np.inf) for bound in (-0.4, 0.6)
    )
    return L1BoxPenalty(l1, mean, lower, upper)


def solve_by_enumeration(matrix, gradient, penalty):
    """Return the minimum of a quadratic plus `penalty`, by enumerating every active set."""
    minimum, breakpoints = np.inf, np.array([penalty.mean, penalty.lower, penalty.upper])
    for states in map(np.array, product(range(5), repeat=len(gradient))):
        is_free, signs = states > 2, 2 * states - 7
        weights = np.where(is_free, 0, breakpoints[states % 3, range(len(states))])
        if np.isfinite(weights).all():
            smooth_gradient = gradient + matrix @ weights + signs * penalty.l1
            weights[is_free] = -np.linalg.solve(
                matrix[is_free][:, is_free], smooth_gradient[is_free]
            )
            weights = penalty.clip_to_bounds(weights)
            minimum = min(
                minimum,
                weights @ (gradient + matrix @ weights / 2) + penalty.compute_value(weights),
            )
    return minimum


@given(seed=st.integers(0, 10_000), difference=st.sampled_from([1, 1e-2, 1e-4]))
def test_a_block_is_minimized_exactly_and_the_residual_bounds_the_gap(seed, difference):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(8, 1)) + difference * rng.normal(size=(8, 4))
    target, penalty = 3 * rng.normal(size=8), draw_penalty(rng, 4)
    matrix, gradient = root.T @ root, -root.T @ target
    metric = BlockMetric(matrix.diagonal(), [HessianBlock(np.arange(4), matrix)])
    weights = metric.take_proximal_step(np.zeros(4), gradient, penalty)[0]
    optimum = solve_by_enumeration(matrix, gradient, penalty) + target @ target / 2

    def compute_value(weights):
        return np.sum((root @ weights - target) ** 2) / 2 + penalty.compute_value(weights)

    assert compute_value(weights) == pytest.approx(optimum, rel=1e-6)
    perturbed = penalty.clip_to_bounds(weights * rng.choice([0, 0.9, 1], 4))
    value, smooth_gradient = compute_value(perturbed), gradient + matrix @ perturbed
    for tolerance in 0, 1, 1e300:
        bound = bound_residual_gain(
            perturbed, smooth_gradient, penalty, np.zeros(4), matrix.diagonal(), value, tolerance
        )
        assert value - optimum <= bound + 1e-6 * optimum


@given(seed=st.integers(0, 10_000), l2=st.sampled_from([0, 0.5]))
def test_row_shift_minimizes_the_penalty(seed, l2):
    rng = np.random.default_rng(seed)
    penalty = draw_penalty(rng, 5)
    model = LogisticRegression(
        l1=penalty.l1, l2=l2, prior_mean=penalty.mean, bounds=penalty[2:], fit_intercept=False
    )
    objective = model.objective(np.ones((5, 1)), range(5))._objective
    weights, step = penalty.clip_to_bounds(rng.normal(size=5)), np.zeros(5)
    add_optimal_shifts(objective, weights, step)
    trials = [weights + shift for shift in np.linspace(-4, 4, 401)]
    values = [
        objective.compute_value_and_gradient(w).value
        for w in trials
        if (penalty.clip_to_bounds(w) == w).all()
    ]
    assert np.ptp(step) < 1e-14
    assert_allclose(penalty.clip_to_bounds(weights + step), weights + step, atol=1e-15)
    assert objective.compute_value_and_gradient(weights + step).value <= min(values) + 1e-12


@pytest.mark.parametrize(
    ("settings", "optimum"), [({"l1": 1, "l2": 0}, 4539.0722), ({"bounds": (-5, 5)}, 4063.9784)]
)
def test_raw_timestamps_with_thousands_of_levels(settings, optimum):
    model = LogisticRegression(**settings).fit(*make_timestamps(8000, 3000))
    assert model.objective_ == pytest.approx(optimum, rel=1e-6)
    assert model.report_.n_iter < 15


def test_stalled_subproblem_is_not_reported_as_convergence(monkeypatch):
    monkeypatch.setattr(ProximalSubproblem, "run_round", lambda self, tolerance: 0.0)
    monkeypatch.setattr("maxent.solvers.proximal.quadratic_models.STIFFNESS_RATIO", np.inf)
    monkeypatch.setattr("maxent.solvers.proximal.quadratic_models._MAX_BLOCK_SIZE", 32)
    with pytest.warns(ConvergenceWarning):
        model = LogisticRegression(l1=1, l2=0, max_iter=60).fit(*make_timestamps(8000, 3000))
    assert model.objective_ > 5000
    assert not model.report_.converged


def test_raw_timestamps_with_several_classes_take_few_steps():
    X, y = make_timestamps(4000, 600)
    y = 2 * y + (np.random.default_rng(1).random(4000) < 0.3 + 0.4 * (X.end - X.start > 300))
    raw, well_conditioned = (
        LogisticRegression(l1=1, l2=0).fit(table, y) for table in (X, X.assign(end=X.end - X.start))
    )
    assert raw.objective_ == pytest.approx(well_conditioned.objective_, rel=1e-5)
    assert raw.report_.n_iter < 30


@pytest.mark.parametrize("difference", [1e-7, 1e-9])
def test_pairs_of_nearly_equal_columns_take_few_steps(difference):
    rng = np.random.default_rng(0)
    well_conditioned = rng.normal(size=(2000, 52))
    y = well_conditioned @ rng.normal(size=52) * 0.4 + rng.logistic(size=2000) > 0
    X = well_conditioned.copy()
    X[:, 1::2] = X[:, ::2] + difference * well_conditioned[:, 1::2]
    model = LogisticRegression(l1=1e-5, l2=0).fit(X / difference, y)
    assert model.objective_ == pytest.approx(
        LogisticRegression(l2=0).fit(well_conditioned, y).objective_
    )
    assert model.report_.n_iter < 60


@pytest.mark.parametrize(("l1", "optimum"), [(1, 1034.236), (0.1, 727.3806), (0.01, 684.0946)])
def test_a_chain_with_a_weak_lasso_takes_few_steps(l1, optimum):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 12, (150, 20))

    def make_token_features(k):
        a, b = k + rng.integers(2), 3 * k + rng.integers(3)
        return {"bias": 1, "a": str(a % 10), "b": str(b % 10)}

    model = CRF(l1=l1, l2=0).fit([list(map(make_token_features, row)) for row in y], y.tolist())
    assert -1e-3 < model.objective_ - optimum <= model.report_.gap + 1e-3
    assert model.report_.n_iter < 60


def test_tagger_with_thousands_of_nonzero_weights_is_within_its_gap(treebank):
    X = [[[word.lower(), f"-{word[-2:]}", "bias"] for word in x] for x in treebank[0][:600]]
    model, exact = (CRF(l1=0.1, l2=0, tol=tol).fit(X, treebank[1][:600]) for tol in (1e-4, 1e-6))
    assert np.count_nonzero(model.weights_) > 2048
    assert model.objective_ - exact.objective_ <= model.report_.gap


def test_many_classes_satisfy_the_optimality_conditions():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 20))
    y = (X @ rng.normal(size=(20, 120)) * 0.5 + rng.gumbel(size=(2500, 120))).argmax(axis=1)
    model = LogisticRegression(l1=1, l2=0, tol=1e-10).fit(X, y)
    gradient = (model.predict_proba(X) - (y[:, None] == model.classes_)).T @ X
    assert_allclose(gradient[model.coef_ != 0], -np.sign(model.coef_[model.coef_ != 0]), atol=1e-3)
    assert abs(gradient).max() < 1.001
    assert model.report_.n_iter < 15


def test_a_chain_with_unknown_labels_and_raw_timestamps_converges():
    X, y = make_timestamps(240, 5)
    tokens = X.assign(bias=1).to_dict("records")
    labels = [None if i % 4 == 1 else label for i, label in enumerate(y.tolist())]
    sequences = [[part[i : i + 4] for i in range(0, 240, 4)] for part in (tokens, labels)]
    model = CRF(l1=1, l2=0).fit(*sequences)
    assert model.report_.converged
    assert model.weights_["end", True] - model.weights_["end", False] > 1e-3
