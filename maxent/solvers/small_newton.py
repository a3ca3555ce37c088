"""A fast path of `NewtonCholesky` for small problems, where Python overhead would dominate.

The entire fit is one kernel. It accepts only well-conditioned problems and leaves the others to the
general method, against which it is tested.
"""

from typing import NamedTuple

import numpy as np

from maxent.arrays import BoolArray, FloatArray, IntArray
from maxent.design.base import write_hstack
from maxent.objective.objective import Evaluation, Objective
from maxent.runtime.jit import (
    compute_exp_nonpositive,
    compute_log_above_one,
    jit_inline,
    jit_kernel,
)
from maxent.solvers.stopping import SolverOptions
from maxent.structures.binary import Bernoulli
from maxent.structures.categorical import Categorical, RaggedCategorical

_MAX_WEIGHTS, _MAX_GRAM_OPERATIONS = 256, 2e7
_MAX_CELLS, _MAX_CANDIDATE_CELLS = 200_000, 1_500_000
_MAX_STEPS = 60
_MIN_PIVOT = 1e-6  # Relative to the Hessian scaled to a unit diagonal.
# J is computed as a difference of sums, which loses precision with larger scores.
_MAX_SCORE = 50.0


class _DenseProblem(NamedTuple):
    """The loss ``totals @ log Z - weights @ observed_sums - observed_offset``.

    For a weight table, `columns` are the attributes (d, n), `n_zeros` labels have no weights, and
    `offset` is None. For choice sets, `columns` and `offset` come from
    `_pack_candidate_differences`, and `n_zeros` is None.
    """

    columns: FloatArray
    n_zeros: float | None
    offset: FloatArray | None
    observed_sums: FloatArray
    observed_offset: float


def minimize_small(
    objective: Objective, start: FloatArray, options: SolverOptions
) -> tuple[Evaluation, float] | None:
    """Return the optimum and its proven gap, or None if this path does not apply."""
    n_weights = objective.n_weights
    is_supported = (
        objective.is_zero_mean_l2 and objective.is_convex and not objective.distributed_data
    )
    if not (
        is_supported
        and n_weights <= _MAX_WEIGHTS
        and (data := _build_dense_problem(objective, start))
    ):
        return None
    weights, gradient, history = start.copy(), np.empty(n_weights), np.empty(_MAX_STEPS)
    totals = np.array(objective.target.weights)
    tolerances = float(options.criterion.tol), float(options.criterion.refinement_gap)
    n_points, gap = _run_newton(
        *data,
        totals,
        objective.l2.copy(),
        objective.sum_to_zero_rows,
        *tolerances,
        weights,
        gradient,
        history,
    )
    if not n_points or history[n_points - 1] < 1e-3 * objective.total_weight:
        return None
    options.monitor.history += history[: n_points - 1].tolist()
    objective.cache["determined"] = True
    return options.monitor.record_iteration(
        Evaluation(weights, float(history[n_points - 1]), gradient, None)
    ), gap


def _build_dense_problem(objective: Objective, start: FloatArray) -> _DenseProblem | None:
    """Return the first arguments of `_run_newton`, or None for large or unsupported data."""
    batch, n_weights = objective.batch, objective.n_weights
    design, structure = batch.design, batch.structure
    if type(structure) in (Bernoulli, Categorical) and not design.joint and batch.offset is None:
        if n_weights * design.n_inputs > min(_MAX_CELLS, _MAX_GRAM_OPERATIONS / n_weights):
            return None
        rows, observed = (
            design.to_dense_attributes(np.float64),
            objective.target.compute_observed_counts(structure, start),
        )
        n_zeros = float(isinstance(structure, Bernoulli) or design.reference is not None)
        return _DenseProblem(
            rows.T.copy(), n_zeros, None, (rows.T @ design.reshape_by_input(observed)).ravel(), 0.0
        )
    if not isinstance(structure, RaggedCategorical) or design.n_paired:
        return None
    depth = int(np.diff(structure.starts).max()) - 1
    max_cells = min(
        _MAX_CANDIDATE_CELLS, 3_000 * max(design.n_inputs, 10), _MAX_GRAM_OPERATIONS / n_weights
    )
    if not 0 < n_weights * depth * design.n_inputs <= max_cells:
        return None
    # The offset is packed as an additional feature.
    rows = np.empty((design.n_scores, n_weights + 1), order="F")
    write_hstack(design.joint, rows)
    rows[:, -1] = 0.0 if batch.offset is None else batch.offset
    observed = np.array(objective.target.compute_observed_counts(structure, start))
    columns, sums = _pack_candidate_differences(rows.T, structure.starts, depth, observed)
    if columns[-1].max() > _MAX_SCORE:  # As when an offset rules a first option out.
        return None
    return _DenseProblem(columns[:-1], None, columns[-1], sums[:-1], float(sums[-1]))


@jit_kernel
def _pack_candidate_differences(
    features: FloatArray, starts: IntArray, depth: int, observed: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the `features` (d, n_scores) less each set's first option, and their `observed` sums.

    The sets' second options come first, then their third, and so on to some `depth`, so that loops
    run across sets. The last feature is an offset, and is -inf where a set has no such option.
    """
    n = len(starts) - 1
    columns, sums = np.empty((len(features), depth * n)), np.empty(len(features))
    for j in range(len(features)):
        padding, total = -np.inf if j == len(features) - 1 else 0.0, 0.0
        for k in range(depth):
            for i in range(n):
                first, option = np.uint64(starts[i]), np.uint64(starts[i] + k + 1)
                difference = padding
                if option < np.uint64(starts[i + 1]):
                    difference = features[j, option] - features[j, first]
                    total += observed[option] * difference
                columns[j, np.uint64(k * n + i)] = difference
        sums[j] = total
    return columns, sums


@jit_kernel
def _run_newton(
    columns: FloatArray,
    n_zeros: float | None,
    offset: FloatArray | None,
    observed_sums: FloatArray,
    observed_offset: float,
    totals: FloatArray,
    l2: FloatArray,
    sum_to_zero_rows: BoolArray,
    tol: float,
    refinement_gap: float,
    weights: FloatArray,
    gradient: FloatArray,
    history: FloatArray,
) -> tuple[int, float]:
    """Optimize `weights` in place. Return the used length of `history` (0 on failure) and gap.

    The first arguments are the fields of `_DenseProblem`. The gap is certified as in
    `NewtonCholesky`.
    """
    n, shape = len(weights), (len(weights) // len(columns), columns.shape[1])
    scores, hessian_scores, counts = np.empty(shape), np.empty(shape), np.empty(shape)
    factor, scale, step, trial = np.empty((n, n)), np.empty(n), np.zeros(n), np.empty(n)
    value = estimate = np.inf
    length, n_points, age = 1.0, 0, n
    for _ in range(len(history)):
        trial_value = -observed_offset
        for j in range(n):
            trial[j] = weights[j] - length * step[j]
            trial_value += (l2[j] * trial[j] / 2 - observed_sums[j]) * trial[j]
        _write_scores(columns, trial, scores)
        if n_zeros is not None:
            trial_value += _compute_expected_counts(scores, n_zeros, totals, counts)
        if offset is not None:
            by_rank = (scores[0] + offset).reshape(-1, len(totals))
            trial_value += _compute_expected_counts(
                by_rank, 1.0, totals, counts.reshape(by_rank.shape)
            )
        if not trial_value <= value - 1e-4 * length * estimate + 1e-11 * value and n_points:
            length, age = length / 3, n
            continue
        history[n_points] = value = trial_value
        length, n_points, expected = 1.0, n_points + 1, np.dot(columns, counts.T)
        for j in range(n):
            weights[j] = trial[j]
            gradient[j] = (
                expected[j // shape[0], j % shape[0]] - observed_sums[j] + l2[j] * trial[j]
            )
        previous_estimate, target_gap = estimate, min(tol * max(value, 1.0), refinement_gap)
        estimate = _solve_newton_system(factor, scale, gradient, step) if age < n else np.inf
        # A Hessian costs about one pass per thirty weights. It is reused while convergence is fast.
        if not estimate < previous_estimate * (0.01 if 30 * age >= n else 0.5):
            if n_zeros is not None:
                factor = _compute_label_hessian(columns, counts, totals, sum_to_zero_rows)
            if offset is not None:
                factor = _compute_candidate_hessian(columns, counts[0], totals)
            if not _factorize_hessian(factor, l2, scale):
                break
            estimate, age = _solve_newton_system(factor, scale, gradient, step), 0
            hessian_scores = scores.copy()
        age += 1
        if estimate < target_gap:
            growth = np.exp(2 * _compute_max_abs(scores - hessian_scores))
            if estimate * growth <= target_gap:
                is_reliable = _compute_max_abs(scores) < _MAX_SCORE
                is_reliable &= _compute_max_score_change(columns, step, scores) * growth < 0.05
                _solve_newton_system(factor, scale, scale, step)
                if not (is_reliable and _compute_max_score_change(columns, step, scores) < 1e4):
                    break
                return n_points, estimate * growth
    return 0, np.inf


@jit_inline
def _write_scores(columns: FloatArray, weights: FloatArray, scores: FloatArray) -> None:
    """Write `scores`, with a row for each column of the table."""
    for k in range(len(scores)):
        for i in range(scores.shape[1]):
            scores[k, i] = 0.0
        for a in range(len(columns)):
            weight = weights[a * len(scores) + k]
            for i in range(scores.shape[1]):
                scores[k, i] += weight * columns[a, i]


@jit_kernel
def _compute_max_score_change(columns: FloatArray, step: FloatArray, scratch: FloatArray) -> float:
    """Return the maximum score change caused by `step`. This overwrites `scratch`."""
    _write_scores(columns, step, scratch)
    return _compute_max_abs(scratch)


@jit_kernel
def _compute_max_abs(table: FloatArray) -> float:
    """Return the maximum magnitude, comparing bit patterns because integer max vectorizes."""
    bits = 0
    for k in range(len(table)):
        for i in range(table.shape[1]):
            bits = max(bits, int(np.float64(abs(table[k, i])).view(np.int64)))
    return float(np.int64(bits).view(np.float64))


@jit_kernel
def _compute_expected_counts(
    scores: FloatArray, n_zeros: float, totals: FloatArray, counts: FloatArray
) -> float:
    """Write `totals` times the probabilities, and return ``totals @ log Z``."""
    max_scores, sums, value = np.empty(len(totals)), np.empty(len(totals)), 0.0
    for i in range(len(totals)):
        max_scores[i] = 0.0 if n_zeros else -np.inf
    for k in range(len(scores)):
        for i in range(len(totals)):
            max_scores[i] = scores[k, i] if scores[k, i] > max_scores[i] else max_scores[i]
    for i in range(len(totals)):
        sums[i] = n_zeros * compute_exp_nonpositive(-abs(max_scores[i]))
    for k in range(len(scores)):
        for i in range(len(totals)):
            counts[k, i] = compute_exp_nonpositive(scores[k, i] - max_scores[i])
            sums[i] += counts[k, i]
    for i in range(len(totals)):
        value += totals[i] * (compute_log_above_one(sums[i]) + max_scores[i])
        sums[i] = totals[i] / sums[i]
    for k in range(len(scores)):
        for i in range(len(totals)):
            counts[k, i] *= sums[i]
    return value


@jit_kernel
def _compute_label_hessian(
    columns: FloatArray, counts: FloatArray, totals: FloatArray, sum_to_zero_rows: BoolArray
) -> FloatArray:
    """Return the loss's Hessian, with curvature added along each sum-to-zero row's shift."""
    (width, n), d = counts.shape, len(columns)
    weighted, others = np.empty((d * width, n)), np.empty((d * width, n))
    for k in range(width):
        remainder = np.empty(n)
        for i in range(n):
            remainder[i] = (width == 1) - counts[k, i] / max(totals[i], 1e-300)
        for a in range(d):
            for i in range(n):
                weighted[a * width + k, i] = columns[a, i] * counts[k, i]
                others[a * width + k, i] = columns[a, i] * remainder[i]
    matrix: FloatArray = np.dot(weighted, others.T)
    if width > 1:
        within = np.dot(weighted, columns.T)
        for j in range(d * width):
            for a in range(d):
                matrix[j, a * width + j % width] += within[j, a]
    for a in range(len(sum_to_zero_rows)):
        shift_curvature = sum_to_zero_rows[a] * matrix[a * width, a * width] / width
        for j in range(a * width, a * width + width):
            for k in range(a * width, a * width + width):
                matrix[j, k] += shift_curvature
    return matrix


@jit_kernel
def _compute_candidate_hessian(
    columns: FloatArray, counts: FloatArray, totals: FloatArray
) -> FloatArray:
    """Return the sum of ``count * x (x - mean)'`` over the options, in blocks of sets."""
    d, n = len(columns), len(totals)
    depth, matrix = len(counts) // n, np.zeros((d, d))
    n_block = 16 + 2_000 // (d * depth) // 16 * 16
    for first in range(0, n, n_block):
        size = min(n_block, n - first)
        weighted, centered = np.empty((d, depth * size)), np.empty((d, depth * size))
        means, inverses = np.empty(size), 1 / np.maximum(totals[first : first + size], 1e-300)
        for j in range(d):
            means[:] = 0.0
            for k in range(depth):
                column, option_counts, out = (
                    columns[j, k * n + first :],
                    counts[k * n + first :],
                    weighted[j, k * size :],
                )
                for i in range(size):
                    out[i] = column[i] * option_counts[i]
                    means[i] += out[i]
            for k in range(depth):
                column, out = columns[j, k * n + first :], centered[j, k * size :]
                for i in range(size):
                    out[i] = column[i] - means[i] * inverses[i]
        matrix += np.dot(weighted, centered.T)
    return matrix


@jit_kernel
def _factorize_hessian(matrix: FloatArray, l2: FloatArray, scale: FloatArray) -> bool:
    """Add `l2`, scale, and Cholesky-factorize in place. Return whether all pivots are safe."""
    for j in range(len(matrix)):
        matrix[j, j] += l2[j]
        scale[j] = np.sqrt(matrix[j, j])
        for k in range(j + 1):
            remainder = matrix[j, k] / scale[j] / scale[k]
            for m in range(k):
                remainder -= matrix[j, m] * matrix[k, m]
            if k == j and not remainder > _MIN_PIVOT:
                return False
            matrix[j, k] = np.sqrt(remainder) if k == j else remainder / matrix[k, k]
    return True


@jit_kernel
def _solve_newton_system(
    factor: FloatArray, scale: FloatArray, vector: FloatArray, out: FloatArray
) -> float:
    """Write ``inverse(H) @ vector`` to `out`, and return half its product with `vector`."""
    total = 0.0
    for j in range(len(out)):
        remainder = vector[j] / scale[j]
        for k in range(j):
            remainder -= factor[j, k] * out[k]
        out[j] = remainder / factor[j, j]
        total += out[j] * out[j]
    for j in range(len(out) - 1, -1, -1):
        solution = out[j] / factor[j, j]
        for k in range(j):
            out[k] -= factor[j, k] * solution
        out[j] = solution / scale[j]
    return total / 2
