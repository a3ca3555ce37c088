"""Parsing of date cells in common formats."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

_DATE_FORMATS = [
    *(
        order.replace("-", separator)
        for order in ("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y")
        for separator in "-/."
    ),
    *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S", "%d-%b-%Y", "%d-%b-%y"),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
]


def parse_date_candidates(cells: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the distinct results of the formats that parse all `cells`; 1/2/2024 has two."""
    candidates = set()
    for date_format in _DATE_FORMATS if cells else ():
        with suppress(ValueError):
            candidates.add(
                tuple(datetime.strptime(cell, date_format).isoformat() for cell in cells)
            )
    return sorted(candidates)
