"""A dense block of a design."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from maxent.arrays import (
    BoolArray,
    FloatArray,
    FloatDType,
    IntArray,
    RowIndexer,
    SparseArray,
    as_read_only,
)
from maxent.runtime.jit import jit_kernel

_MIN_KERNEL_ENTRIES = 100_000


@dataclass(frozen=True)
class DenseMatrix:
    """The matrix ``values - center``, where `values` keeps the caller's memory order and dtype.

    Products may convert all the rows of the matrix, so call them on tiles.
    """

    values: FloatArray
    center: FloatArray | None = None
    # Whether to center before a product, because centering afterward would lose precision.
    has_large_offset: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def n_entries(self) -> int:
        return self.values.size

    @property
    def is_column_major(self) -> bool:
        """Whether the row stride is smaller than the column stride, as in a data frame."""
        return abs(self.values.strides[0]) < abs(self.values.strides[1])

    @property
    def needs_copy(self) -> bool:
        """Whether `values` must be converted or centered before BLAS can use it."""
        return self.has_large_offset or self.values.dtype != float or 8 not in self.values.strides

    @property
    def _should_use_kernel(self) -> bool:
        is_supported = self.values.flags.c_contiguous and self.values.dtype in (np.float32, float)
        return is_supported and self.n_entries > _MIN_KERNEL_ENTRIES

    def take(self, rows: RowIndexer) -> Self:
        if self.values.flags.f_contiguous and not isinstance(rows, slice):
            return replace(self, values=self.values.T.take(rows, axis=1).T)  # Column by column.
        return replace(self, values=self.values[rows])

    def take_columns(self, columns: RowIndexer) -> Self:
        center = None if self.center is None else self.center[columns]
        return replace(self, values=self.values[:, columns], center=center)

    def estimate_center(self, rows: IntArray) -> tuple[FloatArray, bool]:
        """Return column centers estimated from `rows`, and whether any has a large offset."""
        center, has_large_offset = estimate_column_centers(self.values[rows])
        return center, bool(has_large_offset.any())

    def subtract_center(self, center: FloatArray, has_large_offset: bool) -> Self:
        """Return this matrix with `center` subtracted from each row."""
        return replace(self, center=center, has_large_offset=has_large_offset)

    def compute_value_range(self) -> tuple[FloatArray, FloatArray]:
        """Return each column's minimum and maximum, including zero."""
        center = 0.0 if self.center is None else self.center
        minima, maxima = self.values.min(axis=0) - center, self.values.max(axis=0) - center
        return np.minimum(minima, 0), np.maximum(maxima, 0)

    def compute_min_value(self) -> float:
        return float(self.compute_value_range()[0].min(initial=0))

    def write_dense(self, out: FloatArray) -> None:
        """Copy the matrix into `out`."""
        if self.center is None:
            out[...] = self.values
        else:
            np.subtract(self.values, self.center, out=out, casting="same_kind")

    def to_sparse(self) -> SparseArray:
        return sparse.csr_array(self._to_centered_array(np.float64))

    def multiply(self, table: FloatArray) -> FloatArray:
        """Return matrix @ table: (n_columns, width) -> (n_rows, width)."""
        operand, pending_center = self._prepare_operand(table)
        product = operand @ table
        if pending_center is not None:
            product -= pending_center @ table
        return np.asarray(product, dtype=table.dtype)

    def multiply_transposed(self, residuals: FloatArray, squared: bool = False) -> FloatArray:
        """Return matrix.T @ residuals, squaring the matrix's entries if `squared` is set."""
        if squared and residuals.shape[1] == 1 and self._should_use_kernel:
            center = np.zeros(self.shape[1]) if self.center is None else self.center
            sums = _compute_sums_of_squares(
                as_read_only(self.values), center, residuals[:, 0].astype(float)
            )
            return sums[:, None].astype(residuals.dtype)
        if squared:
            operand = self._to_centered_array(residuals.dtype.type)
            return np.asarray(np.square(operand, out=operand).T @ residuals)
        operand, pending_center = self._prepare_operand(residuals)
        product = operand.T @ residuals
        if pending_center is not None:
            product -= pending_center[:, None] * compute_column_sums(residuals)
        return np.asarray(product, dtype=residuals.dtype)

    def _prepare_operand(self, other: FloatArray) -> tuple[FloatArray, FloatArray | None]:
        """Return an array that BLAS can multiply with `other`, and any center still to subtract."""
        # Converting to float32 is faster only if the product does many operations per row.
        use_float32 = other.dtype == np.float32 and other.shape[1] >= 16
        if use_float32 or self.needs_copy:
            return self._to_centered_array(other.dtype.type), None
        return self.values, self.center

    def _to_centered_array(self, precision: FloatDType) -> FloatArray:
        converted = np.empty_like(self.values, dtype=precision)
        self.write_dense(converted)
        return converted


def compute_column_sums(table: FloatArray) -> FloatArray:
    """Return ``table.sum(axis=0)`` using BLAS, which is much faster on narrow tables."""
    if table.shape[1] == 1:
        return np.asarray(table.sum(axis=0))
    return np.asarray(np.ones(len(table), dtype=table.dtype) @ table)


def estimate_column_centers(sample: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Return each column's median, and whether it is large relative to the column's spread.

    The median is a data value, so centering makes a constant column exactly zero. Unlike the mean,
    it is robust to outliers.
    """
    n_rows = len(sample)
    lower_quantile, median, upper_quantile = np.sort(sample, axis=0)[
        [n_rows // 8, n_rows // 2, -1 - n_rows // 8]
    ]
    quantile_range = np.subtract(upper_quantile, lower_quantile, dtype=float)
    return median.astype(float), np.abs(median, dtype=float) > 1e3 * np.where(
        quantile_range, quantile_range, 1
    )


@jit_kernel
def _compute_sums_of_squares(
    values: FloatArray, center: FloatArray, weights: FloatArray
) -> FloatArray:
    sums = np.zeros(len(center))
    for i in range(len(values)):
        for j in range(len(sums)):
            sums[j] += (values[i, j] - center[j]) ** 2 * weights[i]
    return sums
