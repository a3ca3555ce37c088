"""Reading the columns of pandas and Polars frames."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from maxent.arrays import BoolArray, DenseOrSparse, FloatArray, IntArray
from maxent.features.blocks import Block, FeatureBlocks, ValueTypes, is_invalid_value
from maxent.features.matrices import raise_invalid_value
from maxent.features.values import format_level, is_number
from maxent.runtime.memory import require_memory
from maxent.runtime.thread_pool import map_in_threads, split_range

MISSING = "missing"  # The level of an empty cell.
NUMERIC = ""  # Among a mixed column's frequencies, the key of the cells that hold numbers.


class Column(NamedTuple):
    """A column's `numbers` (NaN if not numeric) and `codes` into `levels` (-1 if not a level)."""

    numbers: FloatArray | None
    codes: IntArray | None = None
    levels: Sequence[str] = ()


def as_frame(X: Any) -> Any:
    """Convert a data frame of any library to pandas. Return None if `X` is not a data frame."""
    if isinstance(X, pd.DataFrame):
        return _decode_arrow_columns(X)
    if isinstance(X, np.ndarray | list | Iterator) or sparse.issparse(X):
        return None
    if len(dtypes := _get_polars_dtypes(X)) == 1 and dtypes.pop().is_float():
        return pd.DataFrame(X.to_numpy(), columns=_create_column_index(*X.columns), copy=False)
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(X, arrow.RecordBatch):
        X = arrow.table(X)  # narwhals takes only tables, and NumPy would drop the column names.
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame. Collect it first.")
    if not isinstance(frame, nw.DataFrame):
        return None
    # The frames' own conversions to pandas need PyArrow.
    return pd.DataFrame(
        {series.name: _convert_series(series) for series in frame.iter_columns()}, copy=False
    )


def _get_polars_dtypes(X: Any) -> set[Any]:
    """Return the dtypes of a Polars frame, much faster than through a narwhals schema."""
    return set(map(type, X.dtypes)) if nw.dependencies.is_polars_dataframe(X) else set()


def to_array_if_numeric(X: Any, columns: Sequence[str] | None) -> Any:
    """Return a numeric frame as an array if its columns equal any given `columns`; else None."""
    if isinstance(X, pd.DataFrame):
        names_match = columns is None or list(map(str, X.columns.tolist())) == columns
        return to_numeric_array(X) if names_match else None
    dtypes = _get_polars_dtypes(X)
    # Without a float column, the integers might be too wide for NumPy.
    noninteger_dtypes = [dtype for dtype in dtypes if not dtype.is_integer()]
    is_numeric = noninteger_dtypes and all(dtype.is_float() for dtype in noninteger_dtypes)
    return X.to_numpy() if is_numeric and columns in (None, X.columns) else None


@lru_cache(maxsize=4)
def _create_column_index(*names: str) -> Any:
    return pd.Index(names, object)


def is_arrow_dictionary(values: Any) -> bool:
    """Return whether `values` are a dictionary-encoded PyArrow array, which may be chunked."""
    return hasattr(getattr(values, "type", None), "index_type")


def decode_dictionary(array: Any) -> Any:
    """Return an Arrow dictionary array as a pandas Categorical. NumPy's conversion loses nulls.

    Each chunk has its own dictionary, whose values may be null or repeated. Unless the type is
    ordered, their order is an artifact of the encoding, so they are sorted.
    """
    values: list[Any] = []
    indices = [np.empty(0, np.int64)]
    for chunk in getattr(array, "chunks", [array]):
        chunk_indices = chunk.indices.cast("int64").fill_null(-1).to_numpy()
        indices.append(np.where(chunk_indices < 0, -1, chunk_indices + len(values)))
        values += chunk.dictionary.to_pylist()
    codes, levels = pd.factorize(np.fromiter(values, object), sort=not array.type.ordered)
    return pd.Categorical.from_codes(np.append(codes, -1)[np.concatenate(indices)], levels.tolist())


def _decode_arrow_columns(frame: Any) -> Any:
    """Return a pandas frame in which Arrow dictionary columns are Categoricals."""
    dtypes = frame.dtypes.tolist()
    if pd.ArrowDtype not in set(map(type, dtypes)):
        return frame
    frame = frame.copy(deep=False)
    for index, dtype in enumerate(dtypes):
        if isinstance(dtype, pd.ArrowDtype):
            array = frame.iloc[:, index].array.__arrow_array__()
            if is_arrow_dictionary(array):
                frame.isetitem(index, decode_dictionary(array))
    return frame


def _convert_series(series: Any) -> Any:
    if is_arrow_dictionary(native := series.to_native()):
        return decode_dictionary(native)
    # Encoding a long text column in its own library avoids a Python string per cell.
    n_filled = len(series) - series.null_count()
    long_text = series.dtype in (nw.String, nw.Categorical) and n_filled > 1000
    if long_text or (series.dtype == nw.Enum and n_filled):
        text = series.cast(nw.String)
        distinct = text.drop_nulls().unique().to_list()
        levels = list(series.dtype.categories) if series.dtype == nw.Enum else sorted(distinct)
        codes = text.replace_strict(levels, list(range(len(levels))), return_dtype=nw.Int32)
        return pd.Categorical.from_codes(codes.fill_null(-1).to_numpy(), levels)
    # NumPy would convert integers to floats, losing precision, to represent a missing value.
    needs_object_dtype = series.dtype.is_integer() and (
        series.null_count() or series.dtype == nw.Int128
    )
    cells = (
        series.to_list() if needs_object_dtype or series.dtype.is_nested() else series.to_numpy()
    )
    return pd.Series(cells, dtype=getattr(cells, "dtype", object), copy=False)


def to_numeric_array(frame: Any) -> Any:
    """Return a frame as an array, often without a copy, if all its dtypes are NumPy numeric."""
    dtypes = set(frame.dtypes.tolist())
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return None
    return frame.to_numpy(None if len(dtypes) == 1 else float)


def to_row_dicts(frame: Any) -> list[dict[Any, Any]]:
    """Return each row as a dict, with None in its empty cells."""
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def find_empty_cells(series: Any) -> BoolArray:
    """Return a mask of the cells that `read_column` treats as missing: null, NaN and ``""``."""
    if series.dtype.kind in "biuf":
        return np.asarray(np.isnan(series.to_numpy(float, na_value=np.nan)))
    column = read_column(str(series.name), series, coded=True)
    return np.asarray(column.codes) < 0


def read_column(name: str, series: Any, coded: bool) -> Column:
    """Split a column into numbers and levels. If it is `coded`, its numbers are levels too."""
    if series.dtype.kind in "biuf" and not coded:
        return Column(series.to_numpy(float, na_value=np.nan))
    try:
        codes, distinct = pd.factorize(series)
    except TypeError as error:
        raise ValueError(
            f"The column {name!r} holds containers ({error}). Convert its cells to numbers or "
            "text, or drop it."
        ) from None
    values = distinct.tolist()
    if isinstance(series.dtype, pd.CategoricalDtype):
        order = np.argsort(distinct.codes).tolist()
    else:
        for index, value in enumerate(values):
            if not isinstance(value, str) and not is_number(value):
                raise ValueError(
                    f"The column {name!r} holds {value!r:.60} in row {np.argmax(codes == index)}"
                    ". Convert its cells to numbers or text, or drop it."
                )
        order = sorted(range(len(values)), key=lambda i: (isinstance(values[i], str), values[i]))
    order = [i for i in order if values[i] != "" and (coded or isinstance(values[i], str))]
    ranks = np.full(len(values) + 1, -1, np.int32)  # The missing code, -1, indexes the last.
    ranks[order] = np.arange(len(order))
    column = Column(None, ranks[codes], [format_level(values[i]) for i in order])
    if coded or all(isinstance(value, str) for value in values):
        return column
    numbers = [np.nan if isinstance(value, str) else value for value in values]
    return column._replace(numbers=np.array([*numbers, np.nan], float)[codes])


def count_levels(column: Column, weights: FloatArray) -> dict[str, float]:
    """Return the weight of each of a column's levels, and of its `MISSING` and `NUMERIC` cells."""
    codes = np.full(len(weights), -1) if column.codes is None else column.codes
    if column.numbers is not None:
        codes = np.where(np.isnan(column.numbers), codes, len(column.levels))
    levels = [MISSING, *column.levels, NUMERIC]
    frequencies: dict[str, float] = {}
    totals = np.bincount(codes + 1, weights, len(levels)).tolist()
    for level, total in zip(levels, totals, strict=True):
        if total:  # Two values may have one name, as 1 and "1" do.
            frequencies[level] = frequencies.get(level, 0.0) + total
    return frequencies


def count_filled_rows(column: Column, weights: FloatArray) -> int:
    """Return how many rows have both a level and a weight."""
    return 0 if column.codes is None else int(np.count_nonzero((column.codes >= 0) & (weights > 0)))


def compute_training_means(columns: Mapping[str, Column], weights: FloatArray) -> dict[str, float]:
    """Return the weighted mean of each column that has any numbers."""
    sums = {name: compute_weighted_sums(column, weights) for name, column in columns.items()}
    return {name: float(total / weight) for name, (total, weight) in sums.items() if weight}


def compute_weighted_sums(column: Column, weights: FloatArray) -> FloatArray:
    """Return the weighted sum of a column's numbers, and their weight."""
    if column.numbers is None:
        return np.zeros(2)
    is_valid = ~is_invalid_value(column.numbers)
    return np.array([np.where(is_valid, column.numbers, 0) @ weights, is_valid @ weights])


def read_columns(
    columns: Mapping[str, Column], n_rows: int, means: Mapping[str, float]
) -> FeatureBlocks:
    """Create a feature for each column's numbers, each of its levels, and its missing values."""
    require_memory(24 * n_rows * len(columns), "Encoding the frame", "Use fewer rows or columns.")
    column_by_feature: dict[str, str] = {}
    index_by_feature: dict[str, int] = {}
    value_types = ValueTypes()
    slots: list[tuple[Any, Any]] = []

    def register_feature(feature: str, column_name: str) -> int:
        if column_by_feature.setdefault(feature, column_name) != column_name:
            raise ValueError(
                f"The columns {column_by_feature[feature]!r} and {column_name!r} "
                "both produce a feature named "
                f"{feature!r}. Rename one."
            )
        return index_by_feature.setdefault(feature, len(index_by_feature))

    for name, (numbers, codes, levels) in columns.items():
        codes = np.full(n_rows, -1, np.int32) if codes is None else codes
        is_not_number = np.ones(n_rows, bool) if numbers is None else np.isnan(numbers)
        is_missing = is_not_number & (codes < 0)
        if not is_not_number.all():
            value_types.numeric_keys.add(name)
        if name in value_types.numeric_keys or name in means:
            filled = np.zeros(n_rows) if numbers is None else numbers
            filled = np.where(is_not_number, 0.0, filled) if is_not_number.any() else filled
            if is_missing.any() and np.isnan(means.get(name, np.nan)):
                raise ValueError(
                    f"In row {is_missing.argmax()} of X, {name!r} is empty (NaN), "
                    "and the model has no "
                    "training mean to impute. Fill the cell, or fit on a data frame."
                )
            if is_missing.any():
                filled[is_missing] = means[name]
            if (invalid_mask := is_invalid_value(filled)).any():
                raise_invalid_value(filled[invalid_mask][0], name, int(invalid_mask.argmax()))
            slots.append((register_feature(name, name), filled))
        if levels:
            value_types.text_keys.add(name)
        if levels := [*levels, MISSING] if is_missing.any() else levels:
            table = np.array(
                [register_feature(f"{name}={level}", name) for level in levels], np.int32
            )
            slots.append((table[codes], (codes >= 0) | is_missing))
    return FeatureBlocks(
        n_rows,
        [Block(list(index_by_feature), _assemble_matrix(slots, n_rows, len(index_by_feature)))],
        value_types,
    )


def _assemble_matrix(slots: list[tuple[Any, Any]], n_rows: int, n_columns: int) -> DenseOrSparse:
    """Join slots, each a column and a value for every row, into a dense or a sparse matrix."""
    if 3 * len(slots) >= n_columns:
        dense = np.zeros((n_rows, n_columns), order="F")
        for columns, values in slots:
            dense[np.arange(n_rows) if np.ndim(columns) else slice(None), columns] = values
        return dense
    indices, data = np.empty((n_rows, len(slots)), np.int32), np.empty((n_rows, len(slots)))

    def fill_rows(rows: slice) -> None:  # A block of rows stays in cache across the slots.
        for index, (columns, values) in enumerate(slots):
            indices[rows, index] = columns[rows] if np.ndim(columns) else columns
            data[rows, index] = values[rows]

    map_in_threads(fill_rows, split_range(n_rows, n_rows / 16_000))
    # With int64 offsets, SciPy would convert the indices to int64 too.
    starts = np.arange(
        0, data.size + 1, len(slots), dtype=np.int32 if data.size < 2**31 else np.int64
    )
    matrix = sparse.csr_array((data.ravel(), indices.ravel(), starts), shape=(n_rows, n_columns))
    matrix.eliminate_zeros()
    return matrix
