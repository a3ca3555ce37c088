"""Proximal Newton on a working set, for an L1 penalty and bounds."""

from functools import cached_property
from typing import Self

import numpy as np

from maxent.arrays import BoolArray, FloatArray, IntArray
from maxent.objective.hessian_operator import replace_zeros_with_ones
from maxent.objective.l2_penalty import compute_l2_gap_bound
from maxent.objective.objective import MAX_EXACT_WEIGHTS, Evaluation, Objective
from maxent.solvers.descent import DescentMethod
from maxent.solvers.newton_cholesky import (
    NewtonCholesky,
    choose_hessian_sample_size,
    subsample_objective,
)
from maxent.solvers.proximal.block_metric import BlockMetric
from maxent.solvers.proximal.certificate import DualityGapCertificate
from maxent.solvers.proximal.hessian_products import HessianProducts
from maxent.solvers.proximal.quadratic_models import QuadraticModelBuilder, build_exact_metric
from maxent.solvers.proximal.row_shifts import add_optimal_shifts
from maxent.solvers.proximal.subproblem import ProximalSubproblem, QuadraticModel
from maxent.solvers.stopping import SolverOptions

# Per step, the working set may grow by this many weights, or double.
_INITIAL_WORKING_SET_SIZE = 300
_TRUST_RADIUS = 2.0  # The maximum score change per weight, once steps have overshot.
# Above the first relative decrease of J, a subsample's Hessian is used. Below the second, the last
# Hessian may be reused.
_FAST_DECREASE_RATIO, _SLOW_DECREASE_RATIO = 0.02, 1e-4
_NONCONVEX_MARGIN = 25


def has_small_hessian(objective: Objective) -> bool:
    """Return whether a structured objective benefits from a Hessian (one product per column).

    With an L1 penalty or bounds, that Hessian omits any concave part, and L-BFGS then does better.
    """
    is_hessian_complete = objective.is_convex or not objective.l1_box_penalty
    return (
        objective.is_structured
        and objective.n_weights <= _INITIAL_WORKING_SET_SIZE
        and is_hessian_complete
    )


def build_exact_newton(objective: Objective, options: SolverOptions) -> DescentMethod:
    """Return the method that recomputes the full Hessian at each step."""
    if objective.l1_box_penalty:
        return ProximalNewton(objective, options, use_approximations=False)
    return NewtonCholesky(objective, use_approximations=False)


class ProximalNewton:
    """A `DescentMethod` with a duality gap and the steps of Lee, Sun and Saunders (2014).

    Where J is not convex, it is that of a convex model with a margin, and so an estimate. A chain
    or a graph with thousands of free weights may end on an estimate from its subgradient.
    """

    name = "proximal-newton"

    def __init__(
        self, objective: Objective, options: SolverOptions, use_approximations: bool = True
    ) -> None:
        assert objective.l1_box_penalty
        self._objective, self._l1_box_penalty, self._options = (
            objective,
            objective.l1_box_penalty,
            options,
        )
        self._builder, self._relative_decrease = (
            QuadraticModelBuilder(objective, options.random_state),
            1.0,
        )
        self._builder.use_exact_matrices = not use_approximations
        self._is_matrix_reliable = use_approximations
        # With many labels, each is unlikely, and the very first step overshoots.
        self._trust_radius = _TRUST_RADIUS if objective.batch.design.n_labels > 2 else np.inf
        self._step, self._predicted_decrease, self._is_step_limited = (
            np.zeros(objective.n_weights),
            0.0,
            False,
        )
        self._cached_metric: tuple[IntArray, FloatArray, BlockMetric] | None = None

    def compute_gap(self, point: Evaluation, target_gap: float) -> float:
        objective, point = self._objective, self._remove_gradient_noise(point)
        subgradient = objective.compute_min_norm_subgradient(point)
        bound = self._bound_gap_by_penalty(point, subgradient)
        if bound <= target_gap < np.inf:
            return bound
        positions = self._select_working_set(point, subgradient)
        model, is_sampled = self._build_model(point, positions)
        l1_box_penalty = self._l1_box_penalty.take(positions).shift_origin(point.weights[positions])
        max_step: FloatArray | float = np.inf
        # Saturated probabilities have no curvature.
        if self._trust_radius < np.inf and target_gap < np.inf:
            max_step = self._trust_radius / replace_zeros_with_ones(
                self._feature_magnitudes[positions]
            )
        subproblem = ProximalSubproblem(
            model, l1_box_penalty, point.gradient[positions], max_step, self._options.random_state
        )
        subproblem.solve_to_tolerance(float(np.clip(self._relative_decrease**0.25, 0.1, 0.5)))
        product_count = subproblem.product_count
        if not is_sampled:
            bound = min(
                bound, self._compute_certified_gap(point, positions, subproblem, target_gap)
            )
        # For a weight table, the certificate's products alone rarely justify larger blocks.
        self._builder.record_cost(
            subproblem.product_count if objective.is_structured else product_count
        )
        self._step, self._predicted_decrease = (
            np.zeros(objective.n_weights),
            subproblem.predicted_decrease,
        )
        self._step[positions], self._is_step_limited = subproblem.step, subproblem.is_step_limited
        add_optimal_shifts(objective, point.weights, objective.project_sum_to_zero(self._step))
        # A matrix's rounding errors hide the curvature along such a step.
        is_flat = (
            subproblem.step @ (model.metric.diagonal * subproblem.step)
            > 1e11 * self._predicted_decrease
        )
        self._is_matrix_reliable &= is_sampled or not is_flat
        return bound

    def _compute_certified_gap(
        self,
        point: Evaluation,
        positions: IntArray,
        subproblem: ProximalSubproblem,
        target_gap: float,
    ) -> float:
        objective, required_gap = (
            self._objective,
            self._options.criterion.compute_required_gap(point.value),
        )
        margin = 1 if objective.is_convex else _NONCONVEX_MARGIN
        max_gain = min(target_gap, required_gap) / (2 * margin)
        if target_gap < np.inf and self._should_estimate_gap(point):
            max_gain /= 1e4  # Only where rounding keeps the estimate from ending the fit.
        if subproblem.predicted_decrease > max_gain:
            return np.inf
        is_direct = not (
            objective.is_structured or self._cached_metric or self._builder.use_exact_matrices
        )
        certificate = DualityGapCertificate(
            objective, point, positions, subproblem, required_gap, is_direct
        )
        decrease, residual_gain = certificate.compute_gap(max_gain)
        self._is_matrix_reliable &= not (
            self._cached_metric and required_gap < residual_gain < np.inf
        )
        # Once `tol` is certified, the Newton decrement measures the distance to the optimum.
        is_refining = target_gap < required_gap and decrease + residual_gain <= required_gap
        return margin * decrease + (0 if is_refining else residual_gain)

    def compute_direction(self, point: Evaluation, target_gap: float) -> FloatArray:
        return self._step

    def record_step(self, point: Evaluation, new: Evaluation, length: float) -> Self:
        self._relative_decrease = max(point.value - new.value, 0) / max(new.value, 1e-300)
        if length < 1:
            self._trust_radius = min(self._trust_radius * length, _TRUST_RADIUS)
        elif self._is_step_limited and self._relative_decrease < _FAST_DECREASE_RATIO:
            growth = 4 if point.value - new.value > 0.9 * self._predicted_decrease else 1.5
            # The steps of collinear weights cancel, so they need a radius far above the score
            # change.
            self._trust_radius *= float(
                np.clip(
                    1 / (self._objective.compute_max_score_change(self._step) or 1), growth, 1e4
                )
            )
        else:
            self._trust_radius *= 1.5
        return self

    def disable_approximations(self) -> bool:
        had_approximations, self._builder.use_exact_matrices = (
            not self._builder.use_exact_matrices,
            True,
        )
        self._trust_radius, self._is_matrix_reliable = _TRUST_RADIUS, False
        return had_approximations

    def _remove_gradient_noise(self, point: Evaluation) -> Evaluation:
        """Remove rounding noise that would move a constant column's weight or a row's shift."""
        objective = self._objective
        gradient = point.gradient * (
            self._nonzero_gradient_mask if objective.has_unpenalized_features else 1.0
        )
        return point._replace(gradient=objective.project_sum_to_zero(gradient))

    def _should_estimate_gap(self, point: Evaluation) -> bool:
        """Whether a duality gap would cost several times the fit, as in a large chain."""
        objective = self._objective
        if not objective.is_structured or not objective.effective_l2.all():
            return False
        return (
            int(np.count_nonzero(~self._l1_box_penalty.compute_active_mask(point.weights)))
            > MAX_EXACT_WEIGHTS
        )

    def _bound_gap_by_penalty(self, point: Evaluation, subgradient: FloatArray) -> float:
        """Return the L2 gap bound from the minimum-norm `subgradient`, or infinity."""
        objective, l2 = self._objective, self._objective.l2
        if self._should_estimate_gap(point):
            # This assumes that a weight moves by at most ten times its subgradient over l1.
            l2 = np.maximum(
                l2,
                objective.effective_l2
                * np.minimum(replace_zeros_with_ones(self._feature_magnitudes.copy()), 1),
            )
        return (
            compute_l2_gap_bound(subgradient, l2)
            if objective.is_convex and not subgradient[l2 == 0].any()
            else np.inf
        )

    def _select_working_set(self, point: Evaluation, subgradient: FloatArray) -> IntArray:
        """Return the indices of the free weights and of the largest optimality violations."""
        if len(subgradient) <= _INITIAL_WORKING_SET_SIZE:
            return np.arange(len(subgradient))
        # The certificate fails if the step frees a weight outside the working set.
        if self._relative_decrease < _SLOW_DECREASE_RATIO:
            relaxed = self._l1_box_penalty._replace(l1=0.97 * self._l1_box_penalty.l1)
            subgradient = np.where(
                subgradient,
                subgradient,
                relaxed.compute_min_norm_subgradient(point.weights, point.gradient),
            )
        is_selected = ~self._l1_box_penalty.compute_active_mask(point.weights)
        violators = np.flatnonzero(~is_selected & (subgradient != 0))
        limit = max(int(np.count_nonzero(is_selected)), _INITIAL_WORKING_SET_SIZE)
        # Products with a dense table of many labels cost the same for any working set.
        takes_all = self._objective.batch.design.n_labels > 2 and not self._objective.size.n_sparse
        if len(violators) > limit and not takes_all:
            violators = violators[np.argpartition(-abs(subgradient[violators]), limit)[:limit]]
        is_selected[violators] = is_selected[-1] = True  # The set is never empty.
        return np.flatnonzero(is_selected)

    def _build_model(self, point: Evaluation, positions: IntArray) -> tuple[QuadraticModel, bool]:
        """Return the model of the weights at `positions`, and whether it is from a sample."""
        objective = self._objective
        if (
            self._cached_metric
            and self._is_matrix_reliable
            and self._relative_decrease < _SLOW_DECREASE_RATIO
        ):
            cached_positions, weights, metric = self._cached_metric
            if (
                np.array_equal(cached_positions, positions)
                and objective.compute_max_score_change(point.weights - weights) < 0.1
            ):
                return QuadraticModel(metric), False
        self._cached_metric = None
        if not self._builder.prefers_matrix(positions):
            return self._builder.build_product_model(
                point, positions, self._relative_decrease < _FAST_DECREASE_RATIO
            ), False
        source = (
            self._subsample
            if self._is_matrix_reliable and self._relative_decrease > _FAST_DECREASE_RATIO
            else objective
        )
        metric = build_exact_metric(source, point.weights, positions)
        if source is objective:
            self._cached_metric = positions, point.weights, metric
        products = (
            None if self._is_matrix_reliable else HessianProducts(objective, point, positions)
        )
        return QuadraticModel(metric, products), source is not objective

    @cached_property
    def _subsample(self) -> Objective:
        return subsample_objective(self._objective, choose_hessian_sample_size(self._objective))

    @cached_property
    def _feature_magnitudes(self) -> FloatArray:
        return np.asarray(np.abs(self._objective.compute_value_range()).max(axis=0))

    @cached_property
    def _nonzero_gradient_mask(self) -> BoolArray:
        return (self._feature_magnitudes > 0) | (self._objective.l2 > 0)
