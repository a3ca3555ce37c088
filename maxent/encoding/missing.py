"""The `missing` parameter: whether a fit drops the incomplete rows of a table, and which."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from maxent.arrays import BoolArray, FloatArray
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.validation import require_parameter
from maxent.errors import NoLabeledSamplesError, warn
from maxent.features.frames import find_empty_cells, read_column
from maxent.features.schema import (
    Schema,
    find_coded_categoricals,
    is_identifier_column,
    resolve_column_roles,
    to_valid_numeric_array,
)


class NoCompleteRowsError(NoLabeledSamplesError):
    """Every input with positive weight is incomplete. Other Dask partitions may have more."""

    def __init__(self, message: str, dropped_count: int = 0) -> None:
        super().__init__(message)
        self.dropped_count = dropped_count


def find_incomplete_rows(
    table: Any,
    missing: Any,
    unpenalized: bool,
    space: FeatureSpace | None,
    text: Collection[Any] = (),
    categorical: Collection[Any] = (),
    ignored: Collection[str] | None = None,
) -> BoolArray | None:
    """Mark the rows of a pandas frame that have an empty cell. Return None if no row is dropped.

    A fitted `space` overrides the parameters, so that later calls use the rows that the fit used.
    An empty cell in a `text` column is an empty document, and leaves its row complete. So does
    one in an `ignored` column. By default, those are the columns that hold identifiers.
    """
    valid = isinstance(missing, str) and missing in ("auto", "drop", "indicator")
    require_parameter("missing", missing, valid, '"auto", "drop" or "indicator"')
    if space:
        drops = bool(space.schema and space.schema.drops_incomplete)
    else:
        drops = missing == "drop" or (missing == "auto" and unpenalized)
    if not drops or not isinstance(table, pd.DataFrame) or not table.shape[1]:
        return None
    if space and space.schema:
        table, text = space.schema.select_columns(table), space.schema.text
        categorical, ignored = (), space.schema.ignored
    incomplete = np.zeros(len(table), bool)
    if to_valid_numeric_array(table) is None:
        names, coded, text_columns = resolve_column_roles(table, categorical, text)
        coded |= find_coded_categoricals(table, names)
        skipped = {*text_columns, *(ignored or ())}
        for name, (_, series) in zip(names, table.items(), strict=True):
            if name in skipped or not (empty := find_empty_cells(series)).any():
                continue
            if (
                ignored is not None
                or name in coded
                or not is_identifier_column(read_column(name, series, False), np.ones(len(table)))
            ):
                incomplete |= empty
    return incomplete


def drop_incomplete(
    weights: FloatArray, incomplete: BoolArray | None
) -> tuple[FloatArray, int | None]:
    """Return `weights` with zeros for the `incomplete` inputs, and the number of weights zeroed.

    The count is None if `incomplete` is.
    """
    if incomplete is None:
        return weights, None
    if dropped_count := int(np.count_nonzero(weights[incomplete])):
        weights = np.where(incomplete, 0.0, weights)
        if not weights.any():
            raise make_no_complete_rows_error(dropped_count)
    return weights, dropped_count


def make_no_complete_rows_error(dropped_count: int) -> NoCompleteRowsError:
    return NoCompleteRowsError(
        f"All {dropped_count:,} observations have an empty cell in X, and this model drops "
        "incomplete observations. Remove the columns that are mostly empty, fill the cells, or "
        'fit with missing="indicator".',
        dropped_count,
    )


def record_dropped_count(
    schema: Schema | None, dropped_count: int | None, missing: str, unit: str = "row"
) -> Schema | None:
    """Return a training `schema` that records the result of `drop_incomplete`.

    Under ``missing="auto"`` the user did not ask for rows to be dropped, so that gets a warning.
    """
    if schema is None or dropped_count is None:
        return schema
    if dropped_count and missing == "auto":
        warn(
            f"Dropped {dropped_count:,} {unit}{'s' * (dropped_count > 1)} with an empty cell in X, "
            'as missing="auto" does in an unpenalized fit. Pass missing="drop" to silence this '
            'warning, or missing="indicator" to keep incomplete rows, which can bias the estimates.'
        )
    total = schema.dropped_count + dropped_count
    return replace(schema, drops_incomplete=True, dropped_count=total)


def get_dropped_count(space: FeatureSpace) -> int:
    """Return how many incomplete rows or choice sets the fit dropped."""
    return space.schema.dropped_count if space.schema else 0
