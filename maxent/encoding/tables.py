"""Reading of precomputed feature values: a table, or a list of values."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from maxent.arrays import FloatArray
from maxent.encoding.categories import resolve_unseen_categories
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.validation import replace_zero_weight_rows
from maxent.features.blocks import DefaultColumnNames, FeatureBlocks
from maxent.features.frames import as_frame
from maxent.features.functions import check_known_features, read_values
from maxent.features.matrices import as_numeric_matrix
from maxent.features.schema import Schema, replace_zero_weight_table_rows
from maxent.features.snapshots import materialize_items
from maxent.runtime.progress import ProgressBar


def as_table(X: Any) -> Any:
    """Return a pandas frame, a matrix of numbers, or a list of mappings."""
    if isinstance(X, tuple | pd.Series | Iterator):
        X = materialize_items(X)
    if isinstance(X, list) and X and isinstance(X[0], Mapping):
        return X
    return as_numeric_matrix(X) if (frame := as_frame(X)) is None else frame


def as_table_with_missing_values(
    X: Any, space: FeatureSpace | None, missing: Any, names_columns: bool
) -> Any:
    """As `as_table`, but return a frame wherever `missing` applies to the cells of X.

    Dicts are a table's rows if the fit had named columns, if the caller `names_columns`, or if
    `missing` is explicit. An array may hold NaN only in the last case.
    """
    inputs, schema = as_table(X), space.schema if space else None
    if isinstance(inputs, list):
        requested = names_columns or missing != "auto"
        named = (
            schema and not isinstance(schema.columns, DefaultColumnNames) if space else requested
        )
        return pd.DataFrame(inputs) if named else inputs
    if isinstance(inputs, np.ndarray) and missing != "auto" and (schema or not space):
        columns = schema.columns if schema else DefaultColumnNames(inputs.shape[1])
        if len(columns) == inputs.shape[1]:
            return pd.DataFrame(inputs, columns=list(columns), copy=False)
    return inputs


def as_columns(setting: Any) -> Any:
    """Return a setting that names no column, one, or several, as a collection."""
    return () if setting is None else [setting] if isinstance(setting, str | int) else setting


def read_attributes(
    inputs: Any,
    weights: FloatArray,
    space: FeatureSpace | None,
    categorical: Any,
    progress: ProgressBar,
    model: str,
    text: Any = (),
    *,
    keep_identifiers: bool = False,
    extend: bool = False,
) -> tuple[Schema | None, FeatureBlocks]:
    """Return the schema and feature blocks of `inputs`. If `space` is None, infer the schema.

    A new schema leaves out text columns whose values are all distinct, unless `keep_identifiers`.
    With `extend`, the inputs are more training rows, and their new levels are added to the schema.
    """
    schema = space.schema if space else None
    if isinstance(inputs, list):
        if not schema and (space or not (len(categorical) or len(text))):
            fitted = space.attributes if space else None
            feature_blocks = read_values(
                inputs if space and not extend else replace_zero_weight_rows(inputs, weights),
                progress.report_extraction,
                fitted=fitted,
            )
            if not space or not _is_single_array(feature_blocks):
                if fitted and not extend:
                    check_known_features(feature_blocks.n_rows, (feature_blocks, fitted))
                return None, feature_blocks
            inputs = feature_blocks.blocks[0].values  # Lists of numbers are treated as an array.
        elif not isinstance(inputs[0], Mapping):
            inputs = as_numeric_matrix(inputs)
        elif schema and isinstance(schema.columns, DefaultColumnNames):
            raise ValueError(
                "X holds dicts, but the model was fitted on an array, whose columns have no names. "
                "Give rows of numbers, or fit on dicts or a data frame."
            )
        else:
            inputs = pd.DataFrame(inputs)
    if space is None:
        return Schema.from_table(
            inputs, weights, categorical, text, () if keep_identifiers else None
        )
    schema = schema or Schema.from_feature_names(
        inputs, space.attributes.names, space.attributes.value_types
    )
    if (extend or schema.drops_incomplete) and isinstance(inputs, pd.DataFrame):
        inputs = replace_zero_weight_table_rows(
            inputs, weights
        )  # A dropped row's cells must cause no warning.
    feature_blocks = schema.read_table(inputs, model)
    space.attributes.value_types.require_compatible(feature_blocks.value_types)
    if extend:
        return schema.add_rows(feature_blocks, weights), feature_blocks
    return schema, resolve_unseen_categories(schema, feature_blocks)


def _is_single_array(feature_blocks: FeatureBlocks) -> bool:
    return len(feature_blocks.blocks) == 1 and isinstance(
        feature_blocks.blocks[0].names, DefaultColumnNames
    )
