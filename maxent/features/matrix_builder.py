"""Accumulation of named values, in any order, into blocks of columns."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
from scipy import sparse

from maxent.arrays import FloatArray, IntArray
from maxent.errors import format_items, warn
from maxent.features.blocks import Block, create_vector_names
from maxent.runtime.memory import require_memory


class SparseMatrixBuilder:
    """Accumulates the entries of `n_rows` rows, summing those with the same row and name.

    Set `source_index` to identify the feature function that produces the next entries.
    """

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows
        self.source_index = 0
        new_code = count().__next__
        # A name is a prefix plus a suffix, concatenated once per name and not once per entry.
        self._codes: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(new_code))
        self._entries: list[tuple[IntArray, IntArray, FloatArray]] = []
        self._sources: list[int] = []
        self._n_entries = 0
        self._vectors: dict[str, tuple[int, FloatArray]] = {}

    def intern_names(self, suffixes: Iterable[str], n_suffixes: int, prefix: str = "") -> IntArray:
        """Return the code of each name ``prefix + suffix``, adding a column for each new name."""
        return np.fromiter(map(self._codes[prefix].__getitem__, suffixes), np.int32, n_suffixes)

    def add_entries(self, rows: IntArray, codes: IntArray, numbers: FloatArray) -> None:
        self._entries.append((rows, codes, numbers))
        self._sources.append(self.source_index)
        self._n_entries += len(rows)

    def add_vectors(self, rows: IntArray, key: str, vectors: FloatArray) -> None:
        """Add a vector to each of `rows`, which are in ascending order. Vectors stay dense."""
        if key not in self._vectors:
            description = f"{self.n_rows:,} vectors of {vectors.shape[1]:,} numbers"
            require_memory(8 * self.n_rows * vectors.shape[1], description, "Reduce either size.")
            self._vectors[key] = self.source_index, np.zeros((self.n_rows, vectors.shape[1]))
        source, table = self._vectors[key]
        if source != self.source_index:
            raise create_shared_vector_error(key)
        if np.diff(rows).all():
            table[slice(None) if len(rows) == len(table) else rows] += vectors
        else:
            np.add.at(table, rows, vectors)

    def require_projected_memory(self, n_processed: int) -> None:
        """Raise if the size extrapolated from the first `n_processed` rows exceeds free memory."""
        projected = self._n_entries * self.n_rows / max(n_processed, 1)
        require_memory(
            50 * projected - 16 * self._n_entries,
            f"A design of {self.n_rows:,} rows and about {projected:,.0f} feature values",
            "Use fewer features or inputs; per_label stores one row per input, not per label.",
        )

    def build_blocks(self, warn_on_shared_names: bool) -> list[Block]:
        """Return a sparse block of the entries, if there are any, and a dense one for each key."""
        names, column_by_code = self._assign_columns()
        blocks = []
        if names:
            rows, codes, numbers = map(np.concatenate, zip(*self._entries, strict=True))
            shape = self.n_rows, len(names)
            blocks.append(
                Block(names, sparse.csr_array((numbers, (rows, column_by_code[codes])), shape))
            )
            if warn_on_shared_names and len(set(self._sources)) > 1:
                self._warn_if_names_shared(names, column_by_code)
        for key, (_, table) in self._vectors.items():
            vector_names = create_vector_names(key, table.shape[1])
            if names and (collisions := set(vector_names).intersection(names)):
                raise ValueError(
                    f"The feature {min(collisions)!r} is both an entry of a vector and a separate "
                    'feature. Use a unique key for the vector, as in {"vector": array}.'
                )
            blocks.append(Block(vector_names, table))
        return blocks

    def _assign_columns(self) -> tuple[list[str], IntArray]:
        """Return the distinct names, and the column index of each code."""
        names: list[str] = []
        codes: list[int] = []
        for prefix, table in self._codes.items():
            names += map(prefix.__add__, table) if prefix else table
            codes += table.values()
        column_indices: Any = np.arange(len(names))
        # Two codes share a name, as {"a": "b"} and "a=b" do, only if a part contains "=".
        name_parts = "".join([*self._codes.get("", ()), *(prefix[:-1] for prefix in self._codes)])
        if len(self._codes) > 1 and "=" in name_parts:
            distinct: dict[str, int] = defaultdict(count().__next__)
            column_indices, names = list(map(distinct.__getitem__, names)), list(distinct)
        column_by_code = np.empty(len(codes), np.int32)
        column_by_code[np.fromiter(codes, np.intp, len(codes))] = column_indices
        return names, column_by_code

    def _warn_if_names_shared(self, names: list[str], column_by_code: IntArray) -> None:
        is_used = np.zeros((max(self._sources) + 1, len(names)), bool)
        for source, (_, codes, _) in zip(self._sources, self._entries, strict=True):
            is_used[source, column_by_code[codes]] = True
        warn_of_shared_names([names[column] for column in np.flatnonzero(is_used.sum(axis=0) > 1)])


def warn_of_shared_names(names: list[str]) -> None:
    if names:
        warn(
            f"More than one feature function returns {format_items(names)}; their values add up. "
            "If they are different features, give them different names."
        )


def create_shared_vector_error(key: str) -> ValueError:
    return ValueError(
        f"Two feature functions return a vector under the key {key!r}. "
        'Use a distinct key for each, as in {"vector": array}.'
    )
