"""Newton's method with conjugate gradients, for any number of weights."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import get_blas_funcs

from maxent.arrays import FloatArray, FloatDType
from maxent.objective.hessian_operator import HessianOperator
from maxent.objective.l2_penalty import compute_l2_gap_bound
from maxent.objective.objective import Evaluation, Objective
from maxent.solvers.descent import DescentMethod
from maxent.solvers.preconditioners import build_preconditioner
from maxent.solvers.stopping import compute_penalty_gap_bound, is_step_too_large

# A probability that has just saturated has no curvature, so the next step overshoots. Early steps
# blend in this fraction of the previous point's marginals.
_MARGINAL_BLEND_RATIO = 0.3
# The range of the inner solve's tolerance, which tightens as progress slows.
_FORCING_TOLERANCE_RANGE = (
    0.02,
    0.3,
)
_MAX_FLOAT32_PRODUCTS = 250  # A solve that needs more is too ill-conditioned for float32.
_MAX_PRODUCTS = 2_000


class NewtonCG:
    """A `DescentMethod` that takes truncated Newton steps (Nash, 2000).

    Its gap is the L2 bound. If there is none, or it stays loose, the gap is an estimate: ten times
    the predicted decrease of an accurately solved Newton step.

    After `budget` Hessian products, it switches to the result of `build_fallback_method`.
    """

    name = "truncated-newton"

    def __init__(
        self,
        objective: Objective,
        budget: float = np.inf,
        build_fallback_method: Callable[[], DescentMethod] | None = None,
    ) -> None:
        self._objective = objective
        self._product_budget = budget
        self._build_fallback_method = build_fallback_method
        self._precision: FloatDType = np.float32
        self._use_approximations = True
        self._previous_evaluation: Evaluation | None = None
        self._last_decrease = np.inf
        self._tolerance_divisor = 1.0
        self._accurate_step: FloatArray | None = None

    def compute_gap(self, point: Evaluation, target_gap: float) -> float:
        self._accurate_step = None
        gap = compute_penalty_gap_bound(self._objective, point, target_gap)
        if target_gap == np.inf or (gap > target_gap and self._last_decrease < target_gap / 100):
            estimate, self._accurate_step = self.estimate_gap(point)
            gap = min(gap, estimate)
        return gap

    def estimate_gap(self, point: Evaluation) -> tuple[float, FloatArray]:
        """Return the estimated gap (infinity on failure) and the Newton step that gives it."""
        subgradient = self._objective.compute_min_norm_subgradient(point)
        free_mask, point = (
            self._objective.compute_free_mask(point.weights, subgradient),
            point._replace(gradient=subgradient),
        )
        hessian = HessianOperator(self._objective, point, face=free_mask)
        step, solved = self._solve_newton_system(point, hessian, 1e-4, 0.0)
        if solved and self._objective.is_structured and self._objective.l2.all():
            # With uneven frequencies, the preconditioner can make one solve miss a low-curvature
            # direction.
            residual = subgradient + hessian.multiply(step)
            if compute_l2_gap_bound(residual, hessian.l2) > abs(subgradient @ step):
                step = (
                    step
                    + self._solve_newton_system(
                        point._replace(gradient=residual), hessian, 1e-4, 0.0
                    )[0]
                )
        if not solved or is_step_too_large(self._objective, point, step):
            return np.inf, step
        return 5 * abs(float(point.gradient @ step)), step

    def compute_direction(self, point: Evaluation, target_gap: float) -> FloatArray:
        if self._accurate_step is not None:
            return self._accurate_step
        relative_decrease = min(self._last_decrease / max(point.value, 1e-300), 1.0)
        blend_ratio = (
            _MARGINAL_BLEND_RATIO * min(10 * relative_decrease, 1.0)
            if relative_decrease > 1e-3
            else 0.0
        )
        hessian = HessianOperator(
            self._objective, point, self._precision, self._previous_evaluation, blend_ratio
        )
        forcing_tolerance = (
            float(np.clip(np.sqrt(relative_decrease), *_FORCING_TOLERANCE_RANGE))
            / self._tolerance_divisor
        )
        return self._solve_newton_system(point, hessian, forcing_tolerance, target_gap)[0]

    def record_step(self, point: Evaluation, new: Evaluation, length: float) -> DescentMethod:
        if self._build_fallback_method and self._product_budget < 0:
            return self._build_fallback_method()
        previous_decrease, self._last_decrease = self._last_decrease, point.value - new.value
        # Below the rounding error of J, compute the decrease from the mean slope.
        if self._last_decrease < 1e-9 * point.value:
            self._last_decrease = (
                abs((point.gradient + new.gradient) @ (new.weights - point.weights)) / 2
            )
        # Where J is nearly quadratic, the slope vanishes at the end of a step and little decrease
        # should remain. A large remainder means that the previous solve stopped on a plateau.
        if length == 1 and 0.2 * previous_decrease < self._last_decrease < 1e-3 * point.value:
            quadratic = abs(new.gradient @ (new.weights - point.weights)) < self._last_decrease / 10
            self._tolerance_divisor = min(10 * self._tolerance_divisor, 1e3) if quadratic else 1.0
        self._previous_evaluation = point
        return self

    def disable_approximations(self) -> bool:
        had_approximations, self._use_approximations = self._use_approximations, False
        self._precision, self._previous_evaluation, self._product_budget = np.float64, None, -1
        return had_approximations

    def _solve_newton_system(
        self,
        point: Evaluation,
        hessian: HessianOperator,
        forcing_tolerance: float,
        target_gap: float,
    ) -> tuple[FloatArray, bool]:
        """Return an approximate Newton step, and whether the solve met its stopping criterion.

        It stops when the last product gains less than `forcing_tolerance` times the mean gain, or
        when the predicted gradient would certify `target_gap`. If `target_gap` is zero, the
        residual must also decrease by the factor `forcing_tolerance`.
        """
        precondition = build_preconditioner(hessian, point)
        # The system is solved for a gradient of unit size, to keep float32 in range.
        gradient_norm = float(np.linalg.norm(point.gradient)) or 1.0
        residual = (point.gradient / -gradient_norm).astype(hessian.precision, copy=False)
        axpy = get_blas_funcs("axpy", [residual])
        step, direction = np.zeros_like(residual), precondition(residual)
        first_norm = norm = float(residual @ direction)
        total_gain, solved = 0.0, norm == 0
        bounded = self._objective.is_convex and not self._objective.has_unpenalized_features
        is_float32 = hessian.precision is np.float32
        # A chain's Hessian products are too inexact to reduce a gradient at rounding level.
        negligible = self._objective.is_structured * 1e-14 * point.value / gradient_norm**2
        for count in range(1, 1 + (_MAX_FLOAT32_PRODUCTS if is_float32 else _MAX_PRODUCTS)):
            if norm < negligible:
                return np.multiply(
                    direction if count == 1 else step, gradient_norm, dtype=float
                ), True
            product = hessian.multiply(direction)
            self._product_budget -= 1
            if not 0 < (curvature := float(direction @ product)) < np.inf or not norm > 0:
                step = direction if count == 1 else step
                solved = norm < 1e-6 * first_norm or solved
                break
            length = norm / curvature
            step, residual = axpy(direction, step, a=length), axpy(product, residual, a=-length)
            total_gain += length * norm
            is_gain_small = count * length * norm < forcing_tolerance * total_gain
            is_near_target = bounded and length * norm * gradient_norm**2 < 30 * target_gap
            is_certified = (
                is_near_target
                and compute_l2_gap_bound(residual, hessian.l2) * gradient_norm**2 < target_gap / 2
            )
            if target_gap and (is_gain_small or is_certified):
                return np.multiply(step, gradient_norm, dtype=float), True
            preconditioned = precondition(residual)
            previous, norm = norm, float(residual @ preconditioned)
            if solved := is_gain_small and norm < forcing_tolerance**2 * first_norm:
                break
            direction = axpy(direction, preconditioned, a=norm / previous)
        # The solve broke down, hit its limit, or was a final high-accuracy solve.
        if self._objective.is_convex:
            self._precision = np.float64
        return np.multiply(step, gradient_norm, dtype=float), solved
