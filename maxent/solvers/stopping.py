"""The stopping criterion shared by all solvers, and the iteration monitor."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from maxent.arrays import FloatArray
from maxent.objective.factorization import factorize_with_eigen_fallback
from maxent.objective.hessian_operator import HessianOperator
from maxent.objective.l2_penalty import compute_l2_gap_bound
from maxent.objective.objective import MAX_EXACT_WEIGHTS, Evaluation, Objective
from maxent.objective.tiling import Tile
from maxent.solvers.regularization_path import RegularizationPathState

_MAX_REFINED_SCORE_COUNT = 5_000


@dataclass(frozen=True)
class StoppingCriterion:
    """How small the gap, J - min J, must become."""

    tol: float
    refinement_gap: float = np.inf

    @classmethod
    def from_objective(cls, objective: Objective, tol: float) -> Self:
        """Return the criterion for a fit of `objective`.

        A gap of ``tol**2 / 2`` puts every weight within `tol` standard errors of the optimum.
        Frequencies below 1 inflate the standard errors, but do not loosen the criterion. Chains
        have a looser default `tol`, and are refined this far only when the cost is negligible.
        """
        is_choice = objective.batch.structure.selects_options
        is_expensive = (
            objective.is_structured
            and not is_choice
            and objective.size.n_scores > _MAX_REFINED_SCORE_COUNT
        )
        if objective.n_weights > MAX_EXACT_WEIGHTS or is_expensive:
            return cls(tol)
        refined_tol = min(tol, max(tol / 100, 1e-6)) if objective.is_structured else tol
        return cls(
            tol,
            max(refined_tol**2, 1e-20) / 2 * min(objective.total_weight / objective.n_instances, 1),
        )

    def compute_required_gap(self, value: float) -> float:
        """Return the gap that counts as converged."""
        return self.tol * max(abs(value), 1)

    def compute_target_gap(self, value: float) -> float:
        """Return the gap at which to stop, if rounding error allows it to be reached."""
        return min(self.compute_required_gap(value), self.refinement_gap)


@dataclass
class IterationMonitor:
    """Records J per iteration, notifies `observer`, and enforces `max_iter`."""

    max_iter: int
    observer: Callable[[int, Evaluation], None] | None = None
    heartbeat: Callable[[], None] = lambda: None  # Reports progress during a long iteration.
    history: list[float] = field(default_factory=list)
    stop_reason: str = ""

    def record_iteration(self, point: Evaluation) -> Evaluation:
        """Record the starting point or the result of an iteration, and return it."""
        self.history.append(point.value)
        iteration = len(self.history) - 1
        if iteration >= self.max_iter:
            self.stop_reason = f"it reached max_iter={self.max_iter}"
        try:
            if self.observer and iteration:
                self.observer(iteration, point)
        except StopIteration:
            self.stop_reason = "the callback ended it"
        return point


class SolverOptions(NamedTuple):
    """Options of every solver. With `allow_initializer`, it may replace the starting point."""

    criterion: StoppingCriterion
    monitor: IterationMonitor
    # This is lazy because seeding takes a fifth of the time of a small fit.
    get_random_state: Callable[[], np.random.RandomState]
    allow_initializer: bool
    path_state: RegularizationPathState | None = None

    @property
    def random_state(self) -> np.random.RandomState:
        return self.get_random_state()


def is_step_too_large(objective: Objective, point: Evaluation, step: FloatArray) -> bool:
    """Return whether a Newton `step` changes some probability so much that it proves no gap.

    This happens when an outlier with a tiny probability supplies most of the curvature and masks
    the gradient of the other instances. Further steps shrink that probability until it does not.
    """
    return objective.compute_max_score_change(step) > 0.05 and bool(
        objective.reduce_sum(_count_large_marginal_changes, point.weights, step)
    )


def _count_large_marginal_changes(
    objective: Objective, weights: FloatArray, step: FloatArray
) -> int:
    def has_large_change(tile: Tile) -> bool:
        change = tile.batch.design.compute_scores(step)
        scores, is_weighted = (
            tile.batch.compute_scores(weights),
            objective.target.weights[tile.rows] > 0,
        )
        covariance = tile.batch.structure.covariance(scores, is_weighted.astype(float), np.float64)
        variances = covariance.compute_diagonal()
        is_large = np.abs(covariance.multiply(change)) > variances / 10
        return bool(np.any(is_large & (variances > min_variance)))

    # A chain's Hessian products have limited precision.
    min_variance = 1e-8 if objective.is_structured else 1e-45
    return sum(objective.batch.map_tiles(has_large_change))


def compute_penalty_gap_bound(
    objective: Objective, point: Evaluation, target_gap: float = np.inf
) -> float:
    """Return the L2 bound on the gap, or infinity if there is none near `target_gap`.

    Once one Newton step has optimized the unpenalized weights, J has at least the curvature of the
    penalty. Each other weight then contributes at most ``g**2 / (2 l2)`` to the gap.
    """
    if not objective.is_convex or len(objective.unpenalized_indices) > MAX_EXACT_WEIGHTS:
        return np.inf
    bound = compute_l2_gap_bound(objective.compute_min_norm_subgradient(point), objective.l2)
    if objective.l1_box_penalty:
        return bound if objective.l2.all() else np.inf
    if not len(objective.unpenalized_indices):
        return bound
    if bound > 4 * target_gap or objective.is_structured:
        return np.inf
    restricted_objective, positions = objective.restrict_to_weights(
        objective.l2 == 0, point.weights
    )
    restricted_point = Evaluation(
        point.weights[positions], point.value, point.gradient[positions], None
    )
    free_step = factorize_with_eigen_fallback(restricted_objective, restricted_point.weights)(
        restricted_point.gradient
    )
    if is_step_too_large(restricted_objective, restricted_point, free_step):
        return np.inf
    step = np.zeros(objective.n_weights)
    step[positions] = free_step
    remaining = point.gradient - HessianOperator(objective, point).multiply(step)
    return float(step @ point.gradient / 2 + compute_l2_gap_bound(remaining, objective.l2))
