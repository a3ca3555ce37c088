"""Encoding `groups`, which is one column of identifiers or several."""

from collections.abc import Collection, Sized
from typing import Any

import numpy as np
import pandas as pd

from maxent.arrays import IntArray
from maxent.encoding.labels import as_list
from maxent.encoding.validation import as_codes
from maxent.errors import require_length
from maxent.features.frames import as_frame
from maxent.runtime.partitions import is_dask_collection


def is_column_list(groups: Any, column_names: Collection[Any], row_count: int | None) -> bool:
    """Whether `groups` lists columns, as arrays or by name, rather than a value for each row.

    `row_count` is None for a Dask collection, which has more rows than `groups` has columns.
    """
    if not isinstance(groups, list | tuple) or not groups:
        return False
    first = groups[0]
    if isinstance(first, str):
        if row_count not in (None, len(groups)):
            return any(isinstance(name, str) and name in column_names for name in groups)
        if first not in column_names:
            return False
        names = [name for name in groups if isinstance(name, str)]
        return len(set(names)) == len(names) and all(name in column_names for name in names)
    if is_dask_collection(first):
        return True
    if not isinstance(first, Sized) or isinstance(first, bytes) or not getattr(first, "ndim", 1):
        return False
    if row_count is None:
        return len(first) > len(groups)
    # If both interpretations fit, a tuple is a row's identifier and other sequences are columns.
    return len(first) == row_count and (len(groups) != row_count or not isinstance(first, tuple))


def split_columns(groups: Any, row_count: int) -> list[Any]:
    """Return the columns of `groups`, each with `row_count` values."""
    if isinstance(groups, pd.MultiIndex):
        groups = groups.to_frame(index=False, allow_duplicates=True)
    elif len(getattr(groups, "shape", ())) == 2:
        groups = pd.DataFrame(groups) if (frame := as_frame(groups)) is None else frame
    elif not isinstance(groups, Sized):
        groups = as_list(groups, "groups")
    if isinstance(groups, pd.DataFrame):
        columns = [column for _, column in groups.items()]
    elif is_column_list(groups, (), row_count):
        columns = [ids if isinstance(ids, Sized) else as_list(ids, "groups") for ids in groups]
    elif isinstance(groups, list | tuple) and groups and isinstance(groups[0], list | np.ndarray):
        columns = [column for _, column in pd.DataFrame(map(list, groups), dtype=object).items()]
    else:
        columns = [groups]
    if not columns:
        raise ValueError("groups has no columns. Expected at least one column of identifiers.")
    for column in columns:
        require_length(len(column), row_count, "groups")
    return columns


def encode_groups(columns: list[Any]) -> IntArray:
    """Return a code for each row of `columns`, assigned in order of first appearance."""
    if len(columns) == 1:
        return as_codes(columns[0], "groups")[0]
    codes = np.zeros(len(columns[0]), np.int64)
    for index, column in enumerate(columns):
        column_codes, distinct = as_codes(column, f"groups[{index}]")
        codes = pd.factorize(codes * len(distinct) + column_codes)[0]
    return codes


def get_group_labels(columns: list[Any], rows: IntArray) -> Any:
    """Return the identifiers at `rows` as a pandas index: of tuples, for several `columns`."""
    encoded = (as_codes(column, "groups") for column in columns)
    labels = [distinct[codes[rows]] for codes, distinct in encoded]
    if len(labels) > 1:
        return pd.Index(
            list(zip(*(column_labels.tolist() for column_labels in labels), strict=True)),
            tupleize_cols=False,
        )
    return pd.Index(labels[0], tupleize_cols=False)
