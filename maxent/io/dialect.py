"""Detection of a delimited file's separator and quoting, and iteration over its rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, Self

from maxent.io.source import MAX_LINE_BYTES, TextSource
from maxent.text import format_option

SPACE_SEPARATOR = " "  # As a separator, it matches any run of spaces.
NO_SEPARATOR = "\x1f"  # It does not occur in text, so each line is one cell.
_SEPARATORS = "\t", ";", "|", ","  # A comma loses a tie: it may be a decimal separator.
_SEPARATOR_ALIASES = {
    "tab": "\t",
    "\\t": "\t",
    "space": SPACE_SEPARATOR,
    "comma": ",",
    "semicolon": ";",
}
_SAMPLE_ROW_COUNT = 200


class Row(NamedTuple):
    """The stripped `cells` of a row that begins at the one-based `line_number`."""

    line_number: int
    cells: list[str]

    @property
    def n_nonempty(self) -> int:
        return len(self.cells) - self.cells.count("")


class Dialect(NamedTuple):
    """The separator of `source`, and whether quotes follow RFC 4180 or are literal characters."""

    source: TextSource
    sep: str
    uses_quoting: bool

    @classmethod
    def from_source(cls, source: TextSource, sep: str | None) -> Self:
        if declaration := re.match(r'"?sep=(.)"?\n', source.text):  # Excel's separator line.
            sep, source = (
                sep or declaration[1],
                source._replace(text=source.text[declaration.end() - 1 :]),
            )
        sep = _SEPARATOR_ALIASES.get(sep or "", sep) or max(
            (*_SEPARATORS, SPACE_SEPARATOR),
            key=lambda candidate: cls(source, candidate, True)._score_width_consistency(),
        )
        if len(sep) != 1 or not sep.isascii() or sep in '"\n\r\0':
            raise ValueError(
                f"{format_option('sep')} is {sep!r:.20}. Expected 'tab', 'space', or one ASCII "
                "character other than a quote, line break or NUL."
            )
        if '"' not in source.text:
            return cls(source, sep, False)
        if (line := _find_malformed_quote_line(source.text, sep)) and sep not in (
            "\t",
            SPACE_SEPARATOR,
            NO_SEPARATOR,
        ):
            raise source.build_error(
                line,
                "a cell begins with a quote, but does not end with one. Within a quoted cell, "
                'escape a quote by doubling it: "".',
            )
        return cls(
            source, sep, not line and not (sep == "\t" and _has_quotes_spanning_rows(source))
        )

    def _score_width_consistency(self) -> float:
        """Return the fraction of sampled rows that have the modal width, if that exceeds one."""
        width, fraction = compute_modal_width(self.read_sample_rows())
        if self.sep == SPACE_SEPARATOR:  # Spaces also occur in free text.
            return 0.01 if width > 1 and fraction == 1 else -1
        # A single column may contain decimal commas or free text.
        return fraction if width > 1 else -1 if self.sep != "," else 0

    def read_sample_rows(self) -> list[Row]:
        """Return the first rows, stopping at a parse error."""
        rows: list[Row] = []
        with suppress(ValueError):
            rows.extend(islice(self.iter_rows(), _SAMPLE_ROW_COUNT))
        return rows

    def iter_rows(self) -> Iterator[Row]:
        """Yield the rows that have at least one nonempty cell."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        lines = self.source.iter_lines()
        if self.sep == SPACE_SEPARATOR:
            lines = (raw_line.strip() + "\n" for raw_line in lines)
        reader = csv.reader(
            lines,
            delimiter=self.sep,
            skipinitialspace=True,
            quoting=csv.QUOTE_MINIMAL if self.uses_quoting else csv.QUOTE_NONE,
        )
        line = 1
        try:
            for cells in reader:
                if any(cells := list(map(str.strip, cells))):
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error:
            raise self.source.build_error(
                line, f"a cell is longer than the limit of {MAX_LINE_BYTES:,} characters."
            ) from None


def compute_modal_width(rows: list[Row]) -> tuple[int, float]:
    """Return the most frequent cell count (the larger in a tie) and its fraction of `rows`."""
    widths = Counter(len(row.cells) for row in rows)
    width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(1, 0))
    return width, count / max(len(rows), 1)


def _has_quotes_spanning_rows(source: TextSource) -> bool:
    """Return whether a quote spans lines that are each a complete tab-separated row."""
    if not re.search(r'(?m)(^|\t) *"[^"\n]*$', source.text):
        return False
    return len({line.count("\t") for line in source.iter_lines() if line.strip()}) == 1


def _find_malformed_quote_line(text: str, sep: str) -> int:
    """Return the line number of the first cell with an unterminated opening quote, or 0."""
    terminators, padding = re.escape(sep) + r"\n", "" if sep == SPACE_SEPARATOR else " *+"
    cell = rf'{padding}(?:"[^"]*+(?:""[^"]*+)*+"{padding}|(?!")[^{terminators}]*+)'
    match = re.match(rf'(?:[^"\n]*+\n|{cell}(?:[{terminators}]|\Z))*+', text)
    assert match
    return 0 if match.end() == len(text) else 1 + text.count("\n", 0, match.end())
