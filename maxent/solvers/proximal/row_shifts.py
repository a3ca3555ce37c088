"""Shifts of each row of a weight table that minimize its penalty.

A shift changes no probability, so the loss has no curvature along it, and iterative methods move
along it very slowly. Under an L1 penalty alone, the best shift puts the row's median at zero.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from maxent.arrays import FloatArray, IntArray
from maxent.objective.objective import Objective
from maxent.runtime.jit import jit_kernel


class RowShifts(NamedTuple):
    """Each weight's row in a table of some `width`, or -1 if it is in none, and its `l2`."""

    rows: IntArray
    width: int
    l2: FloatArray

    @classmethod
    def from_indices(cls, objective: Objective, positions: IntArray) -> Self | None:
        row_count, width = objective.shift_invariant_shape
        rows = np.where(positions < row_count * width, positions // width, -1)
        return cls(rows, width, objective.l2[positions]) if row_count else None

    def build_correction(
        self, free: IntArray, diagonal: FloatArray
    ) -> Callable[[FloatArray], FloatArray]:
        """Return the part of an inverse Hessian of the `free` weights that lies along shifts.

        Shifting a row's free weights is like moving its others the opposite way. If those are few,
        it has far less curvature than the Hessian's `diagonal` suggests.
        """
        distinct, rows, counts = np.unique(self.rows[free], return_inverse=True, return_counts=True)
        curvatures = (self.width / counts - 1) * np.bincount(rows, diagonal[free])
        curvatures += np.bincount(rows, self.l2[free])
        is_weak = (distinct >= 0) & (2 * counts > self.width) & (curvatures > 0)
        inverses = is_weak / np.where(is_weak, curvatures, 1)
        return lambda vector: (np.bincount(rows, vector) * inverses)[rows]


def add_optimal_shifts(objective: Objective, weights: FloatArray, step: FloatArray) -> None:
    """Add to a feasible `step` from `weights`, in place, the best shift of each row."""
    if objective.l1_box_penalty and objective.shift_invariant_shape[0]:
        mean = objective.l1_box_penalty.mean
        parts = (
            weights,
            step,
            objective.l2,
            objective.l1_box_penalty.l1,
            mean,
            *objective.l1_box_penalty[2:],
        )
        _add_optimal_shifts(*map(objective.get_shift_invariant_table, parts))


@jit_kernel
def _add_optimal_shifts(
    weights: FloatArray,
    step: FloatArray,
    l2: FloatArray,
    l1: FloatArray,
    mean: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
) -> None:
    """All arrays are (n_rows, width). Each move ends at a breakpoint, a bound or the minimum."""
    for a in range(len(step)):
        for sign in (1.0, -1.0):
            for _ in range(step.shape[1] + 1):
                slope = curvature = total_l1 = 0.0
                distance, blocking, end = np.inf, -1, 0.0
                for k in range(step.shape[1]):
                    breakpoint = mean[a, k] - weights[a, k]
                    breakpoint_distance = sign * (breakpoint - step[a, k])
                    slope += (-l1[a, k] if breakpoint_distance > 0 else l1[a, k]) - l2[
                        a, k
                    ] * breakpoint_distance
                    curvature, total_l1 = curvature + l2[a, k], total_l1 + l1[a, k]
                    limit = (upper[a, k] if sign > 0 else lower[a, k]) - weights[a, k]
                    if (
                        breakpoint_distance > 0
                        and l1[a, k]
                        and breakpoint_distance < sign * (limit - step[a, k])
                    ):
                        limit = breakpoint
                    if sign * (limit - step[a, k]) < distance:
                        distance, blocking, end = sign * (limit - step[a, k]), k, limit
                if slope >= -1e-13 * total_l1 or distance <= 0:  # An even row's median is a range.
                    break
                is_interior = curvature * distance > -slope
                for k in range(step.shape[1]):
                    step[a, k] += sign * (-slope / curvature if is_interior else distance)
                if is_interior:
                    break
                step[a, blocking] = end
