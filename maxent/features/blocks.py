"""The feature blocks and value type records that all input readers return."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from maxent.arrays import BoolArray, DenseOrSparse, FloatArray
from maxent.errors import format_items, warn
from maxent.features.frame_columns import FrameColumns

MAX_FEATURE_VALUE = 1e100  # Sums of squares must stay well inside float64.
UNNAMED_VECTOR_KEY = ""  # The key of an unnamed vector, whose entries are named x0, x1, ...


class Block(NamedTuple):
    """Named columns of finite numbers: an array, or a CSR array with valid indices."""

    names: Sequence[str]
    values: DenseOrSparse


@dataclass
class ValueTypes:
    """The type of value seen under each input key: numbers, text, or vectors of some length.

    Attributes
    ----------
    frame_columns : the columns of the training frames, where no `Schema` records them.
    function_results : by a function's index and name, whether it returned anything but None.
    varies_with_label : whether some joint feature differed between the labels of an input.
    uses_format_1_names : whether keys are named by `str`, and tuples in lists are split, as in
        the release that wrote model format 1.
    """

    numeric_keys: set[str] = field(default_factory=set)
    text_keys: set[str] = field(default_factory=set)
    vector_lengths: dict[str, int] = field(default_factory=dict)
    # Whether the user specified the order of the keys, so that array columns can follow it.
    is_ordered: bool = False
    frame_columns: FrameColumns | None = None
    function_results: dict[tuple[int, str], bool] = field(default_factory=dict)
    varies_with_label: bool = False
    uses_format_1_names: bool = False

    @classmethod
    def from_names(cls, names: Collection[str]) -> Self:
        """Infer the value types from the names of user-supplied weights."""
        text = {name.partition("=")[0] for name in names if "=" in name}
        return cls(set(names), text, is_ordered=True)

    def __add__(self, other: Self) -> Self:
        """Merge the value types of two partitions."""
        for key, length in other.vector_lengths.items():
            if self.vector_lengths.get(key, length) != length:
                raise ValueError(
                    f"{_describe_vector(key)} has {self.vector_lengths[key]} numbers in one "
                    f"partition, and {length} in another. Use the same length in all partitions."
                )
        columns, other_columns = self.frame_columns, other.frame_columns
        return type(self)(
            self.numeric_keys | other.numeric_keys,
            self.text_keys | other.text_keys,
            self.vector_lengths | other.vector_lengths,
            frame_columns=columns + other_columns
            if columns and other_columns
            else columns or other_columns,
            function_results={
                key: has_result or self.function_results.get(key, False)
                for key, has_result in (self.function_results | other.function_results).items()
            },
            varies_with_label=self.varies_with_label or other.varies_with_label,
            uses_format_1_names=self.uses_format_1_names or other.uses_format_1_names,
        )

    def create_empty(self) -> Self:
        """Return an empty `ValueTypes` with the same name format, for reading later inputs."""
        return type(self)(uses_format_1_names=self.uses_format_1_names)

    def record_results(self, source: int, function_name: str, values: list[Any]) -> None:
        """Record whether a function has returned anything but None, given its latest `values`."""
        if not self.function_results.get(key := (source, function_name)):
            self.function_results[key] = any(value is not None for value in values)

    @property
    def description(self) -> str:
        """A description of the input format, for messages."""
        if self.vector_lengths:
            return "vectors under keys" if any(self.vector_lengths) else "rows of numbers"
        return (
            "dicts or tuples"
            if self.numeric_keys or self.text_keys
            else "strings, or lists of them"
        )

    def warn_if_mixed(self) -> None:
        if self.frame_columns:
            self.frame_columns.warn_if_inconsistent()
        if mixed := sorted(self.numeric_keys & self.text_keys):
            warn(
                f"{format_items(mixed)} holds numbers in some rows and text in others. The "
                "numbers form one feature, and each distinct string forms another. "
                "If they are all numbers, convert them."
            )

    def require_compatible(self, current: Self) -> None:
        """Raise ValueError if a key's type or vector length differs in `current`."""
        if current is self:
            return
        if changed := (current.text_keys & self.numeric_keys) - self.text_keys:
            raise create_type_change_error(changed, to_text=True)
        if changed := (current.numeric_keys & self.text_keys) - self.numeric_keys:
            raise create_type_change_error(changed, to_text=False)
        for key, length in current.vector_lengths.items():
            if self.vector_lengths.get(key, length) != length:
                raise ValueError(
                    f"{_describe_vector(key)} has {length} numbers, but had "
                    f"{self.vector_lengths[key]} in the fit. Use the same length and order."
                )


def _describe_vector(key: str) -> str:
    return f"The vector {key!r}" if key else "A row"


class FeatureBlocks(NamedTuple):
    """Inputs as blocks of named columns, not yet mapped to a vocabulary."""

    n_rows: int
    blocks: list[Block]
    value_types: ValueTypes


@dataclass(frozen=True)
class DefaultColumnNames(Sequence[str]):
    """The names ``x0``, ``x1``, ..., generated on demand."""

    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[str]:
        return map("x{}".format, range(self.length))

    def __getitem__(self, index: Any) -> Any:
        return f"x{range(self.length)[index]}"


def create_vector_names(key: str, length: int) -> Sequence[str]:
    return (
        DefaultColumnNames(length)
        if key == UNNAMED_VECTOR_KEY
        else [f"{key}[{i}]" for i in range(length)]
    )


def is_invalid_value(numbers: FloatArray) -> BoolArray:
    """Return a mask of NaN, infinities, and numbers too large to square."""
    return ~(np.abs(numbers, dtype=float) <= MAX_FEATURE_VALUE)


def describe_invalid_value(number: float) -> str:
    """Describe an invalid `number` for an error message."""
    formatted = "NaN" if np.isnan(number) else "infinity" if np.isinf(number) else f"{number:g}"
    return f"{formatted}, but a feature must be finite and at most {MAX_FEATURE_VALUE:g} in size."


def create_type_change_error(keys: Collection[str], to_text: bool) -> ValueError:
    type_names = ["numbers (int or float)", "text (str)"]
    before, after = type_names if to_text else reversed(type_names)
    return ValueError(
        f"{format_items(sorted(keys))} held {before} in the fit, but now holds {after}. "
        "Convert it to the type used in training."
    )
