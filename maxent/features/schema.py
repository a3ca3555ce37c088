"""The schema of tabular inputs: inferred from the training table, and applied to later tables."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from maxent.arrays import FloatArray
from maxent.errors import format_items, warn
from maxent.features.blocks import (
    UNNAMED_VECTOR_KEY,
    Block,
    DefaultColumnNames,
    FeatureBlocks,
    ValueTypes,
    create_type_change_error,
)
from maxent.features.frames import (
    MISSING,
    Column,
    compute_training_means,
    count_filled_rows,
    count_levels,
    read_column,
    read_columns,
    to_numeric_array,
)
from maxent.features.functions import Words, read_values
from maxent.features.matrices import find_first_invalid_value, raise_invalid_value
from maxent.features.values import format_level
from maxent.runtime.thread_pool import map_in_threads, split_range

_WORDS = Words()
_MIN_IDENTIFIER_ROWS = 10  # A shorter column often has distinct values by chance.
_MIN_IDENTIFIER_FRACTION = 0.95  # Of distinct values. With few duplicates, other labels still leak.


@dataclass(frozen=True)
class Schema:
    """The columns of a table, which is a pandas frame or the result of `as_numeric_matrix`.

    Attributes
    ----------
    columns : the column names. Frames are matched by name, unless these are `DefaultColumnNames`.
    coded_columns : the columns whose numbers are categorical levels.
    means : the value imputed for an empty cell in each numeric column.
    features : the training table's features, or None if they are exactly its columns.
    first_levels : the feature of each categorical column's first level.
    text : the free-text columns, which produce word indicators. Those are not in `features`.
    drops_incomplete : whether labeled rows that have an empty cell are dropped.
    dropped_count : the number of rows, or choice sets, that the fit dropped for that reason.
    frequencies : the training weight of each level of each categorical column.
    ignored : the identifier columns, which produce no features.
    """

    columns: Sequence[str]
    coded_columns: frozenset[str] = frozenset()
    means: Mapping[str, float] = field(default_factory=dict)
    features: frozenset[str] | None = None
    first_levels: Mapping[str, str] = field(default_factory=dict)
    text: Sequence[str] = ()
    drops_incomplete: bool = False
    dropped_count: int = 0
    frequencies: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    ignored: Sequence[str] = ()

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """Values that readers derive from `frequencies`, cached between predictions."""
        return {}

    @classmethod
    def from_table(
        cls,
        table: Any,
        weights: FloatArray,
        categorical: Any = (),
        text: Any = (),
        ignored: Sequence[str] | None = None,
    ) -> tuple[Self, FeatureBlocks]:
        """Return the schema of a training table, and its feature blocks.

        The `ignored` columns give no features. By default they are those that hold identifiers.
        """
        is_frame = isinstance(table, pd.DataFrame)
        names, coded, text_columns = resolve_column_roles(table, categorical, text)
        if not is_frame and not coded and not text_columns:
            return cls(names), _read_numbers(table, names)
        if not is_frame:
            table = convert_array_to_frame(table, names)
        if (
            not coded
            and not text_columns
            and (numbers := to_valid_numeric_array(table)) is not None
        ):
            means = dict(
                zip(names, _compute_weighted_means(numbers, weights).tolist(), strict=True)
            )
            return cls(names, means=means), _as_feature_blocks(numbers, names)
        table = replace_zero_weight_table_rows(table, weights)
        coded |= find_coded_categoricals(table, names)
        columns = _parse_columns(table, names, coded, text_columns)
        if ignored is None:
            ignored = [
                name
                for name, column in columns.items()
                if name not in coded and is_identifier_column(column, weights)
            ]
        _warn_of_identifiers(ignored)
        columns = {name: column for name, column in columns.items() if name not in ignored}
        means = compute_training_means(columns, weights)
        blocks = read_columns(columns, len(table), means)
        first_levels = {
            name: f"{name}={column.levels[0] if column.levels else MISSING}"
            for name, column in columns.items()
            if name not in means
        }
        features = frozenset(blocks.blocks[0].names)
        frequencies = {
            name: count_levels(column, weights)
            for name, column in columns.items()
            if column.levels or name not in means
        }
        schema = cls(
            names,
            frozenset(coded),
            means,
            features,
            first_levels,
            text_columns,
            frequencies=frequencies,
            ignored=tuple(ignored),
        )
        return schema, schema._add_word_blocks(table, blocks)

    def _add_word_blocks(self, table: Any, blocks: FeatureBlocks) -> FeatureBlocks:
        """Add a block for each column of free text, with features named ``column:word``."""
        for name in self.text:
            cells = table.iloc[:, self.columns.index(name)]
            text_values = cells.astype(object).where(cells.notna(), "").tolist()
            word_features = read_values(text_values, lambda *_: None, extract_distinct_words)
            blocks.blocks.extend(
                Block([f"{name}:{word}" for word in words], counts)
                for words, counts in word_features.blocks
            )
        return blocks

    @classmethod
    def from_feature_names(
        cls, table: Any, features: Sequence[str], value_types: ValueTypes
    ) -> Self:
        """Return a schema that produces `features`, for a model that was not fitted on a table."""
        if UNNAMED_VECTOR_KEY in value_types.vector_lengths:
            return cls(DefaultColumnNames(value_types.vector_lengths[UNNAMED_VECTOR_KEY]))
        present_names = _get_column_names(table) if isinstance(table, pd.DataFrame) else []
        if are_default_names(features) and set(features).isdisjoint(present_names):
            return cls(DefaultColumnNames(1 + max((int(name[1:]) for name in features), default=0)))
        if not isinstance(table, pd.DataFrame):
            if value_types.text_keys or not value_types.is_ordered:
                raise ValueError(
                    "X is a table of numbers, but the model knows its features by name: "
                    f"{format_items(features)}. Pass dicts or a data frame."
                )
            return cls(features)
        source_columns = set(
            map(partial(_find_source_column, columns=set(present_names)), features)
        )
        if missing_columns := sorted(source_columns.difference(present_names)):
            raise _create_missing_columns_error(missing_columns)
        columns = [name for name in present_names if name in source_columns]
        if value_types.is_ordered:  # Supplied weights do not record whether levels were text.
            return cls(columns, coded_columns=frozenset(source_columns.difference(features)))
        return cls(columns, features=frozenset(features))

    def get_base_levels(self, categorical: Any) -> dict[str, str]:
        """Return the features that ``categorical={column: level}`` names, by column."""
        base_features = {}
        for key, level in categorical.items() if isinstance(categorical, Mapping) else ():
            name = resolve_column_name(key, self.columns, "categorical")
            base_features[name] = f"{name}={format_level(level)}"
            if base_features[name] not in (features := self.features or frozenset()):
                levels = sorted(other for other in features if other.startswith(f"{name}="))
                raise ValueError(
                    f"categorical makes {level!r} the base level of {name!r}, but no row has it. "
                    f"Choose among {format_items(levels)}."
                )
        return base_features

    def select_columns(self, table: Any, model: str = "the model") -> Any:
        """Return the training columns of a later table, in their training order."""
        if isinstance(table, pd.DataFrame) and not isinstance(self.columns, DefaultColumnNames):
            return self._select_by_name(table)
        if table.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {table.shape[1]} features, but {model} is expecting {len(self.columns)} "
                f"features as input. Pass the columns {format_items(self.columns)}, in that order."
            )
        return table

    def read_table(self, table: Any, model: str) -> FeatureBlocks:
        """Read a later table as the training table was read."""
        table = self.select_columns(table, model)
        if not isinstance(table, pd.DataFrame):
            if self.features is None:
                return _read_numbers(table, self.columns)
            table = convert_array_to_frame(table, self.columns)
        is_numeric = not self.coded_columns and self.features is None
        if is_numeric and (numbers := to_valid_numeric_array(table)) is not None:
            return _as_feature_blocks(numbers, self.columns)
        columns = _parse_columns(
            table, self.columns, self.coded_columns, (*self.text, *self.ignored)
        )
        # With no training table to say otherwise, a column that is not coded is numeric.
        default_means = (
            dict.fromkeys(set(self.columns) - self.coded_columns, np.nan)
            if self.features is None
            else {}
        )
        blocks = read_columns(columns, len(table), self.means or default_means)
        if is_numeric and blocks.value_types.text_keys:
            raise create_type_change_error(blocks.value_types.text_keys, to_text=True)
        value_types = replace(
            blocks.value_types, text_keys=blocks.value_types.text_keys - self.coded_columns
        )
        return self._add_word_blocks(table, blocks._replace(value_types=value_types))

    def find_unseen_features(self, blocks: FeatureBlocks) -> list[str]:
        """Return the features in `blocks` that did not occur in the training table."""
        names = blocks.blocks[0].names
        if names is self.columns or not (self.means or self.features):
            return []
        known = self.features or set(self.columns)
        return [name for name in names if name not in known]

    def add_rows(self, blocks: FeatureBlocks, weights: FloatArray) -> Self:
        """Return the schema with the levels and frequencies of more training rows."""
        features, (names, values) = self.features, blocks.blocks[0]
        if unseen := self.find_unseen_features(blocks):
            features = frozenset(features or self.columns).union(unseen)
        if not self.frequencies:
            return replace(self, features=features) if unseen else self
        totals = dict(zip(names, (weights @ values).tolist(), strict=True))
        frequencies = {column: dict(levels) for column, levels in self.frequencies.items()}
        for column, present_names in group_features_by_column(names, self.columns).items():
            for name in present_names if column in frequencies else ():
                if level := name[len(column) + 1 :]:
                    frequencies[column][level] = frequencies[column].get(level, 0.0) + totals[name]
        return replace(self, features=features, frequencies=frequencies)

    def _select_by_name(self, table: Any) -> Any:
        names = _get_column_names(table)
        if names == self.columns:
            return table
        index_by_name = {name: index for index, name in enumerate(names)}
        if missing_columns := [name for name in self.columns if name not in index_by_name]:
            if required := [name for name in missing_columns if name not in self.ignored]:
                raise _create_missing_columns_error(required)
            return self._select_by_name(table.assign(**dict.fromkeys(missing_columns, 0)))
        return table.iloc[:, [index_by_name[name] for name in self.columns]]


def resolve_column_roles(
    table: Any, categorical: Any, text: Any
) -> tuple[Sequence[str], set[str], tuple[str, ...]]:
    """Return all column names, and those that `categorical` and `text` select."""
    is_frame = isinstance(table, pd.DataFrame)
    names = _get_column_names(table) if is_frame else DefaultColumnNames(table.shape[1])
    coded = {resolve_column_name(key, names, "categorical") for key in categorical}
    text_columns = tuple(dict.fromkeys(resolve_column_name(key, names, "text") for key in text))
    return names, coded, text_columns


def are_identifiers(level_count: int, filled_count: int) -> bool:
    """Return whether nearly every non-empty cell of a text column has a unique value."""
    return (
        filled_count >= _MIN_IDENTIFIER_ROWS
        and level_count > _MIN_IDENTIFIER_FRACTION * filled_count
    )


def is_identifier_column(column: Column, weights: FloatArray) -> bool:
    if len(column.levels) < _MIN_IDENTIFIER_ROWS - 1:  # This avoids a pass over most columns.
        return False
    has_numbers = column.numbers is not None and not np.isnan(column.numbers).all()
    return not has_numbers and are_identifiers(
        len(column.levels), count_filled_rows(column, weights)
    )


def _warn_of_identifiers(columns: Collection[str]) -> None:
    if columns:
        warn(
            f"Left out the text columns {format_items(columns)}, which have a different value in "
            "nearly every row: their weights would predict nothing, and would reveal each row's "
            "label. To keep a column, name it in categorical=, or in text= for its words, if the "
            "model has that parameter."
        )


def replace_zero_weight_table_rows(frame: Any, weights: FloatArray) -> Any:
    """Replace each zero-weight row with a positive-weight row, so that it contributes no level."""
    if weights.all():
        return frame
    return frame.iloc[np.where(weights > 0, np.arange(len(frame)), weights.argmax())]


def extract_distinct_words(text: Any) -> list[str]:
    """Return each word once. With counts, long texts would dominate the fit and slow it greatly."""
    return list(dict.fromkeys(_WORDS(str(text))))


def _create_missing_columns_error(columns: list[str]) -> ValueError:
    return ValueError(
        f"X lacks the columns {format_items(columns)}. Add them; their cells may be empty."
    )


def _get_column_names(frame: Any) -> list[str]:
    names = list(map(str, frame.columns.tolist()))
    if not names or not len(frame):
        raise ValueError(f"X has shape {frame.shape}. Expected at least one row and one column.")
    if len(set(names)) < len(names):
        duplicate_name = Counter(names).most_common(1)[0][0]
        raise ValueError(f"X has two columns named {duplicate_name!r}. Rename or drop one.")
    return names


def _find_source_column(feature: str, columns: set[str]) -> str:
    """Return the column that produces `feature`, which is ``column`` or ``column=level``."""
    while feature not in columns and "=" in feature:
        feature = feature.rpartition("=")[0]
    return feature


def group_features_by_column(
    features: Iterable[str], columns: Iterable[str]
) -> dict[str, list[str]]:
    """Group `features` by the column that produces them."""
    features_by_column: dict[str, list[str]] = {}
    known = set(columns)
    for feature in features:
        features_by_column.setdefault(_find_source_column(feature, known), []).append(feature)
    return features_by_column


def are_default_names(features: Sequence[str]) -> bool:
    return all(re.fullmatch(r"x(0|[1-9][0-9]*)", name) for name in features)


def resolve_column_name(key: Any, names: Sequence[str], parameter_name: str) -> str:
    if str(key) in names:
        return str(key)
    if type(key) is not bool and isinstance(key, int | np.integer) and 0 <= key < len(names):
        return names[int(key)]
    raise ValueError(
        f"{parameter_name} names {key!r}, which is no column of X. "
        f"Expected column indices, or names among {format_items(names)}."
    )


def find_coded_categoricals(frame: Any, names: Sequence[str]) -> set[str]:
    """Return the columns that are declared categorical, but whose levels are not text."""
    return {
        name
        for name, dtype in zip(names, frame.dtypes, strict=True)
        if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.inferred_type != "string"
    }


def _parse_columns(frame: Any, names: Sequence[str], coded: Any, skipped: Any) -> dict[str, Any]:
    pairs = zip(names, frame.items(), strict=True)
    return {
        name: read_column(name, series, name in coded)
        for name, (_, series) in pairs
        if name not in skipped
    }


def to_valid_numeric_array(frame: Any) -> FloatArray | None:
    numbers: FloatArray | None = to_numeric_array(frame)
    return None if numbers is None or find_first_invalid_value(numbers) else numbers


def _compute_weighted_means(numbers: FloatArray, weights: FloatArray) -> FloatArray:
    tiles = split_range(len(numbers), numbers.size / 1e6)
    sums = map_in_threads(lambda rows: weights[rows] @ numbers[rows], tiles)
    return np.asarray(np.sum(sums, axis=0) / weights.sum())


def convert_array_to_frame(numbers: Any, names: Sequence[str]) -> Any:
    if sparse.issparse(numbers):
        raise ValueError("X is sparse, but has categorical columns. Pass an array or a data frame.")
    return pd.DataFrame(_read_numbers(numbers, names).blocks[0].values, copy=False)


def _read_numbers(numbers: Any, names: Sequence[str]) -> FeatureBlocks:
    if invalid_entry := find_first_invalid_value(numbers):
        raise_invalid_value(invalid_entry[2], names[invalid_entry[1]], invalid_entry[0])
    return _as_feature_blocks(numbers, names)


def _as_feature_blocks(numbers: Any, names: Sequence[str]) -> FeatureBlocks:
    if isinstance(names, DefaultColumnNames):
        value_types = ValueTypes(vector_lengths={UNNAMED_VECTOR_KEY: len(names)})
    else:
        value_types = ValueTypes(numeric_keys=set(names))
    return FeatureBlocks(numbers.shape[0], [Block(names, numbers)], value_types)
