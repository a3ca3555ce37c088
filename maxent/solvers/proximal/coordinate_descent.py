"""Coordinate descent and Hessian products through the columns of a sparse design."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import RandomState
from scipy import sparse

from maxent.arrays import FloatArray, FloatDType, IntArray, SparseArray, compute_offsets
from maxent.design.base import Design
from maxent.objective.cost_model import estimate_pass_cost
from maxent.objective.l1_box_penalty import L1BoxPenalty, minimize_coordinate
from maxent.objective.objective import Evaluation, Objective
from maxent.objective.tiling import Batch, Tile
from maxent.runtime.jit import jit_inline, jit_kernel
from maxent.runtime.memory import require_memory
from maxent.solvers.proximal.hessian_products import HessianProducts
from maxent.structures.categorical import RaggedCategorical


class _ColumnData(NamedTuple):
    """Weight j has the entries ``spans[j, 0]:spans[j, 1]``, for the label ``spans[j, 2]``.

    The row of a per-label weight's entry is an input, and that of a joint weight (label -1) is a
    score. Input i's score for label k is at ``i * strides[0] + k * strides[1]``. `input_indices`
    maps each score to its input, and `input_weights` has one weight per input.
    """

    spans: IntArray
    rows: IntArray
    values: FloatArray
    input_indices: IntArray
    marginals: FloatArray
    input_weights: FloatArray
    l2: FloatArray
    strides: tuple[int, int] = (1, 0)


class ColumnMajorDesign:
    """A design in column-major form: the attributes, followed by the joint features."""

    def __init__(self, design: Design) -> None:
        description = f"An L1 penalty or bounds on {design.n_entries:,} feature values"
        require_memory(
            30 * design.n_entries, description, "Use fewer features, or only an L2 penalty."
        )
        ones = [sparse.csc_array(np.ones((design.n_inputs, 1)))] * design.intercept
        per_label, joint = (
            [m.to_sparse().tocsc() for m in matrices]
            for matrices in (design.per_label, design.joint)
        )
        blocks = per_label + ones + joint
        for block in blocks:
            block.sum_duplicates()
        self._design = design
        self.starts = compute_offsets(np.concatenate([np.diff(block.indptr) for block in blocks]))
        self.rows = np.concatenate(
            [block.indices for block in blocks], dtype=np.uint32, casting="unsafe"
        )
        self.values = np.concatenate([block.data for block in blocks])

    def get_spans(self, positions: IntArray) -> IntArray:
        design = self._design
        n_attributes, width = design.table_shape
        columns, labels = np.divmod(positions, max(width, 1))
        if design.reference is not None:
            labels += labels >= design.reference
        joint = positions >= design.n_paired
        columns[joint], labels[joint] = positions[joint] - design.n_paired + n_attributes, -1
        return np.column_stack([self.starts[columns], self.starts[columns + 1], labels])


class CoordinateDescent:
    """Sweeps over single weights, in a quadratic model that is given by their columns."""

    def __init__(self, data: _ColumnData) -> None:
        self._data = data
        self.diagonal = np.empty(len(data.spans))
        order = self._group_by_label(np.arange(len(data.spans)))
        self.diagonal[order] = _compute_diagonal(data, order)
        self.entry_count = int(np.diff(data.spans[:, :2]).sum())

    @classmethod
    def from_columns(
        cls,
        objective: Objective,
        weights: FloatArray,
        positions: IntArray,
        columns: ColumnMajorDesign,
    ) -> Self:
        """Return the exact model of the weights at `positions`, for enumerated outcomes."""
        structure, frequencies = objective.batch.structure, objective.target.weights
        scores = objective.batch.map_scores(weights, lambda _, scores: scores)
        if isinstance(structure, RaggedCategorical):
            input_indices = structure.spread(np.arange(len(frequencies), dtype=np.uint32))
            marginals = structure.probabilities(scores)
        else:
            # With one score per input, the covariance is diagonal.
            input_indices, marginals = np.empty(0, np.uint32), np.empty(0)
            frequencies = structure.covariance(scores, frequencies, np.float64).compute_diagonal()
        design = objective.batch.design
        strides = design.n_labels, 1
        if (
            len(input_indices) and not design.joint
        ):  # A label's scores then stay in cache for its weights.
            marginals, strides = (
                marginals.reshape(-1, design.n_labels).T.ravel(),
                (1, design.n_inputs),
            )
        entries = columns.get_spans(positions), columns.rows, columns.values
        return cls(
            _ColumnData(
                *entries, input_indices, marginals, frequencies, objective.l2[positions], strides
            )
        )

    @classmethod
    def from_nodes(
        cls, objective: Objective, weights: FloatArray, positions: IntArray, columns: SparseArray
    ) -> Self:
        """Return the model in which the nodes of a chain or a graph are independent.

        It is nearly exact for rare features, which seldom occur at neighboring nodes. `columns`
        are as `build_node_columns` returns them.
        """
        batch, n_labels = objective.batch, objective.batch.design.n_labels
        marginals = batch.map_scores(weights, lambda part, scores: part.probabilities(scores))
        frequencies = batch.structure.spread(objective.target.weights)[::n_labels].copy()
        starts = columns.indptr.astype(np.int64)
        spans = np.column_stack([starts[:-1], starts[1:], np.full(len(positions), -1)])
        entries = spans, columns.indices.astype(np.uint32), columns.data
        input_indices = np.arange(len(frequencies), dtype=np.uint32).repeat(n_labels)
        return cls(
            _ColumnData(
                *entries, input_indices, marginals.ravel(), frequencies, objective.l2[positions]
            )
        )

    def _group_by_label(self, indices: IntArray) -> IntArray:
        """Return a stable order of `indices` in which each label's weights are adjacent."""
        return np.argsort(self._data.spans[indices, 2].astype(np.int16), kind="stable")

    def _allocate_state(self) -> tuple[FloatArray, FloatArray]:
        """Allocate the change of each score, and each input's mean score change."""
        input_count = len(self._data.input_weights)
        return np.zeros(len(self._data.marginals) or input_count), np.zeros(input_count)

    def multiply(self, vector: FloatArray, indices: IntArray) -> FloatArray:
        """Return ``H[indices, indices] @ vector``."""
        order, product = self._group_by_label(indices), np.empty_like(vector)
        product[order] = _multiply_hessian(
            self._data, indices[order], vector[order], *self._allocate_state()
        )
        return product

    def run_sweeps(
        self,
        weights: FloatArray,
        gradient: FloatArray,
        l1_box_penalty: L1BoxPenalty,
        random: RandomState,
        count: int,
    ) -> None:
        """Minimize over each weight in turn. `weights` and the `gradient` change in place."""
        orders = (random.permutation(len(weights)) for _ in range(count))
        order = np.concatenate([order[self._group_by_label(order)] for order in orders])
        model = self._data, order, self.diagonal
        _run_coordinate_sweep(*model, weights, gradient, *l1_box_penalty, *self._allocate_state())


def build_node_columns(batch: Batch, positions: IntArray) -> SparseArray:
    """Return the map from the weights at `positions` to the nodes' scores, as a CSC array."""
    selection = batch.design.select_weights(positions)

    def build_rows(tile: Tile) -> SparseArray:
        shape = tile.batch.structure.n_leading, tile.batch.design.n_scores
        return tile.batch.design.combine_rows(sparse.eye_array(*shape, format="csr"), selection)

    return sparse.vstack(batch.map_tiles(build_rows)).tocsc()


class ColumnHessianProducts(HessianProducts):
    """The `HessianProducts` of a sparse design in memory, which read only the weights' columns."""

    def __init__(
        self,
        objective: Objective,
        point: Evaluation,
        positions: IntArray,
        descent: CoordinateDescent,
    ) -> None:
        super().__init__(objective, point, positions)
        self._coordinate_descent, self.diagonal = descent, descent.diagonal
        # Row products use SIMD, whereas column entries are processed one at a time.
        is_faster = estimate_pass_cost(objective.batch) < 5 * descent.entry_count
        self._use_row_products = is_faster and objective.batch.design.n_labels > 1

    def multiply(
        self, vector: FloatArray, indices: IntArray, precision: FloatDType = np.float64
    ) -> FloatArray:
        if self._use_row_products:
            return super().multiply(vector, indices, precision)
        return self._coordinate_descent.multiply(vector, indices)


@jit_inline
def _get_entry_indices(data: _ColumnData, label: int, entry: int) -> tuple[int, int]:
    """Return an entry's score and its input."""
    row = data.rows[entry]
    if label < 0:
        return np.uint64(row), np.uint64(data.input_indices[row])  # type: ignore[return-value]
    score = row * data.strides[0] + label * data.strides[1]
    return np.uint64(score), np.uint64(row)  # type: ignore[return-value]


@jit_inline
def _accumulate_score_changes(
    data: _ColumnData, j: int, step: float, changes: FloatArray, means: FloatArray
) -> None:
    """Accumulate the score changes caused by a `step` of weight j."""
    entries = range(np.uint64(data.spans[j, 0]), np.uint64(data.spans[j, 1]))
    if not len(data.input_indices):
        for entry in entries:
            changes[data.rows[entry]] += (
                step * data.values[entry] * data.input_weights[data.rows[entry]]
            )
        return
    for entry in entries:
        score, input_index = _get_entry_indices(data, data.spans[j, 2], entry)
        changes[score] += step * data.values[entry]
        means[input_index] += step * data.values[entry] * data.marginals[score]


@jit_kernel
def _compute_gradient_change(
    data: _ColumnData, j: int, changes: FloatArray, means: FloatArray
) -> float:
    """Return the change in the gradient of weight j caused by the score `changes`."""
    entries, total = range(np.uint64(data.spans[j, 0]), np.uint64(data.spans[j, 1])), 0.0
    if not len(data.input_indices):
        for entry in entries:
            total += data.values[entry] * changes[data.rows[entry]]
        return total
    for entry in entries:
        score, input_index = _get_entry_indices(data, data.spans[j, 2], entry)
        weighted_marginal = data.input_weights[input_index] * data.marginals[score]
        total += data.values[entry] * weighted_marginal * (changes[score] - means[input_index])
    return total


@jit_kernel
def _compute_diagonal(data: _ColumnData, order: IntArray) -> FloatArray:
    diagonal = np.empty(len(order))
    for i, j in enumerate(order):
        last: Any = np.uint64(0)
        mean = total = squares = 0.0
        for entry in range(np.uint64(data.spans[j, 0]), np.uint64(data.spans[j, 1])):
            value = data.values[entry]
            if not len(data.input_indices):
                total += value * value * data.input_weights[data.rows[entry]]
                continue
            score, input_index = _get_entry_indices(data, data.spans[j, 2], entry)
            if input_index != last:
                total, last, mean = total - data.input_weights[last] * mean * mean, input_index, 0.0
            mean += value * data.marginals[score]
            squares += value * value * data.marginals[score] * data.input_weights[input_index]
        variance = max(total + squares - data.input_weights[last] * mean * mean, 1e-14 * squares)
        diagonal[i] = variance + data.l2[j]
    return diagonal


@jit_kernel
def _multiply_hessian(
    data: _ColumnData, indices: IntArray, vector: FloatArray, changes: FloatArray, means: FloatArray
) -> FloatArray:
    """Return ``H[indices, indices] @ vector``."""
    product = np.empty_like(vector)
    for i in range(len(indices)):
        if vector[i]:
            _accumulate_score_changes(data, indices[i], vector[i], changes, means)
    for i in range(len(indices)):
        product[i] = (
            _compute_gradient_change(data, indices[i], changes, means)
            + data.l2[indices[i]] * vector[i]
        )
    return product


@jit_kernel
def _run_coordinate_sweep(
    data: _ColumnData,
    order: IntArray,
    diagonal: FloatArray,
    weights: FloatArray,
    gradient: FloatArray,
    l1: FloatArray,
    mean: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    changes: FloatArray,
    means: FloatArray,
) -> None:
    for j in order:
        slope = gradient[j] + _compute_gradient_change(data, j, changes, means)
        change = minimize_coordinate(j, diagonal[j], slope, weights, l1, mean, lower, upper)
        if change:
            gradient[j] += data.l2[j] * change
            _accumulate_score_changes(data, j, change, changes, means)
    for j in order[: len(gradient)]:
        gradient[j] += _compute_gradient_change(data, j, changes, means)
