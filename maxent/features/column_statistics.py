"""Per-column statistics that are sufficient to infer a `Schema`, and additive over partitions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from maxent.arrays import FloatArray
from maxent.errors import format_items
from maxent.features.blocks import DefaultColumnNames, FeatureBlocks
from maxent.features.frames import (
    MISSING,
    NUMERIC,
    Column,
    compute_weighted_sums,
    count_filled_rows,
    count_levels,
    read_column,
)
from maxent.features.schema import (
    Schema,
    are_identifiers,
    convert_array_to_frame,
    extract_distinct_words,
    find_coded_categoricals,
    replace_zero_weight_table_rows,
    resolve_column_roles,
)
from maxent.runtime.partitions import add_results


@dataclass(frozen=True)
class ColumnStatistics:
    """Example cells and totals for each column of a table.

    `example_cells` has one cell per level, one number and one missing value; `words` has the
    distinct words of each text column. `sums` has the weighted sum and total weight of each
    column's numbers, `frequencies` the weight of each level, and `filled_counts` the number of
    rows that have a level. All are empty for an array with no categorical or text columns.
    """

    columns: Sequence[str]
    coded_columns: set[str]
    example_cells: dict[str, Any]
    words: dict[str, dict[str, None]]
    sums: dict[str, FloatArray]
    frequencies: dict[str, dict[str, float]]
    filled_counts: dict[str, int]

    @classmethod
    def from_table(
        cls, table: Any, weights: FloatArray, categorical: Any = (), text: Any = ()
    ) -> Self:
        names, coded, text_columns = resolve_column_roles(table, categorical, text)
        statistics = cls(names, coded, {}, {}, {}, {}, {})
        if not isinstance(table, pd.DataFrame):
            if not coded and not text_columns:
                return statistics
            table = convert_array_to_frame(table, names)
        coded |= find_coded_categoricals(table, names)
        table = replace_zero_weight_table_rows(table, weights)
        for name, (_, series) in zip(names, table.items(), strict=True):
            if name in text_columns:
                words = map(extract_distinct_words, series.dropna().tolist())
                statistics.words[name] = dict.fromkeys(chain.from_iterable(words))
            else:
                column = read_column(name, series, name in coded)
                statistics.example_cells[name] = _select_example_cells(series, column)
                statistics.sums[name] = compute_weighted_sums(column, weights)
                statistics.frequencies[name] = count_levels(column, weights)
                statistics.filled_counts[name] = count_filled_rows(column, weights)
        return statistics

    def __add__(self, other: Self) -> Self:
        if set(self.columns) != set(other.columns):
            mismatched_columns = sorted(set(self.columns) ^ set(other.columns))
            raise ValueError(
                f"Only some partitions of X have the columns {format_items(mismatched_columns)}."
            )
        coded, cells = self.coded_columns | other.coded_columns, {}
        for name, column_values in self.example_cells.items():
            combined = _concatenate_series(column_values, other.example_cells[name])
            cells[name] = _select_example_cells(
                combined, read_column(name, combined, name in coded)
            )
        words = {
            name: column_values | other.words[name] for name, column_values in self.words.items()
        }
        totals = add_results(
            (self.sums, self.frequencies, self.filled_counts),
            (other.sums, other.frequencies, other.filled_counts),
        )
        return type(self)(self.columns, coded, cells, words, *totals)

    def build_example_table(self) -> Any:
        """Return a small table of the example cells, of the same type as the original table."""
        if not self.example_cells and not self.words:
            return np.zeros((1, len(self.columns)))
        columns = self.example_cells | {
            name: pd.Series([" ".join(words)]) for name, words in self.words.items()
        }
        rows = np.arange(max(map(len, columns.values())))
        frame = pd.DataFrame(
            {name: columns[name].array.take(rows % len(columns[name])) for name in self.columns}
        )
        return frame.to_numpy() if isinstance(self.columns, DefaultColumnNames) else frame

    def find_identifiers(self) -> list[str]:
        """Return the text columns that have a different value in nearly every row."""
        return [
            name
            for name, levels in self.frequencies.items()
            if not (name in self.coded_columns or NUMERIC in levels)
            and are_identifiers(len(levels) - (MISSING in levels), self.filled_counts[name])
        ]

    def infer_schema(
        self, categorical: Any, text: Any, ignored: Sequence[str]
    ) -> tuple[Schema, FeatureBlocks]:
        """Return the schema of the full table, and the feature blocks of the example table."""
        table = self.build_example_table()
        schema, blocks = Schema.from_table(table, np.ones(len(table)), categorical, text, ignored)
        means = {name: float(np.divide(*self.sums[name])) for name in schema.means}
        frequencies = {name: self.frequencies[name] for name in schema.frequencies}
        return replace(schema, means=means, frequencies=frequencies), blocks


def _select_example_cells(series: Any, column: Column) -> Any:
    codes = np.full(len(series), -1) if column.codes is None else column.codes
    if column.numbers is not None:
        codes = np.where(np.isnan(column.numbers), codes, -2)
        series, codes = series[keep_mask := ~np.isinf(column.numbers)], codes[keep_mask]
    return series[~pd.Index(codes).duplicated()].reset_index(drop=True)


def _concatenate_series(first: Any, second: Any) -> Any:
    """Concatenate two series, merging categories as if they had been inferred from both at once."""
    if all(isinstance(series.dtype, pd.CategoricalDtype) for series in (first, second)):
        same_categories = first.cat.categories.equals(second.cat.categories)
        nonempty = [series for series in (first, second) if len(series.cat.categories)]
        if not same_categories and nonempty:
            parts = [
                series if len(series.cat.categories) else series.astype(nonempty[0].dtype)
                for series in (first, second)
            ]
            return pd.Series(union_categoricals(parts, sort_categories=True, ignore_order=True))
    return pd.concat([first, second], ignore_index=True)
