"""The common entry point of all solvers."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import OptimizeResult

from maxent.arrays import FloatArray
from maxent.objective.firth import FirthObjective
from maxent.objective.objective import Evaluation, Objective
from maxent.solvers.auto import minimize_auto
from maxent.solvers.iterative_scaling import minimize_gis, minimize_iis
from maxent.solvers.saddle_points import escape_saddle_point
from maxent.solvers.scipy_solvers import minimize_lbfgs, minimize_newton
from maxent.solvers.sgd import SGD
from maxent.solvers.stopping import SolverOptions

_SolverFunction = Callable[[Objective, FloatArray, SolverOptions], tuple[Evaluation, float, str]]

SOLVERS: dict[str, _SolverFunction] = {
    "auto": minimize_auto,
    "lbfgs": minimize_lbfgs,
    "newton": minimize_newton,
    "sgd": SGD(),
    "gis": minimize_gis,
    "iis": minimize_iis,
}


def is_epoch_based(solver: str | SGD) -> bool:
    """Return whether `solver` runs fixed updates on the original weights, without checks."""
    return solver not in ("auto", "lbfgs", "newton")


def check_solver_support(objective: Objective, solver: str | SGD) -> None:
    """Raise ValueError if `solver` cannot minimize `objective`."""
    l1_box_penalty, is_scaling = objective.l1_box_penalty, solver in ("gis", "iis")
    for is_unsupported, feature in (
        (
            l1_box_penalty
            and l1_box_penalty.l1.any()
            and (is_scaling or solver in ("lbfgs", "newton")),
            "an L1 penalty",
        ),
        (l1_box_penalty and (is_scaling or solver == "newton"), "bounds"),
        (isinstance(objective, FirthObjective) and solver != "auto", "firth=True"),
        (
            is_scaling and objective.is_structured,
            'a CRF, likelihood="exact", or a custom structure',
        ),
        (is_scaling and not objective.is_convex, "sets of labels"),
        (objective.distributed_data and is_epoch_based(solver), "Dask collections"),
    ):
        if is_unsupported:
            raise ValueError(f'solver="{solver}" does not take {feature}. Use solver="auto".')


def minimize_objective(
    objective: Objective, start: FloatArray, solver: str | SGD, options: SolverOptions
) -> OptimizeResult:
    """Minimize `objective`, and perhaps overwrite `start`.

    Beside SciPy's usual fields, the result has `gap` and `method`.
    """
    criterion, monitor, *_ = options
    run_solver, is_exact = (
        SOLVERS[solver] if isinstance(solver, str) else solver,
        not is_epoch_based(solver),
    )
    start = objective.project_sum_to_zero(objective.clip_to_bounds(start))
    # A trial step may overflow. The line search then rejects and shortens it.
    with np.errstate(all="ignore"):
        if objective.n_weights:
            point, gap, method = run_solver(objective, start, options)
        else:
            point, gap, method = objective.compute_value_and_gradient(start), 0.0, "none"
            monitor.record_iteration(point)
        while is_exact and objective.n_weights and not objective.is_convex:
            if monitor.stop_reason and gap > criterion.compute_target_gap(point.value):
                break
            if not (lower_point := escape_saddle_point(objective, point, options.random_state)):
                break
            if monitor.stop_reason:
                gap = np.inf
                break
            saddle_value = point.value
            point, gap, method = run_solver(
                objective, lower_point.weights, options._replace(allow_initializer=False)
            )
            if saddle_value - point.value < criterion.compute_target_gap(point.value):
                break
    # Missing the target gap is accepted if rounding error is the cause, but not if the monitor
    # stopped the fit.
    success = gap <= (
        criterion.compute_target_gap
        if monitor.stop_reason and is_exact
        else criterion.compute_required_gap
    )(point.value)
    return OptimizeResult(
        x=objective.project_sum_to_zero(point.weights.copy()),
        fun=point.value,
        jac=point.gradient,
        success=bool(success),
        message="" if success else monitor.stop_reason or "rounding errors stopped its progress",
        nit=len(monitor.history) - 1,
        gap=float(gap),
        method=method,
    )
