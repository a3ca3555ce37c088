"""Runs a solver on an objective, checks for separation and collinearity, and reports the fit."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from maxent.arrays import FloatArray
from maxent.encoding.validation import as_random_state
from maxent.errors import SeparationError, format_items, warn
from maxent.named import Names
from maxent.objective.firth import FirthObjective
from maxent.objective.hessian_operator import HessianOperator
from maxent.objective.objective import Evaluation, Objective
from maxent.runtime.progress import ProgressBar
from maxent.runtime.thread_pool import use_thread_pool
from maxent.serialization.pickling import register_value_class
from maxent.solvers.minimize import check_solver_support, is_epoch_based, minimize_objective
from maxent.solvers.regularization_path import RegularizationPathState
from maxent.solvers.reparameterization import Reparameterization, reparameterize_objective
from maxent.solvers.stopping import IterationMonitor, SolverOptions, StoppingCriterion
from maxent.statistics import separation, structured_separation

_MAX_WEIGHTS_FOR_DEFERRED_CHECK = 300
# A fit that reaches this iteration may be diverging along a single separating feature.
_SEPARATION_CHECK_ITERATION = 20


@dataclass(frozen=True)
class Report:
    """The convergence status and statistics of a fit.

    Attributes
    ----------
    converged : bool
        Whether the fit ended within ``tol`` of the optimum.
    gap : float
        The final bound on ``J - min J``, or its estimate. It is infinite if neither is available.
    n_iter : int
    solver : str
        The method that took the last step.
    history : list of float
        J at the start, and after each iteration.
    seconds : float
        The wall-clock time of the call, including the encoding of the inputs.
    exact : bool
        False if J is a pseudo-likelihood, as on graphs that are too dense for exact inference.
    """

    converged: bool
    gap: float
    n_iter: int
    solver: str
    history: list[float] = field(repr=False)
    seconds: float
    exact: bool = True


register_value_class("Report", Report)


@dataclass(frozen=True)
class State:
    """The argument that a callback receives after each iteration. `objective` is J."""

    iteration: int
    objective: float
    _make_model: Callable[[], Any] = field(repr=False)

    @cached_property
    def model(self) -> Any:
        """A copy of the model with this iteration's weights, created on first access."""
        return self._make_model()


class ObjectiveFunction:
    """J on fixed data, in the form that ``scipy.optimize.minimize(jac=True)`` takes.

    Attributes
    ----------
    names : sequence
        The name of each entry of the weight vector.
    """

    def __init__(self, objective: Objective, names: Names, n_jobs: int | None) -> None:
        self.names = names
        self._objective = objective
        self._n_jobs = n_jobs
        self._cached_hessian: tuple[FloatArray, HessianOperator] | None = None

    def __call__(self, weights: Any) -> tuple[float, FloatArray]:
        """Return J and its gradient. An L1 term contributes 0 where it is not differentiable."""
        with use_thread_pool(self._n_jobs):
            point = self._objective.compute_value_and_gradient(self._validate_vector(weights))
        value = point.value - self._objective.value_offset
        if penalty := self._objective.l1_box_penalty:
            return value, point.gradient + penalty.l1 * np.sign(point.weights - penalty.mean)
        return value, point.gradient

    def hessp(self, weights: Any, vector: Any) -> FloatArray:
        """Return the product of the Hessian of J at `weights` and `vector`."""
        point, cached_hessian = self._validate_vector(weights), self._cached_hessian
        with use_thread_pool(self._n_jobs):
            if isinstance(self._objective, FirthObjective):
                return self._objective.multiply_hessian(
                    self._objective.compute_value_and_gradient(point), self._validate_vector(vector)
                )
            if cached_hessian is None or not np.array_equal(point, cached_hessian[0]):
                cached_hessian = self._cached_hessian = (
                    point,
                    HessianOperator(self._objective, Evaluation(point, np.nan, point, None)),
                )
            return cached_hessian[1].multiply(self._validate_vector(vector))

    def _validate_vector(self, values: Any) -> FloatArray:
        vector = np.array(values, dtype=float)
        if vector.shape != (len(self.names),):
            raise ValueError(
                f"The vector has shape {vector.shape}, but there are {len(self.names)} weights. "
                "Pass a 1-D array with one value for each entry of names."
            )
        return vector


def fit_weights(
    objective: Objective,
    names: Names,
    initial_weights: FloatArray,
    is_warm_start: bool,
    settings: Any,
    progress: ProgressBar,
    build_model: Callable[[FloatArray, float], Any],
    path_state: RegularizationPathState | None,
) -> Any:
    """Minimize `objective` with a model's `settings`, and return the result with its `history`.

    ``build_model(weights, value)`` creates the model for a callback, where `value` is J.
    """
    solver = settings._resolve_solver()
    check_solver_support(objective, solver)
    uses_epochs = is_epoch_based(solver)
    if solver in ("gis", "iis"):
        _reject_negative_features(objective, names, solver)
    transform = (
        Reparameterization(objective, np.copy, np.copy)
        if uses_epochs
        else reparameterize_objective(objective)
    )

    checks = structured_separation if objective.is_structured else separation
    should_check = not uses_epochs and not isinstance(objective, FirthObjective)

    @cache
    def build_check_objective() -> Objective:
        return transform.objective.build_smooth_surrogate(
            np.broadcast_to(np.nan, transform.objective.n_weights)
        )

    @cache
    def reject_single_feature_separation() -> None:
        if should_check:
            _reject_separation(
                checks.find_single_feature_separation(build_check_objective()),
                transform,
                objective,
                names,
            )

    def report_iteration(iteration: int, point: Evaluation) -> None:
        progress.report_iteration(iteration, value := point.value - objective.value_offset)
        if iteration == _SEPARATION_CHECK_ITERATION:
            reject_single_feature_separation()
        if settings.callback:
            settings.callback(
                State(
                    iteration,
                    value,
                    lambda: build_model(transform.to_weights(point.weights), value),
                )
            )

    # With few weights the check is deferred, because a short fit usually rules out separation.
    if objective.is_structured or objective.n_weights > _MAX_WEIGHTS_FOR_DEFERRED_CHECK:
        reject_single_feature_separation()
    monitor = IterationMonitor(settings.max_iter, report_iteration, progress.report_fit_start)
    seed = 0 if settings.random_state is None else as_random_state(settings.random_state)
    get_rng = cache(partial(as_random_state, seed))
    # The initializer skips iterations, which conflicts with a warm start, a callback or a small
    # max_iter.
    allow_initializer = not is_warm_start and settings.callback is None and settings.max_iter >= 100
    # Only the score of a cross-validation fold is used, so its weights need less accuracy.
    criterion = (
        StoppingCriterion(settings.tol)
        if settings._is_fold
        else StoppingCriterion.from_objective(objective, settings.tol)
    )
    criterion = replace(criterion, tol=criterion.tol / (1 + abs(objective.value_offset)))
    options = SolverOptions(criterion, monitor, get_rng, allow_initializer, path_state)
    result = minimize_objective(
        transform.objective, transform.to_variables(initial_weights), solver, options
    )
    smooth_objective, needs_checks = (
        transform.objective.build_smooth_surrogate(result.x),
        "determined" not in transform.objective.cache,
    )
    if needs_checks:
        reject_single_feature_separation()
    if needs_checks and should_check and (not monitor.stop_reason or result.success):
        direction = checks.find_separation(build_check_objective(), result.x, result.gap)
        _reject_separation(direction, transform, objective, names)
    if (
        needs_checks
        and not uses_epochs
        and (direction := checks.find_collinearity(smooth_objective, result.x)) is not None
    ):
        warn(
            "The features "
            f"{format_items(_find_offending_features(direction, transform, objective, names))} "
            "are collinear, or never vary with the label, so the optimum is not unique. Remove "
            "the redundant features, or penalize them."
        )
    result.x, result.fun = transform.to_weights(result.x), result.fun - objective.value_offset
    result.history = [value - objective.value_offset for value in monitor.history]
    return result


def _reject_negative_features(objective: Objective, names: Names, solver: str) -> None:
    if (is_negative := objective.batch.design.compute_value_range()[0] < 0).any():
        offending_features = _find_offending_features(
            is_negative * 1.0, Reparameterization(objective, np.copy, np.copy), objective, names
        )
        raise ValueError(
            f'solver="{solver}" requires features that are never negative, but '
            f'{format_items(offending_features)} can be negative. Use solver="auto", or shift '
            "the feature values."
        )


def _reject_separation(
    direction: FloatArray | None, transform: Reparameterization, objective: Objective, names: Names
) -> None:
    if direction is not None:
        offending_features = _find_offending_features(direction, transform, objective, names)
        firth_hint = ", or use firth=True" if objective.batch.design.intercept else ""
        has_missing = any(str(name).endswith("=missing") for name in offending_features)
        missing_hint = ' Pass missing="drop" to exclude the rows with missing values.' * has_missing
        raise SeparationError(
            f"The labels are separated by {format_items(offending_features)}: the likelihood "
            "increases as the weights grow, so there is no finite optimum. Penalize those "
            "features (l2 > 0), remove them, or merge rare categories and "
            f"labels{firth_hint}.{missing_hint}",
            offending_features,
        )


def _find_offending_features(
    direction: FloatArray, transform: Reparameterization, objective: Objective, names: Names
) -> list[Any]:
    """Return the names of the features with a component in `direction`, largest first."""
    direction = np.abs(transform.to_weights(direction))
    design = objective.batch.design
    if design.intercept:  # It is in most such directions, but is never the feature to remove.
        design.get_weight_table(direction)[-1] = 0
    order = np.argsort(-direction, kind="stable")[
        : np.count_nonzero(direction > 1e-5 * direction.max())
    ]
    feature_names = [
        names.attributes[i // names.width] if i < names.n_paired else names[i] for i in order
    ]
    return list(dict.fromkeys(feature_names))
