"""Dual coordinate ascent on J, for a sparse design under a uniform L2 penalty.

At the optimum ``w = sum_i s_i x_i (y_i - q_i) / l2``, where q_i is the model's distribution for
input i. Each update moves one dual variable q_i toward the model's distribution and adjusts the
weights (Shalev-Shwartz and Zhang, 2013). On text, a few epochs replace a hundred Hessian products.
An augmented Lagrangian enforces the constraint of the unpenalized intercept.
"""

import numpy as np

from maxent.arrays import FloatArray, IntArray
from maxent.objective.objective import Objective
from maxent.objective.targets import Outcomes
from maxent.runtime import simd
from maxent.runtime.jit import compute_exp_nonpositive, jit_inline, jit_kernel

_WORK_PER_CALL = 100_000_000  # Ctrl-C is handled only between kernel calls.
# Each row's update depends on the previous one, and this latency dominates on short rows.
_MIN_ROW_WORK = 12
_MAX_ROWS_PER_COLUMN = 2  # With more rows per column, the row updates conflict.
# Relative to the median squared row norm. Smaller values are slower; larger ones oscillate.
_INTERCEPT_NORM_RATIO = 0.1
# The minimum coupling summed over rows, which matters under a strong penalty.
_MIN_INTERCEPT_COUPLING = 100


class DualAscent:
    """The dual ascent state. Initially each q is one-hot on the observed label, so w is zero."""

    @staticmethod
    def supports_objective(objective: Objective) -> bool:
        design = objective.batch.design
        l2 = objective.l2[: objective.n_weights - design.intercept * design.n_labels]
        return (
            isinstance(objective.target, Outcomes)
            and not objective.distributed_data
            and objective.is_zero_mean_l2
            and objective.batch.offset is None
            and design.reference is None
            and not (design.joint or design.is_dense)
            and design.n_entries * design.n_labels > _MIN_ROW_WORK * design.n_inputs
            and design.n_inputs <= _MAX_ROWS_PER_COLUMN * design.table_shape[0]
            and 0 < l2.min() == l2.max()
        )

    def __init__(self, objective: Objective, start: FloatArray) -> None:
        design, target = objective.batch.design, objective.target
        assert isinstance(target, Outcomes)
        self._matrix = design.to_sparse_attributes()
        self._has_intercept = design.intercept
        width = design.n_labels
        precision = np.float64 if width == 1 else np.float32
        self._entries = self._matrix.get_csr_arrays(precision)
        self._row_scales = target.weights / objective.l2[0]
        self._squared_norms = _compute_squared_norms(self._entries[0], self._entries[2])
        scaled_median_norm = _INTERCEPT_NORM_RATIO * float(np.median(self._squared_norms) or 1)
        self._augmentation = (
            max(scaled_median_norm, _MIN_INTERCEPT_COUPLING / self._row_scales.sum())
            * design.intercept
        )
        # Any permutation works, and this generator is fast to seed.
        self._random = np.random.default_rng(0)
        self._active_rows = np.flatnonzero(target.weights)
        self._l2 = objective.l2[0]
        self._width, n_columns = width, self._matrix.shape[1]
        self._weight_table = (
            np.zeros((n_columns, 1)) if width == 1 else simd.allocate_padded_table(n_columns, width)
        )
        self._intercept = np.zeros(width) + (
            design.get_weight_table(start)[-1] if design.intercept else 0
        )
        # The cumulative contribution of the rows to the intercept.
        self._constraint_residual = np.zeros(width)
        self._dual_variables = objective.batch.structure.indicators(target.outcomes).astype(
            precision
        )
        self._dual_variables = self._dual_variables.reshape(-1, width)

    def compute_coupling(self) -> float:
        """Return the mean sensitivity of a row's scores to its q. Larger values converge slower."""
        return float(
            np.mean(self._squared_norms[self._active_rows] * self._row_scales[self._active_rows])
        )

    def run_epoch(self) -> float:
        """Visit each row once, in a new order, and return an estimate of the duality gap."""
        run_kernel = _run_binary_epoch if self._width == 1 else _run_multiclass_epoch
        n_calls = 1 + self._matrix.n_entries * self._width // _WORK_PER_CALL
        previous_intercept, gap = self._intercept.copy(), 0.0
        self._random.shuffle(self._active_rows)
        for rows in (
            np.array_split(self._active_rows, n_calls) if n_calls > 1 else [self._active_rows]
        ):
            state = self._dual_variables, self._weight_table, self._intercept
            gap += run_kernel(
                rows,
                *self._entries,
                self._squared_norms,
                self._row_scales,
                self._augmentation,
                *state,
            )
        self._constraint_residual += self._intercept - previous_intercept
        self._intercept += self._constraint_residual
        return float(gap * self._l2)

    def compute_weights(self) -> FloatArray:
        intercept = (self._intercept - self._constraint_residual)[
            : None if self._has_intercept else 0
        ]
        return np.concatenate(
            [self._weight_table[:, : self._width].ravel(), intercept], dtype=float
        )

    def compute_penalty(self) -> float:
        """Return the penalty at the current weights, which is a lower bound on J."""
        return float(self._l2 * np.vdot(self._weight_table, self._weight_table) / 2)


@jit_kernel
def _compute_squared_norms(starts: IntArray, values: FloatArray) -> FloatArray:
    squared_norms = np.empty(starts.size - 1)
    for i in range(squared_norms.size):
        total = 0.0
        for entry in range(starts[i], starts[i + 1]):
            total += values[entry] * values[entry]
        squared_norms[i] = total
    return squared_norms


@jit_inline
def _prefetch_rows(
    rows: IntArray,
    index: int,
    starts: IntArray,
    columns: IntArray,
    values: FloatArray,
    q: FloatArray,
) -> None:
    """Prefetch upcoming rows, whose random order defeats the hardware prefetcher."""
    if index + 4 < rows.size:
        near_row, far_row = rows[index + 2], rows[index + 4]
        simd.prefetch_range(starts, far_row, 1)
        simd.prefetch_range(q, far_row * q.shape[1], q.shape[1])
        simd.prefetch_range(columns, starts[near_row], starts[near_row + 1] - starts[near_row])
        simd.prefetch_range(values, starts[near_row], starts[near_row + 1] - starts[near_row])


@jit_kernel
def _run_binary_epoch(
    rows: IntArray,
    starts: IntArray,
    columns: IntArray,
    values: FloatArray,
    squared_norms: FloatArray,
    row_scales: FloatArray,
    augmentation: float,
    q: FloatArray,
    table: FloatArray,
    intercept: FloatArray,
) -> float:
    """Update `q` (n, 1), `table` (n_columns, 1) and `intercept` (1,) for each of `rows`."""
    gap = 0.0
    for index, i in enumerate(rows):
        _prefetch_rows(rows, index, starts, columns, values, q)
        score = intercept[0]
        for entry in range(starts[i], starts[i + 1]):
            score += values[entry] * table[columns[entry], 0]
        odds = compute_exp_nonpositive(-abs(score))
        p = (1.0 if score > 0 else odds) / (1.0 + odds)
        midpoint = (p + q[i, 0]) / 2
        variance = abs(midpoint * (1 - midpoint)) + 1e-30
        gap += row_scales[i] * (p - q[i, 0]) ** 2 / variance / 2
        change = (p - q[i, 0]) / (1 + row_scales[i] * (squared_norms[i] + augmentation) * variance)
        q[i, 0] += change
        change *= row_scales[i]
        intercept[0] -= augmentation * change
        for entry in range(starts[i], starts[i + 1]):
            table[columns[entry], 0] -= values[entry] * change
    return gap


@jit_kernel
def _run_multiclass_epoch(
    rows: IntArray,
    starts: IntArray,
    columns: IntArray,
    values: FloatArray,
    squared_norms: FloatArray,
    row_scales: FloatArray,
    augmentation: float,
    q: FloatArray,
    table: FloatArray,
    intercept: FloatArray,
) -> float:
    """Like `_run_binary_epoch`, with one column per label and a padded `table`."""
    width, row_stride, gap = q.shape[1], table.shape[1], 0.0
    change, scratch = np.empty(width, table.dtype), np.empty((2, width))
    for index, i in enumerate(rows):
        _prefetch_rows(rows, index, starts, columns, values, q)
        for k in range(0, width, simd.get_lane_count(table)):
            total = simd.make_zeros(table)
            for entry in range(starts[i], starts[i + 1]):
                total = total + values[entry] * simd.load_masked(
                    table, columns[entry] * row_stride + k, width - k
                )
            simd.store_masked(change, k, width - k, total)
        coupling = row_scales[i] * (squared_norms[i] + augmentation)
        gap += row_scales[i] * _update_dual_variables(
            change, intercept, coupling, q[i], scratch[0], scratch[1]
        )
        for k in range(width):
            change[k] *= row_scales[i]
            intercept[k] -= augmentation * change[k]
        for k in range(0, width, simd.get_lane_count(table)):
            step = simd.load_masked(change, k, width - k)
            for entry in range(starts[i], starts[i + 1]):
                offset = columns[entry] * row_stride + k
                simd.store_masked(
                    table,
                    offset,
                    width - k,
                    simd.load_masked(table, offset, width - k) - values[entry] * step,
                )
    return gap


@jit_kernel
def _update_dual_variables(
    scores: FloatArray,
    intercept: FloatArray,
    coupling: float,
    q: FloatArray,
    p: FloatArray,
    slack: FloatArray,
) -> float:
    """Update `q` by a Newton step, write the step to `scores`, and return about KL(q, p).

    Moving q by d moves the scores by ``-coupling * d``, so the step solves
    ``(I + coupling * C) d = p - q``, where C is the covariance midway between p and q.
    """
    max_score = -np.inf
    for k in range(q.size):
        p[k] = scores[k] + intercept[k]
        max_score = p[k] if p[k] > max_score else max_score
    total = 0.0
    for k in range(q.size):
        p[k] = compute_exp_nonpositive(p[k] - max_score)
        total += p[k]
    gap = excess = total_slack = 0.0
    for k in range(q.size):
        residual, midpoint = p[k] / total - q[k], (p[k] / total + abs(q[k])) / 2 + 1e-20
        damping = 1 / (1 + coupling * midpoint)
        p[k], slack[k] = damping * residual, damping * midpoint
        gap, excess, total_slack = (
            gap + residual * residual / midpoint,
            excess + p[k],
            total_slack + slack[k],
        )
    for k in range(q.size):
        scores[k] = p[k] - excess / total_slack * slack[k]
        q[k] += scores[k]
    return gap / 2
