"""A delimited file as named string columns, without type conversion."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from maxent.arrays import BoolArray, IntArray
from maxent.errors import format_items, warn
from maxent.io.dialect import SPACE_SEPARATOR, Dialect, Row
from maxent.io.header import detect_header, find_name, normalize_name
from maxent.io.numbers import strip_cells
from maxent.text import format_option


@dataclass(frozen=True)
class StringTable:
    """Arrow string `columns`. `row_indices` gives each row's index, counted from `first_line`."""

    dialect: Dialect
    columns: dict[str, Any]
    first_line: int
    row_indices: IntArray
    has_header: bool

    @classmethod
    def from_dialect(
        cls, dialect: Dialect, header: bool | None, expected: Collection[str] = ()
    ) -> Self:
        names, line, header = detect_header(dialect, header, expected)
        columns = _read_with_arrow(dialect, line, len(names)) or rows_to_columns(
            _iter_validated_rows(dialect, line, len(names)), len(names)
        )
        if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
            raise ValueError(
                f"{dialect.source.name} has two columns named {duplicates[0]!r}. Column names must "
                "be unique; rename one."
            )
        # Trailing separators produce columns with no name and no values, which are dropped.
        # Without a header, an empty column is kept unless it is trailing.
        nonempty_flags = [
            bool(name) or column.null_count < len(column)
            for name, column in zip(names, columns, strict=True)
        ]
        used_indices = [
            i
            for i, is_nonempty in enumerate(nonempty_flags)
            if is_nonempty or (not header and any(nonempty_flags[i:]))
        ]
        existing_names = set(map(normalize_name, names))
        columns_by_name = {
            names[i] or _generate_column_name(i, existing_names): columns[i] for i in used_indices
        }
        cells = cls(dialect, columns_by_name, line, np.arange(len(columns[0])), header)
        cells = cells.drop_rows(cells._match_rows([""] * len(columns_by_name)))
        # Renumber the rows, because Dialect.iter_rows skips empty rows.
        cells = replace(cells, row_indices=np.arange(len(cells)))
        if (
            header
            and (repeated_header_mask := cells._match_rows([names[i] for i in used_indices])).any()
        ):
            warn(
                f"{cells.format_location(int(repeated_header_mask.argmax()))}: the header is "
                f"repeated. Dropped all such rows ({repeated_header_mask.sum():,} in total)."
            )
            cells = cells.drop_rows(repeated_header_mask)
        return cells

    def __len__(self) -> int:
        return len(self.row_indices)

    @property
    def source_name(self) -> str:
        return self.dialect.source.name

    def _match_rows(self, values: list[str]) -> BoolArray:
        """Return a mask of the rows whose stripped cells equal `values`."""
        rows = np.arange(len(self))
        for column, value in zip(self.columns.values(), values, strict=False):
            candidates = column if len(rows) == len(self) else column.take(rows)
            if not len(rows := rows[np.asarray(pc.equal(strip_cells(candidates), value))]):
                break
        return np.isin(np.arange(len(self)), rows, kind="table")

    def drop_rows(self, rows: BoolArray) -> Self:
        if not rows.any():
            return self
        if rows.all():
            raise ValueError(
                f"{self.source_name} has no rows to use; expected at least one data row."
            )
        columns = {name: column.filter(~rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, row_indices=self.row_indices[~rows])

    def format_location(self, row: int) -> str:
        """Format the file name and line of `row`. This reparses the text, so it is for messages."""
        source_row = next(
            islice(
                _iter_rows_from_line(self.dialect, self.first_line), self.row_indices[row], None
            ),
            None,
        )
        return (
            f"{self.source_name}, line {source_row.line_number}" if source_row else self.source_name
        )

    def get_cell(self, name: str, row: int) -> str:
        return str(self.columns[name][row].as_py() or "").strip()

    def resolve_column(self, key: str | int, option_name: str) -> str:
        """Return the column for `key`, a case-insensitive name or a zero-based index.

        `option_name` is the option that supplied `key`, for the error message.
        """
        if isinstance(key, str) and (name := find_name(key, self.columns)) is not None:
            return name
        with suppress(ValueError, IndexError):
            return list(self.columns)[int(key)]
        raise ValueError(
            f"{format_option(option_name)} names {key!r}, which is not a column of "
            f"{self.source_name}. Expected one of {format_items(self.columns, 20)}."
        )


def _generate_column_name(index: int, existing_names: Collection[str]) -> str:
    name = f"x{index}"
    while name in existing_names:
        name += "_"
    return name


def _iter_rows_from_line(dialect: Dialect, line: int) -> Iterator[Row]:
    return dropwhile(lambda row: row.line_number < line, dialect.iter_rows())


def _iter_validated_rows(dialect: Dialect, line: int, width: int) -> Iterator[list[str]]:
    for row in _iter_rows_from_line(dialect, line):
        if len(row.cells) < width or any(row.cells[width:]):
            raise dialect.source.build_error(
                row.line_number,
                f"the row has {len(row.cells)} cells, but the table has {width} columns. Correct "
                f"or delete the line, and quote any cell that contains {dialect.sep!r}. If that is "
                f"not the separator, set {format_option('sep')}.",
            )
        yield row.cells


def rows_to_columns(rows: Iterator[list[str]], width: int) -> list[Any]:
    """Return Arrow columns of the first `width` cells of each row. Empty cells become null."""
    chunks: list[list[Any]] = [[] for _ in range(width)]
    while block := list(islice(rows, 10_000)):
        for column_chunks, cells in zip(chunks, zip(*block, strict=False), strict=False):
            column_chunks.append(pa.array([cell or None for cell in cells], pa.string()))
    return [pa.chunked_array(column_chunks, pa.string()) for column_chunks in chunks]


def _read_with_arrow(dialect: Dialect, line: int, width: int) -> list[Any] | None:
    """Parse rows of equal width with Arrow, or return None.

    Arrow cannot skip spaces before an opening quote, so such files also return None.
    """
    text, names = dialect.source.text, list(map(str, range(width)))
    if dialect.sep == SPACE_SEPARATOR or (
        dialect.uses_quoting and re.search(rf'[{re.escape(dialect.sep)}\n] +"', text)
    ):
        return None
    preamble = "".join(islice(dialect.source.iter_lines(), line - 1)).encode()
    try:
        table = csv.read_csv(
            pa.py_buffer(text.encode())[len(preamble) :],
            read_options=csv.ReadOptions(
                column_names=names, block_size=max(4 << 20, min(2_000 * width, 1 << 28))
            ),
            parse_options=csv.ParseOptions(
                delimiter=dialect.sep,
                quote_char=dialect.uses_quoting and '"',
                newlines_in_values=dialect.uses_quoting,
            ),
            convert_options=csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    return list(table.columns)
