"""Reader for delimited tables such as CSV and TSV, with column type and label inference."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from maxent.errors import warn
from maxent.features.schema import are_identifiers
from maxent.io.cells import StringTable
from maxent.io.dates import parse_date_candidates
from maxent.io.dialect import Dialect
from maxent.io.numbers import (
    ParsedNumbers,
    infer_number_format,
    is_missing_cell,
    is_number,
    parse_numbers,
    strip_cells,
)
from maxent.io.source import read_source
from maxent.runtime.thread_pool import map_in_threads, use_thread_pool
from maxent.text import format_count, format_option

NUMERIC, CATEGORICAL, TEXT = "numbers", "levels", "text"
BOOLEAN = "flags"  # A numeric column that also accepts true and false.
_SAMPLE_ROW_COUNT = 500
_IDENTIFIER_PATTERN = re.compile(r"(?i:(^|[\W_])(id|index|key|no|nr|row)$|^id[\W_])|[a-z]I[Dd]$")


def read_table(
    path: Any,
    target: str | int | None = None,
    *,
    categorical: Collection[str | int] = (),
    ignore: Collection[str | int] = (),
    header: bool | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> tuple[Any, NDArray[Any]]:
    """Return a pandas DataFrame of a table's numeric and string columns, and its label array.

    Dropped data and unexpected interpretations issue a warning. Ambiguous input raises ValueError,
    which names the line and the option that resolves the ambiguity.

    Parameters
    ----------
    path : path, open file, or "-" for standard input
        The file may be gzipped.
    target : name or position, default the last column
        The label column. Labels are numeric only if all are integral and in Python's own format.
    categorical, ignore : lists of columns
        The numeric-looking columns to keep as strings, and the columns to drop.
    header, sep, decimal, encoding
        Whether the first row is a header, the field separator, the decimal separator ("." or ","),
        and the text encoding. By default, each is detected from the file.

    Examples
    --------
    >>> from io import StringIO
    >>> X, y = read_table(StringIO("Dose;Site;Code\\n1,5;arm;007\\n;leg;NA\\n"))
    >>> X.to_dict("list"), y.tolist()
    ({'Dose': [1.5, nan], 'Site': ['arm', 'leg']}, ['007', 'NA'])
    """
    expected = [target] if isinstance(target, str) and not is_number(target) else []
    cells = StringTable.from_dialect(
        Dialect.from_source(read_source(path, encoding), sep), header, expected
    )
    label = cells.resolve_column(-1 if target is None else target, "target")
    cells = drop_unlabeled_rows(cells, label)
    skipped = {label, *resolve_columns(cells, ignore, "ignore")}
    declared_types = dict.fromkeys(resolve_columns(cells, categorical, "categorical"), CATEGORICAL)
    frame, _ = infer_frame(
        cells, [name for name in cells.columns if name not in skipped], declared_types, decimal
    )
    return frame, parse_labels(cells.columns[label])


def resolve_columns(cells: StringTable, keys: Any, option_name: str) -> list[str]:
    return [
        cells.resolve_column(key, option_name)
        for key in ([keys] if isinstance(keys, str | int) else keys)
    ]


def drop_unlabeled_rows(
    cells: StringTable,
    target: str,
    hint: str = f"Set {format_option('target')} to another column.",
) -> StringTable:
    """Drop the rows whose `target` cell is empty."""
    empty = np.asarray(pc.equal(strip_cells(cells.columns[target]), ""))
    if empty.all():
        raise ValueError(f"{cells.source_name} has no labels in its column {target!r}. {hint}")
    if empty.any():
        warn(
            f"{cells.format_location(int(empty.argmax()))}: {target!r} is empty. Dropped all rows "
            f"with no label ({empty.sum():,} in total)."
        )
    return cells.drop_rows(empty)


def parse_labels(column: Any) -> NDArray[Any]:
    """Return the cells as numbers if all are integral and round-trip exactly, else as strings."""
    encoded = strip_cells(column).combine_chunks().dictionary_encode()
    strings = encoded.dictionary.to_pylist()
    labels = np.array(strings, object)
    for number_type in float, int:
        with suppress(ValueError, OverflowError):
            numbers = np.array(list(map(number_type, strings)), number_type)
            if list(map(str, numbers.tolist())) == strings and np.all(
                np.isfinite(numbers) & (numbers == numbers.round())
            ):
                labels = numbers
    return np.asarray(labels[np.asarray(encoded.indices)])


def infer_frame(
    cells: StringTable, names: list[str], declared_types: Mapping[str, str], decimal: str | None
) -> tuple[Any, dict[str, str]]:
    """Return a frame of the columns `names` and their types: declared, or inferred by majority."""
    column_types = {
        name: declared_types.get(name) or _infer_column_type(cells, name) for name in names
    }
    frame = parse_columns(cells, column_types, decimal)
    _warn_about_identifiers(
        frame, {name: column_types[name] for name in names if name not in declared_types}
    )
    return frame, column_types


def _infer_column_type(cells: StringTable, name: str) -> str:
    column = cells.columns[name]
    sample = strip_cells(
        column.take(np.linspace(0, len(column) - 1, min(len(column), _SAMPLE_ROW_COUNT), dtype=int))
    )
    if (
        len(nonmissing := [cell for cell in sample.to_pylist() if not is_missing_cell(cell)])
        < 10
        < len(column)
    ):
        nonmissing = [
            cell for cell in strip_cells(column).unique().to_pylist() if not is_missing_cell(cell)
        ]
    if 2 * sum(map(is_number, nonmissing)) < len(nonmissing):
        if parse_date_candidates(nonmissing):
            warn(
                f"Column {name!r} contains dates, which are read as categories. To model a trend, "
                "convert them to a number of days."
            )
        return CATEGORICAL
    zero_padded = [cell for cell in nonmissing if cell[0] == "0" and cell[1:]]
    if zero_padded and all(map(str.isdecimal, nonmissing)):
        warn(
            f"Column {name!r} contains zero-padded codes such as {zero_padded[0]!r}, so it is read "
            "as categories."
        )
        return CATEGORICAL
    return NUMERIC


def parse_columns(
    cells: StringTable, column_types: Mapping[str, str], decimal: str | None, hint: str = ""
) -> Any:
    """Return a frame of the typed columns. `hint` overrides the fix suggested for invalid cells."""
    numeric = [
        name for name, column_type in column_types.items() if column_type in (NUMERIC, BOOLEAN)
    ]
    numbers = np.empty((len(numeric), len(cells)))  # One block, so a fit need not copy it.

    def parse_numeric_column(index: int) -> ParsedNumbers:
        name = numeric[index]
        parsed = parse_numbers(
            cells.columns[name], decimal_marks[name], column_types[name] == BOOLEAN
        )
        numbers[index] = parsed.values
        return parsed._replace(values=numbers[index])

    with use_thread_pool(None):
        decimal_marks = _infer_decimal_marks(cells, numeric, decimal)
        for name, parsed in zip(
            numeric, map_in_threads(parse_numeric_column, range(len(numeric))), strict=True
        ):
            _check_non_numeric_cells(cells, name, parsed, hint)
    frame, string_columns = pd.DataFrame(numbers.T, columns=numeric, copy=False), {}
    for name in column_types.keys() - set(numeric):
        stripped = strip_cells(cells.columns[name])
        string_columns[name] = pc.if_else(pc.equal(stripped, ""), None, stripped).to_pandas()
    return (
        pd.concat([frame, pd.DataFrame(string_columns)], axis=1)[list(column_types)]
        if string_columns
        else frame
    )


def _infer_decimal_marks(
    cells: StringTable, names: list[str], decimal: str | None
) -> dict[str, str]:
    if decimal is not None:
        if decimal not in (".", ","):
            raise ValueError(f"{format_option('decimal')} is {decimal!r:.20}. Expected '.' or ','.")
        return dict.fromkeys(names, decimal)
    formats = dict(
        zip(
            names,
            map_in_threads(infer_number_format, [cells.columns[name] for name in names]),
            strict=True,
        )
    )
    detected_marks = {number_format.decimal for number_format in formats.values()} - {""}
    default_mark, marks = detected_marks.pop() if len(detected_marks) == 1 else "", {}
    for name, (mark, ambiguous_row) in formats.items():
        if ambiguous_row is not None and not default_mark:
            cell = cells.get_cell(name, ambiguous_row)
            if "," in cell or cells.dialect.sep == ";" or detected_marks:
                raise ValueError(
                    f"{cells.format_location(ambiguous_row)}: {name!r} is {cell}, which could be "
                    f"a decimal or a grouped integer. Set {format_option('decimal')} to "
                    "'.' or ','."
                )
        marks[name] = mark or default_mark or "."
    return marks


def _check_non_numeric_cells(
    cells: StringTable, name: str, numbers: ParsedNumbers, hint: str
) -> None:
    _, marker_mask, invalid_mask = numbers
    if invalid_mask.any():
        row = int(invalid_mask.argmax())
        hint = (
            hint
            or "Correct or clear the invalid cells. If the column is categorical, list it in "
            f"{format_option('categorical')}."
        )
        if row == 0 and invalid_mask.sum() == 1 and cells.has_header and len(cells) > 2:
            hint += " If this line is the header, delete the title above it."
        raise ValueError(
            f"{cells.format_location(row)}: {name!r} is numeric, but contains "
            f"{cells.get_cell(name, row)!r:.60}. The column has "
            f"{format_count(int(invalid_mask.sum()), 'invalid cell')}. {hint}"
        )
    if marker_mask.any():
        marker = cells.get_cell(name, int(marker_mask.argmax()))
        warn(
            f"Column {name!r} is numeric, so its {marker_mask.sum():,} cells such as {marker!r} "
            "are read as missing."
        )


def _warn_about_identifiers(frame: Any, column_types: Mapping[str, str]) -> None:
    """Warn about columns of mostly unique values, which cannot generalize to new rows."""
    for name, column_type in column_types.items() if len(frame) >= 8 else ():
        sample, has_identifier_name = (
            frame[name].iloc[:2_000].dropna(),
            bool(_IDENTIFIER_PATTERN.search(name)),
        )
        if column_type == NUMERIC:
            is_row_counter = len(sample) >= 20 and bool(np.all(np.diff(sample) == 1))
            is_candidate = bool(np.all(sample == sample.round())) and (
                is_row_counter or has_identifier_name
            )
        else:
            is_candidate = column_type == CATEGORICAL and (len(sample) >= 20 or has_identifier_name)
        min_unique_fraction = 0.5 if has_identifier_name else 0.9
        if not (
            is_candidate
            and all(
                values.nunique() > min_unique_fraction * len(values)
                for values in (sample, frame[name])
            )
        ):
            continue
        if column_type == CATEGORICAL and sample.str.count(" ").mean() > 2:
            warn(
                f"Column {name!r} looks like free text. To use its words as features, list it in "
                "--text (text= of LogisticRegression)."
            )
        elif column_type == CATEGORICAL and are_identifiers(
            frame[name].nunique(), frame[name].count()
        ):
            warn(f"{name!r} looks like a column of identifiers, which fitting ignores.")
        else:
            warn(
                f"{name!r} looks like a column of identifiers: most values are unique. To drop it, "
                f"list it in {format_option('ignore')}."
            )
