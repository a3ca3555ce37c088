"""The linear map from weights to scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeGuard

import numpy as np
from scipy import sparse

from maxent.arrays import (
    DenseOrSparse,
    FloatArray,
    FloatDType,
    IntArray,
    RowIndexer,
    SparseArray,
    count_rows,
)
from maxent.design.dense import DenseMatrix, compute_column_sums
from maxent.design.sparse import SparseMatrix
from maxent.runtime.thread_pool import split_range

type Matrix = DenseMatrix | SparseMatrix

MIN_LABELS_FOR_PRUNING = 32


def as_matrix(values: DenseOrSparse) -> Matrix:
    """Wrap an array or a CSR array, converting to dense where that is smaller and faster."""
    if not sparse.issparse(values):
        return DenseMatrix(values)
    if 3 * values.nnz > values.shape[0] * values.shape[1]:
        return DenseMatrix(values.toarray())
    return SparseMatrix.from_csr(values)


@dataclass(frozen=True)
class Design:
    """Inputs, encoded as a linear map from a vector of weights to a flat vector of scores.

    The weights start with a table that has a row for each attribute and a column for each label.
    The weights of joint features follow it.

    Parameters
    ----------
    n_inputs, n_scores : int
    per_label : tuple of horizontally stacked matrices
        The attributes, with one row for each input.
    joint : tuple of horizontally stacked matrices
        The joint features, with one row for each score.
    n_labels : int
        The number of scores that the table produces for each input.
    reference : int or None
        A label that has no column in the table, so its table score is zero.
    intercept : bool
        Whether the table has a last row, for an attribute that is always 1.
    """

    n_inputs: int
    n_scores: int
    per_label: tuple[Matrix, ...] = ()
    joint: tuple[Matrix, ...] = ()
    n_labels: int = 1
    reference: int | None = None
    intercept: bool = False

    @cached_property
    def table_shape(self) -> tuple[int, int]:
        n_attributes = sum(matrix.shape[1] for matrix in self.per_label) + self.intercept
        return n_attributes, self.n_labels - (self.reference is not None)

    @cached_property
    def n_paired(self) -> int:
        """The number of weights in the table."""
        return self.table_shape[0] * self.table_shape[1]

    @cached_property
    def n_weights(self) -> int:
        return self.n_paired + sum(matrix.shape[1] for matrix in self.joint)

    @cached_property
    def n_entries(self) -> int:
        """The number of stored entries."""
        return sum(matrix.n_entries for matrix in self.per_label + self.joint)

    @cached_property
    def n_handled(self) -> int:
        """The number of elements that one pass reads and writes."""
        copied = [m for m in self.per_label if isinstance(m, DenseMatrix) and m.needs_copy]
        return self.n_entries + sum(matrix.n_entries for matrix in copied) + 2 * self.n_scores

    @cached_property
    def is_dense(self) -> bool:
        return all(isinstance(matrix, DenseMatrix) for matrix in self.per_label + self.joint)

    @cached_property
    def needs_all_residuals(self) -> bool:
        """Whether any block's transposed product cannot be computed tile by tile."""
        return any(_is_transpose_deferred(matrix, self.table_shape[1]) for matrix in self.per_label)

    @cached_property
    def n_shared(self) -> int:
        """The total size of the arrays from `compute_transpose_partials`."""
        width = self.table_shape[1]
        return self.n_weights - width * sum(
            m.shape[1] for m in self.per_label if _is_transpose_deferred(m, width)
        )

    @property
    def n_summed(self) -> int:
        """The size of the partial sums that tiles accumulate into instead of allocating."""
        return 0

    def split_inputs(self, n_parts: float) -> list[slice]:
        """Split the inputs into about `n_parts` contiguous slices of similar cost."""
        return split_range(self.n_inputs, n_parts)

    def pack_weights(self, weights: FloatArray) -> FloatArray:
        """Return `weights` in the fastest layout for `compute_scores`. Call once for all tiles."""
        return weights

    def get_weight_table(self, weights: FloatArray) -> FloatArray:
        """Return a view of the table in `weights`."""
        return weights[: self.n_paired].reshape(self.table_shape)

    def take(self, rows: RowIndexer, positions: RowIndexer) -> Self:
        """Return the design of the inputs `rows`, whose scores have the indices `positions`."""
        return replace(
            self,
            n_inputs=count_rows(rows),
            n_scores=count_rows(positions),
            per_label=tuple(matrix.take(rows) for matrix in self.per_label),
            joint=tuple(matrix.take(positions) for matrix in self.joint),
        )

    def take_features(self, attributes: IntArray, joint: IntArray) -> Self:
        """Return the design of the sorted table rows `attributes` and features `joint`."""
        return replace(
            self,
            per_label=take_columns(self.per_label, attributes),
            joint=take_columns(self.joint, joint),
            intercept=self.intercept and self.table_shape[0] - 1 in attributes,
        )

    def drop_zero_weight_rows(self, weights: FloatArray) -> tuple[Self, FloatArray]:
        """Return the design and `weights` without the table's all-zero rows, if that saves time.

        Selecting columns costs about as much as multiplying them for a few dozen labels.
        """
        n_rows, width = self.table_shape
        if width < MIN_LABELS_FOR_PRUNING or self.joint or self.n_entries < 10 * n_rows:
            return self, weights
        nonzero_rows = np.flatnonzero(self.get_weight_table(weights).any(axis=1))
        if not 0 < 4 * len(nonzero_rows) < n_rows:
            return self, weights
        return self.take_features(nonzero_rows, nonzero_rows[:0]), self.get_weight_table(weights)[
            nonzero_rows
        ].ravel()

    def compute_scores(self, weights: FloatArray) -> FloatArray:
        """Return the scores, in the precision of `weights`: (n_weights,) -> (n_scores,)."""
        scores = (
            self._compute_table_scores(self.get_weight_table(weights)).ravel()
            if self.n_paired
            else None
        )
        for matrix, column_slice in _iter_column_slices(self.joint, self.n_paired):
            scores = _add_in_place(scores, matrix.multiply(weights[column_slice, None]).ravel())
        return np.zeros(self.n_scores, weights.dtype) if scores is None else scores

    def _compute_table_scores(self, table: FloatArray) -> FloatArray:
        scores = None
        for matrix, column_slice in _iter_column_slices(self.per_label):
            scores = _add_in_place(scores, matrix.multiply(table[column_slice]))
        if scores is None:
            scores = np.zeros((self.n_inputs, table.shape[1]), table.dtype)
        if self.intercept:
            scores += table[-1]
        return scores if self.reference is None else np.insert(scores, self.reference, 0, axis=1)

    def compute_transpose_partials(
        self, residuals: FloatArray, squared: bool = False, earlier: list[FloatArray] | None = None
    ) -> list[FloatArray]:
        """Return the blocks of the transposed product that add up over tiles, plus `earlier`."""
        by_input = self.reshape_by_input(residuals)
        partial_sums = [
            matrix.multiply_transposed(operand, squared)
            for matrices, operand in ((self.per_label, by_input), (self.joint, residuals[:, None]))
            for matrix in matrices
            if not _is_transpose_deferred(matrix, operand.shape[1])
        ]
        if self.intercept:
            partial_sums.insert(len(partial_sums) - len(self.joint), compute_column_sums(by_input))
        return partial_sums if earlier is None else accumulate_arrays(earlier, partial_sums)

    def finish_transpose(
        self, partial_sums: list[FloatArray], residuals: FloatArray, squared: bool = False
    ) -> FloatArray:
        """Return design.T @ residuals, (n_scores,) -> (n_weights,), given its `partial_sums`.

        With `squared`, each entry of the design is squared. `residuals` may be empty unless
        `needs_all_residuals` is true.
        """
        if not self.needs_all_residuals:
            return np.concatenate(
                [residuals[:0], *(partial_sum.ravel() for partial_sum in partial_sums)]
            )
        product, remaining = np.empty(self.n_weights, residuals.dtype), iter(partial_sums)
        table, by_input = self.get_weight_table(product), self.reshape_by_input(residuals)
        for matrix, column_slice in _iter_column_slices(self.per_label):
            if _is_transpose_deferred(matrix, table.shape[1]):
                matrix.multiply_transposed_into(table[column_slice], by_input, squared)
            else:
                table[column_slice] = next(remaining)
        if self.intercept:
            table[-1] = next(remaining)
        for _, column_slice in _iter_column_slices(self.joint, self.n_paired):
            product[column_slice] = next(remaining).ravel()
        return product

    def reshape_by_input(self, residuals: FloatArray) -> FloatArray:
        """Return the entries of `residuals` that depend on the table, with one row per input."""
        table = residuals.reshape(-1, self.n_labels)
        return table if self.reference is None else np.delete(table, self.reference, axis=1)

    def compute_value_range(self) -> FloatArray:
        """Return each feature's minimum and maximum, including zero: (2, n_weights)."""
        rows = np.hstack([*(m.compute_value_range() for m in self.per_label), [[0.0], [1.0]]])
        table = rows[:, : self.table_shape[0]].repeat(self.table_shape[1], axis=1)
        return np.hstack([table, *(matrix.compute_value_range() for matrix in self.joint)])

    def to_dense_attributes(self, precision: FloatDType) -> FloatArray:
        """Return a dense copy of the attributes: (n_inputs, n_attributes)."""
        return hstack_dense(self.per_label, self.n_inputs, precision, self.intercept)

    def to_dense(self, precision: FloatDType) -> FloatArray:
        """Return the design as a dense array: (n_scores, n_weights)."""
        if self.n_paired:
            return np.asarray(self.to_sparse().toarray(), precision)
        return hstack_dense(self.joint, self.n_scores, precision)

    def multiply_transposed_per_input(
        self, residuals: FloatArray, input_indices: IntArray
    ) -> FloatArray:
        """Return each input's term of design.T @ residuals, given the input index of each score."""
        gradients = np.empty((self.n_inputs, self.n_weights))
        if self.n_paired:
            pairs = (
                self.to_dense_attributes(np.float64)[:, :, None]
                * self.reshape_by_input(residuals)[:, None]
            )
            gradients[:, : self.n_paired] = pairs.reshape(self.n_inputs, -1)
        sums = sparse.csc_array((residuals, input_indices, np.arange(self.n_scores + 1))).tocsr()
        for matrix, column_slice in _iter_column_slices(self.joint, self.n_paired):
            gradients[:, column_slice] = (sums @ matrix.to_sparse()).toarray()
        return gradients

    def to_sparse_attributes(self) -> SparseMatrix:
        """Return the attributes, excluding the intercept, as one sparse matrix."""
        first, *others = self.per_label
        if isinstance(first, SparseMatrix) and not others:
            return first
        return SparseMatrix.from_csr(
            sparse.hstack([m.to_sparse() for m in self.per_label], format="csr")
        )

    def select_weights(self, positions: IntArray) -> Any:
        """Convert the weight indices `positions` to a selection for `combine_rows`."""
        return positions

    def combine_rows(self, combinations: SparseArray, selection: Any) -> SparseArray:
        """Return ``combinations @ design``, restricted to the columns in `selection`."""
        return combinations @ self.to_sparse()[:, selection]

    def to_sparse(self) -> SparseArray:
        """Return the design as a CSR array: (n_scores, n_weights)."""
        attributes = [matrix.to_sparse() for matrix in self.per_label]
        if self.intercept:
            attributes.append(sparse.csr_array(np.ones((self.n_inputs, 1))))
        labels = sparse.eye_array(self.n_labels, format="csr")
        labels = labels[:, [label for label in range(self.n_labels) if label != self.reference]]
        if self.n_labels > 1:
            attributes = [sparse.kron(block, labels, format="csr") for block in attributes]
        blocks = attributes + [matrix.to_sparse() for matrix in self.joint]
        return sparse.hstack([sparse.csr_array((self.n_scores, 0)), *blocks], format="csr")


def _is_transpose_deferred(matrix: Matrix, width: int) -> TypeGuard[SparseMatrix]:
    """Return whether the product runs after all tiles, because per-tile buffers are too large."""
    return width > 1 and isinstance(matrix, SparseMatrix)


def _iter_column_slices(
    matrices: Sequence[Matrix], start: int = 0
) -> Iterator[tuple[Matrix, slice]]:
    for matrix in matrices:
        yield matrix, slice(start, start + matrix.shape[1])
        start += matrix.shape[1]


def hstack_dense(
    matrices: Sequence[Matrix], n_rows: int, precision: FloatDType, ones: bool = False
) -> FloatArray:
    """Return `matrices` stacked as a dense array, with a last column of ones if `ones` is set."""
    stacked = np.empty((n_rows, sum(matrix.shape[1] for matrix in matrices) + ones), precision)
    write_hstack(matrices, stacked)
    if ones:
        stacked[:, -1] = 1
    return stacked


def write_hstack(matrices: Sequence[Matrix], out: FloatArray) -> None:
    """Copy `matrices` into the first columns of `out`."""
    for matrix, column_slice in _iter_column_slices(matrices):
        matrix.write_dense(out[:, column_slice])


def take_columns(matrices: Sequence[Matrix], columns: IntArray) -> tuple[Matrix, ...]:
    return tuple(
        matrix.take_columns(matrix_columns - column_slice.start)
        for matrix, column_slice in _iter_column_slices(matrices)
        if len(
            matrix_columns := columns[
                (columns >= column_slice.start) & (columns < column_slice.stop)
            ]
        )
    )


def accumulate_arrays(totals: list[FloatArray], terms: list[FloatArray]) -> list[FloatArray]:
    """Add each of `terms` to its total, in place."""
    return list(map(_add_in_place, totals, terms, strict=True))


def _add_in_place(total: FloatArray | None, term: FloatArray) -> FloatArray:
    if total is None:
        return term
    total += term
    return total
