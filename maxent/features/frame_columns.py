"""Alignment of a frame's columns with the training columns, for models that read row by row."""

from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import pandas as pd

from maxent.errors import format_items, warn
from maxent.features.keys import format_key


@dataclass(frozen=True)
class FrameColumns:
    """The columns of the training frames.

    Attributes
    ----------
    names : the columns that every training frame had, in the order of the first.
    required_count : how many of `names`, from the first, a later frame must have.
    is_positional : whether features may read a column by its index, as templates do.
    optional_names : the columns that only some training frames had.
    """

    names: tuple[str, ...]
    required_count: int
    is_positional: bool
    optional_names: frozenset[str] = frozenset()

    @classmethod
    def from_frame(cls, frame: Any, required_count: int | None) -> Self | None:
        """Return the columns of `frame`; None if it is not a frame or has no usable names.

        `required_count` is None if each column is a feature under its name. Otherwise it is the
        number of columns that templates read, which is 0 for functions.
        """
        names = get_column_names(frame, is_positional := required_count is not None)
        if names is None:
            return None
        count = len(names) if required_count is None else min(required_count, len(names))
        return cls(names, count, is_positional)

    def __add__(self, other: Self) -> Self:
        """Combine the columns of two training frames or partitions."""
        if self == other:
            return self
        required = self.names[: self.required_count]
        if self.is_positional and required != other.names[: other.required_count]:
            raise ValueError(
                f"The frames begin with the columns {format_items(required)} in one partition, and "
                f"{format_items(other.names[: other.required_count])} in another. "
                "Use the same order."
            )
        shared = tuple(name for name in self.names if name in other.names)
        optional = self.optional_names.union(other.optional_names, self.names, other.names)
        count = self.required_count if self.is_positional else len(shared)
        return replace(
            self, names=shared, required_count=count, optional_names=optional.difference(shared)
        )

    def warn_if_inconsistent(self) -> None:
        if self.optional_names and not self.is_positional:
            warn(
                f"Only some training frames have the columns "
                f"{format_items(sorted(self.optional_names))}"
                ". They have no effect in the other frames. If a column was renamed, use one name "
                "in all frames."
            )

    def align_frame(self, frame: Any, argument_name: str) -> Any:
        """Return `frame`, with its columns in training order if access is positional.

        Raise ValueError if a required column is missing. Other types are returned unchanged.
        """
        names = get_column_names(frame, self.is_positional)
        if names is None or names == self.names:
            return frame
        indices = {name: index for index, name in enumerate(names)}
        unknown_columns = [
            name for name in names if name not in self.names and name not in self.optional_names
        ]
        # Which columns a function reads is unknown. A frame may omit some, such as the labels,
        # but an equal number of new columns means that they were renamed.
        is_renamed = (
            not self.required_count and bool(unknown_columns) and len(names) == len(self.names)
        )
        required = self.names if is_renamed else self.names[: self.required_count]
        if missing := [name for name in required if name not in indices]:
            raise create_column_error(argument_name, missing, unknown_columns)
        if not self.is_positional:
            return frame
        order = [indices[name] for name in self.names if name in indices]
        order += sorted(set(range(len(names))).difference(order))
        if isinstance(frame, pd.DataFrame):
            return frame.iloc[:, order]
        return nw.from_native(frame, eager_only=True)[:, order].to_native()


def create_column_error(
    argument_name: str, missing: list[str], unknown_columns: list[str]
) -> ValueError:
    hint = (
        f"; it has the unknown columns {format_items(unknown_columns)}" if unknown_columns else ""
    )
    return ValueError(
        f"{argument_name} lacks the columns {format_items(missing)} of the training frames{hint}. "
        "Add or rename them."
    )


def get_column_names(frame: Any, is_positional: bool) -> tuple[str, ...] | None:
    if isinstance(frame, pd.DataFrame):
        columns = frame.columns.tolist()
        if is_positional and columns == list(range(len(columns))):
            return None  # pandas' default labels are indices, not names.
    elif hasattr(frame, "columns") and isinstance(
        frame := nw.from_native(frame, pass_through=True), nw.DataFrame
    ):
        columns = frame.columns
    else:
        return None
    if not len(frame):
        return None
    return tuple(map(format_key, columns))
