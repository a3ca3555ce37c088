"""The rows of a frame, for feature functions that take each row as a dict."""

from dataclasses import replace
from typing import Any, NoReturn

from maxent.features.frame_columns import FrameColumns, create_column_error, get_column_names
from maxent.features.frames import to_row_dicts
from maxent.features.keys import format_key


class FrameRows(list[dict[Any, Any]]):
    """A pandas frame's rows as dicts, with its `frame_columns` for the fit to record."""

    def __init__(self, frame: Any) -> None:
        super().__init__(to_row_dicts(frame))
        self.frame_columns = FrameColumns.from_frame(frame, required_count=0)


def read_frame_rows(frame: Any, columns: FrameColumns, argument_name: str) -> list[dict[Any, Any]]:
    """Return each row of a pandas `frame` as a dict, in the order of the training `columns`."""
    names = get_column_names(frame, columns.is_positional)
    if names is None or names == columns.names:
        return to_row_dicts(frame)
    missing = [name for name in columns.names if name not in names]
    unknown_columns = [name for name in names if name not in columns.names]
    shared = replace(columns, names=tuple(name for name in columns.names if name in names))
    rows = to_row_dicts(shared.align_frame(frame, argument_name))
    if not (missing and unknown_columns):
        return rows
    return [_GuardedRow(row, (argument_name, missing, unknown_columns)) for row in rows]


class _GuardedRow(dict[Any, Any]):
    """A row that lacks training columns and has unknown ones, which suggests a rename.

    Reading a missing column is an error, and so is reading all columns.
    """

    __slots__ = ("_difference",)

    def __init__(self, row: dict[Any, Any], difference: tuple[str, list[str], list[str]]) -> None:
        super().__init__(row)
        self._difference = difference

    def _raise_column_error(self) -> NoReturn:
        raise create_column_error(*self._difference)

    __iter__ = keys = values = items = copy = _raise_column_error

    def __contains__(self, key: object) -> bool:
        if format_key(key) in self._difference[1]:
            self._raise_column_error()
        return super().__contains__(key)

    def __missing__(self, key: Any) -> NoReturn:
        if format_key(key) in self._difference[1]:
            self._raise_column_error()
        raise KeyError(key)

    def get(self, key: Any, default: Any = None, /) -> Any:
        return self[key] if key in self else default
