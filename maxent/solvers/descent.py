"""The descent loop shared by the methods of the ``"auto"`` solver."""

from typing import Protocol

import numpy as np

from maxent.arrays import FloatArray
from maxent.objective.objective import Evaluation, Objective
from maxent.solvers.line_search import compute_predicted_decrease, run_line_search
from maxent.solvers.stopping import IterationMonitor, StoppingCriterion

# Consecutive steps without progress after which rounding error is assumed to dominate.
_MAX_STALLED_STEPS = 6


class DescentMethod(Protocol):
    """Computes descent directions and the optimality gap."""

    name: str

    def compute_gap(self, point: Evaluation, target_gap: float) -> float:
        """Return the gap at `point`. To save work, a gap above `target_gap` may be infinity."""

    def compute_direction(self, point: Evaluation, target_gap: float) -> FloatArray:
        """Return the trial step from the point of the last `compute_gap` call."""

    def record_step(self, point: Evaluation, new: Evaluation, length: float) -> DescentMethod:
        """Record an accepted step, and return the method for the next iteration."""

    def disable_approximations(self) -> bool:
        """Disable all approximations, and return whether any were enabled."""


def run_descent(
    objective: Objective,
    point: Evaluation,
    method: DescentMethod,
    criterion: StoppingCriterion,
    monitor: IterationMonitor,
) -> tuple[Evaluation, float, str]:
    """Iterate until convergence or a stall. Return the point, its gap and the method's name."""
    min_value, min_predicted_decrease, stalled_step_count = point.value, np.inf, 0
    while (
        gap := method.compute_gap(point, target_gap := criterion.compute_target_gap(point.value))
    ) > target_gap:
        if monitor.stop_reason:
            break
        step = method.compute_direction(point, target_gap)
        if search_result := run_line_search(objective, point, step):
            new, length = search_result
            # Near the optimum, progress is below the precision of J but shows in the predicted
            # decrease.
            predicted_decrease = compute_predicted_decrease(objective, point, step)
            has_progress = (
                min_value - new.value > 1e-11 * point.value
                or predicted_decrease < min_predicted_decrease / 2
            )
            min_value = min(min_value, new.value)  # Rounding error can increase J.
            min_predicted_decrease, stalled_step_count = (
                (predicted_decrease, 0)
                if has_progress
                else (min_predicted_decrease, stalled_step_count + 1)
            )
            method, point = method.record_step(point, new, length), new
            monitor.record_iteration(point)
        if not search_result or stalled_step_count >= _MAX_STALLED_STEPS:
            if not method.disable_approximations():
                break
            min_predicted_decrease, stalled_step_count = np.inf, 0
    else:
        return point, gap, method.name
    return point, method.compute_gap(point, np.inf), method.name
