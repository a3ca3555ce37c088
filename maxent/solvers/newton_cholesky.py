"""Newton's method with a factored Hessian, for up to a few thousand weights.

A Hessian costs many gradients, so it is computed on a subsample and reused for several steps,
with L-BFGS updates correcting the error.
"""

from dataclasses import replace
from itertools import count
from math import ceil, isqrt
from typing import Self

import numpy as np

from maxent.arrays import FloatArray, FloatDType
from maxent.objective.cost_model import estimate_factorization_cost
from maxent.objective.factorization import (
    CholeskySolver,
    LinearSolver,
    factorize_with_eigen_fallback,
    try_factorize_hessian,
)
from maxent.objective.hessian_matrix import compute_hessian
from maxent.objective.objective import Evaluation, Objective
from maxent.solvers.lbfgs_history import LBFGSHistory
from maxent.solvers.regularization_path import CachedHessian, RegularizationPathState
from maxent.solvers.stopping import compute_penalty_gap_bound, is_step_too_large

_HISTORY_SIZE = 20
_MIN_RCOND = {np.float32: 1e-5, np.float64: 1e-9}  # Reciprocal condition numbers.
# A step that leaves more than this fraction of the gap triggers a Hessian refresh.
_HESSIAN_REFRESH_RATIO = 0.05


class NewtonCholesky:
    """A `DescentMethod` whose gap is half the squared Newton decrement, ``g' inv(H) g / 2``.

    The Hessian of m of n instances, scaled by n / m, is at most n / m times the full Hessian. So
    its decrement, times n / m, bounds the true one even if the subsample misses a column.
    """

    name = "factored-newton"

    def __init__(
        self,
        objective: Objective,
        use_approximations: bool = True,
        path_state: RegularizationPathState | None = None,
    ) -> None:
        self._objective = self._subsample = objective
        self._path_state = path_state if objective.is_convex else None
        self._use_approximations = use_approximations
        # Sparse Gram matrices are no faster in float32.
        use_float32 = use_approximations and not objective.size.n_sparse_grams
        self._precision: FloatDType = np.float32 if use_float32 else np.float64
        self._damping = 0.0
        self._apply_inverse: LinearSolver | None = None
        self._is_exact = False  # Whether the Hessian is undamped, and has its concave part.
        self._history = LBFGSHistory(_HISTORY_SIZE)
        self._hessian_evaluation: Evaluation
        self._hessian_age = 0  # Steps since the Hessian was taken.
        self._predicted_decrease = np.inf
        self._n_passes = 0
        self._pass_cost = objective.size.pass_cost
        self._rows_per_pass = objective.n_instances * self._pass_cost / objective.size.hessian_cost
        if self._path_state and self._path_state.hessian:
            self._reuse_cached_hessian(self._path_state.hessian)
        elif use_approximations:
            self._resize_subsample(
                max(self._rows_per_pass / 2, choose_hessian_sample_size(objective))
            )

    def _reuse_cached_hessian(self, cached_hessian: CachedHessian) -> None:
        """Initialize from the previous fit's Hessian, adjusted to the current penalty."""
        objective, (sample, weights, matrix, self._precision) = self._objective, cached_hessian
        if sample.n_instances < objective.n_instances:
            self._subsample = replace(objective, batch=sample.batch, target=sample.target)
        matrix = matrix + np.diag(objective.l2 - sample.l2)
        self._apply_inverse = try_factorize_hessian(objective, matrix, self._precision)
        self._hessian_evaluation, self._hessian_age, self._is_exact = (
            Evaluation(weights, np.inf, weights, None),
            1,
            True,
        )

    def compute_gap(self, point: Evaluation, target_gap: float) -> float:
        previous_decrease = self._predicted_decrease
        if self._apply_inverse is None:
            self._refresh_hessian(point)
        else:
            self._update_step(point)
            if (
                self._gap_estimate > target_gap / 2
                and self._hessian_age
                and self._predicted_decrease > _HESSIAN_REFRESH_RATIO * previous_decrease
            ):
                self._maybe_refresh_hessian(point)
        if self._gap_estimate > target_gap:
            return np.inf
        convex = self._objective.is_convex
        gap, drift, step = self._compute_certified_gap(point)
        if (
            not self._is_exact
            or (drift > 1 and not gap <= target_gap < np.inf)
            or (drift and not convex)
        ):
            self._refresh_hessian(point, exact=True)
            gap, _, step = self._compute_certified_gap(point)
        if gap <= target_gap < np.inf and self._has_unique_finite_optimum(step):
            self._objective.cache["determined"] = True
        elif gap <= target_gap and is_step_too_large(self._subsample, point, step):
            return compute_penalty_gap_bound(self._objective, point, target_gap)
        return gap

    def _has_unique_finite_optimum(self, step: FloatArray) -> bool:
        """Return whether a Newton `step` proves a unique finite optimum of unpenalized weights.

        To first order, the step gives probabilities that match the observed expectations exactly.
        If all are positive, the data are not separable. This needs an accurate step, so the Hessian
        must be well conditioned and leave no score nearly undetermined.
        """
        objective, solve = self._objective, self._apply_inverse
        provable = objective.is_convex and not objective.is_structured
        if not (
            objective.has_unpenalized_features and provable and isinstance(solve, CholeskySolver)
        ):
            return False
        return (
            solve.rcond > _MIN_RCOND[self._precision]
            and self._subsample.compute_max_score_change(step) * self._subsample_ratio < 0.05
            and self._subsample.compute_max_score_change(solve(solve.scale)) < 1e4
        )

    def _compute_certified_gap(self, point: Evaluation) -> tuple[float, float, FloatArray]:
        """Return the gap certified by the current Hessian, the score drift, and the step."""
        assert self._apply_inverse
        # A covariance loses at most a factor exp(2 d) when no score moves by more than d.
        drift = (
            2
            * self._subsample.compute_max_score_change(
                point.weights - self._hessian_evaluation.weights
            )
            if self._hessian_age
            else 0
        )
        step = self._apply_inverse(point.gradient) * np.exp(min(drift, 100))
        gap = abs(step @ point.gradient) / 2 * self._subsample_ratio if drift < 100 else np.inf
        return float(gap), drift, step

    def compute_direction(self, point: Evaluation, target_gap: float) -> FloatArray:
        return self._step

    def record_step(self, point: Evaluation, new: Evaluation, length: float) -> Self:
        self._history.record_step(point, new)
        self._hessian_age += 1
        self._n_passes += 1 if length == 1 else 3
        if length < 0.2 and self._subsample is not self._objective:
            self._resize_subsample(4 * self._subsample.n_instances)
            self._apply_inverse = None
        elif length < 0.05:
            # Saturated probabilities have no curvature, so steps overshoot. Increase the damping.
            self._damping, self._apply_inverse = min(max(30 * self._damping, 1e-3), 1), None
        elif length == 1:
            self._damping = self._damping / 10 if self._damping > 1e-5 else 0.0
        if not self._use_approximations:
            self._apply_inverse = None
        return self

    def disable_approximations(self) -> bool:
        had_approximations = self._use_approximations
        self._resize_subsample(np.inf)
        self._use_approximations, self._precision = False, np.float64
        self._damping, self._apply_inverse = 0.0, None
        return had_approximations

    @property
    def _subsample_ratio(self) -> float:
        return self._objective.n_instances / self._subsample.n_instances

    @property
    def _gap_estimate(self) -> float:
        return self._predicted_decrease * self._subsample_ratio

    def _resize_subsample(self, n_rows: float) -> None:
        self._subsample = subsample_objective(self._objective, n_rows)

    def _maybe_refresh_hessian(self, point: Evaluation) -> None:
        cost = self._subsample.size.hessian_cost + estimate_factorization_cost(
            self._objective.n_weights
        )
        if self._hessian_age * self._pass_cost < cost / 2:
            return
        # If J has barely changed since the last refresh, the error is due to the subsample size.
        # The subsample also grows once the steps have cost far more than a larger one would.
        is_value_stable = self._hessian_evaluation.value - point.value < 1e-3 * point.value
        if (
            is_value_stable
            or self._n_passes * self._rows_per_pass > 12 * self._subsample.n_instances
        ):
            self._resize_subsample(4 * self._subsample.n_instances)
        self._refresh_hessian(point)

    def _refresh_hessian(self, point: Evaluation, exact: bool = False) -> None:
        """Recompute the Hessian, with the approximations that leave it safely invertible."""
        objective = self._objective
        # The concave part of the Hessian gives poor steps far from a minimum, but is needed near
        # one.
        use_concave_part = objective.is_convex or self._predicted_decrease < 1e-2 * point.value
        self._is_exact = exact or (use_concave_part and not self._damping)
        # The subsample bound holds only if every instance's loss is convex.
        if self._is_exact and not objective.is_convex:
            self._resize_subsample(np.inf)
        mean_loss = min(point.value / objective.total_weight, 1) if self._damping else 0
        damping = None if self._is_exact else self._damping * mean_loss
        self._history, self._hessian_age, self._hessian_evaluation, self._apply_inverse = (
            LBFGSHistory(_HISTORY_SIZE),
            0,
            point,
            None,
        )
        while not self._apply_inverse:
            matrix = compute_hessian(self._subsample, point.weights, self._precision, damping)
            if self._path_state and self._is_exact:
                cached_hessian = CachedHessian(
                    self._subsample, point.weights, matrix.copy(), self._precision
                )
                self._path_state.hessian = cached_hessian
            if self._precision is np.float64 and self._subsample is objective:
                self._apply_inverse = factorize_with_eigen_fallback(
                    objective, point.weights, damping, matrix
                )
            elif not (solve := try_factorize_hessian(objective, matrix, self._precision)):
                if self._precision is np.float64:
                    self._resize_subsample(np.inf)
                self._precision = np.float64
            else:
                self._apply_inverse = solve
        self._update_step(point)

    def _update_step(self, point: Evaluation) -> None:
        """Compute the step and its predicted decrease."""
        assert self._apply_inverse
        step = self._history.compute_direction(point.gradient, self._apply_inverse)
        self._step = self._objective.project_sum_to_zero(step)
        self._predicted_decrease = abs(float(point.gradient @ step)) / 2


def choose_hessian_sample_size(objective: Objective) -> float:
    """Return the fewest instances whose Hessian gives useful steps."""
    return max(10 * objective.size.estimate_coverage_rows(objective.n_weights), 2_000)


def subsample_objective(objective: Objective, n_rows: float) -> Objective:
    """Return a subsample of about `n_rows` instances, or `objective` if it is barely larger."""
    stride = choose_prime_stride(objective.n_instances / n_rows)
    return objective if stride == 1 else objective.subsample_instances(stride)


def choose_prime_stride(ratio: float) -> int:
    """Return the least odd prime from `ratio` up, or 1 if that is below 2.

    Data often repeat with a short period, and a prime stride is the least likely to share it.
    """
    if ratio < 2:
        return 1
    return next(n for n in count(max(ceil(ratio), 3)) if all(n % k for k in range(2, isqrt(n) + 1)))
