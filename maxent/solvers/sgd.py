"""Stochastic gradient descent, in mini-batches.

A step updates only the weights of its batch. The penalty's updates of the other weights are
deferred, and applied together when a weight is next read.
"""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from maxent.arrays import FloatArray, IntArray
from maxent.objective.l1_box_penalty import L1BoxPenalty
from maxent.objective.objective import Evaluation, Objective
from maxent.runtime.jit import jit_inline, jit_kernel
from maxent.solvers.scipy_solvers import measure_gap
from maxent.solvers.stopping import SolverOptions

_BLOCK_ENTRIES = 500_000  # The approximate number of design entries materialized at a time.


@dataclass
class SGD(BaseEstimator):  # type: ignore[misc]
    """Mini-batch SGD with a fixed number of epochs, each over a new permutation of the inputs.

    Parameters
    ----------
    batch_size : int, default 50
        The number of inputs per step.
    epochs : int, default 100
        The number of epochs. Each counts as one iteration for `max_iter` and for a callback.
    learning_rate : float, default 0.2
        Multiplies a batch's mean gradient. The default suits features of about unit size.
    decay : float, default 0.95
        Multiplies the rate after each pass.

    Examples
    --------
    >>> from maxent import LogisticRegression
    >>> model = LogisticRegression(solver=SGD(batch_size=2, epochs=200), tol=1e-2)
    >>> model.fit([[-1], [0], [1], [2]], [0, 1, 0, 1]).coef_.round(1).tolist()
    [[0.4]]
    """

    batch_size: int = 50
    epochs: int = 100
    learning_rate: float = 0.2
    decay: float = 0.95

    def set_params(self, **settings: Any) -> Self:
        """Set and validate parameters, as a search over ``solver__epochs`` does."""
        super().set_params(**settings).__post_init__()
        return self

    def __post_init__(self) -> None:
        for name, expected_type, maximum, expected in (
            ("batch_size", Integral, math.inf, "an integer >= 1"),
            ("epochs", Integral, math.inf, "an integer >= 1"),
            ("learning_rate", Real, 1e300, "a positive number"),
            ("decay", Real, 1, "a number in (0, 1]"),
        ):
            if not (
                isinstance(value := getattr(self, name), expected_type)
                and 0 < float(value) <= maximum
            ):
                raise ValueError(f"{name} is {value!r:.60}. Expected {expected}.")

    def __call__(
        self, objective: Objective, start: FloatArray, options: SolverOptions
    ) -> tuple[Evaluation, float, str]:
        """Return the last point, its gap, and the solver's name."""
        monitor, total = options.monitor, objective.target.weights.sum()
        point = first = monitor.record_iteration(objective.compute_value_and_gradient(start))
        for epoch in range(self.epochs):
            if monitor.stop_reason:
                break
            weights = point.weights.copy()
            self.epoch(
                objective,
                weights,
                self.learning_rate * self.decay**epoch,
                total,
                options.random_state,
            )
            point = monitor.record_iteration(objective.compute_value_and_gradient(weights))
        self.require_no_divergence(objective, first.value, point.value, 2)
        monitor.stop_reason = monitor.stop_reason or f"SGD made its {self.epochs} passes"
        return (
            point,
            measure_gap(
                objective, point, options.criterion.compute_required_gap(point.value), options
            ),
            "sgd",
        )

    def epoch(
        self,
        objective: Objective,
        weights: FloatArray,
        rate: float,
        total: float,
        random: np.random.RandomState,
    ) -> int:
        """Run an epoch in place and return its step count. The penalty is divided by `total`."""
        frequencies, design = objective.target.weights, objective.batch.design
        order = random.permutation(np.flatnonzero(frequencies))
        normalized_rate = rate / frequencies[order].mean()
        n_batches = (
            _BLOCK_ENTRIES
            * design.n_inputs
            // (1 + design.n_entries * design.n_labels * self.batch_size)
        )
        block_size = self.batch_size * max(n_batches, 1)
        regularizer, n_steps = _LazyRegularizer(objective, rate / total), 0
        for first in range(0, len(order), block_size):
            block, positions = objective.batch.take(rows := order[first : first + block_size])
            target, terms = objective.target.take(rows, positions), block.design.to_sparse()
            entries = (
                terms.indptr.astype(np.int64),
                terms.indices.astype(np.int64),
                terms.data * 1.0,
            )
            for start in range(0, len(rows), self.batch_size):
                batch_slice = slice(start, min(start + self.batch_size, len(rows)))
                structure, leading = block.structure.take(batch_slice)
                assert isinstance(leading, slice)
                parts = block.structure.positions_of(batch_slice)
                scores = _compute_scores(
                    parts, *entries, weights, n_steps, *regularizer.kernel_arguments
                )
                if block.offset is not None:
                    scores[: leading.stop - leading.start] += block.offset[leading]
                if np.isnan(scores).any() or scores.max(initial=0) > 1e200:
                    raise self._build_divergence_error("the scores overflowed")
                residuals = target.take(batch_slice, leading).compute_loss(structure, scores)[1]
                _apply_gradient_step(
                    parts,
                    *entries,
                    weights,
                    residuals,
                    normalized_rate / (batch_slice.stop - batch_slice.start),
                )
                n_steps += 1
        _apply_all_pending_updates(weights, n_steps, *regularizer.kernel_arguments)
        if not np.abs(weights).max(initial=0) < 1e150:
            raise self._build_divergence_error("the weights overflowed")
        return n_steps

    def require_no_divergence(
        self, objective: Objective, before: float, after: float, most: float
    ) -> None:
        """Raise ValueError if `after` exceeds `most` times both `before` and J at zero."""
        zeros = objective.clip_to_bounds(np.zeros(objective.n_weights))
        if not (
            after <= most * before
            or after <= most * objective.compute_value_and_gradient(zeros).value
        ):
            raise self._build_divergence_error(
                f"the objective increased from {before:.6g} to {after:.6g}"
            )

    def _build_divergence_error(self, reason: str) -> ValueError:
        return ValueError(
            f"SGD diverged with learning_rate={self.learning_rate:g}: {reason}. Reduce "
            'learning_rate, standardize the features, or use solver="auto".'
        )


class _LazyRegularizer:
    """Kernel state for lazy regularization: applied step counts and per-step penalty terms."""

    def __init__(self, objective: Objective, step_scale: float) -> None:
        zeros = np.zeros(objective.n_weights)
        mean = zeros if objective.mean is None else objective.mean
        l1, _, lower, upper = objective.l1_box_penalty or L1BoxPenalty(
            zeros, mean, zeros - np.inf, zeros + np.inf
        )
        penalty_terms = np.column_stack(
            [l1 * step_scale, objective.l2 * step_scale, mean, lower, upper]
        )
        self.kernel_arguments = np.zeros(len(zeros), np.int64), penalty_terms


@jit_inline
def _apply_pending_updates(
    j: int, weights: FloatArray, n_steps: int, applied_steps: IntArray, penalty_terms: FloatArray
) -> None:
    """Apply the pending proximal steps of weight j."""
    pending_steps, applied_steps[j] = n_steps - applied_steps[j], n_steps
    # Only the first step can start out of bounds.
    _apply_proximal_steps(j, weights, 1, penalty_terms)
    if pending_steps > 1:
        _apply_proximal_steps(j, weights, pending_steps - 1, penalty_terms)


@jit_inline
def _apply_proximal_steps(
    j: int, weights: FloatArray, pending_steps: int, penalty_terms: FloatArray
) -> None:
    """Apply `pending_steps` steps. Each maps d = |weight - mean| to ``(d - l1) / (1 + l2)``."""
    l1, l2, mean = penalty_terms[j, 0], penalty_terms[j, 1], penalty_terms[j, 2]
    shrinkage = (
        l2 / (1 + l2) if pending_steps == 1 else -math.expm1(-pending_steps * math.log1p(l2))
    )
    size = abs(weights[j] - mean)
    size = max(size - size * shrinkage - l1 * (shrinkage / l2 if l2 else pending_steps), 0.0)
    weights[j] = min(
        max(mean + math.copysign(size, weights[j] - mean), penalty_terms[j, 3]), penalty_terms[j, 4]
    )


@jit_kernel
def _compute_scores(
    parts: IntArray,
    starts: IntArray,
    columns: IntArray,
    values: FloatArray,
    weights: FloatArray,
    n_steps: int,
    applied_steps: IntArray,
    penalty_terms: FloatArray,
) -> FloatArray:
    scores = np.zeros(len(parts))
    for i in range(len(parts)):
        for entry in range(starts[parts[i]], starts[parts[i] + 1]):
            if applied_steps[columns[entry]] < n_steps:
                _apply_pending_updates(
                    columns[entry], weights, n_steps, applied_steps, penalty_terms
                )
            scores[i] += values[entry] * weights[columns[entry]]
    return scores


@jit_kernel
def _apply_gradient_step(
    parts: IntArray,
    starts: IntArray,
    columns: IntArray,
    values: FloatArray,
    weights: FloatArray,
    residuals: FloatArray,
    rate: float,
) -> None:
    for i in range(len(parts)):
        for entry in range(starts[parts[i]], starts[parts[i] + 1]):
            weights[columns[entry]] -= rate * residuals[i] * values[entry]


@jit_kernel
def _apply_all_pending_updates(
    weights: FloatArray, n_steps: int, applied_steps: IntArray, penalty_terms: FloatArray
) -> None:
    for j in range(len(weights)):
        _apply_pending_updates(j, weights, n_steps, applied_steps, penalty_terms)
