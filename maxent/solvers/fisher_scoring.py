"""Minimization of J with Firth's correction, which is nonconvex and has no cheap Hessian."""

from typing import Self

import numpy as np
from scipy.linalg import eigh

from maxent.arrays import FloatArray
from maxent.objective.firth import FirthObjective
from maxent.objective.objective import Evaluation
from maxent.solvers.descent import run_descent
from maxent.solvers.lbfgs_history import LBFGSHistory
from maxent.solvers.stopping import SolverOptions

_HISTORY_SIZE = 10
_MAX_LANCZOS_STEPS = 12


def minimize_firth(
    objective: FirthObjective, start: FloatArray, options: SolverOptions
) -> tuple[Evaluation, float, str]:
    """Return a local minimum, its gap, and the method's name."""
    point: Evaluation | None = objective.compute_value_and_gradient(start)
    assert point
    if not np.isfinite(point.value):  # A warm start may saturate every probability.
        point = objective.compute_value_and_gradient(np.zeros_like(start))
    while point:
        options.monitor.record_iteration(point)
        result = run_descent(
            objective, point, FisherScoring(objective), options.criterion, options.monitor
        )
        point = (
            None
            if options.monitor.stop_reason
            else _escape_saddle_point(objective, result[0], options.random_state)
        )
    return result


class FisherScoring:
    """A `DescentMethod`: Fisher scoring, with L-BFGS updates for the correction's curvature."""

    name = "fisher-scoring"

    def __init__(self, objective: FirthObjective) -> None:
        self._objective, self._history = objective, LBFGSHistory(_HISTORY_SIZE)

    def compute_gap(self, point: Evaluation, target_gap: float) -> float:
        inverse, gradient = (
            self._objective.compute_inverse_information(point.weights)[0],
            point.gradient,
        )
        self._step = self._history.compute_direction(gradient, inverse.__matmul__)
        return 5 * float(max(-gradient @ self._step, gradient @ inverse @ gradient))

    def compute_direction(self, point: Evaluation, target_gap: float) -> FloatArray:
        # At large scores the information vanishes and the correction loses precision.
        return self._step * min(1, 10 / (self._objective.compute_max_score_change(self._step) or 1))

    def record_step(self, point: Evaluation, new: Evaluation, length: float) -> Self:
        self._history.record_step(point, new)
        return self

    def disable_approximations(self) -> bool:
        had_approximations, self._history = bool(self._history.pairs), LBFGSHistory(0)
        return had_approximations


def _escape_saddle_point(
    objective: FirthObjective, point: Evaluation, random: np.random.RandomState
) -> Evaluation | None:
    """Return a lower point along a negative-curvature direction, or None at a local minimum.

    In units of standard errors the Hessian is near the identity, so a few Lanczos steps find its
    smallest eigenvalue.
    """
    values, vectors = eigh(objective.compute_inverse_information(point.weights)[0], driver="evd")
    root = vectors * np.sqrt(np.maximum(values, 0))
    basis, products = np.empty((len(root), 0)), np.empty((len(root), 0))
    probe = random.standard_normal(len(root))
    for _ in range(min(len(root), _MAX_LANCZOS_STEPS)):
        for _ in range(2):
            probe -= basis @ (probe @ basis)
        if (size := np.linalg.norm(probe)) < 1e-3:
            break
        basis = np.column_stack([basis, probe / size])
        probe = objective.multiply_hessian(point, root @ basis[:, -1]) @ root
        products = np.column_stack([products, probe])
    values, vectors = eigh(basis.T @ products)
    step = root @ (basis @ vectors[:, 0])
    for length in 2.0 ** -np.arange(8 * (values[0] < -1e-4)):
        if (
            trial := objective.compute_value_and_gradient(point.weights + length * step)
        ).value < point.value - 1e-9:
            return trial
    return None
