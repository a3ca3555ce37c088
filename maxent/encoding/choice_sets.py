"""Long-format choice data: the grouping of rows into sets, and the per-row arguments."""

from collections.abc import Sequence, Sized
from functools import cached_property
from operator import length_hint
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from maxent.arrays import BoolArray, FloatArray, IntArray, RowIndexer, as_read_only
from maxent.design.base import Matrix, hstack_dense
from maxent.encoding.groups import encode_groups, get_group_labels, is_column_list, split_columns
from maxent.encoding.labels import as_list
from maxent.encoding.tables import as_table
from maxent.encoding.validation import as_codes, as_reals
from maxent.errors import require_length
from maxent.runtime.jit import jit_kernel
from maxent.structures.categorical import RaggedCategorical


class ChoiceSets:
    """A table `X` with a row for each candidate, and each row's set and alternative.

    Sets are numbered in order of first appearance. `row_order` sorts the rows by set index.
    """

    def __init__(self, X: Any, groups: Any, alternatives: Any) -> None:
        shape = getattr(X, "shape", ())
        if X is None or shape[1:] == (0,):  # A model with only constants has no feature columns.
            sized = X if X is not None else groups if alternatives is None else alternatives
            X = pd.DataFrame(index=range(length_hint(sized) or length_hint(groups)))
        self.raw_table = X if len(shape) == 2 else as_table(X)
        if groups is None:
            raise ValueError(
                "groups is missing. Give each row's choice set, or the name of that column of X."
            )
        if isinstance(groups, str):
            groups = self._resolve_row_argument(groups, "groups")
        elif is_column_list(groups, _get_column_names(self.raw_table), len(self)):
            groups = [self._resolve_row_argument(column, "groups") for column in groups]
        self.group_columns = split_columns(groups, len(self))
        self.alternatives = self._resolve_row_argument(alternatives, "alternatives")
        self.row_order: RowIndexer = slice(0, len(self))
        if (
            len(self.group_columns) > 1
            or (sizes := _find_sorted_group_sizes(self.group_columns[0])) is None
        ):
            set_indices = encode_groups(self.group_columns)
            sizes = np.bincount(set_indices)
            if np.count_nonzero(set_indices[1:] < set_indices[:-1]):
                self.row_order = set_indices.argsort(kind="stable")
        self.structure = RaggedCategorical(sizes)
        if self.alternatives is not None:
            self.require_distinct_alternatives(self.encoded_alternatives[0])

    def require_distinct_alternatives(self, codes: IntArray) -> None:
        """Raise ValueError if two rows of a set have equal `codes`."""
        ordered = as_read_only(np.ascontiguousarray(codes[self.row_order], np.int64))
        if (index := _find_duplicate(ordered, self.structure.starts)) >= 0:
            row = int(np.arange(len(self))[self.row_order][index])
            raise ValueError(
                f"The alternative {self.get_row_labels()[row]!r} occurs more than once in "
                f"{self.describe_set(row)}, again at row {row}. Expected one row per alternative "
                "in each set. If the set numbers restart, as for each person, give groups every "
                "column that identifies a set."
            )

    @cached_property
    def set_ids(self) -> Any:
        """Each set's identifier, as a pandas index."""
        first_rows = np.arange(len(self))[self.row_order][self.structure.starts[:-1]]
        return get_group_labels(self.group_columns, first_rows)

    @cached_property
    def groups(self) -> Any:
        """The identifier of each row's set, as a pandas index."""
        return self.set_ids[self.set_indices]

    @cached_property
    def X(self) -> Any:
        """`raw_table` converted by `as_table`. The prediction fast path skips this conversion."""
        return as_table(self.raw_table)

    @cached_property
    def set_indices(self) -> IntArray:
        """The set index of each row."""
        return np.asarray(self.broadcast_to_rows(np.arange(self.structure.n_instances)))

    def broadcast_to_rows(self, values: NDArray[Any]) -> Any:
        """Repeat each set's value for its rows."""
        return self.restore_row_order(self.structure.spread(values))

    @classmethod
    def from_single_set(cls, rows: Any, alternatives: Any) -> Self:
        """Return a single choice set that contains all `rows`."""
        table = as_table(rows)
        return cls(
            table, np.zeros(len(table) if isinstance(table, list) else table.shape[0]), alternatives
        )

    def _resolve_row_argument(self, values: Any, name: str) -> Any:
        """Return a per-row argument. If it names a column, remove that column from `X`."""
        if isinstance(values, str):
            if values not in getattr(self.X, "columns", ()):
                raise ValueError(
                    f"{name} is {values!r}, which is not a column of X. Give a value for each row."
                )
            values, self.X = self.X[values], self.X.drop(columns=values)
            self.raw_table = self.X
        if values is not None:
            values = values if isinstance(values, Sized) else as_list(values, name)
            require_length(len(values), len(self), name)
        return values

    def __len__(self) -> int:
        return (
            len(self.raw_table)
            if isinstance(self.raw_table, list)
            else int(self.raw_table.shape[0])
        )

    def take(self, rows: IntArray, take_rows: Any) -> Self:
        """Return some rows, where ``take_rows(items, rows)`` takes those of one argument."""
        return type(self)(
            take_rows(self.X, rows), self.groups[rows], take_rows(self.alternatives, rows)
        )

    @cached_property
    def encoded_alternatives(self) -> tuple[IntArray, list[Any]]:
        """Each row's index into the distinct alternatives, and the distinct alternatives."""
        codes, distinct = as_codes(self.alternatives, "alternatives")
        return codes, distinct.tolist()

    def count_alternatives(self, frequencies: FloatArray) -> dict[Any, float] | None:
        """Return the sum of the rows' `frequencies` for each alternative, where it is not zero."""
        if self.alternatives is None:
            return None
        codes, distinct = self.encoded_alternatives
        totals = zip(distinct, np.bincount(codes, frequencies).tolist(), strict=True)
        return {label: total for label, total in totals if total}

    def get_row_labels(self) -> list[Any]:
        """Return each row's alternative, or its index if there are no alternatives."""
        if self.alternatives is None:
            return list(range(len(self)))
        codes, distinct = self.encoded_alternatives
        return [distinct[code] for code in codes]

    def find_varying_columns(self, matrices: Sequence[Matrix], active_mask: BoolArray) -> BoolArray:
        """Return a mask of the columns that vary within a set whose rows are in `active_mask`."""
        values = hstack_dense(matrices, len(self), np.float64)
        values, starts = values[self.row_order], self.structure.starts
        differs = values[1:] != values[:-1]
        differs[starts[1:-1] - 1] = False
        return np.asarray(active_mask[self.row_order][1:] @ differs)

    def restore_row_order(self, values: Any) -> Any:
        """Permute `values` from set order to the original row order."""
        if isinstance(self.row_order, slice):
            return values
        restored = np.empty_like(values)
        restored[self.row_order] = values
        return restored

    def validate_row_values(self, values: Any, name: str, signed: bool = False) -> FloatArray:
        """Validate one number per row, and return the numbers in `row_order`."""
        numbers = as_reals(values, name)
        numbers = numbers.ravel() if numbers.shape[1:] == (1,) else numbers
        if numbers.ndim != 1:
            raise ValueError(f"{name} has shape {numbers.shape}. Give one number for each row.")
        require_length(len(numbers), len(self), name)
        if not (is_valid := np.isfinite(numbers) & (signed or numbers >= 0)).all():
            row = int(is_valid.argmin())
            raise ValueError(
                f"{name}[{row}] is {numbers[row]}, in {self.describe_set(row)}. "
                "Give a finite number"
                + (", and drop the rows that are unavailable." if signed else ", zero or more.")
            )
        return numbers[self.row_order]

    def reduce_to_sets(self, values: NDArray[Any], name: str) -> NDArray[Any]:
        """Return each set's value, given the per-row `values` in `row_order`."""
        first_values = values[self.structure.starts[:-1]]
        if (differs := values != self.structure.spread(first_values)).any():
            row = int(self.restore_row_order(differs).argmax())
            raise ValueError(
                f"{name} differs within {self.describe_set(row)}, at row {row}. "
                "Give all the rows of a set the same value."
            )
        return first_values

    def compute_set_weights(self, sample_weight: Any) -> FloatArray:
        """Return the frequency of each set."""
        if sample_weight is None:
            return np.ones(self.structure.n_instances)
        row_weights = sample_weight if np.ndim(sample_weight) else [sample_weight] * len(self)
        return self.reduce_to_sets(
            self.validate_row_values(row_weights, "sample_weight"), "sample_weight"
        )

    def describe_set(self, row: int) -> str:
        """Describe the choice set of `row` for an error message."""
        return f"the choice set {self.set_ids.tolist()[self.set_indices[row]]!r}"


def _get_column_names(table: Any) -> Any:
    """Return the column names. The `columns` of an Arrow table are arrays, not names."""
    return getattr(table, "column_names" if hasattr(type(table), "column_names") else "columns", ())


def _find_sorted_group_sizes(groups: Any) -> IntArray | None:
    """Return the set sizes if `groups` are sorted integers, the common case; otherwise None."""
    dtype = getattr(groups, "dtype", None)
    if not (isinstance(dtype, np.dtype) and dtype.kind in "iu" and groups.ndim == 1):
        return None
    sizes = _compute_run_lengths(as_read_only(np.ascontiguousarray(groups, np.int64)))
    return sizes if len(sizes) else None


@jit_kernel
def _compute_run_lengths(values: IntArray) -> IntArray:
    """Return the lengths of the runs of equal `values`, or an empty array if they are unsorted."""
    sizes, run, size = np.empty(len(values), np.int64), 0, 0
    for i in range(len(values)):
        if i and values[i] < values[i - 1]:
            return sizes[:0]
        is_new = i > 0 and values[i] != values[i - 1]
        run, size = run + is_new, 1 if is_new else size + 1
        sizes[run] = size
    return sizes[: run + 1]


@jit_kernel
def _find_duplicate(codes: IntArray, starts: IntArray) -> int:
    """Return the first index whose code occurs earlier in its set, or -1."""
    last_set = np.full(codes.max() + 1 if len(codes) else 0, -1)
    for i in range(len(starts) - 1):
        for k in range(starts[i], starts[i + 1]):
            if last_set[codes[k]] == i:
                return k
            last_set[codes[k]] = i
    return -1
