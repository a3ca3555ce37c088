"""The ``"lbfgs"`` and ``"newton"`` solvers: SciPy's, with this package's stopping criterion."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from maxent.arrays import FloatArray
from maxent.objective.hessian_operator import HessianOperator
from maxent.objective.objective import MAX_EXACT_WEIGHTS, Evaluation, Objective
from maxent.runtime.memory import require_memory
from maxent.solvers.newton_cg import NewtonCG
from maxent.solvers.newton_cholesky import NewtonCholesky
from maxent.solvers.proximal.newton import ProximalNewton, build_exact_newton, has_small_hessian
from maxent.solvers.stopping import IterationMonitor, SolverOptions, compute_penalty_gap_bound

_MAX_LBFGS_WEIGHTS = 80_000_000  # L-BFGS-B indexes 25 numbers a weight in 32 bits.


def minimize_lbfgs(
    objective: Objective, start: FloatArray, options: SolverOptions
) -> tuple[Evaluation, float, str]:
    """Return the last point, its gap, and the solver's name."""
    hint = 'Use solver="auto", which needs less memory.'
    if objective.n_weights > _MAX_LBFGS_WEIGHTS:
        raise ValueError(
            f'solver="lbfgs" takes at most {_MAX_LBFGS_WEIGHTS:,} weights, '
            f"but the model has {objective.n_weights:,}. {hint}"
        )
    require_memory(300 * objective.n_weights, 'solver="lbfgs"', hint)

    def run_scipy(problem: _ScaledProblem) -> None:
        scipy_options = {
            "ftol": 0,
            "gtol": 0,
            "maxiter": options.monitor.max_iter,
            "maxfun": np.inf,
            "maxls": 50,
        }
        problem.run_minimizer(method="L-BFGS-B", options=scipy_options)

    return *_run_with_restarts(run_scipy, objective, start, options), "lbfgs"


def minimize_newton(
    objective: Objective, start: FloatArray, options: SolverOptions
) -> tuple[Evaluation, float, str]:
    """Return the last point, its gap, and the solver's name."""

    def run_scipy(problem: _ScaledProblem) -> None:
        # A step of this length could reduce J to zero.
        radius = np.sqrt(2 * max(problem.evaluation.value, 1))
        scipy_options = {
            "gtol": 1e-12 * np.sqrt(min(problem.evaluation.value, 1)) + 1e-150,
            "initial_trust_radius": radius,
            "max_trust_radius": 1e9 * radius,
        }
        problem.run_minimizer(
            method="trust-ncg", hessp=problem.multiply_hessian, options=scipy_options
        )

    return *_run_with_restarts(run_scipy, objective, start, options), "newton"


def _run_with_restarts(
    run_scipy: Callable[[_ScaledProblem], None],
    objective: Objective,
    start: FloatArray,
    options: SolverOptions,
) -> tuple[Evaluation, float]:
    """Run SciPy until progress slows, and restart it while the gap exceeds the target."""
    criterion, monitor = options.criterion, options.monitor
    point = objective.compute_value_and_gradient(start)
    monitor.record_iteration(point)
    decrease_ratio = 1.0
    while True:
        previous_point = point
        if not monitor.stop_reason:
            problem = _ScaledProblem(
                objective,
                point,
                monitor,
                decrease_ratio * criterion.compute_target_gap(point.value),
            )
            run_scipy(problem)
            point = problem.evaluation
        target_gap = criterion.compute_target_gap(point.value)
        gap = measure_gap(objective, point, target_gap, options)
        if gap <= target_gap or monitor.stop_reason or point.value >= previous_point.value:
            return point, gap
        decrease_ratio /= 100


def measure_gap(
    objective: Objective, point: Evaluation, target_gap: float, options: SolverOptions
) -> float:
    """Return the gap at a point that some other solver has reached."""
    if objective.l1_box_penalty:
        return ProximalNewton(objective, options).compute_gap(point, target_gap)
    if objective.n_weights <= MAX_EXACT_WEIGHTS and not objective.is_structured:
        return NewtonCholesky(objective, use_approximations=False).compute_gap(point, np.inf)
    gap = compute_penalty_gap_bound(objective, point, target_gap)
    if gap <= target_gap:
        return gap
    estimate = NewtonCG(objective).estimate_gap(point)[0]
    if estimate == np.inf and has_small_hessian(objective):
        estimate = build_exact_newton(objective, options).compute_gap(point, np.inf)
    return min(compute_penalty_gap_bound(objective, point), estimate)


class _ScaledProblem:
    """J in variables that are zero at `point` and have about unit curvature there."""

    def __init__(
        self,
        objective: Objective,
        point: Evaluation,
        monitor: IterationMonitor,
        min_decrease: float,
    ) -> None:
        self.evaluation = self._last_evaluation = self._initial_evaluation = point
        self._objective = objective
        self._monitor = monitor
        self._min_decrease = min_decrease
        self._first_iteration = len(monitor.history)
        self._hessian = HessianOperator(objective, point)
        self._hessian_evaluation = point
        # Blending in the uniform distribution gives a scale to weights whose rows have saturated.
        uniform = point._replace(weights=np.zeros_like(point.weights))
        diagonal = HessianOperator(objective, point, np.float64, uniform, 1e-3).compute_diagonal()
        # A common scale within a sum-to-zero row preserves its constraint.
        table = objective.get_shift_invariant_table(diagonal)
        table[objective.sum_to_zero_rows] = table[objective.sum_to_zero_rows].mean(
            axis=1, keepdims=True
        )
        self._scale = np.sqrt(diagonal)

    def run_minimizer(self, **settings: Any) -> None:
        origin = np.zeros(self._objective.n_weights)
        if l1_box_penalty := self._objective.l1_box_penalty:
            limits = (
                np.array([l1_box_penalty.lower, l1_box_penalty.upper])
                - self._initial_evaluation.weights
            ) * self._scale
            settings["bounds"] = optimize.Bounds(*limits)
        optimize.minimize(
            self._compute_value_and_gradient,
            origin,
            jac=True,
            callback=self._record_iteration,
            **settings,
        )

    def multiply_hessian(self, variables: FloatArray, vector: FloatArray) -> FloatArray:
        # SciPy requests products only at the last accepted point.
        if self._hessian_evaluation is not self.evaluation:
            self._hessian, self._hessian_evaluation = (
                HessianOperator(self._objective, self.evaluation),
                self.evaluation,
            )
        return self._hessian.multiply(vector / self._scale) / self._scale

    def _compute_value_and_gradient(self, variables: FloatArray) -> tuple[float, FloatArray]:
        l1_box_penalty, origin, step = (
            self._objective.l1_box_penalty,
            self._initial_evaluation.weights,
            variables / self._scale,
        )
        self._last_evaluation = self._objective.compute_value_and_gradient(
            l1_box_penalty.take_snapped_step(origin, step) if l1_box_penalty else origin + step
        )
        return self._last_evaluation.value, self._last_evaluation.gradient / self._scale

    def _record_iteration(self, intermediate_result: optimize.OptimizeResult) -> None:
        # A trust region reports its rejected steps too.
        if (
            self._last_evaluation.value == intermediate_result.fun
            and self._last_evaluation.value < self.evaluation.value
        ):
            self.evaluation = self._last_evaluation
            self._monitor.record_iteration(self.evaluation)
        recent = self._monitor.history[self._first_iteration :][-5:]
        if self._monitor.stop_reason or (
            len(recent) == 5 and recent[0] - recent[-1] < self._min_decrease
        ):
            raise StopIteration
