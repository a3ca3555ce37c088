"""Exception classes, and helpers for error and warning messages."""

import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice


class SeparationError(ValueError):
    """Some unpenalized features predict labels perfectly, so no finite optimum exists.

    Attributes
    ----------
    features : list
        The names of the separating features.
    """

    def __init__(self, message: str, features: Iterable[object] = ()) -> None:
        super().__init__(message)
        self.features = list(features)


class ModelFileError(ValueError):
    """A model file is corrupt, has a newer format, or requires functions that were not passed."""


class InfeasibleError(ValueError):
    """No distribution over the support has the target means."""


class NoLabeledSamplesError(ValueError):
    """No input has both a label and a weight. This is allowed for one partition among several."""


def format_items(items: Collection[object], max_items: int = 8) -> str:
    """Format the first `max_items` items for a message, followed by a count of the rest."""
    shown = ", ".join(map(repr, islice(items, max_items)))
    return shown if len(items) <= max_items else f"{shown} and {len(items) - max_items:,} more"


WarningRecords = list[tuple[str, type[Warning]]]

_captured_warnings: ContextVar[WarningRecords | None] = ContextVar(
    "captured_warnings", default=None
)


@contextmanager
def capture_warnings() -> Iterator[WarningRecords]:
    """Record this package's warnings instead of issuing them. Other threads are unaffected."""
    records: WarningRecords = []
    token = _captured_warnings.set(records)
    try:
        yield records
    finally:
        _captured_warnings.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that is attributed to the first caller outside this package."""
    if (records := _captured_warnings.get()) is not None:
        records.append((message, category))
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("maxent."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def require_length(n_given: int, n_inputs: int, name: str) -> None:
    if n_given != n_inputs:
        raise ValueError(
            f"{name} has {n_given} entries, but X has {n_inputs} rows. "
            "Check that they were split and filtered in the same way."
        )
