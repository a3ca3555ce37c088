"""Matching of categories to training categories that differ only in formatting."""

from collections.abc import Collection
from functools import cached_property

from maxent.errors import warn
from maxent.io.dates import parse_date_candidates
from maxent.io.header import normalize_name
from maxent.io.numbers import is_number


class CategoryMatcher:
    """Matches a column's training `levels` despite case, number (3.0 for 3) or date format."""

    def __init__(self, column: str, levels: Collection[str]) -> None:
        self._column, self._levels = column, frozenset(levels)

    @cached_property
    def _level_by_normalized_name(self) -> dict[str, str]:
        return {_normalize_level(level): level for level in self._levels}

    @cached_property
    def _level_by_date(self) -> dict[str, str]:
        date_candidates = parse_date_candidates(levels := sorted(self._levels))
        return (
            dict(zip(date_candidates[0], levels, strict=True)) if len(date_candidates) == 1 else {}
        )

    def match_levels(self, present: list[str]) -> dict[str, str]:
        """Map reformatted levels in `present` to their training levels, and warn if any match."""
        if self._levels.issuperset(present):
            return {}
        match_as_dates = self._level_by_date and self._levels.isdisjoint(present)
        if match_as_dates and (date_candidates := parse_date_candidates(present)):
            if len(date_candidates) > 1:
                raise ValueError(
                    f"The dates in column {self._column!r}, such as {present[0]}, are ambiguous: "
                    "the day or the month could be first. Use the training format or "
                    "year-month-day."
                )
            level_by_key, keys = self._level_by_date, date_candidates[0]
        else:
            level_by_key, keys = (
                self._level_by_normalized_name,
                tuple(map(_normalize_level, present)),
            )
        if len(level_by_key) < len(
            self._levels
        ):  # Normalization would merge distinct training levels.
            return {}
        matches = {
            level: level_by_key[key]
            for level, key in zip(present, keys, strict=True)
            if key in level_by_key and level not in self._levels
        }
        if matches:
            level_name, training_name = next(iter(matches.items()))
            warn(
                f"In column {self._column!r}, {level_name!r} is matched to the training category "
                f"{training_name!r}. Other categories that differ only in formatting are also "
                "matched."
            )
        return matches


def _normalize_level(level: str) -> str:
    return normalize_name(level.removesuffix(".0") if is_number(level) else level)
