"""Parsing of formatted numbers: decimal commas, digit grouping and currency symbols."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from maxent.arrays import BoolArray, FloatArray

# These are missing values in a numeric column, and ordinary strings in any other column.
MISSING_MARKERS = frozenset(
    ["na", "n/a", "#n/a", "nan", "null", "none", "\\n", "?", "-", "--", ".", "<na>"]
)
_SPACE_CHARACTERS = " \u00a0\u202f"
_APOSTROPHES = "'\u2019"
_CURRENCY_SYMBOLS = "$€£¥"


def _build_number_pattern(decimal: str, group: str) -> str:
    integer_part = (
        rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}{_SPACE_CHARACTERS}{_APOSTROPHES}][0-9]{{3}})+)"
    )
    digits = rf"(?:{integer_part}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    sign, currency = "[-+\u2212]?", f"[{_CURRENCY_SYMBOLS}][{_SPACE_CHARACTERS}]?"
    return (
        rf"^(?:{sign}(?:{currency})?|{currency}{sign}){digits}"
        rf"(?:[{_SPACE_CHARACTERS}]?[%{_CURRENCY_SYMBOLS}])?$"
    )


_PATTERN_BY_DECIMAL = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}
_NUMBER_PATTERN = re.compile("|".join(_PATTERN_BY_DECIMAL.values()))


def is_number(cell: str) -> bool:
    return len(cell) < 400 and bool(_NUMBER_PATTERN.match(cell))


def is_missing_cell(cell: str) -> bool:
    return not cell or cell.lower() in MISSING_MARKERS


def strip_cells(cells: Any) -> Any:
    """Return an Arrow string column with outer whitespace stripped and null replaced by ""."""
    return pc.utf8_trim_whitespace(cells).fill_null("")


def _to_mask(booleans: Any) -> BoolArray:
    return np.asarray(booleans.fill_null(False))


def _match_numbers(cells: Any, decimal: str) -> BoolArray:
    return _to_mask(pc.match_substring_regex(cells, _PATTERN_BY_DECIMAL[decimal]))


class NumberFormat(NamedTuple):
    """A column's `decimal` separator, or "" if it is undetermined.

    In that case, `ambiguous_row` is the index of any value, such as 1,234, that depends on it.
    """

    decimal: str
    ambiguous_row: int | None = None


def infer_number_format(cells: Any) -> NumberFormat:
    for sample in cells[:1000], cells:
        separator_rows = np.flatnonzero(
            _to_mask(pc.or_(*(pc.match_substring(sample, separator) for separator in ".,")))
        )
        stripped = strip_cells(sample.take(separator_rows))
        point_mask, comma_mask = _match_numbers(stripped, "."), _match_numbers(stripped, ",")
        if (point_mask != comma_mask).any():
            return NumberFormat("." if point_mask.sum() >= comma_mask.sum() else ",")
    return NumberFormat("", int(separator_rows[point_mask][0]) if point_mask.any() else None)


class ParsedNumbers(NamedTuple):
    """A column's `values`, with masks of its missing markers (such as NA) and invalid cells.

    `values` is NaN for empty cells, missing markers and non-numeric cells.
    """

    values: FloatArray
    marker_mask: BoolArray
    invalid_mask: BoolArray


def parse_numbers(cells: Any, decimal: str, allow_booleans: bool) -> ParsedNumbers:
    """Parse an Arrow string column. Percentages become fractions.

    With `allow_booleans`, true is 1 and false is 0.
    """
    with suppress(pa.ArrowInvalid):  # Fast path: a cast is enough for most columns.
        # With a decimal comma, a point groups digits and must not parse as a decimal point.
        normalized = (
            cells
            if decimal == "."
            else pc.replace_substring(pc.replace_substring(cells, ".", "'"), ",", ".")
        )
        values = np.asarray(normalized.cast(pa.float64()))
        if np.count_nonzero(np.isfinite(values)) == len(values) - cells.null_count:
            return ParsedNumbers(values, *np.zeros((2, len(values)), bool))
    encoded = strip_cells(cells).combine_chunks().dictionary_encode()
    distinct, codes = encoded.dictionary, np.asarray(encoded.indices)
    is_numeric, values = _match_numbers(distinct, decimal), np.full(len(distinct), np.nan)
    numeric_cells = pc.replace_substring(distinct.filter(is_numeric), "\u2212", "-")
    digits = pc.replace_substring_regex(numeric_cells, f"[^-+0-9eE{decimal}]", "")
    values[is_numeric] = np.asarray(pc.replace_substring(digits, decimal, ".").cast(pa.float64()))
    values[is_numeric] /= np.where(_to_mask(pc.ends_with(numeric_cells, "%")), 100, 1)
    lowercase = pc.utf8_lower(distinct)
    if allow_booleans:
        (
            values[_to_mask(pc.equal(lowercase, "true"))],
            values[_to_mask(pc.equal(lowercase, "false"))],
        ) = 1, 0
    markers = _to_mask(pc.is_in(lowercase, pa.array(MISSING_MARKERS)))
    invalid = ~(np.isfinite(values) | markers | _to_mask(pc.equal(distinct, "")))
    return ParsedNumbers(values[codes], markers[codes], invalid[codes])
