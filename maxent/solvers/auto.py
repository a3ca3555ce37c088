"""The ``"auto"`` solver: cost-based selection of a method and an initializer."""

from functools import partial

import numpy as np

from maxent.arrays import FloatArray
from maxent.objective.cost_model import estimate_factorization_cost
from maxent.objective.firth import FirthObjective
from maxent.objective.objective import MAX_EXACT_WEIGHTS, Evaluation, Objective
from maxent.solvers.descent import DescentMethod, run_descent
from maxent.solvers.fisher_scoring import minimize_firth
from maxent.solvers.initialization import initialize_by_dual_ascent, initialize_from_subsample
from maxent.solvers.lbfgs import PreconditionedLBFGS
from maxent.solvers.newton_cg import NewtonCG
from maxent.solvers.newton_cholesky import NewtonCholesky
from maxent.solvers.proximal.newton import ProximalNewton, build_exact_newton, has_small_hessian
from maxent.solvers.regularization_path import RegularizationPathState
from maxent.solvers.row_space import project_to_row_space
from maxent.solvers.small_newton import minimize_small
from maxent.solvers.stopping import IterationMonitor, SolverOptions, StoppingCriterion
from maxent.structures.binary import Bernoulli

_MAX_CHOLESKY_WEIGHTS = 6_000  # The Hessian takes 300 MB at this size.
_EXPECTED_PRODUCT_COUNT = 100  # The cost, in data passes, of a well-conditioned Newton-CG fit.


def minimize_auto(
    objective: Objective, start: FloatArray, options: SolverOptions
) -> tuple[Evaluation, float, str]:
    """Return the last point, its gap, and the name of the method that reached it."""
    if isinstance(objective, FirthObjective):
        return minimize_firth(objective, start, options)
    if not (objective.is_structured or objective.l1_box_penalty):
        return _minimize_by_newton(objective, start, options)
    criterion, monitor, *_ = options
    method: DescentMethod = (PreconditionedLBFGS if objective.is_structured else ProximalNewton)(
        objective, options
    )
    # The initial evaluation is not bound to a name, so it is freed after the first step.
    point, gap, name = run_descent(
        objective,
        monitor.record_iteration(objective.compute_value_and_gradient(start)),
        method,
        criterion,
        monitor,
    )
    if (
        gap <= criterion.compute_target_gap(point.value)
        or monitor.stop_reason
        or not has_small_hessian(objective)
    ):
        return point, gap, name
    method = build_exact_newton(objective, options)
    point, exact_newton_gap, name = run_descent(objective, point, method, criterion, monitor)
    return point, min(gap, exact_newton_gap), name


def _minimize_by_newton(
    objective: Objective, start: FloatArray, options: SolverOptions
) -> tuple[Evaluation, float, str]:
    if options.allow_initializer and (result := minimize_small(objective, start, options)):
        return *result, NewtonCholesky.name
    method = _select_method(objective, options.path_state)
    is_cholesky = isinstance(method, NewtonCholesky)
    point = initial_weights = None
    if options.allow_initializer and objective.is_zero_mean_l2:
        initial_weights = (
            initialize_from_subsample(objective, start)
            if is_cholesky
            else initialize_by_dual_ascent(objective, start, options)
        )
        initial_weights = (
            _initialize_from_row_space(objective, options)
            if initial_weights is None
            else initial_weights
        )
    if initial_weights is not None:
        point = objective.compute_value_and_gradient(initial_weights, keep_scores=not is_cholesky)
        # The initializer counts as the first iteration from zero. It can increase J, for example if
        # the subsample is separable.
        if point.value < (value_at_zero := _compute_value_at_zero(objective)):
            options.monitor.history.append(value_at_zero)
        else:
            point = None
    point = point or objective.compute_value_and_gradient(start, keep_scores=not is_cholesky)
    options.monitor.record_iteration(point)
    return run_descent(objective, point, method, options.criterion, options.monitor)


def _initialize_from_row_space(objective: Objective, options: SolverOptions) -> FloatArray | None:
    """Return an approximate optimum of a wide dense problem, from its row Gram matrix."""
    if not (result := project_to_row_space(objective)):
        return None
    reduced_objective, to_weights = result
    # The L2 bound that must certify the gap is far larger than the true gap.
    criterion = StoppingCriterion(
        options.criterion.tol, min(options.criterion.tol, options.criterion.refinement_gap) / 1e4
    )
    row_space_options = SolverOptions(
        criterion, IterationMonitor(100), options.get_random_state, allow_initializer=True
    )
    return to_weights(
        _minimize_by_newton(
            reduced_objective, np.zeros(reduced_objective.n_weights), row_space_options
        )[0].weights
    )


def _select_method(
    objective: Objective, path_state: RegularizationPathState | None
) -> DescentMethod:
    n_weights, size = objective.n_weights, objective.size
    if n_weights > _MAX_CHOLESKY_WEIGHTS:
        return NewtonCG(objective)
    sample_fraction = min(20 * n_weights / objective.n_instances, 1)
    budget = (
        6
        * (sample_fraction * size.hessian_cost + estimate_factorization_cost(n_weights))
        / size.pass_cost
    )
    # Where the penalty gives no gap bound, only a factorized Hessian certifies the gap.
    lacks_gap_bound = objective.has_unpenalized_features or not objective.is_convex
    if budget < _EXPECTED_PRODUCT_COUNT or (lacks_gap_bound and n_weights <= MAX_EXACT_WEIGHTS):
        return NewtonCholesky(objective, path_state=path_state)
    return NewtonCG(objective, budget, partial(NewtonCholesky, objective))


def _compute_value_at_zero(objective: Objective) -> float:
    """Return J where every weight is zero, without reading the design."""
    structure = objective.batch.structure
    if objective.is_convex and objective.batch.offset is None and isinstance(structure, Bernoulli):
        return float(objective.total_weight * np.log(2))
    return -objective.compute_log_likelihood(np.zeros(objective.n_weights))
