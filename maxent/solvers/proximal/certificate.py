"""A duality-gap certificate under L1 and bounds, computed from the Newton subproblem."""

from dataclasses import dataclass

import numpy as np

from maxent.arrays import FloatArray, IntArray
from maxent.objective.objective import MAX_EXACT_WEIGHTS, Evaluation, Objective
from maxent.solvers.proximal.duality import bound_residual_gain
from maxent.solvers.proximal.hessian_products import HessianProducts
from maxent.solvers.proximal.quadratic_models import (
    STIFFNESS_RATIO,
    build_exact_metric,
    count_matrix_rows,
    find_stiff_weights,
)
from maxent.solvers.proximal.subproblem import MAX_ROUNDS, ProximalSubproblem
from maxent.solvers.stopping import is_step_too_large


@dataclass(frozen=True)
class DualityGapCertificate:
    """The duality gap at `evaluation`, from the `subproblem` of the weights at `indices`.

    The subproblem is solved until its residual could gain less than half of `required_gap`.
    With `use_direct_solve`, a direct solve refines the stiffest weights.
    """

    objective: Objective
    evaluation: Evaluation
    indices: IntArray
    subproblem: ProximalSubproblem
    required_gap: float
    use_direct_solve: bool

    def compute_gap(self, max_gain: float) -> tuple[float, float]:
        """Return the two terms of the gap: the model's, and its residual's.

        They are infinite if the step gains more than `max_gain`, or gives no dual point.
        """
        subproblem, stiff_indices = self.subproblem, self._find_stiff_weights()
        count = subproblem.product_count
        if not self._is_step_short(max_gain):
            return np.inf, np.inf
        self._reduce_residual(stiff_indices, max_gain)
        if subproblem.product_count > count and not self._is_step_short(max_gain):
            return np.inf, np.inf
        if len(stiff_indices):
            metric = build_exact_metric(
                self.objective, self.evaluation.weights, self.indices[stiff_indices]
            )
            subproblem.minimize_block(metric, stiff_indices)
        return self._evaluate_terms()

    def _find_stiff_weights(self) -> IntArray:
        objective, diagonal = self.objective, self.subproblem.model.metric.diagonal
        is_stiff = find_stiff_weights(objective, self.indices, diagonal)
        is_small = count_matrix_rows(objective, self.indices[is_stiff]) <= MAX_EXACT_WEIGHTS
        return np.flatnonzero(is_stiff & (self.use_direct_solve and is_small))

    def _is_step_short(self, max_gain: float) -> bool:
        """Return whether the dual point is a distribution: no marginal changes by over half."""
        if self.subproblem.predicted_decrease > max_gain or self.subproblem.is_step_limited:
            return False
        return not is_step_too_large(
            self.objective, self.evaluation, self._scatter_to_full_vector(self.subproblem.step) / 5
        )

    def _reduce_residual(self, stiff_indices: IntArray, max_gain: float) -> None:
        subproblem = self.subproblem
        l2, diagonal = self.objective.l2[self.indices], subproblem.model.metric.diagonal
        l2[stiff_indices] += diagonal[stiff_indices] / STIFFNESS_RATIO
        limits = (
            subproblem.l1_box_penalty,
            l2,
            diagonal,
            self.evaluation.value,
            self.required_gap / 4,
        )
        for _ in range(MAX_ROUNDS):
            if (
                bound_residual_gain(subproblem.step, subproblem.gradient, *limits)
                <= self.required_gap / 2
            ):
                return
            if (
                not subproblem.run_round(0.02) > 0
                or subproblem.predicted_decrease > max_gain
                or subproblem.is_step_limited
            ):
                return

    def _evaluate_terms(self) -> tuple[float, float]:
        objective, point, subproblem = self.objective, self.evaluation, self.subproblem
        step, products = self._scatter_to_full_vector(subproblem.step), subproblem.model.products
        product = (products or HessianProducts(objective, point, self.indices)).multiply_all(step)
        gradient = point.gradient + objective.project_sum_to_zero(product)
        if products:  # A new product would add rounding errors that the step has not absorbed.
            gradient[self.indices] = subproblem.gradient
        assert objective.l1_box_penalty
        l1_box_penalty, diagonal = (
            objective.l1_box_penalty.shift_origin(point.weights),
            subproblem.model.metric.diagonal,
        )
        limits = (
            l1_box_penalty,
            objective.l2,
            self._scatter_to_full_vector(diagonal),
            point.value,
            self.required_gap / 4,
        )
        decrease = -float(point.gradient @ step) - objective.l1_box_penalty.compute_change(
            point.weights, step
        )
        return max(decrease, 0.0), bound_residual_gain(step, gradient, *limits)

    def _scatter_to_full_vector(self, values: FloatArray) -> FloatArray:
        padded = np.zeros(self.objective.n_weights)
        padded[self.indices] = values
        return padded
