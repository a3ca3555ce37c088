"""Reader for Optimality Theory and Harmonic Grammar tableaux, in OTSoft format or CSV."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from maxent.arrays import FloatArray, IntArray
from maxent.errors import warn
from maxent.io.cells import StringTable, rows_to_columns
from maxent.io.dialect import Dialect, Row
from maxent.io.numbers import is_number, strip_cells
from maxent.io.source import read_source
from maxent.io.tables import NUMERIC, parse_columns
from maxent.runtime.memory import require_memory

_FREQUENCY_COLUMN = "(frequency)"
_TOTAL_PATTERN = re.compile("(grand |sub)?totals?:?", re.IGNORECASE)


class Tableaux(NamedTuple):
    """The negated violations, and each row's frequency, tableau index and output form."""

    X: Any
    y: FloatArray
    groups: IntArray
    candidates: NDArray[Any]


def read_tableaux(
    path: Any, *, sep: str | None = None, decimal: str | None = None, encoding: str | None = None
) -> Tableaux:
    """Return `X`, `y`, `groups` and `candidates`, for a `ConditionalLogit`.

    A grammar is ``ConditionalLogit(bounds=(0, None), likelihood="multinomial")``.

    The columns are the input, the candidate, its frequency, and one per constraint. The first row
    names the constraints; OTSoft's second row of short names is skipped. An empty input continues
    the previous tableau, and an empty number is zero. See `read_table` for the parameters.

    Examples
    --------
    >>> from io import StringIO
    >>> text = "Input,Output,Frequency,NoCoda,Max\\ntat,ta,3,,1\\n,tat,1,1,\\n"
    >>> X, y, groups, candidates = read_tableaux(StringIO(text))
    >>> X.to_dict("list"), y.tolist(), groups.tolist()
    ({'NoCoda': [0.0, -1.0], 'Max': [-1.0, 0.0]}, [3.0, 1.0], [0, 0])
    """
    source = read_source(path, encoding)
    # Rows often omit trailing empty cells, so row widths cannot identify the separator.
    dialect = Dialect.from_source(source, sep or max("\t;,", key=source.text[:100_000].count))
    names, rows = _split_header_and_rows(dialect)
    width = 3 + len(names)
    require_memory(30 * len(rows) * width, f"{len(rows):,} candidates", "Use fewer constraints.")
    for row in rows:
        if any(row.cells[width:]):
            raise source.build_error(
                row.line_number,
                f"the row has more cells than the header, which names {len(names)} constraints.",
            )
    padded = (row.cells + [""] * (width - len(row.cells)) for row in rows)
    inputs, candidates, *numbers = rows_to_columns(padded, width)
    columns = dict(
        zip([_FREQUENCY_COLUMN, *names], map(_count_violation_marks, numbers), strict=True)
    )
    cells = StringTable(dialect, columns, rows[0].line_number, np.arange(len(rows)), True)
    table = parse_columns(
        cells, dict.fromkeys(columns, NUMERIC), decimal, "Correct or clear the invalid cells."
    ).fillna(0)
    frequencies = np.array(table.pop(_FREQUENCY_COLUMN))
    for row in np.flatnonzero(frequencies < 0)[:1]:
        raise source.build_error(
            rows[row].line_number,
            f"the frequency is negative ({frequencies[row]:g}); expected 0 or more.",
        )
    if not rows[0].cells[0]:
        raise source.build_error(rows[0].line_number, "the first candidate has no input.")
    forms, groups = (
        np.array(strip_cells(candidates).to_pylist(), object),
        _compute_group_indices(inputs.to_pylist()),
    )
    for row in _find_total_rows(rows, frequencies, groups):
        hint = "Delete it or, if it is a candidate, move it up in its tableau."
        raise source.build_error(
            row.line_number, f"the row appears to contain the totals of the preceding rows. {hint}"
        )
    return Tableaux(0.0 - table, frequencies, groups, forms)


def _find_total_rows(rows: list[Row], frequencies: FloatArray, groups: IntArray) -> Iterator[Row]:
    """Yield the rows that are labeled as totals and whose frequency sums the preceding rows."""
    for i, row in enumerate(rows):
        if i > 1 and _TOTAL_PATTERN.fullmatch("".join(row.cells[:2])):
            preceding = frequencies[:i]
            sums = preceding.sum(), preceding[groups[:i] == groups[i - 1]].sum()
            first, stop = groups.searchsorted([groups[i], groups[i] + 1])
            is_candidate = i + 1 < stop or (
                first < i and _TOTAL_PATTERN.fullmatch(rows[first].cells[0])
            )
            if not is_candidate and np.isclose(sums, frequencies[i], rtol=1e-3).any():
                yield row


def _split_header_and_rows(dialect: Dialect) -> tuple[list[str], list[Row]]:
    rows = list(dialect.iter_rows())
    first = next((i for i, row in enumerate(rows) if any(row.cells[3:])), None)
    if first is None or any(map(is_number, rows[first].cells[2:3])):
        raise ValueError(
            f"{dialect.source.name} has no row that names the constraints. Its columns must be the "
            "input, the candidate, its frequency, and then one for each constraint."
        )
    if first:
        warn(f"{dialect.source.name}: the tableaux begin on line {rows[first].line_number}.")
    (line, cells), *rows = rows[first:]
    names = cells[3 : 1 + max(i for i, cell in enumerate(cells) if cell)]
    for name, count in Counter(names).items():
        if not name or count > 1:
            raise dialect.source.build_error(
                line,
                f"two constraints are named {name!r}." if name else "a constraint has no name.",
            )
    if not (rows := rows[1:] if rows and not any(rows[0].cells[:3]) else rows):
        raise ValueError(f"{dialect.source.name} has constraints, but no candidates.")
    return names, rows


def _count_violation_marks(column: Any) -> Any:
    """Replace violation marks such as ``**!`` by their number of asterisks."""
    counts = pc.count_substring(column, "*").cast(pa.string())
    return pc.if_else(pc.match_substring_regex(column, r"^\*[*!]*$"), counts, column)


def _compute_group_indices(inputs: list[str | None]) -> IntArray:
    """Return each row's tableau index. A new one starts at an input unlike the previous row's."""
    inputs = [form and normalize("NFC", form) for form in inputs]  # Accents have two encodings.
    previous_inputs = [None, *inputs[:-1]]
    starts = [
        bool(form) and form != previous
        for form, previous in zip(inputs, previous_inputs, strict=True)
    ]
    return np.asarray(np.cumsum(starts) - 1)
