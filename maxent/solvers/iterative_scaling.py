"""Iterative scaling, for nonnegative features.

Each weight takes the step d that minimizes a bound on J in which the weights do not interact:

    sum over outcomes of p * f * exp(d * size)  +  l2 * (w + d - mean)  =  the observed total of f

An outcome's `size` is the sum of its features in the improved form (Della Pietra, Della Pietra and
Lafferty, 1997), and the greatest such sum in the generalized one (Darroch and Ratcliff, 1972).
The L2 term is Chen and Rosenfeld's (2000).
"""

from functools import partial

import numpy as np

from maxent.arrays import FloatArray
from maxent.objective.objective import Evaluation, Objective
from maxent.objective.tiling import Tile
from maxent.runtime.jit import compute_exp_nonpositive, jit_kernel
from maxent.solvers.scipy_solvers import measure_gap
from maxent.solvers.stopping import SolverOptions

# The maximum score change per step. The step of an unobserved feature would be infinite.
_MAX_SCORE_CHANGE = 20.0


def _run_iterative_scaling(
    name: str, n_sizes: int, objective: Objective, start: FloatArray, options: SolverOptions
) -> tuple[Evaluation, float, str]:
    batch, targets, monitor = objective.batch, objective.tile_targets, options.monitor
    sizes, groups = _quantize_feature_sums(
        np.concatenate(
            batch.map_tiles(lambda tile: tile.batch.design.compute_scores(np.ones_like(start)))
        ),
        n_sizes,
    )
    observed = batch.multiply_transposed(
        lambda tile: targets[tile.tile_index].compute_observed_counts(
            tile.batch.structure, np.empty(0)
        )
    )
    point, gap, next_check = (
        monitor.record_iteration(objective.compute_value_and_gradient(start, n_sizes > 1)),
        np.inf,
        0,
    )

    def compute_group_marginals(group: int, tile: Tile) -> FloatArray:
        return np.asarray(marginals[tile.tile_index] * (groups[tile.score_slice] == group))

    while not monitor.stop_reason:
        l2_gradient = objective.l2 * (
            point.weights - (0 if objective.mean is None else objective.mean)
        )
        # The gradient contains the sum over all groups, so the last group needs no product.
        expected = np.empty((len(sizes), len(start)))
        expected[-1] = point.gradient + observed - l2_gradient
        if len(sizes) > 1:
            assert point.scores
            pairs = zip(batch.tiles, point.scores, targets, strict=True)
            marginals = [
                tile.batch.structure.infer(scores, target.weights)[1]
                for tile, scores, target in pairs
            ]
        for group in range(len(sizes) - 1):
            expected[group] = batch.multiply_transposed(partial(compute_group_marginals, group))
            expected[-1] -= expected[group]
        step = _solve_scaling_steps(
            expected.clip(min=0), sizes, observed - l2_gradient, objective.l2
        )
        previous_value = point.value
        point = monitor.record_iteration(
            objective.compute_value_and_gradient(point.weights + step, n_sizes > 1)
        )
        # Measuring the gap costs many iterations, so it is deferred until the decrease is small.
        required_gap, iteration = (
            options.criterion.compute_required_gap(point.value),
            len(monitor.history),
        )
        if previous_value - point.value < required_gap / 100 and iteration >= next_check:
            if (gap := measure_gap(objective, point, required_gap, options)) <= required_gap:
                return point, gap, name
            next_check = iteration * 3 // 2
    return (
        point,
        measure_gap(objective, point, options.criterion.compute_required_gap(point.value), options),
        name,
    )


minimize_gis = partial(_run_iterative_scaling, "gis", 1)
minimize_iis = partial(_run_iterative_scaling, "iis", 12)


def _quantize_feature_sums(totals: FloatArray, n_sizes: int) -> tuple[FloatArray, FloatArray]:
    """Round `totals` up to a few sizes, preserving the bound. Return the sizes and groups."""
    sizes = np.unique(totals[totals > 0]) if totals.any() else np.ones(1)
    if len(sizes) > n_sizes:
        sizes = np.unique(
            np.quantile(totals[totals > 0], np.arange(1, n_sizes + 1) / n_sizes, method="higher")
        )
    return sizes, sizes.searchsorted(totals)


@jit_kernel
def _solve_scaling_steps(
    expected: FloatArray, sizes: FloatArray, targets: FloatArray, l2: FloatArray
) -> FloatArray:
    """Solve ``sum(expected[:, j] * exp(d * sizes)) + l2[j] * d = targets[j]`` by Newton steps.

    The left side is convex and increasing, so after one step the iterates decrease to the root.
    """
    steps, values, slopes = np.zeros_like(targets), np.empty_like(targets), np.empty_like(targets)
    max_step = _MAX_SCORE_CHANGE / sizes[-1]
    for _ in range(60):
        for j in range(len(steps)):
            values[j], slopes[j] = l2[j] * steps[j] - targets[j], l2[j] + 1e-300
        for group in range(len(sizes)):
            for j in range(len(steps)):
                scaled_expectation = (
                    expected[group, j]
                    * compute_exp_nonpositive(steps[j] * sizes[group] - _MAX_SCORE_CHANGE)
                    * np.exp(_MAX_SCORE_CHANGE)
                )
                values[j], slopes[j] = (
                    values[j] + scaled_expectation,
                    slopes[j] + scaled_expectation * sizes[group],
                )
        unconverged_count = 0
        for j in range(len(steps)):
            new_step = min(max(steps[j] - values[j] / slopes[j], -max_step), max_step)
            unconverged_count += abs(new_step - steps[j]) * sizes[-1] > 1e-3
            steps[j] = new_step
        if not unconverged_count:
            break
    return steps
