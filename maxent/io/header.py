"""Detection of a table's first row, and of whether that row is a header."""

from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

from maxent.errors import warn
from maxent.io.dialect import Dialect, Row, compute_modal_width
from maxent.io.numbers import is_missing_cell, is_number

_HEADER_HINT = "Pass --header or --no-header (header= in Python)."


class HeaderInfo(NamedTuple):
    """The column `names` ("" for an unnamed column), and the line number of the first data row."""

    names: list[str]
    first_data_line: int
    has_header: bool


def normalize_name(name: str) -> str:
    """Return `name` case-folded, with its whitespace collapsed."""
    return " ".join(name.casefold().split())


def find_name(name: str, names: Collection[str]) -> str | None:
    """Return `name` if it is in `names`, else its unique match after normalization, else None."""
    if name in names:
        return name
    key = normalize_name(name)
    matches = [candidate for candidate in names if normalize_name(candidate) == key]
    return matches[0] if len(matches) == 1 else None


def detect_header(dialect: Dialect, header: bool | None, expected: Collection[str]) -> HeaderInfo:
    """Skip title rows and detect the header. A row that contains an `expected` name is one."""
    source, rows = dialect.source, dialect.read_sample_rows()
    if not rows:
        raise ValueError(f"{source.name} has no rows.")
    width, _ = compute_modal_width(rows)
    max_nonempty = max(row.n_nonempty for row in rows if len(row.cells) == width)
    # A spreadsheet pads a title to the table's width.
    min_nonempty = min(max_nonempty, 2 if header is False else max(2, (max_nonempty + 1) // 2))
    first = next(
        i
        for i, row in enumerate(rows)
        if len(row.cells) == width and row.n_nonempty >= min_nonempty
    )
    if (
        first
        and header is not False
        and (names := _align_header_row(rows[first - 1], rows[first:], width))
    ):
        first -= 1
        rows[first] = rows[first]._replace(cells=names)
    expected_names = set(map(normalize_name, expected))
    full_width_indices = [i for i, row in enumerate(rows) if len(row.cells) == width]
    header_candidates = [
        i
        for i in full_width_indices[:10]
        if i >= first and expected_names.intersection(map(normalize_name, rows[i].cells))
    ]
    if header_candidates and header is not False:
        first, header = header_candidates[0], True
    if header is None:
        header = _is_header_row(
            rows[first],
            [rows[i].cells for i in full_width_indices if i > first],
            dialect,
            bool(expected_names),
        )
        if not header:
            warn(
                f"{source.name} has no header, so its columns are named "
                f"x0{', x1' * (width > 1)}{', ...' * (width > 2)}."
            )
    first = first if header else full_width_indices[0]  # A data row may be mostly empty.
    first_row = rows[first]
    for title in rows[:first]:
        if title.n_nonempty >= min_nonempty and not header:
            raise source.build_error(
                title.line_number,
                f"the row has {len(title.cells)} cells, but the rows below have {width}.",
            )
    if first:
        warn(
            f"{source.name}: the table begins on line {first_row.line_number}, "
            f"below {' '.join(rows[0].cells).strip()!r:.60}."
        )
    if first + header == len(rows):
        raise ValueError(f"{source.name} has a header, but no rows.")
    return HeaderInfo(
        first_row.cells if header else [""] * width, rows[first + header].line_number, header
    )


def _align_header_row(previous_row: Row, rows: list[Row], width: int) -> list[str] | None:
    """Return `previous_row` as `width` names if it is a header of a different length, or None."""
    cells, full_width_rows = (
        previous_row.cells,
        [row.cells for row in rows if len(row.cells) == width],
    )
    if previous_row.n_nonempty < max(width // 2, 2) or any(map(is_number, cells)):
        return None
    if len(cells) > width:
        return None if any(cells[width:]) else cells[:width]
    if len(cells) < width and not any(any(row[len(cells) :]) for row in full_width_rows):
        return cells + [""] * (width - len(cells))
    # R omits the header cell of its row name column.
    has_row_numbers = [row[0] for row in full_width_rows] == [
        str(n + 1) for n in range(len(full_width_rows))
    ]
    return ["", *cells] if len(cells) == width - 1 and has_row_numbers else None


def _is_header_row(
    first_row: Row, body: list[list[str]], dialect: Dialect, lacks_expected_names: bool
) -> bool:
    """Classify `first_row` by comparing each of its cells with the rest of the column.

    An ambiguous row is data if `lacks_expected_names` is true, and raises ValueError otherwise.
    """
    body = [row for row in body if row != first_row.cells]
    numbers, n_similar, n_dissimilar, n_numeric_headers = list[str](), 0, 0, 0
    for cell, *column in zip(first_row.cells, *body, strict=True):
        nonmissing = [value for value in column if not is_missing_cell(value)]
        if is_missing_cell(cell):
            continue
        if is_number(cell):
            numbers.append(cell)
        elif nonmissing and 2 * sum(map(is_number, nonmissing)) > len(nonmissing):
            n_numeric_headers += 1
        elif cell in column or len(cell) > 40:
            n_similar += 1
        else:
            n_dissimilar += 5 * len(set(nonmissing)) <= len(nonmissing)
    if not numbers and (not n_similar or n_dissimilar or n_numeric_headers):
        return True
    if first_row.cells == list(map(str, range(len(first_row.cells)))) and len(first_row.cells) > 2:
        return True  # These are pandas' default column names.
    # Numbers such as years, ages and doses can also be column names.
    steps = (
        {int(b) - int(a) for a, b in pairwise(numbers)} if all(map(str.isdecimal, numbers)) else {0}
    )
    is_increasing_sequence = len(steps) == 1 and min(steps) > 0
    if n_numeric_headers and (
        (is_increasing_sequence and len(numbers) > 2)
        or n_numeric_headers >= len(numbers) + n_similar
    ):
        return True
    if not n_numeric_headers and (
        (numbers and (n_similar or not (n_dissimilar or is_increasing_sequence))) or n_similar > 1
    ):
        return False
    if lacks_expected_names:
        return False
    raise dialect.source.build_error(
        first_row.line_number,
        f"{', '.join(first_row.cells)!r:.80} could be names or data. {_HEADER_HINT}",
    )
