"""Validation of the user's arrays and sparse matrices, which are never modified."""

from typing import Any, NoReturn

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from maxent.arrays import DenseOrSparse, FloatArray, SparseArray
from maxent.features.blocks import MAX_FEATURE_VALUE, describe_invalid_value, is_invalid_value
from maxent.runtime.memory import require_memory
from maxent.runtime.thread_pool import map_in_threads, split_range

# The product of this factor and an invalid feature value is not finite.
OVERFLOW_PROBE = float(np.finfo(float).max / MAX_FEATURE_VALUE)
_MAX_INDEX = 2**31 - 1


def as_numeric_matrix(X: Any) -> DenseOrSparse:
    """Return `X` as a two-dimensional real array or as CSR, without a copy if possible."""
    if sparse.issparse(X):
        return _as_csr(X)
    if np.ma.is_masked(X):
        X = np.ma.filled(X.astype(float), np.nan)
    if not (type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf" and X.size):
        try:
            if (X := np.asarray(X)).dtype.kind in "mM":
                raise ValueError("It holds dates or durations: convert them to numbers.")
            X = check_array(X, dtype=float, ensure_all_finite=False, input_name="X")
        except ValueError as error:
            raise ValueError(
                f"X is not a table of numbers. {error} For text columns, pass a data frame."
            ) from None
    return X


def find_first_invalid_value(X: DenseOrSparse) -> tuple[int, int, float] | None:
    """Return the row, column and value of the first entry that `is_invalid_value`, or None."""
    if X.dtype.kind != "f":
        return None
    numbers = X.data if sparse.issparse(X) else X
    if numbers.size < 10_000 and abs(numbers).max(initial=0) <= np.float64(MAX_FEATURE_VALUE):
        return None

    def find_invalid_index(rows: slice) -> list[int] | None:
        part = numbers[rows]
        if are_all_valid(part) or not len(invalid_indices := np.argwhere(is_invalid_value(part))):
            return None
        return [rows.start + invalid_indices[0, 0], *invalid_indices[0, 1:]]

    for invalid_index in filter(
        None, map_in_threads(find_invalid_index, split_range(len(numbers), numbers.size / 1e6))
    ):
        if sparse.issparse(X):
            row = X.indptr.searchsorted(invalid_index[0], side="right") - 1
            return row, X.indices[invalid_index[0]], numbers[invalid_index[0]]
        return invalid_index[0], invalid_index[1], numbers[invalid_index[0], invalid_index[1]]
    return None


def are_all_valid(part: FloatArray) -> bool:
    """Test a sufficient condition for validity with one product, which overflows on huge values."""
    probe = OVERFLOW_PROBE if part.itemsize >= 8 else 1
    with np.errstate(all="ignore"):
        if part.ndim == 1:
            return float(part @ part) <= MAX_FEATURE_VALUE**2
        return bool(np.isfinite(part @ np.full(part.shape[-1], probe, part.dtype)).all())


def raise_invalid_value(number: float, name: str, row: int) -> NoReturn:
    raise ValueError(
        f"In row {row} of X, {name!r} is {describe_invalid_value(number)} "
        "Correct the value, or leave the cell empty in a data frame."
    )


def _as_csr(X: Any) -> SparseArray:
    if X.ndim != 2 or X.dtype.kind not in "biuf" or not all(X.shape):
        raise ValueError(
            f"X is sparse, with shape {X.shape} and type {X.dtype}. "
            "Expected a real matrix with one row per input and at least one column."
        )
    if max(X.shape) > _MAX_INDEX:
        raise ValueError(
            f"X has shape {X.shape}, whose weights would take {8 * X.shape[1] / 1e9:,.1f} GB of "
            f"memory or more. Each dimension is limited to {_MAX_INDEX:,}: drop the empty ones."
        )
    require_memory(16 * sum(X.shape), f"X, of shape {X.shape},", "Drop its empty columns.")
    # SciPy's conversions do not validate the indices, so they are checked first.
    if X.format in ("csr", "csc", "bsr"):
        _check_compressed(X)
    elif X.format == "coo":
        _check_indices(X.row, X.shape[0], len(X.data), "row")
        _check_indices(X.col, X.shape[1], len(X.data), "col")
    elif X.format == "lil" and list(map(len, X.rows)) != list(map(len, X.data)):
        _raise_malformed_sparse("its rows and data differ in length")
    converted = X.tocsr()
    if X.format not in ("csr", "csc", "bsr", "coo"):
        _check_compressed(converted)
    # Create a new object: the caller's may have stale sortedness flags, and must not be sorted.
    return sparse.csr_array((converted.data, converted.indices, converted.indptr), shape=X.shape)


def _check_compressed(X: Any) -> None:
    shape = np.array(X.shape) // getattr(X, "blocksize", 1)
    n_major, n_minor = shape[::-1] if X.format == "csc" else shape
    starts = X.indptr
    if starts.shape != (n_major + 1,) or starts.dtype.kind not in "iu" or starts[0] != 0:
        _raise_malformed_sparse(f"indptr must be {n_major + 1} integers that start at 0")
    if (is_decreasing := starts[1:] < starts[:-1]).any():
        _raise_malformed_sparse(f"indptr decreases after index {is_decreasing.argmax()}")
    if starts[-1] > len(X.indices) or X.data.ndim != (3 if X.format == "bsr" else 1):
        _raise_malformed_sparse(
            f"indptr ends at {starts[-1]}, but indices has {len(X.indices)} entries"
        )
    _check_indices(X.indices, n_minor, len(X.data), "indices")


def _check_indices(indices: Any, limit: int, n_entries: int, name: str) -> None:
    if indices.shape != (n_entries,) or indices.dtype.kind not in "iu":
        _raise_malformed_sparse(f"{name} must be {n_entries} integers, one for each entry of data")
    if n_entries and (indices.min() < 0 or indices.max() >= limit):
        invalid_index = int(np.argmax((indices < 0) | (indices >= limit)))
        _raise_malformed_sparse(
            f"{name}[{invalid_index}] is {indices[invalid_index]}, outside 0 to {limit - 1}"
        )


def _raise_malformed_sparse(reason: str) -> NoReturn:
    raise ValueError(f"X is a malformed sparse matrix: {reason}. Rebuild it from its entries.")
