"""The array types used throughout, and small helpers for them."""

from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[Any]  # float64, or float32 inside a search direction.
type IntArray = NDArray[Any]
type BoolArray = NDArray[np.bool_]
type FloatDType = type[np.float32] | type[np.float64]
type RowIndexer = slice | IntArray  # A slice has an explicit start and stop, within bounds.
type SparseArray = Any  # A scipy.sparse.csr_array.
type DenseOrSparse = Any  # A csr_array or a two-dimensional ndarray.


def count_rows(rows: RowIndexer) -> int:
    return len(range(rows.stop)[rows]) if isinstance(rows, slice) else len(rows)


def is_contiguous_slice(rows: RowIndexer) -> TypeGuard[slice]:
    """Return whether `rows` is a slice without a step."""
    return isinstance(rows, slice) and rows.step is None


def compute_offsets(sizes: Any) -> IntArray:
    """Return the start offset of each segment of the given `sizes`, followed by their total."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


def take_ragged(offsets: IntArray, rows: RowIndexer) -> tuple[IntArray, RowIndexer]:
    """Return the zero-based offsets of the segments `rows`, and the indices of their elements."""
    if is_contiguous_slice(rows):
        selected_offsets = offsets[rows.start : rows.stop + 1]
        return selected_offsets - selected_offsets[0], slice(
            int(selected_offsets[0]), int(selected_offsets[-1])
        )
    segment_starts = offsets[:-1][rows]
    sizes = offsets[1:][rows] - segment_starts
    selected_offsets = compute_offsets(sizes)
    return selected_offsets, np.arange(selected_offsets[-1]) + np.repeat(
        segment_starts - selected_offsets[:-1], sizes
    )


def rows_to_flat_indices(rows: RowIndexer, width: int) -> RowIndexer:
    """Return the flat indices of `rows` in a row-major matrix with `width` columns."""
    if is_contiguous_slice(rows):
        return slice(rows.start * width, rows.stop * width)
    row_indices = np.arange(*rows.indices(rows.stop)) if isinstance(rows, slice) else rows
    return (row_indices[:, None] * width + np.arange(width)).ravel()


def as_read_only(array: FloatArray) -> FloatArray:
    """Return a read-only view of `array`.

    Numba compiles a separate specialization for read-only arrays, so a kernel that may receive one
    is always passed one.
    """
    view = array.view()
    view.flags.writeable = False
    return view
