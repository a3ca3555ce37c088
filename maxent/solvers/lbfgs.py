"""L-BFGS for structures whose Hessian products cost two gradients each."""

import numpy as np

from maxent.arrays import BoolArray, FloatArray, FloatDType
from maxent.objective.hessian_operator import apply_mask, restrict_operator
from maxent.objective.l2_penalty import compute_l2_gap_bound
from maxent.objective.objective import Evaluation, Objective
from maxent.solvers.block_preconditioner import BlockPreconditioner
from maxent.solvers.descent import DescentMethod
from maxent.solvers.lbfgs_history import LBFGSHistory
from maxent.solvers.newton_cg import NewtonCG
from maxent.solvers.proximal.newton import ProximalNewton, has_small_hessian
from maxent.solvers.stopping import SolverOptions

# In steps. On well-conditioned problems, a longer history saves no time and dominates memory.
_HISTORY_SIZES = 5, 30
_PRECONDITIONER_AGE_RANGE = 5, 15  # The minimum and maximum lifetime of a preconditioner, in steps.
_MAX_TRUNCATED_STEPS = 3  # Consecutive steps truncated by L1 breakpoints or bounds.
_MIN_FLOAT32_WEIGHTS = 1_000  # With fewer weights, float32 saves no time.
# After this many steps, a problem is assumed to be too ill-conditioned for approximations.
_MAX_APPROXIMATE_STEPS = 120


class PreconditionedLBFGS:
    """A `DescentMethod` that applies L-BFGS updates to a `BlockPreconditioner`.

    Its gap is the L2 bound. For a nonconvex J that is only an estimate, and the predicted decrease
    of the next step must also be small. If there is no bound, or it stays loose while the steps
    stall, `NewtonCG` estimates the gap. With a small Hessian, it stops in favor of
    `build_exact_newton` once that estimate fails or the steps have cost as much.

    With an L1 penalty or bounds, it updates only the free weights and truncates each at its first
    breakpoint or bound (Andrew and Gao, 2007). This stalls when collinear weights must move
    together. For a convex J, it then falls back to `ProximalNewton`, as it does whenever the L2
    penalty cannot bound the gap. Otherwise it takes single proximal steps, because their model
    omits the concave part of J.
    """

    name = "quasi-newton"

    def __init__(self, objective: Objective, options: SolverOptions) -> None:
        self._objective, self._random = objective, options.random_state
        self._proximal_newton = (
            ProximalNewton(objective, options) if objective.l1_box_penalty else None
        )
        self._fallback_method = self._proximal_newton if objective.is_convex else None
        self._use_approximations, self._has_gap_bound = True, bool(objective.effective_l2.all())
        self._has_failed = False
        self._subgradient: FloatArray
        self._free_mask: BoolArray | None
        self._recent_decrease = self._last_restart_value = np.inf
        self._objective_values: list[float] = []
        self._next_gap_check = 0
        self._step_length, self._truncated_step_count, self._is_proximal_step = 1.0, 0, False
        self._reset_history(
            np.float32 if objective.n_weights > _MIN_FLOAT32_WEIGHTS else np.float64
        )

    def _reset_history(self, precision: FloatDType) -> None:
        self._precision = precision
        self._history = LBFGSHistory(_HISTORY_SIZES[not self._use_approximations], precision)
        self._preconditioner: BlockPreconditioner | None = None
        self._preconditioner_objective_value, self._preconditioner_age = np.inf, 0
        self._step: FloatArray | None = None

    def compute_gap(self, point: Evaluation, target_gap: float) -> float:
        objective, self._step = self._objective, None
        self._subgradient = objective.compute_min_norm_subgradient(point)
        self._free_mask = objective.compute_free_mask(point.weights, self._subgradient)
        if self._fallback_method:
            if target_gap == np.inf:
                return self._fallback_method.compute_gap(point, target_gap)
            return (
                compute_l2_gap_bound(self._subgradient, objective.l2)
                if objective.l2.all()
                else np.inf
            )
        gap = (
            compute_l2_gap_bound(self._subgradient, objective.effective_l2)
            if self._has_gap_bound
            else np.inf
        )
        if (
            objective.l1_box_penalty
            and not objective.l2.all()
            and len(self._objective_values) > _PRECONDITIONER_AGE_RANGE[1]
        ):
            # The bound can be 100 times too high, so use the decrease over the last half of the
            # steps.
            gap = min(
                gap,
                max(
                    gap / 100,
                    2 * (self._objective_values[len(self._objective_values) // 2] - point.value),
                ),
            )
        if not objective.is_convex and gap <= target_gap:
            self._step = self._compute_unprojected_step(point)
            gap = max(gap, 15 * abs(float(self._subgradient @ self._step)))
        decrease_threshold = min(target_gap, 1e-4 * max(point.value, 1)) / (
            1e4 if gap < np.inf else 100
        )
        is_check_due = (
            len(self._objective_values) >= self._next_gap_check
            or not self._recent_decrease
            or target_gap == np.inf
        )
        if (
            self._recent_decrease < decrease_threshold
            and not gap <= target_gap < np.inf
            and is_check_due
        ):
            # The estimate costs up to hundreds of passes, so the interval between checks grows.
            self._next_gap_check = len(self._objective_values) * 21 // 20
            if self._proximal_newton:
                estimate, self._truncated_step_count = (
                    self._proximal_newton.compute_gap(point, target_gap),
                    _MAX_TRUNCATED_STEPS,
                )
            else:
                estimate, self._step = NewtonCG(objective).estimate_gap(point)
            gap, self._has_failed = min(gap, estimate), estimate == np.inf
        return gap

    @property
    def _is_exhausted(self) -> bool:
        is_slow = (
            len(self._objective_values) > _MAX_APPROXIMATE_STEPS + 3 * self._objective.n_weights
        )
        return has_small_hessian(self._objective) and (self._has_failed or is_slow)

    def compute_direction(self, point: Evaluation, target_gap: float) -> FloatArray:
        if self._is_exhausted:
            return np.zeros_like(point.weights)
        l1_box_penalty, self._is_proximal_step = (
            self._objective.l1_box_penalty,
            self._truncated_step_count >= _MAX_TRUNCATED_STEPS,
        )
        if self._proximal_newton and self._is_proximal_step:
            self._proximal_newton.compute_gap(point, 0.0)
            return self._proximal_newton.compute_direction(point, target_gap)
        step = self._compute_unprojected_step(point) if self._step is None else self._step
        if not l1_box_penalty:
            return step
        # Projection can turn a long step into an ascent direction, but not a short one.
        for length in 4.0 ** -np.arange(12):
            projected_step: FloatArray = (
                l1_box_penalty.take_projected_step(point.weights, length * step, self._subgradient)
                - point.weights
            )
            if self._subgradient @ projected_step < 0:
                break
        self._step_length = float(length)
        return projected_step

    def _compute_unprojected_step(self, point: Evaluation) -> FloatArray:
        # The Hessian changes while J decreases, and is nearly constant afterward.
        has_value_halved = (
            point.value < self._preconditioner_objective_value / 2
            and self._preconditioner_age >= _PRECONDITIONER_AGE_RANGE[0]
        )
        if (
            self._preconditioner is None
            or has_value_halved
            or self._preconditioner_age >= _PRECONDITIONER_AGE_RANGE[1]
        ):
            self._preconditioner = None  # Free the old preconditioner first, to limit peak memory.
            seed = self._random.randint(2**31)
            self._preconditioner = BlockPreconditioner(
                self._objective, point.weights, self._precision, seed, self._free_mask
            )
            self._preconditioner_objective_value, self._preconditioner_age = point.value, 0
        precondition, factor = restrict_operator(self._preconditioner, self._free_mask), 1.0
        if self._history.pairs:
            _, gradient_change, curvature = self._history.pairs[-1]
            factor = curvature / (gradient_change @ precondition(gradient_change))
        step = self._history.compute_direction(
            self._subgradient, lambda vector: factor * precondition(vector)
        )
        return apply_mask(step, self._free_mask)

    def record_step(self, point: Evaluation, new: Evaluation, length: float) -> DescentMethod:
        self._history.record_step(point, new, only_moved=self._free_mask is not None)
        self._objective_values.append(point.value)
        # Once approximations are disabled, proximal steps continue while they decrease J.
        if self._proximal_newton and self._is_proximal_step:
            self._proximal_newton.record_step(point, new, length)
            has_progress = (
                not self._use_approximations and point.value - new.value > 1e-7 * point.value
            )
            self._truncated_step_count, self._preconditioner = (
                _MAX_TRUNCATED_STEPS - (not has_progress),
                None,
            )
        elif self._objective.l1_box_penalty:
            self._truncated_step_count = (
                self._truncated_step_count + 1 if length * self._step_length < 0.3 else 0
            )
        # A breakpoint or bound can truncate one step, so the decrease is measured over several.
        self._recent_decrease = (
            self._objective_values[-10 if self._objective.l1_box_penalty else -1 :][0] - new.value
        )
        self._preconditioner_age += 1
        if self._fallback_method and self._should_fall_back(new.value):
            return self._fallback_method
        if (
            len(self._objective_values)
            == _MAX_APPROXIMATE_STEPS * (1 if self._free_mask is None else 4)
            and self._use_approximations
        ):
            self._use_approximations = False
            self._reset_history(np.float64)
        return self

    def _should_fall_back(self, value: float) -> bool:
        objective, step_count = self._objective, len(self._objective_values)
        # A strong L2 penalty makes L-BFGS converge quickly and also bounds the gap.
        has_l2 = objective.l2.all() and (objective.l2 >= objective.effective_l2).all()
        is_slow = step_count >= 10 and self._recent_decrease < (1e-8 if has_l2 else 0.05) * value
        return bool(
            is_slow
            or self._is_proximal_step
            or self._truncated_step_count >= _MAX_TRUNCATED_STEPS
            or step_count >= _MAX_APPROXIMATE_STEPS
        )

    def disable_approximations(self) -> bool:
        if self._is_exhausted:
            return False
        had_approximations, self._use_approximations = self._use_approximations, False
        self._reset_history(np.float64)
        self._recent_decrease = 0.0
        if self._free_mask is None:
            return had_approximations
        value = self._objective_values[-1] if self._objective_values else np.inf
        has_decreased, self._last_restart_value = (
            value < self._last_restart_value * (1 - 1e-9),
            value,
        )
        self._truncated_step_count = 0 if self._is_proximal_step else _MAX_TRUNCATED_STEPS
        return had_approximations or has_decreased
