"""Cheap initial solutions. They have no accuracy guarantee, and Newton's method refines them."""

from dataclasses import replace

import numpy as np

from maxent.arrays import FloatArray
from maxent.objective.objective import Objective
from maxent.solvers.dual_ascent import DualAscent
from maxent.solvers.line_search import run_line_search
from maxent.solvers.newton_cholesky import NewtonCholesky, choose_prime_stride
from maxent.solvers.stopping import SolverOptions

# Above this, as with raw counts or a weak penalty, dual ascent converges slowly.
_MAX_COUPLING = 1_000


def initialize_from_subsample(objective: Objective, start: FloatArray) -> FloatArray | None:
    """Return an approximate optimum of a subsample, or None if there are too few instances."""
    size = objective.size
    n_rows = max(
        size.n_instances // 22, 60 * size.estimate_coverage_rows(objective.n_weights), 2_000
    )
    if (stride := choose_prime_stride(objective.n_instances / n_rows)) < 11:
        return None
    if objective.distributed_data:
        return _average_partition_solutions(objective, start)
    sample = objective.subsample_instances(stride, compact=True)
    # Sampling error leaves a gap of about half this value, so further steps gain nothing.
    sampling_error = objective.n_weights * objective.total_weight / sample.n_instances
    method = NewtonCholesky(sample)
    point, decrease = sample.compute_value_and_gradient(start), np.inf
    while decrease > sampling_error and method.compute_gap(point, 0.0) > 0:
        if not (result := run_line_search(sample, point, method.compute_direction(point, 0.0))):
            break
        method.record_step(point, *result)
        point, decrease = result[0], point.value - result[0].value
    return point.weights


def _average_partition_solutions(objective: Objective, start: FloatArray) -> FloatArray | None:
    """Return the weighted mean of the partitions' initial solutions, in one round trip."""
    l2 = objective.l2 / objective.total_weight
    total, weight = objective.reduce_sum(
        _compute_partition_solution, start, l2, objective.shift_invariant_shape
    )
    return np.asarray(total / weight) if weight else None


def _compute_partition_solution(
    objective: Objective, start: FloatArray, l2: FloatArray, shift_invariant_shape: tuple[int, int]
) -> tuple[FloatArray, float]:
    weight = objective.total_weight
    result = (
        initialize_from_subsample(
            replace(objective, l2=l2 * weight, shift_invariant_shape=shift_invariant_shape), start
        )
        if weight
        else None
    )
    return (np.zeros_like(start), 0.0) if result is None else (weight * result, weight)


def initialize_by_dual_ascent(
    objective: Objective, start: FloatArray, options: SolverOptions
) -> FloatArray | None:
    """Run dual ascent until it stalls and return the weights, or None if it does not apply."""
    if not DualAscent.supports_objective(objective):
        return None
    dual_ascent = DualAscent(objective, start)
    if (coupling := dual_ascent.compute_coupling()) > _MAX_COUPLING:
        return None
    gaps: list[float] = []
    while not _has_stalled(gaps, coupling):
        gaps.append(dual_ascent.run_epoch())
        options.monitor.heartbeat()
        # The L2 bound that must certify the gap exceeds it by a factor of about `coupling`.
        if not gaps[-1] * max(coupling, 1) > options.criterion.compute_target_gap(
            dual_ascent.compute_penalty()
        ):
            break
    return objective.project_sum_to_zero(dual_ascent.compute_weights())


def _has_stalled(gaps: list[float], coupling: float) -> bool:
    """Return whether epochs now gain less than Newton's method would in the same time."""
    if len(gaps) < 4:
        return False
    # Newton's product count grows with the square root of `coupling`. The constants are empirical.
    break_even = max(np.exp(-4.5 / (np.sqrt(coupling) + 2)), 0.45)
    return bool(gaps[-1] > min(gaps[0] * break_even ** (len(gaps) - 1), gaps[-4] * 0.75**3))
